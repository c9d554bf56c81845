"""Functions that give arrays of indexes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array, as_shape
from towpath.arrays.core.creation import Place, Shape, asarray, empty, ones
from towpath.arrays.core.elementwise import as_arrays, as_result, ramp
from towpath.arrays.core.requirements import refuse
from towpath.arrays.namespace.shapes.joining import stack
from towpath.runtime.core.views import row_major
from towpath.runtime.submission.queues import current_engine

from .selection import brought_into_range, integers, nonzero

__all__ = [
    "argwhere", "diag_indices", "diag_indices_from", "flatnonzero", "ix_", "mask_indices", "ravel_multi_index",
    "tril_indices", "tril_indices_from", "triu_indices", "triu_indices_from", "unravel_index",
]  # fmt: skip


def flatnonzero(a: Any) -> Any:
    return nonzero(as_arrays(a)[0].reshape(-1))[0]


def argwhere(a: Any) -> Array:
    (a,) = as_arrays(a)
    return stack(nonzero(a)).T if a.ndim else empty((int(bool(a)), 0), np.int64, device=a.device)


def unravel_index(indices: Any, shape: Shape, order: str = "C") -> tuple[Array, ...]:
    if layouts.checked_letter(order, "C", "CF") == "F":
        return unravel_index(indices, as_shape(shape)[::-1])[::-1]
    flat, extents = integers(as_arrays(indices)[0], "unravel_index"), as_shape(shape)
    refuse((flat < 0) | (flat >= math.prod(extents)), "unravel_index: an index is out of bounds for the shape.")
    return tuple(flat // stride % extent for extent, stride in zip(extents, row_major(extents), strict=True))


def ravel_multi_index(multi_index: Any, dims: Shape, mode: str | Sequence[str] = "raise", order: str = "C") -> Any:
    """The position in the flattened array of each index. `mode` may be given for each axis."""
    extents = as_shape(dims)
    modes = [mode] * len(extents) if isinstance(mode, str) else mode
    if not 0 < len(extents) == len(multi_index) == len(modes):
        raise ValueError(f"ravel_multi_index: the shape {extents} needs an array of indexes and a mode for each axis.")
    if min(extents) < 0 or math.prod(extents) >= 2**63:
        raise ValueError(f"ravel_multi_index: no array has the shape {extents}.")
    axes = list(zip(as_arrays(*multi_index), extents, modes, strict=True))
    flat: Any = 0
    is_outside: Any = False
    for given, extent, way in axes if layouts.checked_letter(order, "C", "CF") == "C" else axes[::-1]:
        index = brought_into_range(integers(given, "ravel_multi_index"), extent, way)
        flat, is_outside = flat * extent + index, is_outside | (index < 0) | (index >= extent)
    refuse(is_outside, "ravel_multi_index: an index is out of bounds for the shape.")
    return as_result(flat)


def diag_indices(n: int, ndim: int = 2, *, device: Place = None) -> tuple[Array, ...]:
    return (ramp((max(operator.index(n), 0),), (1,), current_engine(device)),) * ndim


def diag_indices_from(arr: Any) -> tuple[Array, ...]:
    (arr,) = as_arrays(arr)
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"diag_indices_from takes two or more axes of one length, not shape {arr.shape}.")
    return diag_indices(len(arr), arr.ndim, device=arr.device)


def mask_indices(n: int, mask_func: Callable[..., Any], k: int = 0, *, device: Place = None) -> tuple[Array, ...]:
    """The indexes that a function such as `triu` keeps of a square matrix."""
    return nonzero(mask_func(ones((n, n), np.int64, device=device), k))


def _of_matrix(indices: Callable[..., tuple[Array, ...]], arr: Any, k: int) -> tuple[Array, ...]:
    (arr,) = as_arrays(arr)
    if arr.ndim != 2:
        raise ValueError(f"{indices.__name__}_from takes a matrix, and this has shape {arr.shape}.")
    return indices(arr.shape[0], k, arr.shape[1], device=arr.device)


def triu_indices_from(arr: Any, k: int = 0) -> tuple[Array, ...]:
    return _of_matrix(triu_indices, arr, k)


def tril_indices_from(arr: Any, k: int = 0) -> tuple[Array, ...]:
    return _of_matrix(tril_indices, arr, k)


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
