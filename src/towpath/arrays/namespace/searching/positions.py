"""Functions that give arrays of indexes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array, as_shape
from towpath.arrays.core.creation import Place, Shape, asarray, empty
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.core.requirements import refuse
from towpath.arrays.namespace.shapes.joining import stack
from towpath.runtime.core.views import row_major

from .selection import nonzero

__all__ = ["argwhere", "flatnonzero", "ix_", "tril_indices", "triu_indices", "unravel_index"]


def flatnonzero(a: Any) -> Any:
    return nonzero(as_arrays(a)[0].reshape(-1))[0]


def argwhere(a: Any) -> Array:
    (a,) = as_arrays(a)
    return stack(nonzero(a)).T if a.ndim else empty((int(bool(a)), 0), np.int64, device=a.device)


def unravel_index(indices: Any, shape: Shape) -> tuple[Array, ...]:
    (flat,), extents = as_arrays(indices), as_shape(shape)
    if flat.dtype.kind not in "biu":
        raise TypeError(f"unravel_index takes integers, not {flat.dtype}.")
    flat = flat.astype(np.int64, copy=False)
    refuse((flat < 0) | (flat >= math.prod(extents)), "unravel_index: an index is out of bounds for the shape.")
    return tuple(flat // stride % extent for extent, stride in zip(extents, row_major(extents), strict=True))


def triu_indices(n: int, k: int = 0, m: int | None = None, *, device: Place = None) -> tuple[Array, ...]:
    """The indexes of the upper triangle. They are computed on the host, so nothing waits for the device."""
    return tuple(asarray(index, device=device) for index in np.triu_indices(n, k, m))


def tril_indices(n: int, k: int = 0, m: int | None = None, *, device: Place = None) -> tuple[Array, ...]:
    """The indexes of the lower triangle. They are computed on the host, so nothing waits for the device."""
    return tuple(asarray(index, device=device) for index in np.tril_indices(n, k, m))


def ix_(*args: Any) -> tuple[Array, ...]:
    """Indexes that pick every combination of these positions, or of these masks."""
    axes = []
    for at, (given, index) in enumerate(zip(args, as_arrays(*args), strict=True)):
        if index.ndim != 1:
            raise ValueError(f"ix_ takes 1-d indexes, and one has shape {index.shape}.")
        if index.dtype == bool or not (index.size or hasattr(given, "dtype")):
            index = flatnonzero(index)
        axes.append(index.reshape((1,) * at + index.shape + (1,) * (len(args) - at - 1)))
    return tuple(axes)
