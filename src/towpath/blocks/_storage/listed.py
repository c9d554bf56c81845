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
    """Blocks that lie anywhere in a flat array. The NumPy arrays have a row for each block."""

    places: Host  # its index along each axis
    shapes: Host
    origins: Host  # where its first element is
    strides: Host
    values: Array

    @staticmethod
    def packed(places: Host, sizes: Sizes, values: Array) -> Listed:
        """Blocks that follow each other, each in row-major order."""
        shapes = shapes_at(places, sizes)
        volumes_from = np.cumprod(shapes[:, ::-1], 1)[:, ::-1]
        return Listed(places, shapes, edges(volumes_from[:, 0])[:-1], volumes_from // shapes, values)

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

    def gathered(self) -> Array:
        """A copy of the blocks, one after another, each in row-major order."""
        flat = empty(int(self.shapes.prod(1).sum()), self.values.dtype, device=self.values.device)
        self._copy(flat, True)
        return flat

    def fill_from(self, flat: Array) -> None:
        """The opposite of `gathered`."""
        self._copy(flat, False)

    def as_store(self, rows: Axis, columns: Axis, row: Host, column: Host) -> Store:
        """A matrix of these blocks, each at its `row` and `column`."""
        order = np.lexsort((column, row))
        row, column = row[order], column[order]
        if (repeats := np.flatnonzero((row[1:] == row[:-1]) & (column[1:] == column[:-1]))).size:
            raise ValueError(
                f"Block {tuple(self.places[order[repeats[0]]].tolist())} is given twice.\n"
                "Give it once, as the sum if that is what you mean."
            )
        return Store(Pattern.from_host(rows, columns, row, column), self.chosen(order).gathered())

    def _copy(self, flat: Array, gather: bool) -> None:
        count, axes = self.places.shape
        table = np.ones((count, 2 + 2 * MOST_AXES), np.int64)  # With missing axes of length 1, one kernel serves all.
        table[:, 0], table[:, 1] = edges(self.shapes.prod(1))[:-1], self.origins
        table[:, 2 + MOST_AXES - axes : 2 + MOST_AXES], table[:, -axes:] = self.shapes, self.strides
        parallel_for(Teams(count, 32), _copy_block, asarray(table, device=flat.device), self.values, flat, gather)


def shapes_at(places: Host, sizes: Sizes) -> Host:
    return np.stack([along[index] for along, index in zip(sizes, places.T, strict=True)], 1)


@kernel
def _copy_block(team: Any, table: Any, strided: Any, flat: Any, gather: bool) -> None:
    block = team.index
    first, origin = table[block, 0], table[block, 1]
    m, n, p, q = table[block, 2], table[block, 3], table[block, 4], table[block, 5]
    for i, j, k, last in team.range((m, n, p, q)):
        at = origin + i * table[block, 6] + j * table[block, 7] + k * table[block, 8] + last * table[block, 9]
        if gather:
            flat[first + ((i * n + j) * p + k) * q + last] = strided[at]
        else:
            strided[at] = flat[first + ((i * n + j) * p + k) * q + last]
