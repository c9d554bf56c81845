"""The pattern of a product whose rows may have any length.

A row whose columns lie close together marks them in a bitmap, in its team's scratch memory. Any other gets a hash table
in device memory, as large as its own work. Batches of rows bound the memory in use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, zeros
from towpath.arrays.interop.host import to_numpy
from towpath.compiler.intrinsics.atomics import atomic_or
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.devices.engines import Engine

from .hashing import home_slot, next_slot, try_insert
from .rows import row_length, starts, teams_on

_DEVICE_BYTES_PER_PRODUCT = 512
_BITMAP_WORDS = 2048
_LARGE_TEAM, _SMALL_TEAM = 256, 32
_PRODUCTS_FOR_A_LARGE_TEAM = 1024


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
    """How much work the rows of a product are."""

    candidates: np.ndarray[Any, Any]  # every row's products
    slots: np.ndarray[Any, Any]  # the length of its hash table or bitmap
    origin: np.ndarray[Any, Any]  # its bitmap's first column, or -1 if it has a hash table
    on_device: Array  # those three, as rows

    def teams(self, rows: range) -> Teams:
        is_large = self.products(rows) >= _PRODUCTS_FOR_A_LARGE_TEAM * len(rows)
        return teams_on(self.on_device.device, len(rows), _LARGE_TEAM if is_large else _SMALL_TEAM)

    def products(self, rows: range) -> int:
        return int(self.candidates[rows.start : rows.stop].sum())

    def products_before(self, rows: range) -> Array:
        """For each of these rows, the products of the earlier ones among them."""
        return starts(self.on_device[0, rows.start : rows.stop])

    def fits_one_batch(self, other_cost: int) -> bool:
        return int(self.candidates.sum()) + other_cost <= batch_limit(view_of(self.on_device).engine)

    def batches(self, other_costs: np.ndarray[Any, Any]) -> Iterator[range]:
        limit = batch_limit(view_of(self.on_device).engine)
        ends, first = np.cumsum(self.candidates + other_costs), 0
        while first < len(ends):
            stop = max(first + 1, int(np.searchsorted(ends, (ends[first - 1] if first else 0) + limit, "right")))
            yield range(first, stop)
            first = stop


def row_work(a: Any, b: Any, rows: Array | None = None) -> RowWork:
    """Counts the work in these rows of A @ B, or in all of them. B's rows must ascend. The host waits."""
    found = empty((3, len(a.start) - 1 if rows is None else len(rows)), np.int64, device=a.start.device)
    parallel_for(Teams(found.shape[1], 32), _count_row_work, a, b, rows, found)
    candidates, slots, origin = to_numpy(found)
    return RowWork(candidates, slots, origin, found)


def gather_columns(
    a: Any, b: Any, work: RowWork, rows: Array | None, counts: Callable[..., Any] | None = None, context: Any = None
) -> Pattern:
    """The columns in these rows of A @ B, or in all of them. They ascend only in the rows that have a bitmap.

    `counts(context, i, p, q)` says in a kernel whether the product of A's entry p, in row i, and B's entry q counts.
    """
    device, pieces = a.start.device, []
    lengths = zeros(len(work.slots) + 1, np.int64, device=device)
    for batch in work.batches(work.slots):
        teams, own = work.teams(batch), slice(batch.start, batch.stop)
        table = empty(int(work.slots[own].sum()), b.column.dtype, device=device)
        tables = batch.start, starts(work.on_device[1, own]), work.on_device, table
        parallel_for(teams, _gather, a, b, rows, counts, context, *tables, lengths)
        start = starts(lengths[batch.start : batch.stop + 1])
        pieces.append(column := empty(int(start[-1]), table.dtype, device=device))
        parallel_for(teams, _compact, *tables, start, column)
    return Pattern(start if len(pieces) == 1 else starts(lengths), _joined(pieces, b.column))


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
    span = int(high) - int(low) + 1 if total else 0
    words = (span + 31) >> 5
    has_bitmap = words <= min(total, _BITMAP_WORDS)
    found[0, team.index] = total
    found[1, team.index] = words if has_bitmap else 2 * min(total, span)
    found[2, team.index] = -1 if not has_bitmap else int(low) if total else 0


@kernel(check=False, independent=True)
def _gather(
    team: Any,
    a: Any,
    b: Any,
    rows: Any,
    counts: Any,
    context: Any,
    first: int,
    bases: Any,
    work: Any,
    table: Any,
    lengths: Any,
) -> None:
    bitmap, row = team.scratch(_BITMAP_WORDS, np.uint32), first + team.index
    i, base, slots, origin = row if rows is None else rows[row], bases[team.index], work[1, row], work[2, row]
    for slot in team.range(slots):
        if origin < 0:
            table[base + slot] = -1
        else:
            bitmap[slot] = 0
    entries = int(a.start[i + 1] - a.start[i])
    shift = lane_bits(team, entries)
    for thread in team.range(entries << shift):
        p, lanes = a.start[i] + (thread >> shift), np.uint64(1 << shift)
        k = a.column[p]
        q, stop = np.uint64(b.start[k] + (thread & ((1 << shift) - 1))), np.uint64(b.start[k + 1])
        while q < stop:
            if counts is None or counts(context, i, p, q):
                j = b.column[q]
                if origin >= 0:
                    set_bit(team, bitmap, (j - origin) >> 5, (j - origin) & 31)
                else:
                    tried = home_slot(j, slots)
                    while try_insert(team, table, base + tried, j) not in (-1, j):
                        tried = next_slot(tried, slots)
            q += lanes
    if origin >= 0:
        for slot in team.range(slots):
            table[base + slot] = np.int32(bitmap[slot])
    lengths[row] = team.sum(_columns_in(table[base + slot], origin) for slot in team.range(slots))


def lane_bits(team: Any, entries: int) -> int:
    """For kernels: the log2 of the threads that share each of so many entries of A, taken up to 32 at once."""
    bits = 0
    while max(min(entries, 32), 1) << (bits + 1) <= team.size:
        bits += 1
    return bits


def set_bit(team: Any, words: Any, at: int, bit: int) -> None:
    """For kernels: sets a bit in an array of uint32 that the team shares."""
    if team.size > 1:
        atomic_or(words, at, np.uint32(1) << np.uint32(bit))
    else:
        words[at] |= np.uint32(1) << np.uint32(bit)


def _columns_in(content: Any, origin: int) -> int:
    return int(content >= 0) if origin < 0 else int(np.bitwise_count(np.uint32(content)))


@kernel(check=False, independent=True)
def _compact(team: Any, first: int, bases: Any, work: Any, table: Any, start: Any, column: Any) -> None:
    base, slots, origin = bases[team.index], work[1, first + team.index], work[2, first + team.index]
    for slot, before in team.scan(
        (_columns_in(table[base + slot], origin) for slot in team.range(slots)), exclusive=True
    ):
        content, at = table[base + slot], start[team.index] + before
        if origin >= 0:
            bits = np.uint32(content)
            while bits:
                later = bits & (bits - np.uint32(1))
                column[at] = origin + 32 * slot + int(np.bitwise_count((bits ^ later) - np.uint32(1)))
                bits, at = later, at + 1
        elif content >= 0:
            column[at] = content
