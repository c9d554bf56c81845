"""Scans and reduces runs of equal keys. The grouping of the terms depends on their positions alone.

A reduction reads the keys once, to find where runs end, and then the values once. In both passes a team copies a tile
into its scratch, and each thread goes through its own chunk of that. Runs that cross tiles are completed afterwards.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.compiler.ir.types import DType
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_scan
from towpath.parallel.reducers import Reducer
from towpath.parallel.teams import Teams
from towpath.runtime.core.devices import target_of

from .folds import Fold

THREADS = 128
CHUNK = 15  # It is odd, so that a warp's threads use different banks of shared memory.
TILE = THREADS * CHUNK


@functools.lru_cache(maxsize=64)
def _restarting(combine: Callable[[Any, Any], Any], dtype: DType, identity: bytes) -> Reducer:
    """Combines pairs of a flag and a total. A set flag leaves out all that came before."""
    number = dtype.type
    return Reducer(
        lambda earlier, later: (earlier[0] | later[0], later[1] if later[0] else number(combine(earlier[1], later[1]))),
        (np.False_, np.frombuffer(identity, number)[0]),
    )


def _scanned(policy: Any, term: Any, fold: Fold, *args: Any) -> Array:
    reducer = _restarting(fold.combine, fold.identity.dtype, fold.identity.tobytes())
    totals: Array = parallel_scan(policy, term, *args, op=reducer)[1]
    return totals


@kernel(check=False)
def _term(at: int, keys: Any, values: Any, number: Any, first: Any) -> tuple[Any, Any]:
    before = max(at - 1, 0)
    starts = np.bool_(at == 0) | (keys[at] != keys[before])
    if first is None:
        return starts, number(values[at])
    else:
        return starts, first if starts else number(values[before])


@kernel(check=False)
def _term_of_row(row: int, at: int, keys: Any, values: Any, number: Any, first: Any) -> Any:
    return _term(at, keys, values[row], number, first)


def scan_runs(keys: Array, rows: Array, fold: Fold, exclusive: bool) -> Array:
    """Scans each row of a matrix, and gives the results end to end."""
    given = type(fold.identity), fold.identity if exclusive else None
    if len(rows) == 1:  # which spares a division for each term
        return _scanned(len(keys), _term, fold, keys, rows[0], *given)
    return _scanned(rows.shape, _term_of_row, fold, keys, rows, *given)


def _load(team: Any, tile: Any, source: Any) -> None:
    """Beyond the end of the source, its last element repeats."""
    first = team.index * len(tile)
    if first + len(tile) <= len(source):  # With no test for each element, a thread's loads all start at once.
        for at in team.range(len(tile)):
            tile[at] = source[first + at]
    else:
        for at in team.range(len(tile)):
            tile[at] = source[min(first + at, len(source) - 1)]


@kernel(check=False, independent=True)
def _mark_ends(team: Any, ends: Any, counts: Any, kept: Any, keys: Any, threads: int) -> None:
    """Gives each chunk a bit for each key that is the last of its run, and each tile the number of those.

    Those keys go to the start of the tile's part of `kept`. Picking them from `keys` later would read most of it again.
    """
    # The numbers in a scratch array's shape are compiled in, which lets the loops be unrolled.
    tile, marks = team.scratch(threads * CHUNK, keys.dtype.type), team.scratch(threads, np.uint16)
    first, last = team.index * len(tile), len(keys) - 1
    after_tile = keys[min(first + len(tile), last)]
    _load(team, tile, keys)
    for chunk in team.range(threads):
        start = chunk * CHUNK
        following = tile[start + CHUNK] if chunk < threads - 1 else after_tile
        bits = np.uint32(tile[start + CHUNK - 1] != following) << np.uint32(CHUNK - 1)
        for step in range(CHUNK - 1):
            bits |= np.uint32(tile[start + step] != tile[start + step + 1]) << np.uint32(step)
        to_last = last - first - start
        if to_last < CHUNK:
            last_bit = np.uint32(1) << np.uint32(max(to_last, 0))
            bits = bits & last_bit - np.uint32(1) | last_bit if to_last >= 0 else np.uint32(0)
        ends[team.index * threads + chunk] = marks[chunk] = np.uint16(bits)
    for chunk, earlier_ends in team.scan(
        (np.int32(np.bitwise_count(marks[chunk])) for chunk in team.range(threads)), exclusive=True
    ):
        bits, rank = np.uint32(marks[chunk]), int(earlier_ends)
        while bits:
            later = bits & bits - np.uint32(1)
            step = int(np.bitwise_count((bits ^ later) - np.uint32(1)))  # the place of the lowest bit
            kept[first + rank] = tile[chunk * CHUNK + step]
            bits, rank = later, rank + 1
        if chunk == threads - 1:
            counts[team.index] = rank


@kernel(check=False, independent=True)
def _reduce_tile(
    team: Any,
    out: Any,
    tails: Any,
    ends: Any,
    counts: Any,
    ranks: Any,
    given: Any,
    combine: Any,
    identity: Any,
    threads: int,
) -> None:
    """Stores each run that ends in the tile, as far as it lies in it. `tails` gets the total of what follows them."""
    (out_keys, totals), (kept, values), number = out, given, tails.dtype.type
    tile, places = team.scratch(threads * CHUNK, number), team.scratch(threads * CHUNK, np.int16)
    _load(team, tile, values)
    first, count = team.index * len(tile), int(counts[team.index])
    first_run = int(ranks[team.index]) - count
    for chunk, earlier_ends in team.scan(
        (int(np.bitwise_count(ends[team.index * threads + chunk])) for chunk in team.range(threads)), exclusive=True
    ):
        bits, rank, so_far = ends[team.index * threads + chunk], earlier_ends, identity
        for step in range(CHUNK):
            tile[chunk * CHUNK + step] = so_far = number(combine(so_far, tile[chunk * CHUNK + step]))
            if bits >> np.uint16(step) & np.uint16(1):
                places[rank] = np.int16(chunk * CHUNK + step)
                rank, so_far = rank + 1, identity
    for run in team.range(count + 1):
        start, end = int(places[run - 1]) + 1 if run else 0, int(places[run]) if run < count else len(tile) - 1
        key, total = kept[first + run if run < count else 0], identity  # an early load, which the loop hides
        for crossed in range(start // CHUNK, end // CHUNK):
            total = number(combine(total, tile[crossed * CHUNK + CHUNK - 1]))
        if start <= end:
            total = number(combine(total, tile[end]))
        if run < count:
            out_keys[first_run + run], totals[first_run + run] = key, total
        else:
            tails[team.index] = total


@kernel(check=False)
def _tail(tile: int, tails: Any, counts: Any) -> tuple[Any, Any]:
    return counts[tile] > 0, tails[tile]


@kernel(check=False, independent=True)
def _complete_first_run(tile: int, totals: Any, carried: Any, counts: Any, ranks: Any, combine: Any) -> None:
    if counts[tile]:
        run = ranks[tile] - counts[tile]
        totals[run] = totals.dtype.type(combine(carried[tile - 1], totals[run]))


def reduce_runs(keys: Array, values: Array, fold: Fold) -> tuple[Array, Array]:
    """Each run's key and total, for arrays of one dimension that are not empty. It waits for the number of runs."""
    device, target = keys.device, target_of(keys.device)
    # Each element has its place beside it, and the team's scans need a little more.
    scratch = TILE * (max(keys.itemsize, fold.identity.itemsize) + 4)
    threads = THREADS // 2 if target.is_gpu and scratch > target.shared_memory else THREADS
    tiles = -(-len(keys) // (threads * CHUNK))
    teams = Teams(tiles, threads)
    ends, counts = empty(tiles * threads, np.uint16, device=device), empty(tiles, np.int64, device=device)
    kept = empty(len(keys), keys.dtype, device=device)
    parallel_for(teams, _mark_ends, ends, counts, kept, keys, threads)
    ranks, tails = counts.cumsum(), empty(tiles, fold.identity.dtype, device=device)
    runs = int(ranks[-1])
    out = empty(runs, keys.dtype, device=device), empty(runs, tails.dtype, device=device)
    parallel_for(
        teams, _reduce_tile, out, tails, ends, counts, ranks, (kept, values), fold.combine, fold.identity, threads
    )
    if tiles > 1:
        carried = _scanned(tiles - 1, _tail, fold, tails, counts)
        parallel_for(range(1, tiles), _complete_first_run, out[1], carried, counts, ranks, fold.combine)
    return out
