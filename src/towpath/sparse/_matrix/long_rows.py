"""Rows that are too long for one thread.

The longest are cut into segments, and a team takes each segment. On a GPU, small teams also take the others, unless
those are mostly short. For speed these kernels check no indexes, as `csr` has checked them all.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty
from towpath.arrays.interop.host import to_numpy
from towpath.compressed.rows import rows_longer_than
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.parallel.teams import Teams
from towpath.runtime.core.devices import Device, target_of

ROW_LIMIT = 128  # the most entries that one thread takes
SEGMENT_LIMIT = 2048
_SEGMENT_TEAM_SIZE = 32  # so that a row just over the limit leaves few threads idle
_WHOLE_ROW = -1
_SMALL_TEAMS = {38: 8, 14: 4}  # their size, from each mean length of row on


def is_idle(gate: Any) -> Any:
    """For kernels: whether to skip the work. A gate is None, or a residual and the goal that it must exceed."""
    return gate is not None and not gate[0] > gate[1]


@kernel(check=False, fma=True)
def _sum_row(team: Any, rows: Any, x: Any, y: Any, gate: Any) -> None:
    start, column, value = rows
    first, stop = start[team.index], start[team.index + 1]
    if stop - first <= ROW_LIMIT and not is_idle(gate):
        y[team.index] = team.sum(value[k] * x[column[k]] for k in team.range(first, stop))


@kernel(check=False, fma=True)
def _sum_segments(team: Any, segments: Any, rows: Any, x: Any, partial_sums: Any, y: Any, gate: Any) -> None:
    if is_idle(gate):
        return
    _, column, value = rows
    segment = segments[team.index]
    row, first, stop, slot = segment[0], segment[1], segment[2], segment[3]
    total = team.sum(value[k] * x[column[k]] for k in team.range(first, stop))
    if slot == _WHOLE_ROW:
        y[row] = total
    else:
        partial_sums[slot] = total


@kernel
def _join_segments(team: Any, cut_rows: Any, partial_sums: Any, y: Any, gate: Any) -> None:
    if is_idle(gate):
        return
    cut = cut_rows[team.index]
    y[cut[0]] = team.sum(partial_sums[slot] for slot in team.range(cut[1], cut[2]))


class LongRows(NamedTuple):
    """How teams share a matrix's rows in a product with a vector."""

    segments: Array  # each one's row, its range of entries, and the slot for its sum
    cut_rows: Array  # each row that has several segments, and its range of slots
    slots: int
    small_team: int  # the size of a GPU's team for each other row, or 0 for one thread.

    @property
    def takes_every_row(self) -> bool:
        return self.small_team > 0 and target_of(self.segments.device).is_gpu

    @property
    def row_limit(self) -> int | None:
        """Rows with more entries are the teams'. None takes the test for them out of the compiled kernels."""
        return -1 if self.takes_every_row else ROW_LIMIT if len(self.segments) else None

    @property
    def segment_teams(self) -> Teams:
        return Teams(len(self.segments), _SEGMENT_TEAM_SIZE)

    def to_device(self, device: Device) -> LongRows:
        return self._replace(segments=self.segments.to_device(device), cut_rows=self.cut_rows.to_device(device))

    def multiply(self, rows: Any, x: Array, y: Array, gate: tuple[Array, float] | None = None) -> None:
        """Sets the teams' rows of y = A x. With a gate, it does so only if its first number exceeds its second."""
        if self.takes_every_row:
            parallel_for(Teams(len(rows[0]) - 1, self.small_team), _sum_row, rows, x, y, gate)
        if not len(self.segments):
            return
        # Each product has its own, so that products on different queues need not take turns.
        partial_sums = empty(self.slots, y.dtype, device=y.device)
        parallel_for(self.segment_teams, _sum_segments, self.segments, rows, x, partial_sums, y, gate)
        if self.slots:
            parallel_for(Teams(len(self.cut_rows)), _join_segments, self.cut_rows, partial_sums, y, gate)


@kernel
def _measure_row(i: int, start: Any) -> Any:
    length = start[i + 1] - start[i]
    return length > ROW_LIMIT, length * (length > ROW_LIMIT)


def find_long_rows(start: Array, column: Array) -> LongRows | None:
    """From a pattern on the device. It waits, and only the long rows' bounds come to the host."""
    count, entries = map(int, parallel_reduce(len(start) - 1, _measure_row, start))
    small_team = small_team_size(len(column) - entries, len(start) - 1 - count)
    if not count:
        none = np.empty(0, int)
        return _cut_into_segments(none, none, none, none, small_team, start) if small_team else None
    rows = rows_longer_than(start, ROW_LIMIT)
    firsts, stops = to_numpy(start[rows]), to_numpy(start[rows + 1])
    return _cut_into_segments(to_numpy(rows), firsts, stops, column, small_team, start)


def long_rows_on_host(start: Any, column: Any, like: Array) -> LongRows | None:
    """From a pattern on the host, with no wait. The tables get the dtype and the device of `like`."""
    lengths = np.diff(start)
    rows = np.flatnonzero(lengths > ROW_LIMIT)
    small_team = small_team_size(start[-1] - lengths[rows].sum(), len(lengths) - len(rows))
    if not (rows.size or small_team):
        return None
    return _cut_into_segments(rows, start[rows], start[rows + 1], column, small_team, like)


def small_team_size(entries: int, rows: int) -> int:
    """The size of a GPU's team for each row, or 0 if one thread is quicker."""
    return next((size for least, size in _SMALL_TEAMS.items() if entries >= least * max(rows, 1)), 0)


def _cut_into_segments(rows: Any, firsts: Any, stops: Any, column: Any, small_team: int, like: Array) -> LongRows:
    """Row `rows[k]` has the entries from `firsts[k]` to `stops[k]`."""
    counts = (stops - firsts - 1) // SEGMENT_LIMIT + 1
    row = np.repeat(rows, counts)
    place_in_row = np.arange(row.size) - np.repeat(np.cumsum(counts) - counts, counts)
    first = np.repeat(firsts, counts) + place_in_row * SEGMENT_LIMIT
    stop = np.minimum(first + SEGMENT_LIMIT, np.repeat(stops, counts))

    is_cut = counts > 1
    has_slot = np.repeat(is_cut, counts)
    slot = np.where(has_slot, np.cumsum(has_slot) - 1, _WHOLE_ROW)
    slot_stops = np.cumsum(counts[is_cut])
    cut_rows = np.column_stack([rows[is_cut], slot_stops - counts[is_cut], slot_stops])

    # Teams that run together then read the same part of x, which stays in the cache.
    first_columns = to_numpy(column[first]) if isinstance(column, Array) else column[first]
    segments = np.column_stack([row, first, stop, slot])[np.argsort(first_columns, kind="stable")]
    return LongRows(
        asarray(segments, like.dtype, device=like.device),
        asarray(cut_rows, like.dtype, device=like.device),
        int(has_slot.sum()),
        small_team,
    )
