"""Functions that call one of the user's functions on parts of an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core.array import Array, as_shape
from towpath.arrays.core.creation import asarray, empty, zeros_like
from towpath.arrays.core.elementwise import as_arrays

from .manipulation import Axes, expand_dims, moveaxis

__all__ = ["apply_along_axis", "apply_over_axes", "piecewise"]


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls the function on each vector along the axis, in a Python loop. `vectorize` can do it in one kernel.

    Results that no device can hold, such as strings or None, come in a NumPy array.
    """
    arr = asarray(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    rows = moveaxis(arr, axis, -1)
    if not all(others := rows.shape[:-1]):
        raise ValueError(f"apply_along_axis: shape {arr.shape} has no vector along axis {axis}.")
    indexes = np.ndindex(others)
    first = func1d(rows[index := next(indexes)], *args, **kwargs)
    results: Any
    if isinstance(first, Array) or np.asarray(first).dtype.kind in "biufc":
        first = asarray(first, device=arr.device)
        results = empty(others + first.shape, first.dtype, device=arr.device)
    else:
        first = np.asarray(first)
        results = np.empty(others + first.shape, first.dtype)
    results[index] = first
    for index in indexes:
        results[index] = func1d(rows[index], *args, **kwargs)
    order = list(range(len(others)))
    order[axis:axis] = range(len(others), results.ndim)
    return results.transpose(order)


def apply_over_axes(func: Callable[[Array, int], Any], a: Any, axes: Axes) -> Array:
    """Calls `func(a, axis)` for each axis in turn, and keeps an axis that it drops with length 1."""
    result = asarray(a)
    for axis in as_shape(axes):
        ndim, axis = result.ndim, normalize_axis_index(axis, result.ndim)
        result = asarray(func(result, axis), device=result.device)
        if result.ndim not in (ndim, ndim - 1):
            raise ValueError(f"apply_over_axes: the function gave shape {result.shape} for {ndim} dimensions.")
        result = result if result.ndim == ndim else expand_dims(result, axis)
    return result


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Each function, or number, where its condition holds. One more applies where none does."""
    x = asarray(x)
    is_one = not np.ndim(condlist[0]) and x.ndim if isinstance(condlist, list | tuple) else np.ndim(condlist) <= x.ndim
    masks = [mask.astype(bool, copy=False) for mask in as_arrays(x, *([condlist] if is_one else condlist))[1:]]
    if len(funclist) - len(masks) not in (0, 1):
        raise ValueError(f"piecewise: {len(masks)} conditions take as many functions or one more, not {len(funclist)}.")
    if len(funclist) > len(masks):
        masks.append(sum(masks) == 0)  # type: ignore[arg-type]
    result = zeros_like(x)
    for mask, function in zip(masks, funclist, strict=True):
        if not callable(function):
            result[mask] = function
        elif (chosen := x[mask]).size:
            result[mask] = function(chosen, *args, **kw)
    return result
