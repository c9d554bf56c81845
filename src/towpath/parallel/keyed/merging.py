"""A stable merge sort and a binary search in NumPy's order, for GPUs that have no library for them.

A team first sorts a tile in its scratch: several short lines, or a piece of a long one. Each pass then merges pairs of
sorted runs. Teams and threads find their inputs by bisection ("Merge path", Odeh et al., 2012), so all have the same
work whatever the keys are, and none waits for another team.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays import namespace
from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams

CHUNK = 5  # keys that a thread merges. It is odd, so that neighbours use different banks of shared memory.
TILE = 256 * CHUNK  # The largest keys then take 25 KiB of scratch.


def _is_less(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def _precedes(a: Any, b: Any) -> Any:
    """NaN comes last. Complex numbers go by which of their parts are NaN, and then by the parts."""
    if a.dtype.kind == "c":
        a_nans = 2 * int(np.isnan(a.real)) + int(np.isnan(a.imag))
        b_nans = 2 * int(np.isnan(b.real)) + int(np.isnan(b.imag))
        if a_nans != b_nans:
            return a_nans < b_nans
        return _is_less(a.real, b.real) or (not _is_less(b.real, a.real) and _is_less(a.imag, b.imag))
    return _is_less(a, b)


def _key(keys: Any, places: Any, k: int) -> Any:
    return keys[k if places is None else int(places[k])]


def _split(keys: Any, places: Any, runs: tuple[int, int, int], taken: int) -> int:
    """Where the first of two adjacent runs has got to, once their merge has taken so many keys."""
    first, middle, stop = runs
    low, high = max(first, first + taken - (stop - middle)), min(first + taken, middle)
    while low < high:
        k = (low + high) >> 1
        passed = _precedes(_key(keys, places, middle + first + taken - 1 - k), _key(keys, places, k))
        low, high = (low if passed else k + 1), (k if passed else high)
    return low


def _merge_chunk(merged: Any, keys: Any, places: Any, runs: tuple[int, int, int], start: int) -> None:
    """Fills one chunk of `merged` with the places in `keys` of those that belong there."""
    first, middle, stop = runs
    left = _split(keys, places, runs, start - first)
    right = middle + start - left
    for k in range(start, min(start + CHUNK, stop)):
        takes_right = left >= middle or (
            right < stop and _precedes(_key(keys, places, right), _key(keys, places, left))
        )
        taken = right if takes_right else left
        merged[k] = np.int16(taken if places is None else int(places[taken]))
        left, right = left + int(not takes_right), right + int(takes_right)


@kernel(check=False, independent=True)
def _sort_tiles(team: Any, out: Any, order: Any, keys: Any, length: int, lines_in_tile: int) -> None:
    tile, places = team.scratch(TILE, keys.dtype.type), team.scratch((2, TILE), np.int16)
    group, piece = team.index
    base, width = group * lines_in_tile * length + piece * TILE, min(length - piece * TILE, TILE)
    lines, chunks = min(lines_in_tile, (len(keys) - base) // width), (width + CHUNK - 1) // CHUNK
    for k in team.range(lines * width):
        tile[k] = keys[base + k]
    for line, chunk in team.range((lines, chunks)):
        start = line * width + chunk * CHUNK
        stop = min(start + CHUNK, (line + 1) * width)
        for k in range(start, stop):
            rank = start
            for other in range(start, k):
                rank += int(not _precedes(tile[k], tile[other]))
            for other in range(k + 1, stop):
                rank += int(_precedes(tile[other], tile[k]))
            places[0, rank] = np.int16(k)
    run, side = 1, 0  # in chunks
    while run < chunks:
        for line, chunk in team.range((lines, chunks)):
            first, stop = line * width + (chunk & -2 * run) * CHUNK, (line + 1) * width
            runs = first, min(first + run * CHUNK, stop), min(first + 2 * run * CHUNK, stop)
            _merge_chunk(places[1 - side], tile, places[side], runs, line * width + chunk * CHUNK)
        run, side = 2 * run, 1 - side
    for line, k in team.range((lines, width)):
        place = int(places[side, line * width + k])
        out[base + line * width + k] = tile[place]
        if order is not None:
            order[base + line * width + k] = piece * TILE + place - line * width


@kernel(check=False, independent=True)
def _merge_runs(team: Any, out: Any, order: Any, keys: Any, earlier_order: Any, length: int, run: int) -> None:
    """A team gives one tile of the merge of two runs."""
    tile, places = team.scratch(TILE, keys.dtype.type), team.scratch(TILE, np.int16)
    splits = team.scratch(2, np.int64)
    line, piece = team.index
    start, count = line * length + piece * TILE, min(length - piece * TILE, TILE)
    first, end = start - piece * TILE % (2 * run), (line + 1) * length
    middle = min(first + run, end)
    for side in team.range(2):
        splits[side] = _split(keys, None, (first, middle, min(middle + run, end)), start - first + side * count)
    left, from_left = int(splits[0]), int(splits[1] - splits[0])
    right = middle + start - left - from_left  # less the keys that come before them in the tile
    for k in team.range(count):
        tile[k] = keys[k + (left if k < from_left else right)]
    for chunk in team.range((count + CHUNK - 1) // CHUNK):
        _merge_chunk(places, tile, None, (0, from_left, count), chunk * CHUNK)
    for k in team.range(count):
        place = int(places[k])
        out[start + k] = tile[place]
        if order is not None:
            order[start + k] = earlier_order[place + (left if place < from_left else right)]


@kernel(check=False)
def _search(i: int, found: Any, ordered: Any, wanted: Any, after_equals: bool) -> None:
    low, high = 0, len(ordered)
    while low < high:
        k = (low + high) >> 1
        is_beyond = not _precedes(wanted[i], ordered[k]) if after_equals else _precedes(ordered[k], wanted[i])
        low, high = (k + 1 if is_beyond else low), (high if is_beyond else k)
    found[i] = low


def _flat(x: Array) -> Array:
    return namespace.ascontiguousarray(x).reshape(-1)


def merge_sort(result: Array, keys: Array, axis: int, gives_order: bool) -> None:
    """Fills `result` with the keys sorted along the axis, or with the indexes that sort them. It never waits."""
    if not keys.size:
        return
    target, source = namespace.moveaxis(result, axis, -1), _flat(namespace.moveaxis(keys, axis, -1))
    size, length, device, is_direct = keys.size, keys.shape[axis], keys.device, view_of(target).contiguous
    pieces, lines_in_tile = -(-length // TILE), max(TILE // CHUNK // -(-length // CHUNK), 1)
    passes = (pieces - 1).bit_length()

    def sides(dtype: Any, is_result: bool) -> list[Any]:
        """Passes take turns to write these, and the last writes the first."""
        last = target.reshape(-1) if is_result and is_direct else empty(size, dtype, device=device)
        return [last, empty(size, dtype, device=device) if passes else None]

    values = sides(keys.dtype, not gives_order)
    orders: list[Any] = sides(np.int64, True) if gives_order else [None, None]
    side, teams = passes % 2, Teams((-(-size // (length * lines_in_tile)), pieces))
    parallel_for(teams, _sort_tiles, values[side], orders[side], source, length, lines_in_tile)
    for done in range(passes):
        side = 1 - side
        merged, earlier = (values[side], orders[side]), (values[1 - side], orders[1 - side])
        parallel_for(teams, _merge_runs, *merged, *earlier, length, TILE << done)
    if not is_direct:
        target[...] = (orders if gives_order else values)[0].reshape(target.shape)


def bisect(found: Array, ordered: Array, wanted: Array, after_equals: bool) -> None:
    """Fills the contiguous `found` as `searchsorted` does."""
    parallel_for(found.size, _search, found.reshape(-1), ordered, _flat(wanted), after_equals)
