"""The pattern of a product whose rows may have any length.

Every row gets a hash table in device memory as large as its own work, and batches of rows bound the memory in use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty, zeros
from towpath.arrays.interop.host import to_numpy
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.devices.engines import Engine

from .hashing import home_slot, next_slot, try_insert
from .rows import row_length, row_teams, starts

_DEVICE_BYTES_PER_PRODUCT = 512


def batch_limit(engine: Engine) -> int:
    """The most products in a batch of rows, unless one row has more. A product takes up to 12 bytes."""
    if not engine.target.is_gpu:
        return 1 << 24
    return min(1 << 20 if engine.target.is_simulated else 1 << 26, engine.usable_memory() // _DEVICE_BYTES_PER_PRODUCT)


class Pattern(NamedTuple):
    start: Array
    column: Array


@dataclass(frozen=True)
class RowWork:
    """How much work the rows of a product are. The arrays are on the host."""

    candidates: np.ndarray[Any, Any]  # every row's products
    span: np.ndarray[Any, Any]  # from the first column that they reach to the last
    mean_loop: float  # the entries in a row of B that an entry of A meets
    like: Array  # any array on the product's device

    def teams(self, rows: range) -> Teams:
        return row_teams(self.like.device, len(rows), self.mean_loop)

    def batches(self, other_costs: np.ndarray[Any, Any]) -> Iterator[range]:
        limit = batch_limit(view_of(self.like).engine)
        ends, first = np.cumsum(self.candidates + other_costs), 0
        while first < len(ends):
            stop = max(first + 1, int(np.searchsorted(ends, (ends[first - 1] if first else 0) + limit, "right")))
            yield range(first, stop)
            first = stop


def row_work(a: Any, b: Any, rows: Array | None = None) -> RowWork:
    """Counts the work in these rows of A @ B, or in all of them. The host waits for the counts."""
    found = empty((3, len(a.start) - 1 if rows is None else len(rows)), np.int64, device=a.start.device)
    parallel_for(Teams(found.shape[1], 32), _count_row_work, a, b, rows, found)
    candidates, span, entries = to_numpy(found)
    return RowWork(candidates, span, candidates.sum() / max(entries.sum(), 1), found)


def gather_columns(
    a: Any, b: Any, work: RowWork, rows: Array | None, counts: Callable[..., Any] | None = None, context: Any = None
) -> Pattern:
    """The columns in these rows of A @ B, or in all of them, in any order.

    `counts(context, i, p, q)` says in a kernel whether the product of A's entry p, in row i, and B's entry q counts.
    """
    device, slots = a.start.device, 2 * np.minimum(work.candidates, work.span)
    lengths, pieces = zeros(len(slots) + 1, np.int64, device=device), []
    for batch in work.batches(slots):
        table_start = np.append(0, np.cumsum(slots[batch.start : batch.stop]))
        table, bounds = empty(int(table_start[-1]), b.column.dtype, device=device), asarray(table_start, device=device)
        parallel_for(work.teams(batch), _gather, a, b, rows, counts, context, batch.start, bounds, table, lengths)
        start = starts(lengths[batch.start : batch.stop + 1])
        pieces.append(column := empty(int(start[-1]), table.dtype, device=device))
        parallel_for(work.teams(batch), _compact, bounds, table, start, column)
    return Pattern(starts(lengths), _joined(pieces, b.column))


def _joined(pieces: list[Array], like: Array) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    whole, at = empty(sum(map(len, pieces)), like.dtype, device=like.device), 0
    for piece in pieces:
        whole[at : at + len(piece)] = piece
        at += len(piece)
    return whole


@kernel
def _count_row_work(team: Any, a: Any, b: Any, rows: Any, found: Any) -> None:
    i = team.index if rows is None else rows[team.index]
    first, stop, start = a.start[i], a.start[i + 1], b.start
    total = team.sum(int(row_length(a.column[p], start)) for p in team.range(first, stop))
    low = team.min(b.column[start[a.column[p]]] for p in team.range(first, stop) if row_length(a.column[p], start))
    high = team.max(
        b.column[start[a.column[p] + 1] - 1] for p in team.range(first, stop) if row_length(a.column[p], start)
    )
    found[0, team.index] = total
    found[1, team.index] = high - low + 1 if total else 0
    found[2, team.index] = stop - first


@kernel(check=False)
def _gather(
    team: Any, a: Any, b: Any, rows: Any, counts: Any, context: Any, first: int, bounds: Any, table: Any, lengths: Any
) -> None:
    i = first + team.index if rows is None else rows[first + team.index]
    base = bounds[team.index]
    slots = bounds[team.index + 1] - base
    for slot in team.range(slots):
        table[base + slot] = -1
    for p in range(a.start[i], a.start[i + 1]):
        k = a.column[p]
        for q in team.range(b.start[k], b.start[k + 1]):
            if counts is None or counts(context, i, p, q):
                j = b.column[q]
                tried = home_slot(j, slots)
                while try_insert(team, table, base + tried, j) not in (-1, j):
                    tried = next_slot(tried, slots)
    lengths[first + team.index] = team.sum(int(table[base + slot] >= 0) for slot in team.range(slots))


@kernel
def _compact(team: Any, bounds: Any, table: Any, start: Any, column: Any) -> None:
    first, stop = bounds[team.index], bounds[team.index + 1]
    for slot, before in team.scan((int(table[slot] >= 0) for slot in team.range(first, stop)), exclusive=True):
        if table[slot] >= 0:
            column[start[team.index] + before] = table[slot]
