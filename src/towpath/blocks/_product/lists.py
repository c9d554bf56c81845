"""For a batch of rows, each result block's list of products. They are in order of k, so sums repeat bit for bit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.blocks._storage.pattern import Pattern
from towpath.blocks._storage.store import block_shape
from towpath.compiler.intrinsics.atomics import atomic_add
from towpath.compressed.product_batches import ENTRIES_AT_ONCE, RowWork, set_bit
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.runtime.core.devices import target_of

from .packing import Layout, Packed, padded
from .places import count_before, place_of, places_in, row_at
from .terms import Terms, is_computed

TASK_WORDS = 4  # a result block's first product, the end of its products, its first number, and its shape
_CPU_PANEL_ROWS, _GPU_PANEL_ROWS = 8, 16
_SCRATCH_BLOCKS_PER_THREAD = 8  # They take 16 KiB in a large team, and every GPU has twice that.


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
    teams, most = work.teams(rows), work.products(rows)
    places = places_in(c, rows, blocks, teams)
    tasks, pairs, cursors = (empty(n, np.int64, device=c.device) for n in (TASK_WORDS * blocks, most, blocks))
    lists = Lists(tasks, pairs, c.new_indexes(0 if operands.depth else most))
    panels = rows.stop, _GPU_PANEL_ROWS if target_of(c.device).is_gpu else _CPU_PANEL_ROWS
    parallel_for(teams, _list_row, terms, operands, places, has_all, panels, work.products_before(rows), cursors, lists)
    return lists


@kernel(check=False, independent=True)
def _list_row(
    team: Any, terms: Any, operands: Any, places: Any, has_all: bool, panels: Any, bases: Any, cursors: Any, lists: Any
) -> None:
    """Counts each result block's products, lays out the lists, and fills them.

    A block of A meets a result block at most once, so taking them one by one needs no atomics. But that leaves a GPU
    waiting for memory, so there a row whose cursors fit in scratch takes 32 at once. They first mark the result blocks
    that they meet, and the marks of the earlier ones then tell each product its turn.
    """
    i = places.first_row + team.index
    row, first, stop = row_at(places, i), terms.a.start[i], terms.a.start[i + 1]
    job, blocks = (terms, operands, places, has_all, lists, i, row, bases[team.index]), row[1]
    room = _SCRATCH_BLOCKS_PER_THREAD * team.size
    near, marks = team.scratch(room, np.int32), team.scratch(room, np.uint32)
    if team.size > 1 and 0 < blocks <= room and blocks * (stop - first) < 2**31:
        for place in team.range(blocks):
            near[place], marks[place] = 0, 0
        _visit(team, "count", job, first, stop - first, near, 0, marks)
        _write_tasks(team, job, panels, near, 0)
        for p in range(first, stop, ENTRIES_AT_ONCE):
            _visit(team, "mark", job, p, min(stop - p, ENTRIES_AT_ONCE), near, 0, marks)
            _visit(team, "list", job, p, min(stop - p, ENTRIES_AT_ONCE), near, 0, marks)
            for place in team.range(blocks):
                near[place] += np.int32(np.bitwise_count(marks[place]))
                marks[place] = 0
    elif blocks:
        own = row[0] - places.pattern.start[places.first_row]
        for place in team.range(blocks):
            cursors[own + place] = 0
        for p in range(first, stop):
            _visit(team, "count", job, p, 1, cursors, own, None)
        _write_tasks(team, job, panels, cursors, own)
        for p in range(first, stop):
            _visit(team, "list", job, p, 1, cursors, own, None)


def _visit(team: Any, step: str, job: Any, first: int, count: int, cursors: Any, own: int, marks: Any) -> None:
    """Takes one step for all the products of `count` blocks of A. Without marks, that must be one block."""
    terms, operands, places, has_all, lists, i, row, base = job
    lanes = max(team.size // max(min(count, ENTRIES_AT_ONCE), 1), 1)
    for turn, lane in team.range((count, lanes)):
        p = first + turn
        k = terms.a.column[p]
        left, depth = operands.left.unit[p], padded(operands.layout, terms.a.columns.sizes[k] * operands.width)
        q, stop, guess = terms.b.start[k] + lane, terms.b.start[k + 1], 0
        j = terms.b.column[q] if q < stop else np.int32(0)
        while q < stop:
            # These loads come early, so that the work below hides their latency.
            next_j, right = terms.b.column[min(q + lanes, stop - 1)], operands.right.unit[q] if step == "list" else 0
            place = place_of(places, row, j, has_all, guess) if is_computed(terms, i, p, q) else -1
            if place >= 0:
                at, guess = base, place
                if marks is None:
                    at += cursors[own + place]
                    cursors[own + place] += 1
                elif step == "count":
                    atomic_add(cursors, place, 1)
                elif step == "mark":
                    set_bit(team, marks, place, turn)
                else:
                    earlier = marks[place] & ((np.uint32(1) << np.uint32(turn)) - np.uint32(1))
                    at += cursors[place] + int(np.bitwise_count(earlier))
                if step == "list":
                    lists.pairs[at] = right << 32 | left
                    if not operands.depth:
                        lists.depths[at] = depth
            q, j, guess = q + lanes, next_j, guess + lanes


def _write_tasks(team: Any, job: Any, panels: Any, cursors: Any, own: int) -> None:
    """Turns a row's counts into the starts of its lists, and describes each list.

    Tasks go column by column through a panel of rows, so those that run together share operands in the caches.
    """
    _, operands, places, _, lists, i, row, base = job
    c, (stop_row, height) = places.pattern, panels
    top = i - (i - places.first_row) % height
    for place, before in team.scan((int(cursors[own + place]) for place in team.range(row[1])), exclusive=True):
        block, rank = row[0] + place, c.start[top] - c.start[places.first_row]
        j = c.column[block]
        for other in range(top, min(top + height, stop_row)):
            rank += count_before(places, row_at(places, other), j + 1 if other < i else j)
        at, (m, n) = TASK_WORDS * rank, block_shape(c, block)
        lists.tasks[at], lists.tasks[at + 1] = base + before, base + before + cursors[own + place]
        lists.tasks[at + 2], lists.tasks[at + 3] = operands.width * c.offset[block], operands.width * n << 32 | m
        cursors[own + place] = before
