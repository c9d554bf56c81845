"""Counting values into bins."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, full, zeros
from towpath.arrays.core.elementwise import apply, as_arrays, as_result, cast, ramp
from towpath.arrays.core.requirements import refuse
from towpath.arrays.indexing.scattering import combine
from towpath.arrays.interop.delegation import promoted
from towpath.arrays.namespace.mathematics.elementwise import evaluate
from towpath.arrays.namespace.searching.selection import take, where
from towpath.arrays.namespace.searching.sorting import searchsorted

from . import bin_rules, reductions

__all__ = ["bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]

_INDEX = np.dtype(np.int64)
_BAD_RANGE = "histogram: the range must be finite and increase."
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
    """`bins` is a number of bins, their edges, or the name of a rule such as "auto"."""
    a, weights = _samples(a, weights)
    edges = _edges(a, bins, range, weights)
    count, places = len(edges) - 1, _places(a, edges, are_even=not np.ndim(bins))
    totals = _totals(places, count, weights)
    totals = totals if weights is None else cast(totals, weights.dtype)
    if density:
        totals = totals / cast(edges[1:] - edges[:-1], np.dtype(np.float64)) / reductions.sum(totals)
    return totals, edges


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    a, weights = _samples(a, weights)
    return _edges(a, bins, range, weights)


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    """`sample` has a row for each point, or is a list of coordinates. `bins` and `range` may be given for each axis."""
    if isinstance(sample, list | tuple) and len(sample) and np.ndim(sample[0]):
        columns = promoted(*as_arrays(*sample))
    else:
        sample = asarray(sample)
        columns = list(sample.T) if sample.ndim == 2 else [sample if sample.ndim else sample[None]]
    if not columns or any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        raise ValueError("histogramdd takes a matrix with a row for each point, or a list of equally long vectors.")
    bins, limits = bins if _length(bins) else [bins] * len(columns), [None] * len(columns) if range is None else range
    if not len(bins) == len(limits) == len(columns):
        raise ValueError(f"histogramdd: bins and range need an entry for each of the {len(columns)} coordinates.")
    all_edges: list[Array] = []
    places: Any = 0
    for given, spec, pair in zip(columns, bins, limits, strict=True):
        if isinstance(spec, str):
            raise TypeError(f"histogramdd takes numbers of bins or their edges, not a rule such as {spec!r}.")
        column, weights = _samples(given, weights)
        column = column if (pair is None and column.size) or np.ndim(spec) else column.astype(float, copy=False)
        all_edges.append(edges := _edges(column, spec, pair, None))
        within = _places(column, edges, are_even=not np.ndim(spec))
        places = where((places >= 0) & (within >= 0), places * (len(edges) - 1) + within, -1)
    shape = tuple(len(edges) - 1 for edges in all_edges)
    if weights is not None and weights.dtype.kind == "c":
        raise TypeError("histogramdd takes real weights. Count their real and imaginary parts separately.")
    count = math.prod(shape)
    totals = cast(_totals(places, count, weights), np.float64).reshape(shape)
    if density:
        totals = totals / reductions.sum(totals)
        for later, edges in enumerate(reversed(all_edges)):
            totals = totals / (edges[1:] - edges[:-1])[(..., *(None,) * later)]
    return totals, all_edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, Array, Array]:
    """`bins` is a number of bins or their edges, or a pair of those."""
    totals, edges = histogramdd([x, y], [bins, bins] if _length(bins) > 2 else bins, range, density, weights)
    return totals, edges[0], edges[1]


def _length(bins: Any) -> int:
    """0 for one number. The entries may differ in length, so this is no question for `shape`."""
    return len(bins) if isinstance(bins, list | tuple) or np.ndim(bins) else 0


def _samples(a: Any, weights: Any) -> tuple[Array, Array | None]:
    """The values and their weights, checked and flattened."""
    a, weights = (*as_arrays(a), None) if weights is None else as_arrays(a, weights)
    if a.dtype.kind == "c":
        raise TypeError("histogram counts real numbers. Take abs(x) or x.real.")
    if weights is not None and weights.shape != a.shape:
        raise ValueError(f"histogram: the weights have shape {weights.shape}, but the array has {a.shape}.")
    a = cast(a, np.dtype(np.uint8)) if a.dtype.kind == "b" else a
    return a.reshape(-1), None if weights is None else weights.reshape(-1)


def _edges(a: Array, bins: Any, limits: Any, weights: Array | None) -> Array:
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError(f"histogram: the rule {bins!r} cannot allow for weights. Give a number of bins.")
        bins = _count_by_rule(a, bins, limits)
    if not np.ndim(bins):
        return _even_edges(a, operator.index(bins), limits)
    edges: Array = as_arrays(a, bins)[1]
    if edges.ndim != 1 or not edges.size:
        raise ValueError(f"histogram: the edges must be 1-d and not empty, but have shape {edges.shape}.")
    refuse(~(edges[:-1] <= edges[1:]), "histogram: the edges must increase, and none can be NaN.")
    return edges


def _count_by_rule(a: Array, rule: str, limits: Any) -> int:
    if rule not in bin_rules.WIDTHS:
        raise ValueError(f"histogram has no rule {rule!r} for its bins. It has {', '.join(bin_rules.WIDTHS)}.")
    a = a if limits is None else a[(a >= limits[0]) & (a <= limits[1])]
    if not a.size:
        return 1
    ends = (reductions.min(a), reductions.max(a)) if limits is None else limits
    low, high = (bin_rules.on_host(end) if isinstance(end, Array) else end for end in ends)
    if not np.isfinite([low, high]).all():
        raise ValueError(_BAD_RANGE)
    if not (width := bin_rules.WIDTHS[rule](a, lambda count: histogram(a, count, limits)[0])):
        return 1
    return max(int(np.ceil(bin_rules.span(low, high) / (width if a.dtype.kind == "f" else max(width, 1)))), 1)


def _places(a: Array, edges: Array, are_even: bool) -> Array:
    """Each value's bin, or -1 if it is in none."""
    if are_even:
        places = _even_places(a.astype(edges.dtype, copy=False), edges)
    else:
        places = apply(np.minimum, searchsorted(edges, a, side="right"), len(edges) - 1) - 1
    return where((a >= edges[:1]) & (a <= edges[-1:]), places, -1)  # type: ignore[no-any-return]


def _totals(places: Array, count: int, weights: Array | None) -> Array:
    """The count, or the weight in double precision, of each bin. What lies outside is in one more, which is dropped."""
    wide = None if weights is None else cast(weights, np.result_type(weights.dtype, np.float64))
    return _counted(where(places >= 0, places, count), count + 1, wide)[:count]


def _even_edges(a: Array, count: int, limits: Any) -> Array:
    if count < 1:
        raise ValueError(f"histogram: bins is {count}, but must be at least 1.")
    low, high = limits if limits is not None else (reductions.min(a), reductions.max(a)) if a.size else (0, 1)
    dtype = np.result_type(a.dtype, *(getattr(limit, "dtype", 1.0) for limit in (low, high)), 1.0)
    refuse((low > high) | (low - low != 0) | (high - high != 0), _BAD_RANGE)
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
