"""Copies of the operands' blocks, laid out as the arithmetic reads them.

A packed block is real, and has `lines` (the rows of A's block, or the columns of B's) of `depth` numbers. It is cut
along its depth into slices of `step`, and each slice holds line after line. Complex blocks become real ones of twice
the depth, whose product is the complex one's real and imaginary parts side by side.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.blocks._storage.pattern import Pattern
from towpath.blocks._storage.pieces import Pieces
from towpath.blocks._storage.store import as_real, block_shape, block_teams, width
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_scan

UNIT = 4  # numbers. Blocks start at whole units, which lets 32 bits say where.
_MOST_UNITS = 2**31 - 1
_SLACK = 64  # Vectors and patches read past a block's last line, and what they find there is not used.


@dataclass(frozen=True)
class Layout:
    step_bits: int  # a slice is 2 to this power deep
    multiple: int  # depths are padded with zeros to a multiple of this, which is 1 or 2


FOR_VECTORS = Layout(0, 1)
FOR_TENSOR_CORES = Layout(3, 2)  # Each thread reads two neighbouring numbers, and a warp one stretch of memory.


@dataclass(frozen=True, eq=False)
class Packed:
    unit: Array  # where each block starts
    numbers: Array


def padded(layout: Any, depth: int) -> Any:
    return (depth + layout.multiple - 1) & -layout.multiple


def position(layout: Any, lines: int, depth: int, line: int, k: int) -> Any:
    """The offset of a line's k-th number within a packed block, whose padded depth is `depth`."""
    before = k >> layout.step_bits << layout.step_bits
    return before * lines + line * min(1 << layout.step_bits, depth - before) + k - before


def packed(operand: Pieces, layout: Layout, on_right: bool, scale: complex = 1, unit: Array | None = None) -> Packed:
    """`unit` is that of an earlier copy with the same pattern, if there was one."""
    pattern, numbers, real = operand.pattern, width(operand.stores[0]), np.finfo(operand.stores[0].dtype).dtype
    if unit is None:
        unit = parallel_scan(pattern.count + 1, _units, pattern, layout, numbers, on_right, exclusive=True)
    units = _most_units(pattern, numbers, layout, on_right)
    if units > _MOST_UNITS and (units := int(unit[-1])) > _MOST_UNITS:
        raise MemoryError(
            f"An operand of a block product may have {_MOST_UNITS * UNIT:,} real numbers on one device, and this "
            f"has {units * UNIT:,}.\nSpread it over more ranks with comm=."
        )
    result = Packed(unit, empty(units * UNIT + _SLACK, real, device=pattern.device))
    form = layout, numbers, on_right, (real.type(scale.real), real.type(scale.imag))
    for store, places in zip(operand.stores, operand.numbers, strict=True):
        parallel_for(block_teams(store.pattern), _pack, store.pattern, as_real(store.values), places, *form, result)
    return result


def _most_units(pattern: Pattern, numbers: int, layout: Layout, on_right: bool) -> int:
    """A bound on the packed size, which the host knows without waiting."""
    across, along = (pattern.columns, pattern.rows) if on_right else (pattern.rows, pattern.columns)
    lines = min(pattern.count * max(across.distinct, default=0), pattern.elements // min(along.distinct, default=1))
    padding = max((-numbers * depth % layout.multiple for depth in along.distinct), default=0)
    return (pattern.elements * numbers + lines * padding) * (numbers if on_right else 1) // UNIT + pattern.count


def _lines_and_depth(pattern: Any, block: int, width: int, on_right: bool) -> Any:
    m, n = block_shape(pattern, block)
    return (n * width, m * width) if on_right else (m, n * width)


@kernel
def _units(block: int, pattern: Any, layout: Any, width: int, on_right: bool) -> Any:
    if block == len(pattern.column):
        return 0
    lines, depth = _lines_and_depth(pattern, block, width, on_right)
    return (lines * padded(layout, depth) + UNIT - 1) // UNIT


@kernel(check=False)
def _pack(
    team: Any, pattern: Any, values: Any, places: Any, layout: Any, width: int, on_right: bool, scale: Any, out: Any
) -> None:
    block = team.index
    place = block if places is None else places[block]
    lines, depth = _lines_and_depth(pattern, block, width, on_right)
    origin, to, whole = width * pattern.offset[block], UNIT * out.unit[place], padded(layout, depth)
    is_plain = width == 1 and not layout.step_bits  # Then the block is only scaled, and on the left transposed.
    if is_plain and on_right:
        for at in team.range(lines * depth):
            out.numbers[to + at] = scale[0] * values[origin + at]
    elif is_plain:
        for k, line in team.range((depth, lines)):
            out.numbers[to + k * lines + line] = scale[0] * values[origin + line * depth + k]
    else:
        _pack_in_twos(team, values, origin, out.numbers, to, (layout, width, on_right, scale), lines, depth)
    # Old memory could hold subnormal numbers, which slow a CPU down even where they are not used.
    stop = UNIT * out.unit[place + 1] + (0 if place + 2 < len(out.unit) else _SLACK)
    for gap in team.range(to + lines * whole, stop):
        out.numbers[gap] = 0


def _pack_in_twos(team: Any, values: Any, origin: int, out: Any, to: int, form: Any, lines: int, depth: int) -> None:
    """Each thread moves two neighbours in a line, which are the parts of an element if it is complex."""
    layout, width, on_right, scale = form
    whole = padded(layout, depth)
    for line, pair in team.range((lines, (whole + 1) >> 1)):
        k = 2 * pair
        if width == 1:
            at, step = (origin + k * lines + line, lines) if on_right else (origin + line * depth + k, np.int64(1))
            first, second = scale[0] * values[at], scale[0] * values[at + step * int(k + 1 < depth)]
            second = second if k + 1 < depth else values.dtype.type(0)
        else:
            at = origin + (pair * lines + (line & -2) if on_right else line * depth + k)
            first = scale[0] * values[at] - scale[1] * values[at + 1]
            second = scale[0] * values[at + 1] + scale[1] * values[at]
            if on_right:
                first, second = (second, first) if line & 1 else (first, -second)
        at = to + position(layout, lines, whole, line, k)
        out[at], out[at + (1 if layout.step_bits else lines)] = first, second
