"""Rows of ascending indexes: laying them out, sorting them and searching them."""

from __future__ import annotations

from typing import Any

from towpath.arrays.core.array import Array
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_scan
from towpath.parallel.teams import Teams
from towpath.runtime.core.devices import target_of


def first_not_below(ascending: Any, first: int, stop: int, wanted: int) -> int:
    low, high = int(first), int(stop)
    while low < high:
        middle = (low + high) >> 1
        below = ascending[middle] < wanted
        low, high = (middle + 1 if below else low), (high if below else middle)
    return low


def blocks_before(pattern: Any, i: int, j: int) -> int:
    return first_not_below(pattern.column, pattern.start[i], pattern.start[i + 1], j)


def starts(counts: Array) -> Array:
    found: Array = parallel_scan(len(counts), _count, counts, exclusive=True)
    return found


def row_teams(rows: int, work: float, like: Array) -> Teams:
    """A team for each row, whose shared loops have about `work` iterations."""
    target = target_of(like.device)
    return Teams(rows, 160 if target.is_gpu and work > 48 else target.warp_width)


def sort_rows(start: Array, column: Array) -> None:
    rows = len(start) - 1
    parallel_for(row_teams(rows, len(column) / max(2 * rows, 1), column), _sort_row, start, column)


@kernel
def _count(at: int, counts: Any) -> Any:
    return counts[at]


@kernel
def _sort_row(team: Any, start: Any, column: Any) -> None:
    """A bitonic network whose comparisons all point one way, so that a row of any length needs no padding."""
    first = start[team.index]
    length = start[team.index + 1] - first
    run = 1
    while run < length:
        gap = run
        while gap:
            flip = 2 * gap - 1 if gap == run else gap
            for pair in team.range((length + gap) >> 1):
                low = 2 * pair - (pair & (gap - 1))
                high = low ^ flip
                if high < length:
                    left, right = column[first + low], column[first + high]
                    column[first + low], column[first + high] = min(left, right), max(left, right)
            gap >>= 1
        run *= 2
