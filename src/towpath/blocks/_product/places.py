"""Finds a column's place in a row of the result, mostly with one load.

A row's span of columns is cut into equal buckets, and a table has the number of blocks before each. Where the row is at
least a quarter full, a bucket is one column.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from towpath.arrays.core.array import Array
from towpath.blocks._storage.pattern import Pattern
from towpath.compressed.rows import first_not_below, last_not_above
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams

_BUCKETS_PER_BLOCK = 4


@dataclass(frozen=True, eq=False)
class Places:
    pattern: Pattern
    first_row: int
    spans: Array  # three numbers for each row: its lowest column, its highest, and the log2 of a bucket's width
    before: Array


def places_in(pattern: Pattern, rows: range, blocks: int, teams: Teams) -> Places:
    """For these rows, which have so many blocks and a team each."""
    spans, before = pattern.new_indexes(3 * len(rows)), pattern.new_indexes(_BUCKETS_PER_BLOCK * blocks)
    parallel_for(teams, _fill_buckets, pattern.start, pattern.column, rows.start, spans, before)
    return Places(pattern, rows.start, spans, before)


def row_at(places: Any, i: int) -> Any:
    """For kernels: what the other functions need to know of row i."""
    start, at = places.pattern.start, 3 * (i - places.first_row)
    base = _BUCKETS_PER_BLOCK * (start[i] - start[places.first_row])
    return start[i], start[i + 1] - start[i], base, places.spans[at], places.spans[at + 1], places.spans[at + 2]


def count_before(places: Any, row: Any, j: int) -> int:
    """For kernels: how many of the row's blocks have a column below j."""
    first, count, base, low, high, shift = row
    if not low <= j <= high:
        return int(count) if j > high else 0
    bucket = base + ((j - low) >> shift)
    place = int(places.before[bucket])
    if shift:
        return int(first_not_below(places.pattern.column, first + place, first + places.before[bucket + 1], j) - first)
    return place


def place_of(places: Any, row: Any, j: Any, is_present: bool, guess: int) -> int:
    """For kernels: the place of column j in the row, or -1. It is quicker if the block is known to be present.

    Columns that come in runs crowd a few buckets, but then a guess from the last place is mostly right.
    """
    first, count, base, low, high, shift = row
    if shift and guess < count and places.pattern.column[first + guess] == j:
        return guess
    if not (is_present or low <= j <= high):
        return -1
    bucket, column = base + ((j - low) >> shift), places.pattern.column
    place = int(places.before[bucket])
    if shift:
        place = int(last_not_above(column, first + place, first + places.before[bucket + 1], j) - first)
    return place if is_present or column[first + place] == j else -1


@kernel(check=False, independent=True)
def _fill_buckets(team: Any, start: Any, column: Any, first_row: int, spans: Any, before: Any) -> None:
    i = first_row + team.index
    first, count, base = start[i], start[i + 1] - start[i], _BUCKETS_PER_BLOCK * (start[i] - start[first_row])
    low, high, shift = 0, -1, 0
    if count:
        low, high = int(column[first]), int(column[first + count - 1])
        while ((high - low) >> shift) + 2 > _BUCKETS_PER_BLOCK * count:
            shift += 1
    for part in team.range(3):
        spans[3 * team.index + part] = low if part == 0 else high if part == 1 else shift
    for place in team.range(count):
        own = (int(column[first + place]) - low) >> shift
        for bucket in range(((int(column[first + place - 1]) - low) >> shift) + 1 if place else 0, own + 1):
            before[base + bucket] = place
        if place == count - 1:
            before[base + own + 1] = count
