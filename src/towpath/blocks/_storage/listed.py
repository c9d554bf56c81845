"""Blocks with any number of axes, listed in any order, and the copy that packs them or reorders their axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.submission.transfers import Host

from .pattern import Axis, Pattern, edges
from .store import Store

MOST_AXES = 4
Sizes = tuple[Host, ...]  # the block sizes along each axis


class Listed(NamedTuple):
    """Blocks that lie anywhere in a flat array. The NumPy arrays have a row for each block.

    They are best in column-major order, as NumPy is slow along a short axis.
    """

    places: Host  # its index along each axis
    shapes: Host
    origins: Host  # where its first element is
    strides: Host
    values: Array

    @staticmethod
    def packed(places: Host, sizes: Sizes, values: Array) -> Listed:
        """Blocks that follow each other, each in row-major order."""
        shapes = shapes_at(places, sizes)
        strides = np.ones_like(shapes)
        for axis in range(len(sizes) - 1, 0, -1):
            strides[:, axis - 1] = strides[:, axis] * shapes[:, axis]
        return Listed(places, shapes, edges(strides[:, 0] * shapes[:, 0])[:-1], strides, values)

    @staticmethod
    def within(dense: Array, places: Host, sizes: Sizes) -> Listed:
        """Blocks of a dense array. They share its memory if it is in row-major order."""
        strides = np.cumprod([1, *dense.shape[:0:-1]])[::-1]
        origins = shapes_at(places, tuple(map(edges, sizes))) @ strides
        return Listed(places, shapes_at(places, sizes), origins, np.broadcast_to(strides, places.shape), dense.ravel())

    @staticmethod
    def of(store: Store) -> Listed:
        pattern, places = store.pattern, store.pattern.on_host
        sizes = pattern.rows.host, pattern.columns.host
        return Listed.packed(np.stack([places.row, places.column], 1).astype(np.int64), sizes, store.values)

    def chosen(self, blocks: Any) -> Listed:
        return Listed(self.places[blocks], self.shapes[blocks], self.origins[blocks], self.strides[blocks], self.values)

    def transposed(self, axes: Sequence[int]) -> Listed:
        places, shapes, strides = (table[:, list(axes)] for table in (self.places, self.shapes, self.strides))
        return Listed(places, shapes, self.origins, strides, self.values)

    def gathered(self, order: Host | None = None) -> Array:
        """A copy of the blocks, one after another in this order or their own, each in row-major order."""
        volumes = self.shapes.prod(1)
        flat = empty(int(volumes.sum()), self.values.dtype, device=self.values.device)
        firsts = np.empty_like(volumes)
        turns = slice(None) if order is None else order
        firsts[turns] = edges(volumes[turns])[:-1]
        self._copy(flat, firsts, True)
        return flat

    def fill_from(self, flat: Array) -> None:
        """The opposite of `gathered`."""
        self._copy(flat, edges(self.shapes.prod(1))[:-1], False)

    def as_store(self, rows: Axis, columns: Axis, row: Host, column: Host) -> Store:
        """A matrix of these blocks, each at its `row` and `column`."""
        order = np.argsort(row.astype(np.int64, copy=False) * len(columns) + column)
        row, column = row[order], column[order]
        if (repeats := np.flatnonzero((row[1:] == row[:-1]) & (column[1:] == column[:-1]))).size:
            raise ValueError(
                f"Block {tuple(self.places[order[repeats[0]]].tolist())} is given twice.\n"
                "Give it once, as the sum if that is what you mean."
            )
        return Store(Pattern.from_host(rows, columns, row, column), self.gathered(order))

    def _copy(self, flat: Array, firsts: Host, gather: bool) -> None:
        count, axes = self.places.shape
        table = np.ones((2 + 2 * MOST_AXES, count), np.int64)  # With missing axes of length 1, one kernel serves all.
        table[0], table[1] = firsts, self.origins
        table[2 + MOST_AXES - axes : 2 + MOST_AXES], table[-axes:] = self.shapes.T, self.strides.T
        parallel_for(Teams(count, 32), _copy_block, asarray(table, device=flat.device), self.values, flat, gather)


def shapes_at(places: Host, sizes: Sizes) -> Host:
    return np.stack([along[index] for along, index in zip(sizes, places.T, strict=True)]).T


@kernel(check=False, independent=True)
def _copy_block(team: Any, table: Any, strided: Any, flat: Any, gather: bool) -> None:
    block = team.index
    first, origin = table[0, block], table[1, block]
    m, n, p, q = table[2, block], table[3, block], table[4, block], table[5, block]
    for i, j, k, last in team.range((m, n, p, q)):
        at = origin + i * table[6, block] + j * table[7, block] + k * table[8, block] + last * table[9, block]
        if gather:
            flat[first + ((i * n + j) * p + k) * q + last] = strided[at]
        else:
            strided[at] = flat[first + ((i * n + j) * p + k) * q + last]
