"""Functions that add or remove elements. They read the positions on the host."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, full
from towpath.arrays.core.elementwise import as_arrays, laid_out
from towpath.arrays.core.masked import host_array, refuse_masked
from towpath.arrays.namespace.searching.selection import take
from towpath.arrays.namespace.summaries import reductions

from .joining import concat
from .manipulation import Axes, like_scalar, moveaxis
from .of_records import taking_records

__all__ = ["delete", "insert", "trim_zeros"]


def _with_axis(arr: Any, axis: int | None) -> tuple[Array, int]:
    (x,) = as_arrays(arr)
    return (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def _on_host(obj: Any) -> Any:
    refuse_masked(obj)
    return np.asarray(obj) if isinstance(obj, Array) else obj


def _in_order_of(x: Array, result: Array) -> Array:
    return laid_out(result, layouts.of_copy(*x._strided, "A", result.shape))


@taking_records
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    x, axis = _with_axis(arr, axis)
    kept = np.delete(np.arange(x.shape[axis]), obj := _on_host(obj))
    if isinstance(obj, slice) or (np.size(obj) == 1 and np.asarray(obj).dtype != bool):
        return _in_order_of(x, take(x, kept, axis=axis))
    return x[(slice(None),) * axis + (kept,)]


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, axis = _with_axis(arr, axis)
    length, values = x.shape[axis], asarray(values, x.dtype, device=x.device)
    places = np.arange(*obj.indices(length)) if isinstance(obj, slice) else host_array(obj)
    places = np.flatnonzero(places) if places.dtype == bool and places.ndim == 1 else places
    count = places.size
    if count == 1:  # One position takes any number of values.
        values = values.reshape((1,) * (x.ndim - values.ndim) + values.shape)
        values = values if places.ndim else moveaxis(values, 0, axis)
        count = values.shape[axis]
    order = np.insert(np.arange(length), places if count else [], length + np.arange(count))
    added = full((*x.shape[:axis], count, *x.shape[axis + 1 :]), values, device=x.device)
    return _in_order_of(x, take(concat([x, added], axis=axis), order, axis=axis))


def trim_zeros(filt: Any, trim: str = "fb", axis: Axes | None = None) -> Array:
    """A view without the zeros at the front ("f") and the back ("b") of each axis."""
    x, ends = asarray(filt), trim.lower()
    if ends not in ("fb", "bf", "f", "b"):
        raise ValueError(f'trim_zeros: trim is "f", "b" or "fb", not {trim!r}.')
    kept = [slice(None)] * x.ndim
    for at in range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim):
        is_used = reductions.any(x, tuple(other for other in range(x.ndim) if other != at))
        if not is_used.any():
            kept[at] = slice(0)
            continue
        start = int(reductions.argmax(is_used)) if "f" in ends else 0
        kept[at] = slice(start, len(is_used) - int(reductions.argmax(is_used[::-1])) if "b" in ends else None)
    return like_scalar(filt, x[(*kept, ...)])
