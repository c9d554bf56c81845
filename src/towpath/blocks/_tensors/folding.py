"""A tensor as a matrix: some of its axes, taken together, are the rows, and the others are the columns.

A block index along several axes has a *key*, its position in row-major order. The matrix has a block row or column only
for the keys that are in use, as a sparse tensor's possible ones can be too many to list. All ranks have the same keys.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from towpath.blocks._distributed.distribution import Shares, share_of
from towpath.blocks._distributed.exchange import redistributed
from towpath.blocks._distributed.grid import Grid
from towpath.blocks._matrix import BlockMatrix
from towpath.blocks._storage.listed import Listed, Sizes
from towpath.blocks._storage.pattern import Axis
from towpath.blocks._storage.store import renumbered, transposed
from towpath.runtime.core.devices import Device
from towpath.runtime.submission.transfers import Host

Axes = tuple[int, ...]

_KEYS_FOR_EACH_RANK = 8  # enough for the ranks' shares to be nearly even


class Side(NamedTuple):
    """The matrix's rows, or its columns."""

    axes: Axes
    keys: Host  # ascending


class Folding(NamedTuple):
    sizes: Sizes
    rows: Side
    columns: Side
    split: Axes  # The axes whose indexes decide a block's rank. They are all on one side.

    def keys_of(self, places: Host, axes: Axes) -> Host:
        keys = np.zeros(len(places), np.int64)
        for axis in axes:
            keys = keys * len(self.sizes[axis]) + places[:, axis]
        return keys

    def places_of(self, side: Side) -> Host:
        """Each key's block indexes, with zeros for the other side's axes."""
        places, keys = np.zeros((len(side.keys), len(self.sizes)), np.int64), side.keys
        for axis in reversed(side.axes):
            keys, places[:, axis] = np.divmod(keys, len(self.sizes[axis]))
        return places

    def owners(self, places: Host, ranks: int) -> Host:
        found: Host = share_of(self.keys_of(places, self.split), ranks)
        return found

    def axis(self, side: Side, device: Device) -> Axis:
        places, volumes = self.places_of(side), np.ones(len(side.keys), np.int64)
        for axis in side.axes:
            volumes *= self.sizes[axis][places[:, axis]]
        return Axis.of(volumes, device)

    def grid(self, ranks: Grid) -> Grid:
        """A single column of ranks if the split axes are among the rows, and otherwise a single row."""
        if ranks.size == 1:
            return ranks
        by_rows = self.split[0] in self.rows.axes
        owners = self.owners(self.places_of(self.rows if by_rows else self.columns), ranks.size)
        shares = Shares.listed(ranks.size, owners)
        return ranks.arranged(shares, Shares(1)) if by_rows else ranks.arranged(Shares(1), shares)


class Folded(NamedTuple):
    folding: Folding
    matrix: BlockMatrix

    def listed(self) -> Listed:
        """This rank's blocks, with the tensor's axes in their own order."""
        folding, store = self.folding, self.matrix._store
        order, blocks = [*folding.rows.axes, *folding.columns.axes], store.pattern.on_host
        places = [
            folding.places_of(side)[:, axis].take(numbers)
            for side, numbers in ((folding.rows, blocks.row), (folding.columns, blocks.column))
            for axis in side.axes
        ]
        stored = Listed.packed(np.stack(places).T, tuple(folding.sizes[axis] for axis in order), store.values)
        return stored.transposed(np.argsort(order).tolist())

    def refolded(self, rows: Axes, columns: Axes, split: Axes) -> Folded:
        """The same tensor with other axes on each side. Its blocks stay on their ranks unless the split changes."""
        old, grid = self.folding, self.matrix._grid
        if (rows, columns) == (old.rows.axes, old.columns.axes):
            new = old._replace(split=split)
            return self if split == old.split else Folded(new, self.matrix._on(new.grid(grid)))
        if (columns, rows, split) == (old.rows.axes, old.columns.axes, old.split):
            new = old._replace(rows=old.columns, columns=old.rows)
            return Folded(new, BlockMatrix._of(grid.locally(transposed, self.matrix._store), new.grid(grid), None))
        return folded(grid.locally(self.listed), old.sizes, rows, columns, split, grid, split != old.split)

    def with_keys(self, row_keys: Host, column_keys: Host) -> Folded:
        """The same tensor, in a matrix that also has empty block rows and columns for further keys."""
        old, matrix = self.folding, self.matrix
        if (len(row_keys), len(column_keys)) == (len(old.rows.keys), len(old.columns.keys)):
            return self
        new = old._replace(rows=Side(old.rows.axes, row_keys), columns=Side(old.columns.axes, column_keys))
        with matrix._grid.group.together():
            rows, columns = (new.axis(side, matrix.device) for side in (new.rows, new.columns))
            numbers = np.searchsorted(row_keys, old.rows.keys), np.searchsorted(column_keys, old.columns.keys)
            store = renumbered(matrix._store, rows, columns, *numbers)
        return Folded(new, BlockMatrix._of(store, new.grid(matrix._grid), None))


def folded(listed: Listed, sizes: Sizes, rows: Axes, columns: Axes, split: Axes, ranks: Grid, move: bool) -> Folded:
    """A tensor of every rank's blocks. Without `move`, each must be on its own rank already."""
    folding = unused(sizes, rows, columns, split)
    row, column = ranks.locally(lambda: [folding.keys_of(listed.places, axes) for axes in (rows, columns)])
    row_keys, column_keys = (functools.reduce(merged, ranks.gathered(_distinct, keys)) for keys in (row, column))
    folding = Folding(sizes, Side(rows, row_keys), Side(columns, column_keys), split)
    with ranks.group.together():
        row_axis, column_axis = (folding.axis(side, listed.values.device) for side in (folding.rows, folding.columns))
        numbers = np.searchsorted(row_keys, row), np.searchsorted(column_keys, column)
        store = (
            listed.transposed(rows + columns)._replace(places=listed.places).as_store(row_axis, column_axis, *numbers)
        )
    grid = folding.grid(ranks)
    return Folded(folding, BlockMatrix._of(redistributed(store, grid) if move else store, grid, None))


def unused(sizes: Sizes, rows: Axes, columns: Axes, split: Axes) -> Folding:
    """A folding with no keys yet."""
    none = np.empty(0, np.int64)
    return Folding(sizes, Side(rows, none), Side(columns, none), split)


def merged(first: Host, second: Host) -> Host:
    return first if np.array_equal(first, second) else _distinct(np.concatenate([first, second]))


def _distinct(keys: Host) -> Host:
    """As `np.unique`, which takes several times as long."""
    ascending = np.sort(keys)
    return np.concatenate([ascending[:1], ascending[1:][ascending[1:] != ascending[:-1]]])


def default_split(sizes: Sizes, among: Axes, ranks: int) -> Axes:
    """The first of these axes, and as many more as it takes to give every rank a fair share."""
    for count in range(1, len(among)):
        if ranks == 1 or math.prod(len(sizes[axis]) for axis in among[:count]) >= _KEYS_FOR_EACH_RANK * ranks:
            return among[:count]
    return among


def sides_for(ndim: int, split: Axes) -> tuple[Axes, Axes]:
    """A new tensor's folding. The last axis is the columns, as it is the one most often summed over."""
    axes = tuple(range(ndim))
    if split == axes[-1:] or axes[-1] not in split:
        return axes[:-1], axes[-1:]
    return split, tuple(axis for axis in axes if axis not in split)
