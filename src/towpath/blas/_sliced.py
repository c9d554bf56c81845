"""Matrices that can only be sliced, such as HDF5 datasets and Zarr arrays. They come and go a tile at a time."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.masked import refuse_masked
from towpath.compiler.ir.types import DType
from towpath.runtime.submission.transfers import Host, address_of

_OFFERS_OF_MEMORY = "__array_interface__", "__dlpack__", "__cuda_array_interface__"


def _zarr_place(array: Any) -> object:
    if root := getattr(getattr(array, "store", None), "root", None):
        return os.path.realpath(os.path.join(root, array.path))
    return str(getattr(array, "store_path", id(array)))


# By library, what tells that two objects stand for one stored matrix.
_IDENTITIES: dict[str, Callable[[Any], object]] = {
    "h5py": lambda dataset: getattr(dataset, "id", id(dataset)),
    "zarr": _zarr_place,
}


class Sliced:
    def __init__(self, source: Any, dtype: DType) -> None:
        self.source, self.dtype = source, dtype
        self.shape = tuple(map(int, source.shape))
        self.size = self.shape[0] * self.shape[1]
        self.identity = _IDENTITIES.get(type(source).__module__.partition(".")[0], id)(source)

    @staticmethod
    def of(given: Any) -> Sliced | None:
        """None if it offers its memory, or is no matrix whose slices NumPy can read."""
        if not hasattr(given, "dtype") or any(hasattr(given, name) for name in _OFFERS_OF_MEMORY):
            return None
        if [isinstance(extent, Integral) for extent in getattr(given, "shape", None) or ()] != [True, True]:
            return None
        try:
            nothing = np.asarray(given[0:0, 0:0])  # Its dtype may not be the stored one, if the library unpacks it.
        except (TypeError, LookupError, NotImplementedError):
            return None
        return Sliced(given, nothing.dtype) if nothing.shape == (0, 0) else None

    @functools.cached_property
    def memory(self) -> Host | None:
        """If its slices are views of one array, as xarray's can be, that array. It is only for comparing addresses."""
        if not self.size:
            return None
        rows, columns = self.shape
        first = np.asarray(self.source[0 : min(rows, 2), 0 : min(columns, 2)])
        last = np.asarray(self.source[rows - 1 : rows, columns - 1 : columns])
        if address_of(last) - address_of(first) != (rows - 1) * first.strides[0] + (columns - 1) * first.strides[1]:
            return None
        return np.lib.stride_tricks.as_strided(first, self.shape, first.strides, writeable=False)


class Window(NamedTuple):
    """A rectangle of a sliced matrix. Its values come and go transposed, which makes them column-major."""

    matrix: Sliced
    key: tuple[slice, slice]

    def read(self, lower: bool | None) -> Host:
        """Unless `lower` is None, only that triangle will be used. netCDF masks the other if it was never written."""
        values = np.asanyarray(self.matrix.source[self.key]).T
        if type(values) is not np.ndarray:
            triangle = np.tril_indices if lower else np.triu_indices
            refuse_masked(values if lower is None else values[triangle(len(values))])
        return np.asarray(values)

    def to_fill(self, with_values: bool) -> Host:
        """A new array for `write`, which the library is free to keep."""
        if with_values:
            return np.array(np.asarray(self.matrix.source[self.key])).T
        return np.empty([part.stop - part.start for part in self.key], self.matrix.dtype).T

    def write(self, values: Host) -> None:
        self.matrix.source[self.key] = values.T
