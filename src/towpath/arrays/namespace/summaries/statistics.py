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
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    parts = as_arrays(m) if y is None else as_arrays(m, y)
    if max(part.ndim for part in parts) > 2:
        raise ValueError("cov takes arrays of one or two dimensions.")
    element = np.result_type(*(part.dtype for part in parts), np.float64) if dtype is None else np.dtype(dtype)
    rows = [cast(part.reshape(1, -1) if part.ndim < 2 else part if rowvar else part.T, element) for part in parts]
    data = rows[0] if y is None else concat(rows)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        data = data - reductions.mean(data, axis=1, keepdims=True)
        products: Array = data @ conjugated(data).T / max(data.shape[1] - ddof, 0)
    else:
        counts, reliabilities = _weights("fweights", fweights, data), _weights("aweights", aweights, data)
        refuse(counts % 1 != 0, "cov: fweights counts observations, so it must hold whole numbers.", TypeError)
        weights = counts * reliabilities
        data = data - cast(average(data, 1, weights, keepdims=True), element)
        freedom = weights.sum() - ddof * (weights * reliabilities).sum() / weights.sum()
        products = data @ conjugated(data * weights).T / apply(np.maximum, freedom, 0)
    return products.reshape(()) if len(data) == 1 else products


def _weights(name: str, given: Any, data: Array) -> Any:
    """A weight for each column of the data."""
    if given is None:
        return full(data.shape[1], 1.0, device=data.device)
    weights = as_arrays(data, given)[1]
    if weights.shape != data.shape[1:]:
        raise ValueError(f"cov: {name} has shape {weights.shape}. Give one for each of {data.shape[1]} observations.")
    refuse(weights < 0, f"cov: {name} cannot be negative.")
    return weights.astype(np.float64, copy=False)


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: DTypeLike | None = None) -> Any:
    c: Any = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = apply(np.sqrt, c.reshape(-1)[:: len(c) + 1].real)
    c = c / deviations[:, None] / deviations
    # Rounding can take a coefficient past 1.
    return clip(c.real, -1, 1) + 1j * clip(c.imag, -1, 1) if c.dtype.kind == "c" else clip(c, -1, 1)
