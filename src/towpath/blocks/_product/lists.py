"""For a batch of rows, each result block's list of products. They are in order of k, so sums repeat bit for bit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.blocks._storage.pattern import Pattern, blocks_before
from towpath.blocks._storage.store import block_shape
from towpath.compressed.hashing import home_slot, next_slot, try_insert
from towpath.compressed.product_batches import RowWork
from towpath.compressed.rows import starts
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.runtime.core.devices import target_of

from .packing import Layout, Packed, padded
from .terms import Terms, is_computed

TASK_WORDS = 4  # a result block's first product, the end of its products, its first number, and its shape
_CPU_PANEL_ROWS, _GPU_PANEL_ROWS = 8, 16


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


def list_products(terms: Terms, work: RowWork, operands: Operands, c: Pattern, rows: range, blocks: range) -> Lists:
    """Lists the block products for a batch of rows. `blocks` are those that the result has in these rows."""
    teams, most = work.teams(rows), int(work.candidates[rows.start : rows.stop].sum())
    table, tally = c.new_indexes(2 * len(blocks)), c.new_counts(len(blocks))
    tasks, pairs = (empty(count, np.int64, device=c.device) for count in (TASK_WORDS * len(blocks), most))
    lists = Lists(tasks, pairs, c.new_indexes(0 if operands.depth else most))
    parallel_for(teams, _index_row, c, rows.start, table)
    parallel_for(teams, _visit_products, terms, operands, c, rows.start, table, tally, lists, False)
    # Each block counts in the next one's place. Listing then moves that from its start to its end.
    bounds = starts(tally, np.int64)
    parallel_for(teams, _visit_products, terms, operands, c, rows.start, table, bounds, lists, True)
    panels = rows.start, rows.stop, _GPU_PANEL_ROWS if target_of(c.device).is_gpu else _CPU_PANEL_ROWS
    parallel_for(blocks, _write_task, c, panels, bounds, operands.width, tasks)
    return lists


def _table_of_row(c: Any, first_row: int, i: int) -> Any:
    return 2 * (c.start[i] - c.start[first_row]), 2 * (c.start[i + 1] - c.start[i])


@kernel
def _index_row(team: Any, c: Any, first_row: int, table: Any) -> None:
    """Fills a hash table from a row's columns to their places in the row."""
    i = first_row + team.index
    base, slots = _table_of_row(c, first_row, i)
    for slot in team.range(slots):
        table[base + slot] = -1
    for place in team.range(slots >> 1):
        tried = home_slot(c.column[c.start[i] + place], slots)
        while try_insert(team, table, base + tried, place) >= 0:
            tried = next_slot(tried, slots)


@kernel(check=False, independent=True)
def _visit_products(
    team: Any, terms: Any, operands: Any, c: Any, first_row: int, table: Any, cursor: Any, lists: Any, listing: bool
) -> None:
    """Counts or lists a row's products. A block of A meets each result block at most once, so no atomics are needed."""
    i = first_row + team.index
    base, slots = _table_of_row(c, first_row, i)
    first_block = c.start[i]
    for p in range(terms.a.start[i], terms.a.start[i + 1] if slots else 0):
        k = terms.a.column[p]
        left, depth = operands.left.unit[p], padded(operands.layout, terms.a.columns.sizes[k] * operands.width)
        for q in team.range(terms.b.start[k], terms.b.start[k + 1]):
            if is_computed(terms, i, p, q):
                j = terms.b.column[q]
                tried = home_slot(j, slots)
                place = table[base + tried]
                while place >= 0 and c.column[first_block + place] != j:
                    tried = next_slot(tried, slots)
                    place = table[base + tried]
                if place >= 0:
                    own = (base >> 1) + place + 1
                    at = cursor[own]
                    cursor[own] = at + 1
                    if listing:
                        lists.pairs[at] = operands.right.unit[q] << 32 | left
                        if not operands.depth:
                            lists.depths[at] = depth


@kernel
def _write_task(block: int, c: Any, panels: Any, bounds: Any, width: int, tasks: Any) -> None:
    """Tasks go column by column through a panel of rows, so those that run together share operands in the caches."""
    (first_row, stop_row, height), i, j = panels, c.row[block], c.column[block]
    top = i - (i - first_row) % height
    rank = c.start[top] - c.start[first_row]
    for row in range(top, min(top + height, stop_row)):
        rank += blocks_before(c, row, j + 1 if row < i else j) - c.start[row]
    own, at = block - c.start[first_row], TASK_WORDS * rank
    m, n = block_shape(c, block)
    tasks[at], tasks[at + 1], tasks[at + 2] = bounds[own], bounds[own + 1], width * c.offset[block]
    tasks[at + 3] = width * n << 32 | m
