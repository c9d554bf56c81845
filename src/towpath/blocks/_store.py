"""The blocks that one device holds, and the ways to move their values from one pattern to another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from towpath.arrays.array import Array
from towpath.arrays.creation import empty
from towpath.compiler.types import DType
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams

from ._pattern import Axis, Pattern, find_block, selected, transposed, united

_SMALLEST_SAFE_SQUARE = 1e-280


@dataclass(frozen=True, eq=False)
class Store:
    pattern: Pattern
    values: Array  # block after block, each in row-major order

    @staticmethod
    def unset(pattern: Pattern, dtype: DType) -> Store:
        return Store(pattern, empty(pattern.elements, dtype, device=pattern.device))

    @staticmethod
    def without_blocks(rows: Axis, columns: Axis, dtype: DType) -> Store:
        device = rows.sizes.device
        start = empty(len(rows) + 1, np.int64, device=device)
        start[...] = 0
        return Store.unset(Pattern.of(rows, columns, start, empty(0, np.int32, device=device)), dtype)

    @property
    def dtype(self) -> DType:
        return self.values.dtype


def block_teams(pattern: Pattern) -> Teams:
    return Teams(pattern.count, 32)


def block_shape(pattern: Any, block: int) -> Any:
    """For kernels."""
    return pattern.rows.sizes[pattern.row[block]], pattern.columns.sizes[pattern.column[block]]


def place(
    target: Store,
    source: Store,
    scale: complex = 1,
    *,
    transpose: bool = False,
    conjugate: bool = False,
    add: bool = False,
) -> Store:
    """Sets each block of the target to the scaled source's, or to zero where that has none; or adds it."""
    factor = target.dtype.type(scale)
    parallel_for(block_teams(target.pattern), _place, target, source, factor, transpose, conjugate, add)
    return target


def on_pattern(store: Store, pattern: Pattern, scale: complex = 1, dtype: DType | None = None) -> Store:
    """A copy with these blocks."""
    return place(Store.unset(pattern, store.dtype if dtype is None else dtype), store, scale)


def kept(store: Store, keep: Array) -> Store:
    """The blocks for which `keep` is true. If that is all of them, it is the same store."""
    pattern = selected(store.pattern, keep)
    return store if pattern is store.pattern else on_pattern(store, pattern)


def turned(store: Store, conjugate: bool = False) -> Store:
    target = Store.unset(transposed(store.pattern), store.dtype)
    return place(target, store, transpose=True, conjugate=conjugate)


def combined(first: Store, second: Store, first_scale: complex, second_scale: complex, dtype: DType) -> Store:
    total = on_pattern(first, united(first.pattern, second.pattern), first_scale, dtype)
    return place(total, second, second_scale, add=True)


def block_norms(store: Store) -> Array:
    """Frobenius norms, in float64. That of a block with NaN or infinity is not finite."""
    norms = empty(store.pattern.count, np.float64, device=store.pattern.device)
    parallel_for(block_teams(store.pattern), _measure, store.pattern.offset, as_real(store.values), width(store), norms)
    return norms


def width(store: Store) -> int:
    """Real numbers in each element."""
    return 2 if store.dtype.kind == "c" else 1


def as_real(values: Array) -> Array:
    """The same memory, with each complex number as two real ones."""
    return Array(values.real._view.reshaped((2 * len(values),), (1,))) if values.dtype.kind == "c" else values


@kernel
def _place(team: Any, target: Any, source: Any, scale: Any, transpose: bool, conjugate: bool, add: bool) -> None:
    i, j = target.pattern.row[team.index], target.pattern.column[team.index]
    m, n = block_shape(target.pattern, team.index)
    found = find_block(source.pattern, j if transpose else i, i if transpose else j)
    to, origin = target.pattern.offset[team.index], source.pattern.offset[max(found, 0)]
    if found >= 0:
        for at in team.range(m * n):
            value = source.values[origin + (at % n * m + at // n if transpose else at)]
            value = value.conjugate() if conjugate else value
            scaled = value if scale == 1 else scale * value  # A complex 1 would turn infinity into NaN.
            target.values[to + at] = target.values[to + at] + scaled if add else scaled
    elif not add:
        for at in team.range(m * n):
            target.values[to + at] = 0


@kernel
def _measure(team: Any, offset: Any, values: Any, width: int, norms: Any) -> None:
    first, stop = width * offset[team.index], width * offset[team.index + 1]
    square = team.sum(np.float64(values[at]) ** 2 for at in team.range(first, stop))
    unit = np.float64(1)
    if not _SMALLEST_SAFE_SQUARE < square < math.inf:
        unit = team.max(abs(np.float64(values[at])) for at in team.range(first, stop))
        if unit > 0:
            square = team.sum((values[at] / unit) ** 2 for at in team.range(first, stop))
    norms[team.index] = unit * math.sqrt(square)
