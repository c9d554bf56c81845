"""Medians and quantiles, by sorting a copy. So `overwrite_input` changes nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, full
from towpath.arrays.core.elementwise import apply, as_arrays, cast, into, laid_out
from towpath.arrays.core.masked import host_array
from towpath.arrays.core.requirements import refuse
from towpath.arrays.core.statements import reduced_order
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.arrays.namespace.searching.selection import take_along_axis, where
from towpath.arrays.namespace.searching.sorting import sort
from towpath.arrays.namespace.shapes.manipulation import permute_dims
from towpath.compiler.ir.types import at_least_single

from . import reductions
from .statistics import Axes

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# Hyndman and Fan's continuous estimators, by their alpha and beta.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# The methods that give one of the elements, by how they round its place.
_ROUNDINGS = {
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "inverted_cdf": np.ceil,
    "closest_observation": np.floor,
}
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_PLOTTING_POSITIONS, *_ROUNDINGS)


def median(
    a: Any, axis: Axes = None, out: Array | None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return into_same_shape(out, _median(a, axis, keepdims, skip_nan=False))


def nanmedian(
    a: Any, axis: Axes = None, out: Array | None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return into_same_shape(out, _median(a, axis, keepdims, skip_nan=True))


def quantile(
    a: Any,
    q: Any,
    axis: Axes = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    return into(out, _quantile(a, q, 1, axis, method, keepdims, skip_nan=False))


def nanquantile(
    a: Any,
    q: Any,
    axis: Axes = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    return into(out, _quantile(a, q, 1, axis, method, keepdims, skip_nan=True))


def percentile(
    a: Any,
    q: Any,
    axis: Axes = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    return into(out, _quantile(a, q, 100, axis, method, keepdims, skip_nan=False))


def nanpercentile(
    a: Any,
    q: Any,
    axis: Axes = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    return into(out, _quantile(a, q, 100, axis, method, keepdims, skip_nan=True))


def _sorted_rows(a: Array, axis: Axes, keepdims: bool) -> tuple[Array, tuple[int, ...]]:
    """A sorted row for each result, with NaN last, and the shape of the results."""
    if a.dtype.kind == "c":
        raise TypeError("Medians and quantiles are of real numbers. Take abs(x) or x.real.")
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    others = tuple(at for at in range(a.ndim) if at not in axes)
    shape = tuple(1 if at in axes else a.shape[at] for at in (range(a.ndim) if keepdims else others))
    length = math.prod(a.shape[at] for at in axes)
    if not length:
        return full((math.prod(shape), 1), np.nan, np.result_type(a.dtype, 1.0), device=a.device), shape
    return sort(permute_dims(a, others + axes).reshape(math.prod(shape), length), axis=1), shape


def _last_places(rows: Array, skip_nan: bool) -> Any:
    """A column with the index of each sorted row's last element, or with `skip_nan` its last number."""
    if skip_nan:
        return apply(np.maximum, reductions.count_nonzero(rows == rows, axis=1, keepdims=True) - 1, 0)
    return full((len(rows), 1), rows.shape[1] - 1, device=rows.device)


def _propagate_nan(results: Array, rows: Array, skip_nan: bool) -> Array:
    return results if skip_nan or rows.dtype.kind != "f" else where(apply(np.isnan, rows[:, -1:]), np.nan, results)


def _median(a: Any, axis: Axes, keepdims: bool, skip_nan: bool) -> Array:
    (a,) = as_arrays(a)
    rows, shape = _sorted_rows(a, axis, keepdims)
    last, dtype = _last_places(rows, skip_nan), np.result_type(rows.dtype, 1.0)
    below, above = (cast(take_along_axis(rows, (last + up) // 2, axis=1), at_least_single(dtype)) for up in (0, 1))
    middle = where(below == above, below, (below + above) / 2).astype(dtype, copy=False)
    medians = _propagate_nan(middle, rows, skip_nan).reshape(shape)
    axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
    return laid_out(medians, reduced_order(a, axes, shape)) if len(axes) == 1 else medians


def _place(method: str, q: Array, last: Array) -> Any:
    """Where each quantile lies in a sorted row, counted from 0. It may be between two elements."""
    rank = (last + 1) * q
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        rank = rank + (alpha + q * (1 - alpha - beta))
    elif method == "averaged_inverted_cdf":
        rank = (apply(np.ceil, rank) + apply(np.floor, rank) + 1) / 2
    elif method == "closest_observation":
        rank = apply(np.rint, rank)
    elif method != "inverted_cdf":
        return last * q
    return apply(np.minimum, apply(np.maximum, rank - 1, 0), last)


def _quantile(a: Any, q: Any, whole: int, axis: Axes, method: str, keepdims: bool, skip_nan: bool) -> Array:
    if method not in _METHODS:
        raise ValueError(f"method is {method!r}, but must be one of {', '.join(_METHODS)}.")
    is_python_number = type(q) in (int, float)
    a, q = as_arrays(a, q) if isinstance(q, Array) else (*as_arrays(a), host_array(q))
    refuse(~((q >= 0) & (q <= whole)), f"q must be from 0 to {whole}.")
    if method == "linear" and whole == 1 and q.dtype.kind in "biu":
        method = "lower"  # 0 and 1 fall on elements, which then keep their dtype, as in NumPy.
    if a.dtype.kind == "b" and method not in _ROUNDINGS:
        raise TypeError("Quantiles cannot interpolate between bools. Convert them with astype(float).")
    rows, shape = _sorted_rows(a, axis, keepdims)
    working = np.result_type(q.dtype, 1.0)  # In float32, 0.3 of 10 is 3. In float64, that same q gives a little more.
    fractions = cast(asarray(q if q.ndim or isinstance(q, Array) else q[()], device=a.device), working)
    last = _last_places(rows, skip_nan)
    place = _place(method, apply(np.fmin, apply(np.fmax, fractions.reshape(-1) / whole, 0), 1), cast(last, working))

    def pick(rounded: Array) -> Any:
        return take_along_axis(rows, apply(np.minimum, cast(rounded, np.dtype(np.int64)), last), axis=1)

    if method not in _ROUNDINGS:
        dtype = np.result_type(rows.dtype, 1.0 if is_python_number else working)
        below, above = (cast(pick(apply(side, place)), at_least_single(dtype)) for side in (np.floor, np.ceil))
        part = cast(place - apply(np.floor, place), below.dtype) if method != "midpoint" else 0.5
        # From the nearer end, which keeps the result between the two.
        between = where(part < 0.5, below + (above - below) * part, above - (above - below) * (1 - part))
        results = where(below == above, below, between).astype(dtype, copy=False)
    else:
        results = pick(apply(_ROUNDINGS[method], place))
    return _propagate_nan(results, rows, skip_nan).T.reshape(q.shape + shape)
