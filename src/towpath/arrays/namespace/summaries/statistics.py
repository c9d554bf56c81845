"""Averages and correlations."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import full
from towpath.arrays.core.elementwise import apply, as_arrays, as_result, cast
from towpath.arrays.core.requirements import refuse
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.arrays.namespace.mathematics.elementwise import clip
from towpath.arrays.namespace.mathematics.products import conjugated
from towpath.arrays.namespace.shapes.joining import concat
from towpath.arrays.namespace.shapes.manipulation import permute_dims
from towpath.compiler.ir.types import running_dtype

from . import reductions

__all__ = ["amax", "amin", "average", "corrcoef", "cov", "ptp"]

Axes = int | tuple[int, ...] | None


amin, amax = reductions.min, reductions.max


def ptp(a: Any, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Any:
    (a,) = as_arrays(a)
    return into_same_shape(out, amax(a, axis, keepdims=keepdims) - amin(a, axis, keepdims=keepdims))


def average(a: Any, axis: Axes = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    if weights is None:
        (a,) = as_arrays(a)
        mean = reductions.mean(a, axis=axis, keepdims=keepdims)
        return (
            (mean, as_result(full(mean.shape, a.size / mean.size, mean.dtype, device=a.device))) if returned else mean
        )
    a, weights = as_arrays(a, weights)
    if weights.shape != a.shape:
        if axis is None:
            raise TypeError(f"average: the weights have shape {weights.shape} and the array {a.shape}. Give an axis.")
        axes = normalize_axis_tuple(axis, a.ndim)
        if weights.shape != (needed := tuple(a.shape[at] for at in axes)):
            raise ValueError(
                f"average: the weights have shape {weights.shape}, but along {axis} the array has {needed}."
            )
        spread = [extent if at in axes else 1 for at, extent in enumerate(a.shape)]
        weights = permute_dims(weights, tuple(np.argsort(axes).tolist())).reshape(spread)
    dtype = np.result_type(a.dtype, weights.dtype, *([np.float64] if a.dtype.kind in "biu" else []))
    total = reductions.sum(cast(weights, dtype), axis=axis, dtype=running_dtype(dtype), keepdims=keepdims)
    refuse(total == 0, "average: the weights add up to zero.", ZeroDivisionError)
    terms = cast(a, dtype) * cast(weights, dtype)
    mean = (reductions.sum(terms, axis=axis, dtype=total.dtype, keepdims=keepdims) / total).astype(dtype, copy=False)
    return (mean, as_result(full(mean.shape, total, dtype, device=a.device))) if returned else mean


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    parts = as_arrays(m) if y is None else as_arrays(m, y)
    if max(part.ndim for part in parts) > 2:
        raise ValueError("cov takes arrays of one or two dimensions.")
    element = np.result_type(*(part.dtype for part in parts), np.float64) if dtype is None else np.dtype(dtype)
    rows = [cast(part.reshape(1, -1) if part.ndim < 2 else part if rowvar else part.T, element) for part in parts]
    data = rows[0] if y is None else concat(rows)
    freedom = max(data.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    data = data - reductions.mean(data, axis=1, keepdims=True)
    products: Array = data @ conjugated(data).T / freedom
    return products.reshape(()) if len(data) == 1 else products


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: DTypeLike | None = None) -> Any:
    c: Any = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = apply(np.sqrt, c.reshape(-1)[:: len(c) + 1].real)
    c = c / deviations[:, None] / deviations
    # Rounding can take a coefficient past 1.
    return clip(c.real, -1, 1) + 1j * clip(c.imag, -1, 1) if c.dtype.kind == "c" else clip(c, -1, 1)
