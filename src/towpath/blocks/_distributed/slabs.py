"""The product with a dense matrix of which each rank holds only a slab of consecutive rows."""

from __future__ import annotations

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty, zeros
from towpath.arrays.namespace.mathematics.elementwise import evaluate
from towpath.blocks._storage import dense
from towpath.blocks._storage.pattern import Axis, edges
from towpath.blocks._storage.store import Store, renumbered
from towpath.runtime.submission.transfers import Host

from .exchange import finish, start
from .grid import Grid


def times_slab(store: Store, x: Array, x_edges: Host, y_edges: Host, grid: Grid) -> Array:
    """This rank's slab of the product. A rank fetches the rows of x that its blocks meet, and sends off its sums."""
    with grid.group.together():
        pattern, places = store.pattern, store.pattern.on_host
        rows, row_numbers, written = _in_use(pattern.rows, places.row)
        columns, column_numbers, read = _in_use(pattern.columns, places.column)
        compact = renumbered(store, rows, columns, row_numbers, column_numbers)
    read_cuts, asked = _by_slab(read, x_edges, grid)
    write_cuts, offered = _by_slab(written, y_edges, grid)
    with grid.group.together():
        outgoing = [x[asarray(some, device=x.device)].copy(order="C") for some in asked]
        needed = empty((len(read), x.shape[1]), x.dtype, device=x.device)
        for part in outgoing:
            evaluate(part)
    _swap(outgoing, _cut(needed, read_cuts), grid)
    with grid.group.together():
        evaluate(sums := dense.times_vectors(compact, needed))
        incoming = [empty((len(some), x.shape[1]), x.dtype, device=x.device) for some in offered]
    _swap(_cut(sums, write_cuts), incoming, grid)
    with grid.group.together():
        y = zeros((int(y_edges[grid.rank + 1] - y_edges[grid.rank]), x.shape[1]), x.dtype, device=x.device)
        for some, part in zip(offered, incoming, strict=True):
            y[asarray(some, device=x.device)] += part
    return y


def _in_use(axis: Axis, indexes: Host) -> tuple[Axis, Host, Host]:
    """An axis of these blocks alone, each old block's number on it, and the old row for each of its rows of numbers."""
    is_used = np.bincount(indexes, minlength=len(axis)) > 0
    used = Axis.of(axis.host[is_used], axis.sizes.device)
    shifts = edges(axis.host)[:-1][is_used] - edges(used.host)[:-1]
    return used, np.cumsum(is_used) - 1, np.arange(used.length) + shifts.repeat(used.host)


def _by_slab(rows: Host, slab_edges: Host, grid: Grid) -> tuple[Host, list[Host]]:
    """Where these ascending rows pass from slab to slab, and the rows of this rank's slab that each rank has named."""
    cuts = np.searchsorted(rows, slab_edges)
    within = [rows[cuts[rank] : cuts[rank + 1]] - slab_edges[rank] for rank in range(grid.size)]
    return cuts, grid.channel.alltoall(within)


def _cut(array: Array, cuts: Host) -> list[Array]:
    return [array[first:stop] for first, stop in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True)]


def _swap(outgoing: list[Array], incoming: list[Array], grid: Grid) -> None:
    """Each list has an array for each rank."""
    sent, received = (
        [(rank, [array]) for rank, array in enumerate(side) if array.size and rank != grid.rank]
        for side in (outgoing, incoming)
    )
    with grid.group.together():
        finish(start(sent, received, grid))
        incoming[grid.rank][...] = outgoing[grid.rank]
