"""Counting values into bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import full, zeros
from towpath.arrays.core.elementwise import apply, as_arrays, as_result, cast, ramp
from towpath.arrays.core.requirements import refuse
from towpath.arrays.indexing.scattering import combine
from towpath.arrays.namespace.mathematics.elementwise import evaluate
from towpath.arrays.namespace.searching.selection import take, where
from towpath.arrays.namespace.searching.sorting import searchsorted

from . import reductions

__all__ = ["bincount", "digitize", "histogram"]

_INDEX = np.dtype(np.int64)
_FEW_BINS = 1 << 16  # With fewer, atomic adds would contend, so threads count into several copies.


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    """How often each integer occurs. The host waits, as the result's length depends on the largest."""
    x, weights = (*as_arrays(x), None) if weights is None else as_arrays(x, weights)
    if x.dtype.kind not in "biu" and x.size:
        raise TypeError(f"bincount counts integers, not {x.dtype}. Use histogram, or astype(int).")
    if x.ndim != 1 or (weights is not None and weights.shape != x.shape):
        raise ValueError("bincount takes a 1-d array, and weights of the same shape.")
    if operator.index(minlength) < 0:
        raise ValueError(f"bincount: minlength is {minlength}, but cannot be negative.")
    if weights is not None and weights.dtype.kind == "c":
        raise TypeError("bincount takes real weights. Count their real and imaginary parts separately.")
    least, most = (reductions.min(x), reductions.max(x)) if x.size else (0, -1)
    if int(least) < 0:
        raise ValueError(f"bincount cannot count negative values, and the least here is {int(least)}.")
    weights = None if weights is None else weights.astype(float, copy=False)
    return _counted(x.astype(_INDEX, copy=False), max(int(most) + 1, minlength), weights)


def _counted(bins: Array, count: int, weights: Array | None) -> Array:
    weights = full((), 1, _INDEX, device=bins.device) if weights is None else weights
    engine, size = bins._engine, bins.size
    copies = max(min(_FEW_BINS, size // 16) // max(count, 1), 1) if size > engine.small else 1
    totals = zeros((copies, count), weights.dtype, device=bins.device)
    if copies > 1:
        # A GPU's threads take neighbouring elements, and the CPU's take runs of them.
        run = 1 if engine.target.is_gpu else -(-size // copies)
        bins = bins + ramp(bins.shape, (1,), engine) // run % copies * count
    combine("add", totals.reshape(-1), bins, weights)
    return reductions.sum(totals, axis=0) if copies > 1 else totals[0]


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, Array]:
    """`bins` is a number of bins, or their edges."""
    if isinstance(bins, str):
        raise TypeError(f"histogram takes a number of bins or their edges, not the name of a rule such as {bins!r}.")
    a, weights = (*as_arrays(a), None) if weights is None else as_arrays(a, weights)
    if a.dtype.kind == "c":
        raise TypeError("histogram counts real numbers. Take abs(x) or x.real.")
    if weights is not None and weights.shape != a.shape:
        raise ValueError(f"histogram: the weights have shape {weights.shape}, but the array has {a.shape}.")
    a = (cast(a, np.dtype(np.uint8)) if a.dtype.kind == "b" else a).reshape(-1)
    if np.ndim(bins):
        a, edges = as_arrays(a, bins)
        if edges.ndim != 1 or not edges.size:
            raise ValueError(f"histogram: the edges must be 1-d and not empty, but have shape {edges.shape}.")
        refuse(~(edges[:-1] <= edges[1:]), "histogram: the edges must increase, and none can be NaN.")
        places = apply(np.minimum, searchsorted(edges, a, side="right"), len(edges) - 1) - 1
    else:
        edges = _even_edges(a, operator.index(bins), range)
        places = _even_places(a.astype(edges.dtype, copy=False), edges)
    count = len(edges) - 1
    # What lies outside goes to one more bin, which is dropped.
    places = where((a >= edges[:1]) & (a <= edges[-1:]) & (places >= 0), places, count)
    if weights is None:
        totals = _counted(places, count + 1, None)[:count]
    else:
        wide = cast(weights.reshape(-1), np.result_type(weights.dtype, np.float64))
        totals = cast(_counted(places, count + 1, wide)[:count], weights.dtype)
    if density:
        totals = totals / cast(edges[1:] - edges[:-1], np.dtype(np.float64)) / reductions.sum(totals)
    return totals, edges


def _even_edges(a: Array, count: int, limits: Any) -> Array:
    if count < 1:
        raise ValueError(f"histogram: bins is {count}, but must be at least 1.")
    low, high = limits if limits is not None else (reductions.min(a), reductions.max(a)) if a.size else (0, 1)
    dtype = np.result_type(a.dtype, *(getattr(limit, "dtype", 1.0) for limit in (low, high)), 1.0)
    refuse((low > high) | (low - low != 0) | (high - high != 0), "histogram: the range must be finite and increase.")
    low, high = (full((), limit, dtype if limits is None else float, device=a.device) for limit in (low, high))
    low, high = where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)
    steps = ramp((count + 1,), (1,), a._engine)
    offsets = cast(steps, low.dtype) * ((high - low) / count)
    edges = cast(where(steps == count, high, offsets + low), dtype)
    evaluate(edges)
    refuse(
        ~(edges[:-1] < edges[1:]), f"histogram: {dtype} cannot cut the range into {count} bins. Give another range=."
    )
    return edges


def _even_places(a: Array, edges: Array) -> Any:
    """Each value's bin among equal bins: an estimate by arithmetic, corrected where rounding put it one bin out."""
    last = len(edges) - 2
    guess = cast(
        apply(np.fmin, apply(np.fmax, (a - edges[:1]) / (edges[-1:] - edges[:1]) * (last + 1), 0), last), _INDEX
    )
    return apply(np.minimum, guess - (a < take(edges, guess)) + (a >= take(edges[1:], guess)), last)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = as_arrays(x, bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TypeError("digitize takes real numbers. Take abs(x) or x.real.")
    if bins.ndim != 1:
        raise ValueError(f"digitize: bins must be 1-d, but has shape {bins.shape}.")
    falls = reductions.any(bins[1:] < bins[:-1])
    refuse(falls & reductions.any(bins[1:] > bins[:-1]), "digitize: bins must either increase or decrease.")
    places = searchsorted(where(falls, bins[::-1], bins), x, side="left" if right else "right")
    return as_result(where(falls, len(bins) - places, places))
