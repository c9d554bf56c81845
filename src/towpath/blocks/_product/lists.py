"""For a batch of rows, each result block's list of products. They are in order of k, so sums repeat bit for bit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.blocks._storage.pattern import Pattern
from towpath.blocks._storage.store import block_shape, has_small_blocks
from towpath.compressed.product_batches import RowWork
from towpath.compressed.rows import row_teams
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.core.devices import target_of

from .packing import Layout, Packed, padded
from .places import count_before, place_of, places_in, row_at
from .short_rows import is_short, list_short_row, room_in
from .terms import Terms, block_of_b, criteria_for, passes

TASK_WORDS = 4  # a result block's first product, the end of its products, its first number, and its shape
_CPU_PANEL_ROWS, _GPU_PANEL_ROWS = 8, 16
_SMALL_BLOCKS_PANEL_ROWS = 4  # Ordering a taller panel costs a GPU more than it saves.
_LONG_LISTS, _TEAM_FOR_LONG_LISTS = 8192, 512  # With fewer rows open at once, more of their writes merge in the cache.


@dataclass(frozen=True, eq=False)
class Operands:
    left: Packed
    right: Packed
    layout: Layout
    width: int  # real numbers in each element
    depth: int  # the padded depth of every block, or 0 if it varies


@dataclass(frozen=True, eq=False)
class Lists:
    tasks: Array
    pairs: Array  # where each product's blocks are packed: the left one in the low half
    depths: Array  # if they vary


def list_products(
    terms: Terms, work: RowWork, operands: Operands, c: Pattern, has_all: bool, rows: range, blocks: int
) -> Lists:
    """Lists the products for a batch of rows, in which c has so many blocks. `has_all` says that it lacks none."""
    teams, most, is_gpu = work.teams(rows), work.products(rows), target_of(c.device).is_gpu
    tasks, pairs, ends = (empty(n, np.int64, device=c.device) for n in (TASK_WORDS * blocks, most, blocks))
    lists = Lists(tasks, pairs, c.new_indexes(0 if operands.depth else most))
    # Each row's lists start at its base, and the end of each is counted from there.
    places, bases = places_in(c, rows, blocks, teams), work.products_before(rows)
    if is_gpu:
        if most >= _LONG_LISTS * len(rows) and not terms.is_filtered:
            teams = Teams(len(rows), _TEAM_FOR_LONG_LISTS)
        parallel_for(teams, list_short_row, terms, operands, places, bases, ends, lists)
    room = room_in(teams) if is_gpu else 0
    teams = row_teams(c.device, len(rows), work.candidates.sum() / max(terms.a.count, 1))
    parallel_for(teams, _list_row, terms, operands, places, bases, ends, lists, has_all, room)
    on_gpu = _SMALL_BLOCKS_PANEL_ROWS if has_small_blocks(c) else _GPU_PANEL_ROWS
    panels = rows.stop, on_gpu if is_gpu else _CPU_PANEL_ROWS
    parallel_for(blocks, _write_task, places, panels, bases, ends, operands.width, tasks)
    return lists


@kernel(check=False, independent=True)
def _list_row(
    team: Any, terms: Any, operands: Any, places: Any, bases: Any, ends: Any, lists: Any, has_all: bool, room: int
) -> None:
    """Counts each result block's products, lays out the lists, and fills them, unless the row is a short one."""
    i = places.first_row + team.index
    row = row_at(places, i)
    if row[1] and not is_short(terms, i, row, room):
        own = row[2]
        job = terms, operands, places, has_all, lists, i, row, bases[team.index], own
        for place in team.range(row[1]):
            ends[own + place] = 0
        _visit_products(team, job, ends, False)
        for place, before in team.scan((ends[own + place] for place in team.range(row[1])), exclusive=True):
            ends[own + place] = before
        _visit_products(team, job, ends, True)


def _visit_products(team: Any, job: Any, cursors: Any, listing: bool) -> None:
    """Counts or lists a row's products. A block of A meets each result block at most once, so no atomics are needed."""
    terms, operands, places, has_all, lists, i, row, base, own = job
    for p in range(terms.a.start[i], terms.a.start[i + 1]):
        k, criteria = terms.a.column[p], criteria_for(terms, i, p)
        left, depth = operands.left.unit[p], padded(operands.layout, terms.a.columns.sizes[k] * operands.width)
        for lane in team.range(team.size):
            guess = 0
            for q in range(terms.b.start[k] + lane, terms.b.start[k + 1], team.size):
                block = block_of_b(terms, q)
                place = place_of(places, row, block[0], has_all, guess) if passes(terms, criteria, block) else -1
                if place >= 0:
                    at, guess = base + cursors[own + place], place
                    cursors[own + place] += 1
                    if listing:
                        lists.pairs[at] = operands.right.unit[q] << 32 | left
                        if not operands.depth:
                            lists.depths[at] = depth
                guess += team.size


@kernel(check=False, independent=True)
def _write_task(own: int, places: Any, panels: Any, bases: Any, ends: Any, width: int, tasks: Any) -> None:
    """Tasks go column by column through a panel of rows, so those that run together share operands in the caches."""
    c, first_row, (stop_row, height) = places.pattern, places.first_row, panels
    block = c.start[first_row] + own
    i, j = c.row[block], c.column[block]
    top = i - (i - first_row) % height
    rank = c.start[top] - c.start[first_row]
    for other in range(top, min(top + height, stop_row)):
        rank += count_before(places, row_at(places, other), j + 1 if other < i else j)
    at, base, (m, n) = TASK_WORDS * rank, bases[i - first_row], block_shape(c, block)
    tasks[at], tasks[at + 1] = base + (ends[own - 1] if block > c.start[i] else 0), base + ends[own]
    tasks[at + 2], tasks[at + 3] = width * c.offset[block], width * n << 32 | m
