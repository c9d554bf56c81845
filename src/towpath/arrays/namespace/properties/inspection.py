"""What the namespace says about itself, and about any array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, holds_arrays
from towpath.arrays.core.records import RecordArray
from towpath.compiler.ir.types import C_NAMES, HALF, DType
from towpath.runtime.core.devices import Device
from towpath.runtime.core.views import MOST_DIMENSIONS
from towpath.runtime.devices import lifecycle

__all__ = [
    "NamespaceInfo", "RecordArray", "__array_api_version__", "__array_namespace_info__", "ndarray", "ndim", "shape",
    "size",
]  # fmt: skip

__array_api_version__ = "2025.12"

ndarray = Array

_DEFAULT_DTYPES = {
    "real floating": "float64",
    "complex floating": "complex128",
    "integral": "int64",
    "indexing": "int64",
}


class NamespaceInfo:
    """The Array API standard's questions about a library. Every device gives the same answers."""

    __module__ = "towpath"

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MOST_DIMENSIONS}

    def default_device(self) -> Device:
        return lifecycle.device()

    def devices(self) -> tuple[Device, ...]:
        return tuple(lifecycle.devices())

    def default_dtypes(self, *, device: Place = None) -> dict[str, DType]:
        lifecycle.device(device)  # refuses what is no device
        return {kind: np.dtype(name) for kind, name in _DEFAULT_DTYPES.items()}

    def dtypes(self, *, device: Place = None, kind: Any = None) -> dict[str, DType]:
        lifecycle.device(device)
        standard = (dtype for dtype in C_NAMES if dtype != HALF.dtype)
        return {dtype.name: dtype for dtype in standard if kind is None or np.isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    return NamespaceInfo()


def shape(a: Any) -> tuple[int, ...]:
    """The shape of an array, a number or nested sequences. It never waits."""
    if not holds_arrays(a):
        return tuple(a.shape if hasattr(a, "shape") else np.shape(a))
    shapes = {shape(item) for item in a}
    if len(shapes) > 1:
        raise ValueError(f"This sequence has no shape, as its items' shapes differ: {sorted(shapes)}.")
    return (len(a), *shapes.pop())


def ndim(a: Any) -> int:
    return len(shape(a))


def size(a: Any, axis: int | Sequence[int] | None = None) -> int:
    extents = shape(a)
    axes = range(len(extents)) if axis is None else normalize_axis_tuple(axis, len(extents))
    return math.prod(extents[at] for at in axes)
