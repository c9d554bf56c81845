"""The pattern of a product. Each row gathers its columns in a hash table as large as its own work."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray
from towpath.blocks._storage.pattern import Pattern, edges
from towpath.blocks._storage.sorted_rows import sort_rows, starts
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for

from .hashing import home_slot, next_slot, try_insert
from .terms import RowWork, Terms, is_computed


def product_pattern(terms: Terms, work: RowWork) -> Pattern:
    a = terms.a
    slots = 2 * np.minimum(work.candidates, work.span)
    lengths, pieces = a.new_counts(len(a.rows)), []
    for rows in work.batches(slots):
        table_start = edges(slots[rows.start : rows.stop])
        table, bounds = a.new_indexes(int(table_start[-1])), asarray(table_start, device=a.device)
        parallel_for(work.teams(rows), _gather_columns, terms, rows.start, bounds, table, lengths)
        start = starts(lengths[rows.start : rows.stop + 1])
        pieces.append(column := a.new_indexes(int(start[-1])))
        parallel_for(work.teams(rows), _compact, bounds, table, start, column)
        sort_rows(start, column)
    return Pattern.of(a.rows, terms.b.columns, starts(lengths), _joined(pieces, a))


def _joined(pieces: list[Array], like: Pattern) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    whole, at = like.new_indexes(sum(map(len, pieces))), 0
    for piece in pieces:
        whole[at : at + len(piece)] = piece
        at += len(piece)
    return whole


@kernel(check=False)
def _gather_columns(team: Any, terms: Any, first_row: int, bounds: Any, table: Any, lengths: Any) -> None:
    i, base = first_row + team.index, bounds[team.index]
    slots = bounds[team.index + 1] - base
    for slot in team.range(slots):
        table[base + slot] = -1
    for p in range(terms.a.start[i], terms.a.start[i + 1]):
        k = terms.a.column[p]
        for q in team.range(terms.b.start[k], terms.b.start[k + 1]):
            if is_computed(terms, i, p, q):
                j = terms.b.column[q]
                tried = home_slot(j, slots)
                while try_insert(team, table, base + tried, j) not in (-1, j):
                    tried = next_slot(tried, slots)
    lengths[i] = team.sum(int(table[base + slot] >= 0) for slot in team.range(slots))


@kernel
def _compact(team: Any, bounds: Any, table: Any, start: Any, column: Any) -> None:
    first, stop = bounds[team.index], bounds[team.index + 1]
    for slot, before in team.scan((int(table[slot] >= 0) for slot in team.range(first, stop)), exclusive=True):
        if table[slot] >= 0:
            column[start[team.index] + before] = table[slot]
