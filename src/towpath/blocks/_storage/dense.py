"""Operations between a store and dense arrays: whole matrices, diagonals and vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, zeros
from towpath.compressed.rows import first_not_below
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.runtime.core.devices import target_of

from .pattern import Pattern, find_block
from .store import Store, block_shape, block_teams

_WIDEST_STRIP_BYTES = 256
_NARROW_STRIPS = 4, 1  # for the vectors that are left over


def cut_from(dense: Array, pattern: Pattern) -> Store:
    store = Store.unset(pattern, dense.dtype)
    parallel_for(block_teams(pattern), _cut_block, dense, store)
    return store


def spread_out(store: Store) -> Array:
    dense = zeros((store.pattern.rows.length, store.pattern.columns.length), store.dtype, device=store.pattern.device)
    parallel_for(block_teams(store.pattern), _paste_block, store, dense)
    return dense


def diagonal_of(store: Store) -> Array:
    diagonal = empty(store.pattern.rows.length, store.dtype, device=store.pattern.device)
    parallel_for(len(diagonal), _read_diagonal, store, diagonal)
    return diagonal


def with_diagonal(pattern: Pattern, diagonal: Array) -> Store:
    """A store with this diagonal, and zeros elsewhere in its blocks."""
    store = Store(pattern, zeros(pattern.elements, diagonal.dtype, device=pattern.device))
    parallel_for(len(diagonal), _write_diagonal, diagonal, store)
    return store


def times_vectors(store: Store, vectors: Array) -> Array:
    """The product of a store and a 2-d array, which has the result's dtype."""
    result = empty((store.pattern.rows.length, vectors.shape[1]), vectors.dtype, device=vectors.device)
    # A GPU's neighbouring threads take neighbouring vectors. A CPU's thread needs several, to fill its SIMD registers.
    is_gpu, done = target_of(vectors.device).is_gpu, 0
    vectors = vectors if is_gpu else vectors.astype(vectors.dtype, order="C", copy=False)
    for width in (1,) if is_gpu else (_WIDEST_STRIP_BYTES // vectors.dtype.itemsize, *_NARROW_STRIPS):
        if strips := (vectors.shape[1] - done) // width:
            parallel_for((len(result), strips), _multiply_row, store, vectors, result, done, width)
            done += strips * width
    return result


def absolute_row_sums(store: Store) -> Array:
    sums = empty(store.pattern.rows.length, np.float64, device=store.pattern.device)
    parallel_for(len(sums), _sum_row, store, sums)
    return sums


def _corner(pattern: Any, block: int) -> Any:
    return pattern.rows.first[pattern.row[block]], pattern.columns.first[pattern.column[block]]


def _block_row(pattern: Any, row: int) -> Any:
    """The block row that holds this row of numbers, and the row's place within it."""
    i = first_not_below(pattern.rows.first, 0, len(pattern.rows.first), row + 1) - 1
    return i, row - pattern.rows.first[i]


def _diagonal_element(pattern: Any, row: int) -> Any:
    i, within = _block_row(pattern, row)
    block = find_block(pattern, i, i)
    return pattern.offset[block] + within * (pattern.rows.sizes[i] + 1) if block >= 0 else -1


@kernel
def _cut_block(team: Any, dense: Any, store: Any) -> None:
    (m, n), (top, left) = block_shape(store.pattern, team.index), _corner(store.pattern, team.index)
    for i, j in team.range((m, n)):
        store.values[store.pattern.offset[team.index] + i * n + j] = dense[top + i, left + j]


@kernel
def _paste_block(team: Any, store: Any, dense: Any) -> None:
    (m, n), (top, left) = block_shape(store.pattern, team.index), _corner(store.pattern, team.index)
    for i, j in team.range((m, n)):
        dense[top + i, left + j] = store.values[store.pattern.offset[team.index] + i * n + j]


@kernel
def _read_diagonal(row: int, store: Any, diagonal: Any) -> None:
    at = _diagonal_element(store.pattern, row)
    diagonal[row] = store.values[at] if at >= 0 else 0


@kernel
def _write_diagonal(row: int, diagonal: Any, store: Any) -> None:
    at = _diagonal_element(store.pattern, row)
    if at >= 0:
        store.values[at] = diagonal[row]


@kernel(fma=True, check=False)
def _multiply_row(row: int, strip: int, store: Any, vectors: Any, result: Any, done: int, width: int) -> None:
    pattern, totals, first = store.pattern, np.zeros(width, result.dtype), done + strip * width
    i, within = _block_row(pattern, row)
    for block in range(pattern.start[i], pattern.start[i + 1]):
        n, left = pattern.columns.sizes[pattern.column[block]], pattern.columns.first[pattern.column[block]]
        origin = pattern.offset[block] + within * n
        for j in range(n):
            totals += store.values[origin + j] * vectors[left + j, first : first + width]
    result[row, first : first + width] = totals


@kernel
def _sum_row(row: int, store: Any, sums: Any) -> None:
    pattern, total = store.pattern, np.float64(0)
    i, within = _block_row(pattern, row)
    for block in range(pattern.start[i], pattern.start[i + 1]):
        n = pattern.columns.sizes[pattern.column[block]]
        for j in range(n):
            total += abs(store.values[pattern.offset[block] + within * n + j])
    sums[row] = total
