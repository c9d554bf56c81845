"""Matrices in each of the places that BLAS takes them from."""

import numpy as np

import towpath as tp
from towpath.blas._operands import sliced


class OnlySlices:
    """Like an HDF5 dataset, it gives and takes copies of rectangles. It notes the size of the largest."""

    def __init__(self, values):
        self.stored, self.shape, self.dtype, self.largest = values, values.shape, values.dtype, 0

    def _part(self, key):
        assert [part.step for part in key] == [None, None]
        self.largest = max(self.largest, self.stored[key].nbytes)
        return self.stored[key]

    def __getitem__(self, key):
        return self._part(key).copy()

    def __setitem__(self, key, values):
        assert values.shape == self._part(key).shape
        self.stored[key] = values


# As a dataset's is, its place is known, so tiles go straight to it. That of a subclass is not.
sliced._PLACES["support", "OnlySlices"] = lambda matrix: sliced.Place(OnlySlices, id(matrix.stored), None)


def values_of(matrix):
    return matrix.stored if isinstance(matrix, OnlySlices) else np.asarray(matrix)


def placed(values, place, order="C"):
    """Part of a larger matrix, so that its pitch is not its width."""
    if place == "sliced":
        return OnlySlices(values.copy())
    if order == "F":
        return placed(values.T, place).T
    padded = np.pad(values, 1, constant_values=7)
    if place == "strided":
        return np.repeat(padded, 2, axis=1)[::-1].copy()[::-1, ::2][1:-1, 1:-1]
    if place != "numpy":
        array = tp.pinned(padded.shape, padded.dtype) if place == "pinned" else tp.empty_like(padded, device=place)
        array[...] = padded
        padded = array
    return padded[1:-1, 1:-1]
