"""Levels whose rows are spread over MPI ranks.

A rank holds the coarse rows of the aggregates whose roots it has, so each level spans the ranks. Basis functions
cross the ranks' borders as if there were none. Only the rows along those borders pass through the host.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty, empty_like, zeros
from towpath.arrays.interop.host import to_numpy
from towpath.compressed.rows import first_not_below, index_dtype, row_of_entries, starts
from towpath.groups.ranks import Ranks
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._distributed.halo import Exchange, Halo
from towpath.sparse._matrix.csr import CsrMatrix
from towpath.sparse._matrix.transpose import transposed

from .layout import Ghosts, Layout, Operator


@kernel(independent=True)
def _merge_row(i: int, own: Any, first: int, outside: Any, outside_before: Any, columns: Any, merged: Any) -> None:
    """Puts a row's entries in this rank's columns, which start at `first`, among those in other ranks' columns."""
    (own_start, own_column, own_value), (_, place, outside_value), (start, column, value) = own, outside, merged
    start[i] = int(own_start[i]) + int(outside_before[i])
    if i + 1 < len(start):
        lower = 0
        for k in range(outside_before[i], outside_before[i + 1]):
            is_lower = columns[place[k]] < first
            at = k + int(own_start[i if is_lower else i + 1])
            column[at], value[at] = columns[place[k]], outside_value[k]
            lower += int(is_lower)
        for k in range(own_start[i], own_start[i + 1]):
            at = k + int(outside_before[i]) + lower
            column[at], value[at] = first + int(own_column[k]), own_value[k]


@kernel
def _number_locally(k: int, column: Any, first: int, count: int, ghosts: Any, local: Any) -> None:
    j = int(column[k]) - first
    local[k] = j if 0 <= j < count else count + first_not_below(ghosts, 0, len(ghosts), column[k])


@kernel
def _number_in_whole(k: int, local: Any, first: int, count: int, ghosts: Any, column: Any) -> None:
    column[k] = first + int(local[k]) if local[k] < count else ghosts[local[k] - count]


class RankGhosts(Ghosts):
    def __init__(self, columns: Any, layout: RankLayout, like: Array) -> None:
        """`columns` are the ghosts' numbers in the whole level, in ascending order."""
        self._group, self._layout = layout.group, layout
        needed = np.split(columns, np.searchsorted(columns, layout.bounds[1:-1]))
        wanted = self._group.comm.alltoall(needed)
        places = asarray(np.concatenate(wanted) - layout.rows.start, np.int64, device=like.device)
        self._halo = Halo(None, None, columns, places, list(map(len, wanted)), list(map(len, needed)))  # type: ignore[arg-type]
        self._exchanges: dict[np.dtype[Any], Exchange] = {}

    def extend(self, x: Array) -> Array:
        if x.dtype not in self._exchanges:
            self._exchanges[x.dtype] = Exchange(self._halo, self._group.comm, x.dtype)
        exchange = self._exchanges[x.dtype]
        extended = empty(len(x) + len(exchange.received), x.dtype, device=x.device)
        with exchange.in_flight(x):
            extended[: len(x)] = x
        extended[len(x) :] = exchange.received
        return extended

    def extend_rows(self, matrix: CsrMatrix) -> CsrMatrix:
        start, column, value = matrix._rows
        with self._group.together():
            first, stop = to_numpy(start[self._halo.wanted]), to_numpy(start[1:][self._halo.wanted])
            sent_before = np.append(0, np.cumsum(stop - first))
            entries = asarray(
                np.repeat(first - sent_before[:-1], stop - first) + np.arange(sent_before[-1]), device=matrix.device
            )
            row_cuts = np.cumsum(self._halo.send_counts[:-1], dtype=int)
            parts = [np.split(to_numpy(part[entries]), sent_before[row_cuts]) for part in (column, value)]
        received = self._group.comm.alltoall(list(zip(np.split(stop - first, row_cuts), *parts, strict=True)))
        with self._group.together():
            lengths, columns, values = map(np.concatenate, zip(*received, strict=True))
            shape = (matrix.shape[0] + len(lengths), matrix.shape[1])
            index = index_dtype(matrix.nnz + len(values), *shape)
            ends = matrix.nnz + np.cumsum(lengths, dtype=np.int64)
            rows = _joined(start, ends, index), _joined(column, columns, index), _joined(value, values, value.dtype)
        return CsrMatrix(shape, rows)

    def with_whole_columns(self, matrix: CsrMatrix) -> CsrMatrix:
        (start, local, value), own = matrix._rows, self._layout.rows
        column, ghosts = empty_like(local), asarray(self._halo.columns, device=matrix.device)
        parallel_for(matrix.nnz, _number_in_whole, local, own.start, len(own), ghosts, column)
        return CsrMatrix((matrix.shape[0], self._layout.size), (start, column, value))


def _joined(own: Array, others: Any, dtype: np.dtype[Any]) -> Array:
    whole = empty(len(own) + len(others), dtype, device=own.device)
    whole[: len(own)], whole[len(own) :] = own, others.astype(dtype)
    return whole


class RankLayout(Layout):
    group: Ranks

    def __init__(self, bounds: list[int], group: Ranks) -> None:
        """Rank r's rows start at `bounds[r]`."""
        self.bounds, self.group = bounds, group
        self.size, self.rows = bounds[-1], range(bounds[group.rank], bounds[group.rank + 1])

    def coarser(self, own_rows: int) -> RankLayout:
        return RankLayout(list(accumulate(self.group.gather(own_rows), initial=0)), self.group)

    def own_rows(self, matrix: Any) -> CsrMatrix:
        own, halo, device = matrix._own, matrix._halo, matrix.device
        entries = own.nnz + halo.matrix.nnz
        index = index_dtype(entries, self.size)
        outside_start = halo.matrix._rows[0]
        lengths = zeros(len(self.rows) + 1, index, device=device)
        lengths[halo.rows] = outside_start[1:] - outside_start[:-1]
        rows = empty_like(lengths), empty(entries, index, device=device), empty(entries, own.dtype, device=device)
        outside = halo.matrix._rows, starts(lengths), asarray(halo.columns, device=device)
        parallel_for(len(lengths), _merge_row, own._rows, self.rows.start, *outside, rows)
        return CsrMatrix((len(self.rows), self.size), rows)

    def operator(self, matrix: CsrMatrix) -> Operator:
        with self.group.together():
            local, ghosts = self._made_local(matrix)
        return Operator(local, RankGhosts(ghosts, self, like=matrix.data))

    def rows_with_entries_in(self, columns: Any, matrix: CsrMatrix) -> RankGhosts:
        start, column, _ = matrix._rows
        with self.group.together():
            outside = columns.is_outside(column)
            rows = to_numpy(row_of_entries(start, matrix.nnz)[outside]).astype(np.int64) + self.rows.start
            owners = np.searchsorted(columns.bounds, to_numpy(column[outside]), side="right") - 1
            offered = [np.unique(rows[owners == rank]) for rank in range(self.group.size)]
        return RankGhosts(np.concatenate(self.group.comm.alltoall(offered)), self, like=column)

    def is_outside(self, numbers: Array) -> Array:
        outside: Array = (numbers < self.rows.start) | (numbers >= self.rows.stop)
        return outside

    def own_columns_transposed(self, matrix: CsrMatrix) -> tuple[CsrMatrix, Array]:
        transpose, places = transposed(self._made_local(matrix)[0], conjugate=True)
        start, column, value = transpose._rows
        count = len(self.rows)
        entries = int(start[count])
        own = CsrMatrix.of_sorted_rows((count, matrix.shape[0]), start[: count + 1], column[:entries], value[:entries])
        return own, places[:entries]

    def _made_local(self, matrix: CsrMatrix) -> tuple[CsrMatrix, Any]:
        """The local matrix, whose columns need not ascend, and its ghosts' numbers in the whole level."""
        start, column, value = matrix._rows
        ghosts = np.unique(to_numpy(column[self.is_outside(column)])).astype(np.int64)
        local, count = empty_like(column), len(self.rows)
        parallel_for(
            matrix.nnz, _number_locally, column, self.rows.start, count, asarray(ghosts, device=matrix.device), local
        )
        return CsrMatrix.of_sorted_rows((matrix.shape[0], count + len(ghosts)), start, local, value), ghosts


def layout_of(matrix: Any) -> RankLayout:
    """The layout of a user's matrix that is spread over ranks."""
    return RankLayout(matrix._bounds, matrix._group)
