"""Operations between a store and dense arrays: whole matrices, diagonals and vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, zeros
from towpath.compressed.rows import first_not_below
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for

from .pattern import Pattern, find_block
from .store import Store, block_shape, block_teams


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
    parallel_for(result.shape, _multiply_row, store, vectors, result)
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


@kernel(fma=True)
def _multiply_row(row: int, vector: int, store: Any, vectors: Any, result: Any) -> None:
    pattern, total = store.pattern, 0.0
    i, within = _block_row(pattern, row)
    for block in range(pattern.start[i], pattern.start[i + 1]):
        n, left = pattern.columns.sizes[pattern.column[block]], pattern.columns.first[pattern.column[block]]
        origin = pattern.offset[block] + within * n
        for j in range(n):
            total += store.values[origin + j] * vectors[left + j, vector]
    result[row, vector] = total


@kernel
def _sum_row(row: int, store: Any, sums: Any) -> None:
    pattern, total = store.pattern, np.float64(0)
    i, within = _block_row(pattern, row)
    for block in range(pattern.start[i], pattern.start[i + 1]):
        n = pattern.columns.sizes[pattern.column[block]]
        for j in range(n):
            total += abs(store.values[pattern.offset[block] + within * n + j])
    sums[row] = total
