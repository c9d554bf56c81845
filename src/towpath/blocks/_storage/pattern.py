"""Which blocks a matrix has, and where their values lie. A pattern lives on a device, and never changes."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty, zeros
from towpath.arrays.interop.host import to_numpy
from towpath.compiler.intrinsics.atomics import atomic_add
from towpath.compressed.rows import first_not_below, row_of_entries, sort_rows, starts
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_scan
from towpath.runtime.core.devices import Device


def edges(sizes: Any) -> np.ndarray[Any, Any]:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


@dataclass(frozen=True, eq=False)
class Axis:
    """The sizes of the block rows, or of the block columns."""

    host: np.ndarray[Any, Any]
    sizes: Array
    first: Array  # each one's first row or column of numbers, then `length`
    length: int
    distinct: tuple[int, ...]  # ascending

    @staticmethod
    def of(sizes: Any, device: Device) -> Axis:
        host = np.array(sizes, np.int64)
        host.flags.writeable = False
        first, distinct = edges(host), tuple(np.unique(host).tolist())
        return Axis(host, asarray(host, device=device), asarray(first, device=device), int(first[-1]), distinct)

    def __len__(self) -> int:
        return len(self.host)


class HostPattern(NamedTuple):
    start: np.ndarray[Any, Any]
    row: np.ndarray[Any, Any]
    column: np.ndarray[Any, Any]
    offset: np.ndarray[Any, Any]

    def find(self, i: int, j: int) -> int | None:
        first, stop = self.start[i : i + 2]
        block = int(first + np.searchsorted(self.column[first:stop], j))
        return block if block < stop and self.column[block] == j else None


@dataclass(frozen=True, eq=False)
class Pattern:
    """Compressed sparse rows of blocks. Blocks are numbered row by row, and the columns of a row ascend."""

    rows: Axis
    columns: Axis
    start: Array  # int64: each row's first block, then the number of blocks
    row: Array  # int32, of each block
    column: Array  # likewise
    offset: Array  # int64: each block's first element, then the number of elements
    elements: int

    @staticmethod
    def of(rows: Axis, columns: Axis, start: Array, column: Array) -> Pattern:
        row = row_of_entries(start, len(column))
        offset = parallel_scan(len(row) + 1, _area, row, column, rows.sizes, columns.sizes, exclusive=True)
        is_uniform = len(rows.distinct) == len(columns.distinct) == 1  # which saves a wait
        elements = len(row) * rows.distinct[0] * columns.distinct[0] if is_uniform else int(offset[-1])
        return Pattern(rows, columns, start, row, column, offset, elements)

    @staticmethod
    def from_host(rows: Axis, columns: Axis, row: Any, column: Any) -> Pattern:
        """A pattern from NumPy arrays of each block's row and column, in row-major order."""
        start, device = edges(np.bincount(row, minlength=len(rows))), rows.sizes.device
        return Pattern.of(rows, columns, asarray(start, device=device), asarray(column, np.int32, device=device))

    @property
    def count(self) -> int:
        return len(self.column)

    @property
    def device(self) -> Device:
        return self.start.device

    @functools.cached_property
    def on_host(self) -> HostPattern:
        return HostPattern(*map(to_numpy, (self.start, self.row, self.column, self.offset)))

    def new_indexes(self, count: int) -> Array:
        return empty(count, np.int32, device=self.device)

    def new_counts(self, count: int) -> Array:
        """Zeros, with one more at the end, where `starts` puts the total."""
        return zeros(count + 1, np.int64, device=self.device)


def blocks_before(pattern: Any, i: int, j: int) -> int:
    """For kernels: how many blocks come before row i, column j."""
    return first_not_below(pattern.column, pattern.start[i], pattern.start[i + 1], j)


def find_block(pattern: Any, i: int, j: int) -> int:
    """For kernels: the number of that block, or -1."""
    block = blocks_before(pattern, i, j)
    return block if block < pattern.start[i + 1] and pattern.column[block] == j else -1


def selected(pattern: Pattern, keep: Array) -> Pattern:
    """The pattern of the blocks for which `keep` is true."""
    place = parallel_scan(pattern.count + 1, _is_kept, keep, exclusive=True)
    count = int(place[-1])
    if count == pattern.count:
        return pattern
    start, column = empty(pattern.start.shape, np.int64, device=pattern.device), pattern.new_indexes(count)
    parallel_for(max(pattern.count, len(start)), _compact_kept, pattern, place, start, column)
    return Pattern.of(pattern.rows, pattern.columns, start, column)


def are_equal(first: Pattern, second: Pattern) -> bool:
    """The host waits for the answer only if their sizes and their numbers of blocks agree."""
    axes = (first.rows, second.rows), (first.columns, second.columns)
    if first.count != second.count or not all(np.array_equal(one.host, other.host) for one, other in axes):
        return False
    return first is second or bool(((first.row == second.row) & (first.column == second.column)).all())


def intersection(first: Pattern, second: Pattern) -> Pattern:
    return selected(first, ~missing_from(second, first))


def block_numbers(searched: Pattern, wanted: Pattern) -> Array:
    """For each block of `wanted`, its number in `searched`, or -1."""
    numbers = empty(wanted.count, np.int64, device=wanted.device)
    parallel_for(wanted.count, _look_for, searched, wanted, numbers)
    return numbers


def missing_from(searched: Pattern, wanted: Pattern) -> Array:
    """For each block of `wanted`, whether `searched` lacks it."""
    missing: Array = block_numbers(searched, wanted) < 0
    return missing


def transposed_pattern(pattern: Pattern) -> Pattern:
    counts, place = pattern.new_counts(len(pattern.columns)), pattern.new_indexes(pattern.count)
    parallel_for(pattern.count, _take_place, pattern, counts, place)
    start, column = starts(counts, np.int64), pattern.new_indexes(pattern.count)
    parallel_for(pattern.count, _scatter_transposed, pattern, start, place, column)
    sort_rows(start, column)
    return Pattern.of(pattern.columns, pattern.rows, start, column)


def union(first: Pattern, second: Pattern) -> Pattern:
    if first is second or not second.count:
        return first
    if not first.count:
        return second
    extra = parallel_scan(second.count + 1, _is_kept, missing_from(first, second), exclusive=True)
    count = first.count + int(extra[-1])
    if count in (first.count, second.count):
        return first if count == first.count else second
    start, column = empty(first.start.shape, np.int64, device=first.device), first.new_indexes(count)
    parallel_for(max(first.count, second.count, len(start)), _merge, first, second, extra, start, column)
    return Pattern.of(first.rows, first.columns, start, column)


@kernel
def _area(block: int, row: Any, column: Any, heights: Any, widths: Any) -> Any:
    return heights[row[block]] * widths[column[block]] if block < len(row) else 0


@kernel
def _is_kept(block: int, keep: Any) -> int:
    return int(keep[block]) if block < len(keep) else 0


@kernel
def _compact_kept(at: int, pattern: Any, place: Any, start: Any, column: Any) -> None:
    if at < len(start):
        start[at] = place[pattern.start[at]]
    if at < len(pattern.column) and place[at + 1] > place[at]:
        column[place[at]] = pattern.column[at]


@kernel
def _take_place(block: int, pattern: Any, counts: Any, place: Any) -> None:
    place[block] = atomic_add(counts, pattern.column[block], 1)


@kernel
def _scatter_transposed(block: int, pattern: Any, start: Any, place: Any, column: Any) -> None:
    column[start[pattern.column[block]] + place[block]] = pattern.row[block]


@kernel
def _look_for(block: int, searched: Any, wanted: Any, numbers: Any) -> None:
    numbers[block] = find_block(searched, wanted.row[block], wanted.column[block])


@kernel
def _merge(at: int, first: Any, second: Any, extra: Any, start: Any, column: Any) -> None:
    """A block comes after the first pattern's earlier ones, and the earlier ones that only the second has."""
    if at < len(start):
        start[at] = first.start[at] + extra[second.start[at]]
    if at < len(first.column):
        column[at + extra[blocks_before(second, first.row[at], first.column[at])]] = first.column[at]
    if at < len(second.column) and extra[at + 1] > extra[at]:
        column[blocks_before(first, second.row[at], second.column[at]) + extra[at]] = second.column[at]
