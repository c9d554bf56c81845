"""Rows of indexes: laying them out, searching them and sorting them."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, empty_like, zeros
from towpath.compiler.intrinsics.atomics import atomic_add
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce, parallel_scan
from towpath.parallel.teams import Teams
from towpath.runtime.core.devices import Device, target_of

# Up to this length, counting the smaller keys of every key is quicker than a sorting network.
_RANK_SORT_LIMIT = 256


def index_dtype(*sizes: int) -> np.dtype[Any]:
    """int32 if it can hold all of these sizes, or else int64."""
    return np.dtype(np.int32 if max(sizes) < 2**31 else np.int64)


def teams_on(device: Device, count: int, size: int) -> Teams:
    """Teams of this size on a GPU. On a CPU their size is 1, so that kernels need no atomics and compile only once."""
    return Teams(count, size if target_of(device).is_gpu else 1)


def row_teams(device: Device, rows: int, work: float) -> Teams:
    """A team for every row, whose shared loops have about `work` iterations."""
    return teams_on(device, rows, 160 if work > 48 else target_of(device).warp_width)


def first_not_below(ascending: Any, first: int, stop: int, wanted: int) -> int:
    """For kernels: a binary search of `ascending[first:stop]`. It gives `stop` if all are below `wanted`."""
    low, high = int(first), int(stop)
    while low < high:
        middle = (low + high) >> 1
        below = ascending[middle] < wanted
        low, high = (middle + 1 if below else low), (high if below else middle)
    return low


def last_not_above(ascending: Any, first: int, stop: int, wanted: int) -> int:
    """For kernels: a binary search of `ascending[first:stop]`, whose first element must not exceed `wanted`.

    Its number of steps depends only on the length, so a CPU predicts its branches and a warp does not diverge.
    """
    low, length = int(first), int(stop) - int(first)
    while length > 1:
        half = length >> 1
        low += half * int(ascending[low + half] <= wanted)
        length -= half
    return low


def starts(counts: Array, dtype: Any = None) -> Array:
    """Where rows of these lengths start. Give one count more than there are rows, of any value, to get the total."""
    found = empty(len(counts), dtype or counts.dtype, device=counts.device)
    parallel_scan(len(counts), _element, counts, exclusive=True, out=found)
    return found


def row_of_entries(start: Array, entries: int) -> Array:
    """The row that every entry is in."""
    row = empty(entries, index_dtype(len(start)), device=start.device)
    parallel_for(teams_on(start.device, len(start) - 1, 8), _fill_row, start, row)
    return row


def group_by(keys: Array, groups: int) -> tuple[Array, Array]:
    """A stable counting sort. `order[start[g]:start[g + 1]]` are the positions whose key is g. Keys are not checked."""
    start, order = group_in_any_order(keys, groups)
    return start, sorted_rows(start, order)


def group_in_any_order(keys: Array, groups: int) -> tuple[Array, Array]:
    """As `group_by`, but the order within a group can vary between runs."""
    counts = zeros(groups + 1, index_dtype(len(keys), groups), device=keys.device)
    place, order = (empty(len(keys), counts.dtype, device=keys.device) for _ in range(2))
    parallel_for(len(keys), _take_place, keys, counts, place)
    start = starts(counts)
    parallel_for(len(keys), _move_to_place, keys, start, place, order)
    return start, order


def sorted_rows(start: Array, keys: Array, longest: int | None = None) -> Array:
    """A copy of `keys` with every row sorted. A row's keys must differ. Without `longest`, it waits to find that."""
    rows, result = len(start) - 1, empty_like(keys)
    if not len(keys):
        return result
    parallel_for(teams_on(keys.device, rows, 8 if len(keys) <= 16 * rows else 32), _rank_sort, start, keys, result)
    if longest is None:
        longest = int(parallel_reduce(rows, row_length, start, op="max"))
    if longest > _RANK_SORT_LIMIT:
        long_rows = rows_longer_than(start, _RANK_SORT_LIMIT)
        parallel_for(teams_on(keys.device, len(long_rows), 256), _bitonic_sort, long_rows, start, result)
    return result


def sort_rows(start: Array, keys: Array, rows: Array | None = None) -> None:
    """Sorts these rows, or all, in place and with no wait. For many short rows, `sorted_rows` is quicker."""
    count = len(start) - 1
    teams = row_teams(keys.device, count if rows is None else len(rows), len(keys) / max(2 * count, 1))
    parallel_for(teams, _bitonic_sort, rows, start, keys)


def rows_longer_than(start: Array, limit: int) -> Array:
    rows: Array = (start[1:] - start[:-1] > limit).nonzero()[0]
    return rows


@kernel
def row_length(i: int, start: Any) -> Any:
    return start[i + 1] - start[i]


@kernel
def element_twice(k: int, values: Any) -> Any:
    """The terms for two reductions of one array."""
    return values[k], values[k]


@kernel
def _element(k: int, values: Any) -> Any:
    return values[k]


@kernel(check=False)
def _fill_row(team: Any, start: Any, row: Any) -> None:
    for k in team.range(start[team.index], start[team.index + 1]):
        row[k] = team.index


@kernel(check=False)
def _take_place(k: int, keys: Any, counts: Any, place: Any) -> None:
    place[k] = atomic_add(counts, keys[k], 1)


@kernel(check=False)
def _move_to_place(k: int, keys: Any, start: Any, place: Any, order: Any) -> None:
    order[start[keys[k]] + place[k]] = k


@kernel(check=False)
def _rank_sort(team: Any, start: Any, keys: Any, result: Any) -> None:
    """Puts every key after those that are smaller. Rows that are long, or in order already, are only copied."""
    first, stop = int(start[team.index]), int(start[team.index + 1])
    descents = 0
    if stop - first <= _RANK_SORT_LIMIT:
        descents = team.sum(int(keys[k - 1] > keys[k]) for k in team.range(first + 1, stop))
    for k in team.range(first, stop):
        key, place = keys[k], k
        if descents:
            smaller = np.int32(0)
            for other in range(first, stop):
                smaller += np.int32(keys[other] < key)
            place = first + int(smaller)
        result[place] = key


@kernel
def _bitonic_sort(team: Any, rows: Any, start: Any, keys: Any) -> None:
    """Sorts a row in place: the team's own, or its element of `rows`.

    All of the network's comparisons point one way, so a row of any length needs no padding.
    """
    row = team.index if rows is None else rows[team.index]
    first = int(start[row])
    length = int(start[row + 1]) - first
    run = 1
    while run < length:
        gap = run
        while gap:
            flip = 2 * gap - 1 if gap == run else gap
            for pair in team.range((length + gap) >> 1):
                low = 2 * pair - (pair & (gap - 1))
                high = low ^ flip
                if high < length:
                    left, right = keys[first + low], keys[first + high]
                    keys[first + low], keys[first + high] = min(left, right), max(left, right)
            gap >>= 1
        run *= 2
