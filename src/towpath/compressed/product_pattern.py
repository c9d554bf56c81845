"""The pattern of a product. Every row gathers its columns in a hash table, and then sorts them.

Tables are in the teams' scratch memory, sized for the mean row. Rows that overflow theirs go to `product_batches`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.compiler.intrinsics.atomics import atomic_add
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.parallel.teams import Teams

from .hashing import home_slot, next_slot, try_insert
from .product_batches import Pattern, gather_columns, row_work
from .rows import element_twice, index_dtype, sorted_rows, starts, teams_on

_TEAM_SIZE = 128
_SCRATCH_SLOTS = 4096  # shared among a team's rows. At 16 KiB a team, a GPU still runs nearly all of its threads.
_LEAST_SLOTS = _SCRATCH_SLOTS // _TEAM_SIZE


def product_pattern(a: Pattern, b: Pattern, columns: int) -> Pattern:
    """The pattern of A @ B, where B has this many columns. It waits once, or more often if there are long rows."""
    rows, device = len(a.start) - 1, a.start.device
    mean_products = len(a.column) / max(rows, 1) * len(b.column) / max(len(b.start) - 1, 1)
    slots = min(max(1 << int(2 * min(mean_products, columns)).bit_length(), _LEAST_SLOTS), _SCRATCH_SLOTS)
    teams, capacity = teams_on(device, -(-rows * slots // _SCRATCH_SLOTS), _TEAM_SIZE), slots * 3 // 4

    lengths = empty(rows + 1, index_dtype(columns), device=device)
    lengths[rows] = 0
    parallel_for(teams, _gather_in_scratch, a, b, slots, capacity, lengths, None)
    total, longest = _total_and_longest(lengths)
    wide = None
    if longest > capacity:
        wide_rows = (lengths > capacity).nonzero()[0]
        wide = gather_columns(a, b, row_work(a, b, wide_rows), wide_rows)
        lengths[wide_rows] = wide.start[1:] - wide.start[:-1]
        total, longest = _total_and_longest(lengths)

    start = starts(lengths, index_dtype(total, rows, columns))
    column = empty(total, start.dtype, device=device)
    parallel_for(teams, _gather_in_scratch, a, b, slots, capacity, lengths, Pattern(start, column))
    if wide is not None:
        parallel_for(Teams(len(wide_rows)), _copy_rows, wide, wide_rows, Pattern(start, column))
    return Pattern(start, sorted_rows(start, column, longest))


def _total_and_longest(lengths: Array) -> tuple[int, int]:
    total, longest = parallel_reduce(len(lengths), element_twice, lengths, op=("sum", "max"))
    return int(total), int(longest)


@kernel(check=False, independent=True)
def _gather_in_scratch(team: Any, a: Any, b: Any, slots: int, capacity: int, lengths: Any, result: Any) -> None:
    """Without a result, counts every row's columns, and stops beyond `capacity`. With one, lists them in any order."""
    table = team.scratch(_SCRATCH_SLOTS, b.column.dtype.type)
    found = team.scratch(_TEAM_SIZE, np.int32)
    rows = _SCRATCH_SLOTS // slots
    first_row, lanes = team.index * rows, max(team.size // rows, 1)
    rows = min(rows, len(lengths) - 1 - first_row)
    for slot in team.range(rows * slots):
        table[slot] = -1
    for row in team.range(rows):
        found[row] = 0
    for row, lane in team.range((rows, lanes)):
        if result is None or lengths[first_row + row] <= capacity:
            _gather_row(team, a, b, first_row + row, (lane, lanes), (table, slots, capacity), found, row, result)
    if result is None:
        for row in team.range(rows):
            lengths[first_row + row] = found[row]


def _gather_row(team: Any, a: Any, b: Any, i: int, share: Any, tables: Any, found: Any, row: int, result: Any) -> None:
    """One thread's share of row i. A thread adds at most one column beyond the capacity, so a table never fills."""
    (lane, lanes), (table, slots, capacity) = share, tables
    p, stop = int(a.start[i]) + lane, int(a.start[i + 1])
    while p < stop:
        k = a.column[p]
        for q in range(b.start[k], b.start[k + 1]):
            j = b.column[q]
            slot = home_slot(j, slots)
            held = try_insert(team, table, row * slots + slot, j)
            while held != j and held >= 0:
                slot = next_slot(slot, slots)
                held = try_insert(team, table, row * slots + slot, j)
            if held < 0:
                place = _count_one(team, found, row)
                if result is not None:
                    result.column[result.start[i] + place] = j
                elif place >= capacity:
                    return
        p += lanes


def _count_one(team: Any, counts: Any, at: int) -> Any:
    """Adds one to a count that the team shares, and returns its old value."""
    if team.size > 1:
        return atomic_add(counts, at, 1)
    counts[at] += 1
    return counts[at] - 1


@kernel(check=False)
def _copy_rows(team: Any, source: Any, rows: Any, target: Any) -> None:
    first = source.start[team.index]
    for k in team.range(source.start[team.index + 1] - first):
        target.column[target.start[rows[team.index]] + k] = source.column[first + k]
