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
    spans: Array  # for each row: the batch's blocks before it, its lowest and highest column, and log2 of a bucket
    before: Array


def places_in(pattern: Pattern, rows: range, blocks: int, teams: Teams) -> Places:
    """For these rows, which have so many blocks and a team each."""
    spans, before = pattern.new_indexes(4 * len(rows)), pattern.new_indexes(_BUCKETS_PER_BLOCK * blocks)
    parallel_for(teams, _fill_buckets, pattern.start, pattern.column, rows.start, spans, before)
    return Places(pattern, rows.start, spans, before)


def row_at(places: Any, i: int) -> Any:
    """For kernels: row i's first block, its number of blocks, and its four `spans`."""
    start, spans, at = places.pattern.start, places.spans, 4 * (i - places.first_row)
    return start[i], start[i + 1] - start[i], int(spans[at]), spans[at + 1], spans[at + 2], spans[at + 3]


def count_before(places: Any, row: Any, j: int) -> int:
    """For kernels: how many of the row's blocks have a column below j."""
    first, count, earlier, low, high, shift = row
    if not low <= j <= high:
        return int(count) if j > high else 0
    bucket = _BUCKETS_PER_BLOCK * earlier + ((j - low) >> shift)
    place = int(places.before[bucket])
    if shift:
        return int(first_not_below(places.pattern.column, first + place, first + places.before[bucket + 1], j) - first)
    return place


def place_of(places: Any, row: Any, j: Any, is_present: bool, guess: int) -> int:
    """For kernels: the place of column j in the row, or -1. It is quicker if the block is known to be present.

    Columns that come in runs crowd a few buckets, but then a guess from the last place is mostly right.
    """
    first, count, earlier, low, high, shift = row
    if shift and guess < count and places.pattern.column[first + guess] == j:
        return guess
    if not (is_present or low <= j <= high):
        return -1
    bucket, column = _BUCKETS_PER_BLOCK * earlier + ((j - low) >> shift), places.pattern.column
    place = int(places.before[bucket])
    if shift:
        place = int(last_not_above(column, first + place, first + places.before[bucket + 1], j) - first)
    return place if is_present or column[first + place] == j else -1


@kernel(check=False, independent=True)
def _fill_buckets(team: Any, start: Any, column: Any, first_row: int, spans: Any, before: Any) -> None:
    i = first_row + team.index
    first, count, earlier = start[i], start[i + 1] - start[i], int(start[i] - start[first_row])
    base, low, high, shift = _BUCKETS_PER_BLOCK * earlier, 0, -1, 0
    if count:
        low, high = int(column[first]), int(column[first + count - 1])
        while ((high - low) >> shift) + 2 > _BUCKETS_PER_BLOCK * count:
            shift += 1
    for part in team.range(4):
        spans[4 * team.index + part] = (earlier, low, high, shift)[part]
    for place in team.range(count):
        own = (int(column[first + place]) - low) >> shift
        for bucket in range(((int(column[first + place - 1]) - low) >> shift) + 1 if place else 0, own + 1):
            before[base + bucket] = place
        if place == count - 1:
            before[base + own + 1] = count
