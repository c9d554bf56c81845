"""Functions that pick elements."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import elementwise
from towpath.arrays.core.array import Array
from towpath.arrays.core.masked import host_array
from towpath.arrays.indexing import selecting
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.arrays.namespace.mathematics import ufuncs

__all__ = ["nonzero", "put_along_axis", "take", "take_along_axis", "where"]


def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError("where takes a condition alone, or with both of the values to choose from.")
    if all(map(ufuncs.is_number, (condition, x1, x2))):
        return np.where(condition, x1, x2)[()]
    chosen = elementwise.where(condition, x1, x2)
    chosen._is_scalar = False  # even with no dimensions, as it is no ufunc
    return chosen


vars(where)["numpy_function"] = np.where  # which is what a kernel calls


def nonzero(x: Any, /) -> tuple[Array, ...]:
    """The host waits, as the result's shape depends on the values."""
    return selecting.nonzero(elementwise.as_arrays(x)[0])


def take(x: Any, indices: Any, /, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    x = elementwise.as_arrays(x, *([indices] if isinstance(indices, Array) else []))[0]
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    indices = indices if isinstance(indices, Array) else host_array(indices, None if np.size(indices) else np.int64)
    indices = indices.astype(np.int64) if indices.dtype == bool else indices
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'take: there is no mode {mode!r}. Use "raise", "wrap" or "clip".')
    if mode != "raise":
        indices = indices.astype(np.int64) if indices.dtype == np.uint64 else indices
        indices = indices % np.int64(x.shape[axis] or 1) if mode == "wrap" else indices.clip(0, x.shape[axis] - 1)
    key = (slice(None),) * axis + (indices if indices.ndim else indices[None],)
    taken = selecting.gather(x, key, row_major_result=True)
    return into_same_shape(out, taken if indices.ndim else taken.reshape(x.shape[:axis] + x.shape[axis + 1 :]))


def _index_arrays(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"The indices have {indices.ndim} dimensions, and must have the array's {x.ndim}.")
    if indices.dtype.kind not in "iu":
        raise IndexError(f"The indices must be integers, not {indices.dtype}.")
    axis = normalize_axis_index(axis, x.ndim)
    shapes = [(extent,) + (1,) * (x.ndim - at - 1) for at, extent in enumerate(x.shape)]
    return tuple(
        indices if at == axis else elementwise.ramp(each, (1,) * len(each), x._engine) for at, each in enumerate(shapes)
    )


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Array:
    x, indices = elementwise.as_arrays(x, indices)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    return x[_index_arrays(x, indices, axis)]  # type: ignore[no-any-return]


def put_along_axis(x: Array, indices: Any, values: Any, axis: int | None) -> None:
    if not isinstance(x, Array):
        raise TypeError(f"put_along_axis changes a Towpath array, not a {type(x).__name__}. Use tp.asarray first.")
    indices = elementwise.as_arrays(indices, x)[0]
    if axis is None:
        x.flat[_index_arrays(x.reshape(-1), indices, 0)[0]] = values
    else:
        x[_index_arrays(x, indices, axis)] = values
