"""The blocks that one device holds, and the ways to move their values from one pattern to another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty, empty_like
from towpath.compiler.ir.types import DType
from towpath.compressed.rows import teams_on
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams

from .pattern import Axis, Pattern, find_block, selected, transposed_pattern, union

_SMALLEST_SAFE_SQUARE = 1e-280
_SMALL_BLOCK = 64  # elements. Several such blocks share a warp.


@dataclass(frozen=True, eq=False)
class Store:
    pattern: Pattern
    values: Array  # block after block, each in row-major order

    @staticmethod
    def unset(pattern: Pattern, dtype: DType) -> Store:
        return Store(pattern, empty(pattern.elements, dtype, device=pattern.device))

    @staticmethod
    def without_blocks(rows: Axis, columns: Axis, dtype: DType) -> Store:
        nothing = np.empty(0, np.int32)
        return Store.unset(Pattern.from_host(rows, columns, nothing, nothing), dtype)

    @property
    def dtype(self) -> DType:
        return self.values.dtype


def has_small_blocks(pattern: Pattern) -> bool:
    return pattern.elements <= _SMALL_BLOCK * pattern.count


def block_teams(pattern: Pattern) -> Teams:
    return teams_on(pattern.device, pattern.count, 8 if has_small_blocks(pattern) else 32)


def block_shape(pattern: Any, block: int) -> Any:
    """For kernels: a block's height and width."""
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


def on_pattern(store: Store, pattern: Pattern, scale: complex = 1) -> Store:
    """A scaled copy of the store with another pattern. Blocks that it lacked are zero."""
    return place(Store.unset(pattern, store.dtype), store, scale)


def kept(store: Store, keep: Array) -> Store:
    """The blocks for which `keep` is true. If that is all of them, it is the same store."""
    pattern = selected(store.pattern, keep)
    return store if pattern is store.pattern else on_pattern(store, pattern)


def filtered(store: Store, eps: float) -> Store:
    """The store without the blocks whose norm is below eps. NaN is not below eps, so it is never lost."""
    return kept(store, ~(block_norms(store) < eps))


def converted(store: Store, dtype: DType) -> Store:
    return store if dtype == store.dtype else Store(store.pattern, store.values.astype(dtype))


def transposed(store: Store, conjugate: bool = False) -> Store:
    target = Store.unset(transposed_pattern(store.pattern), store.dtype)
    return place(target, store, transpose=True, conjugate=conjugate)


def renumbered(store: Store, rows: Axis, columns: Axis, row_numbers: Any, column_numbers: Any) -> Store:
    """The same values on other axes, given the new number of each block row and column. Their order must not change."""
    old = store.pattern
    moves = np.searchsorted(row_numbers, np.arange(len(rows) + 1)), row_numbers, column_numbers
    starts_from, new_row, new_column = (asarray(move, np.int32, device=old.device) for move in moves)
    start, row, column = empty(len(rows) + 1, np.int64, device=old.device), empty_like(old.row), empty_like(old.column)
    new = Pattern(rows, columns, start, row, column, old.offset, old.elements)
    parallel_for(max(old.count, len(start)), _renumber, old, starts_from, new_row, new_column, new)
    return Store(new, store.values)


def combined(first: Store, second: Store, first_scale: complex = 1, second_scale: complex = 1) -> Store:
    total = on_pattern(first, union(first.pattern, second.pattern), first_scale)
    return place(total, second, second_scale, add=True)


def mirrored(store: Store, conjugate: bool, sign: int) -> Store:
    """The same blocks, with each one on the diagonal replaced by its part that has this symmetry."""
    result = Store(store.pattern, store.values.copy())
    parallel_for(Teams(len(store.pattern.rows), 32), _mirror, store, conjugate, sign < 0, result.values)
    return result


def scaled_by_vectors(store: Store, left: Array, right: Array) -> Store:
    """diag(left) @ store @ diag(right)."""
    result = Store.unset(store.pattern, np.result_type(store.dtype, left.dtype, right.dtype))
    parallel_for(block_teams(store.pattern), _scale_block, store, left, right, result.values)
    return result


def block_norms(store: Store) -> Array:
    """Frobenius norms, in float64. That of a block with NaN or infinity is not finite."""
    norms = empty(store.pattern.count, np.float64, device=store.pattern.device)
    parallel_for(
        block_teams(store.pattern), _block_norm, store.pattern.offset, as_real(store.values), width(store), norms
    )
    return norms


def width(store: Store) -> int:
    """Real numbers in each element."""
    return 2 if store.dtype.kind == "c" else 1


def as_real(values: Array) -> Array:
    """The same memory, with each complex number as two real ones."""
    return Array(view_of(values.real).reshaped((2 * len(values),), (1,))) if values.dtype.kind == "c" else values


@kernel(check=False)
def _place(team: Any, target: Any, source: Any, scale: Any, transpose: bool, conjugate: bool, add: bool) -> None:
    i, j = target.pattern.row[team.index], target.pattern.column[team.index]
    m, n = block_shape(target.pattern, team.index)
    found = find_block(source.pattern, j if transpose else i, i if transpose else j)
    to, origin = target.pattern.offset[team.index], source.pattern.offset[max(found, 0)]
    if found >= 0:
        down, across = (1, m) if transpose else (n, 1)
        for row, column in team.range((m, n)):
            at, value = row * n + column, source.values[origin + row * down + column * across]
            value = value.conjugate() if conjugate else value
            scaled = value if scale == 1 else scale * value  # A complex 1 would turn infinity into NaN.
            target.values[to + at] = target.values[to + at] + scaled if add else scaled
    elif not add:
        for at in team.range(m * n):
            target.values[to + at] = 0


@kernel
def _renumber(at: int, old: Any, starts_from: Any, new_row: Any, new_column: Any, new: Any) -> None:
    if at < len(new.start):
        new.start[at] = old.start[starts_from[at]]
    if at < len(old.column):
        new.row[at], new.column[at] = new_row[old.row[at]], new_column[old.column[at]]


@kernel
def _mirror(team: Any, store: Any, conjugate: bool, negate: bool, out: Any) -> None:
    block, n = find_block(store.pattern, team.index, team.index), store.pattern.rows.sizes[team.index]
    if block >= 0:
        origin = store.pattern.offset[block]
        for i, j in team.range((n, n)):
            own, other = store.values[origin + i * n + j], store.values[origin + j * n + i]
            other = other.conjugate() if conjugate else other
            other = -other if negate else other
            out[origin + i * n + j] = own if own == other else own / 2 + other / 2


@kernel
def _scale_block(team: Any, store: Any, left: Any, right: Any, out: Any) -> None:
    pattern, origin = store.pattern, store.pattern.offset[team.index]
    top, first = pattern.rows.first[pattern.row[team.index]], pattern.columns.first[pattern.column[team.index]]
    m, n = block_shape(pattern, team.index)
    for i, j in team.range((m, n)):
        # The factors go together first, so that a symmetric block stays exactly so.
        out[origin + i * n + j] = store.values[origin + i * n + j] * (left[top + i] * right[first + j])


@kernel(fma=True)
def _block_norm(team: Any, offset: Any, values: Any, width: int, norms: Any) -> None:
    first, stop = width * offset[team.index], width * offset[team.index + 1]
    square = team.sum(np.float64(values[at]) ** 2 for at in team.range(first, stop))
    unit = np.float64(1)
    if not _SMALLEST_SAFE_SQUARE < square < math.inf:
        unit = team.max(abs(np.float64(values[at])) for at in team.range(first, stop))
        if unit > 0:
            square = team.sum((values[at] / unit) ** 2 for at in team.range(first, stop))
    norms[team.index] = unit * math.sqrt(square)
