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


class Place(NamedTuple):
    """Where a matrix is stored. Two with one `naming` have the same `name`, or no element in common."""

    naming: type
    name: object
    path: str | None  # of its file or folder


def _h5py_place(dataset: Any) -> Place | None:
    is_elsewhere = dataset.is_virtual or dataset.external
    return None if is_elsewhere else Place(type(dataset), dataset.id, dataset.file.filename)


def _netcdf_place(variable: Any) -> Place | None:
    try:
        path = variable.group().filepath()
        file = os.stat(path)
    except (OSError, ValueError):  # It is remote, or in memory.
        return None
    return Place(type(variable), (file.st_dev, file.st_ino, variable.group().path, variable.name), path)


def _zarr_place(array: Any) -> Place | None:
    if not hasattr(array, "store_path"):  # before Zarr 3
        return None
    root = getattr(array.store, "root", None)
    path = os.path.realpath(os.path.join(root, array.path)) if root else None
    return Place(type(array.store), path or str(array.store_path), path)


# By library and class. Any other object may compute its slices from anything, `out` included.
_PLACES: dict[tuple[str, str], Callable[[Any], Place | None]] = {
    ("h5py", "Dataset"): _h5py_place,
    ("netCDF4", "Variable"): _netcdf_place,
    ("zarr", "Array"): _zarr_place,
}


def owner_of(array: Any) -> object:
    """What holds an array's memory."""
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


class Sliced:
    def __init__(self, source: Any, dtype: DType) -> None:
        self.source, self.dtype = source, dtype
        self.shape = tuple(map(int, source.shape))
        self.size = self.shape[0] * self.shape[1]
        find = _PLACES.get((type(source).__module__.partition(".")[0], type(source).__name__))
        self.place = find(source) if find else None
        self.identity = self.place[:2] if self.place else id(source)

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
        if owner_of(first) is not owner_of(last):  # Two copies can lie at the right distance by chance.
            return None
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
