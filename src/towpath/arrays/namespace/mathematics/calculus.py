"""Functions of sampled data: interpolation, differences, derivatives, integrals, convolution and windows."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, asarray, empty_like, full, zeros
from towpath.arrays.core.elementwise import apply, as_arrays, as_result, deferred, ramp, special
from towpath.arrays.namespace.searching.selection import take, where
from towpath.arrays.namespace.searching.sorting import argsort, searchsorted
from towpath.arrays.namespace.shapes.joining import concat
from towpath.arrays.namespace.shapes.manipulation import along, broadcast_to, moveaxis
from towpath.arrays.namespace.summaries import reductions
from towpath.runtime.submission.queues import current_engine

from .elementwise import i0, imag, real
from .products import conjugated

__all__ = [
    "bartlett", "blackman", "convolve", "correlate", "diff", "ediff1d", "gradient", "hamming", "hanning", "interp",
    "kaiser", "sinc", "trapezoid", "unwrap",
]  # fmt: skip


def _inexact(x: Array) -> Array:
    return x.astype(np.result_type(x.dtype, 1.0), copy=False)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: float | None = None) -> Any:
    x, knots, values = as_arrays(x, xp, fp)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(
            f"interp: xp and fp have shapes {knots.shape} and {values.shape}, but need one length above 0."
        )
    if "c" in (x.dtype.kind, knots.dtype.kind):
        raise TypeError("interp: x and xp must be real.")
    x, knots, values = (
        array.astype(np.result_type(array.dtype, np.float64), copy=False) for array in (x, knots, values)
    )
    if period is None:
        return _interpolated(x, knots, values, left, right)
    if period == 0:
        raise ValueError("interp: the period cannot be 0.")
    return _interpolated(x % abs(period), *_wrapped(knots, values, abs(period)), None, None)


def _wrapped(knots: Array, values: Array, period: float) -> tuple[Array, Array]:
    """The knots and values sorted within one period, with one more from each neighbouring period."""
    order = argsort(knots % period)
    knots, values = take(knots % period, order), take(values, order)
    return concat([knots[-1:] - period, knots, knots[:1] + period]), concat([values[-1:], values, values[:1]])


def _interpolated(x: Array, knots: Array, values: Array, left: Any, right: Any) -> Any:
    if values.dtype.kind == "c":  # An infinite part must not make the other NaN.
        parts = [
            _interpolated(x, knots, part(values), *(None if end is None else part(end) for end in (left, right)))
            for part in (real, imag)
        ]
        return deferred(special("complex", (np.dtype(float),) * 2, values.dtype, *parts))
    before = apply(np.maximum, searchsorted(knots, x, side="right") - 1, 0)
    after = apply(np.minimum, before + 1, len(knots) - 1)
    x0, x1, y0, y1 = take(knots, before), take(knots, after), take(values, before), take(values, after)
    slope = (y1 - y0) / (x1 - x0)
    onwards = slope * (x - x0) + y0
    between = where(onwards == onwards, onwards, slope * (x - x1) + y1)  # An infinite end gives NaN from its side.
    inside = where((x == x0) | (y0 == y1) & (x == x), y0, between)
    inside = where(x < knots[0, ...], values[0, ...] if left is None else left, inside)
    return as_result(where(x > knots[-1, ...], values[-1, ...] if right is None else right, inside))


def gradient(f: Any, *varargs: Any, axis: int | tuple[int, ...] | None = None, edge_order: int = 1) -> Any:
    """The derivative along each axis, by central differences. A spacing is a number, or that axis's coordinates."""
    f = as_arrays(f, *(spacing for spacing in varargs if isinstance(spacing, Array)))[0]
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if not varargs or (len(varargs) == 1 and not np.ndim(varargs[0])):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError(f"gradient got {len(varargs)} spacings for {len(axes)} axes. Give one for each, or one number.")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order is {edge_order}, but must be 1 or 2.")
    found = tuple(_derivative(_inexact(f), *pair, edge_order) for pair in zip(axes, varargs, strict=True))
    return found[0] if len(found) == 1 else found


def _derivative(f: Array, axis: int, spacing: Any, order: int) -> Array:
    if f.shape[axis] <= order:
        raise ValueError(f"gradient needs at least {order + 1} samples along axis {axis}, which has {f.shape[axis]}.")
    result = empty_like(f)
    y, slope = moveaxis(f, axis, -1), moveaxis(result, axis, -1)
    if np.ndim(spacing):
        x = _inexact(as_arrays(f, spacing)[1])
        if x.shape != (f.shape[axis],):
            raise ValueError(f"gradient: axis {axis} has {f.shape[axis]} samples, but coordinates of shape {x.shape}.")
        steps = x[1:] - x[:-1]
        left, right = steps[:-1], steps[1:]
        weighted = _slope_in_middle(y[..., :-2], y[..., 1:-1], y[..., 2:], left, right)
        # With even steps the middle sample has no weight, and so must not count if it is infinite.
        slope[..., 1:-1] = where(reductions.all(left == right), (y[..., 2:] - y[..., :-2]) / (left + right), weighted)
        first, second, last_but_one, last = steps[:1], steps[1:2], steps[-2:-1], steps[-1:]
    else:
        slope[..., 1:-1] = (y[..., 2:] - y[..., :-2]) / (2 * spacing)
        first = second = last_but_one = last = spacing
    if order == 1:
        slope[..., :1] = (y[..., 1:2] - y[..., :1]) / first
        slope[..., -1:] = (y[..., -1:] - y[..., -2:-1]) / last
    else:
        slope[..., :1] = _slope_at_end(y[..., :1], y[..., 1:2], y[..., 2:3], first, second)
        slope[..., -1:] = -_slope_at_end(y[..., -1:], y[..., -2:-1], y[..., -3:-2], last, last_but_one)
    return result


# These are slopes of the parabola through three samples. Each sample appears once, so an infinite one never cancels.
def _slope_in_middle(y0: Array, y1: Array, y2: Array, left: Any, right: Any) -> Any:
    both = left + right
    return -right / both / left * y0 + (right - left) / left / right * y1 + left / both / right * y2


def _slope_at_end(y0: Array, y1: Array, y2: Array, near: Any, far: Any) -> Any:
    both = near + far
    return y1 / near * both / far - y0 / near * (near + both) / both - y2 / far * near / both


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, x = (*as_arrays(y), None) if x is None else as_arrays(y, x)
    axis = normalize_axis_index(axis, y.ndim) - y.ndim
    rest = (slice(None),) * (-1 - axis)
    later, earlier = (..., slice(1, None), *rest), (..., slice(None, -1), *rest)
    if x is not None:
        x = x.reshape(-1, *(1 for _ in rest)) if x.ndim == 1 else x
        dx = x[later] - x[earlier]
    return reductions.sum(dx * (y[later] + y[earlier]) / 2.0, axis=axis)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """The discrete convolution of two vectors, by the direct sum as in NumPy."""
    signal, taps = sorted(
        (array if array.ndim else array.reshape(1) for array in as_arrays(a, v)), key=len, reverse=True
    )
    if signal.ndim != 1 or taps.ndim != 1 or not taps.size:
        raise ValueError(f"convolve takes 1-d arrays that are not empty, not shapes {signal.shape} and {taps.shape}.")
    n, m, dtype = len(signal), len(taps), np.result_type(signal.dtype, taps.dtype)
    overhangs = {"full": (m - 1, m - 1), "same": (m // 2, (m - 1) // 2), "valid": (0, 0)}
    if mode not in overhangs:
        raise ValueError(f'convolve: mode is {mode!r}, but must be "full", "same" or "valid".')
    before, after = overhangs[mode]
    padded = zeros(before + n + after, dtype, device=signal.device)
    padded[before : before + n] = signal
    shape = (len(padded) - m + 1, m)
    windows = padded._viewing(padded._view.reshaped(shape, (1, 1)))
    # An infinite tap times the padding would be NaN.
    is_sample = abs(2 * (ramp(shape, (1, 1), padded._engine) - before) - (n - 1)) < n
    return reductions.sum(where(is_sample, windows * taps[::-1], dtype.type(0)), axis=1, dtype=dtype)


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = as_arrays(a, v)
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError(f"correlate takes 1-d arrays, not shapes {a.shape} and {v.shape}.")
    v = conjugated(v)
    # The two are equal but for where "same" cuts an even overhang, in which this follows NumPy.
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]


def hanning(M: float, *, device: Place = None) -> Any:
    return _raised_cosine(0.5, M, device)


def hamming(M: float, *, device: Place = None) -> Any:
    return _raised_cosine(0.54, M, device)


def blackman(M: float, *, device: Place = None) -> Any:
    angles = math.pi * _across_window(M, device)
    return 0.42 + 0.5 * apply(np.cos, angles) + 0.08 * apply(np.cos, 2 * angles) if len(angles) > 1 else angles + 1


def bartlett(M: float, *, device: Place = None) -> Any:
    return 1 - abs(_across_window(M, device))


def kaiser(M: float, beta: float, *, device: Place = None) -> Any:
    points, beta = _across_window(M, device, max(math.ceil(M), 0)), float(beta)
    return i0(beta * apply(np.sqrt, 1 - points * points)) / i0(full((), beta, device=device))


def _raised_cosine(mean: float, length: float, device: Place) -> Any:
    return mean + (1 - mean) * apply(np.cos, math.pi * _across_window(length, device))


def _across_window(length: float, device: Place, count: int | None = None) -> Any:
    """A window's points, from -1 to 1."""
    length = float(length)
    if count is None:
        count = 0 if length < 1 else math.ceil(length - 0.5)
    return (ramp((count,), (2,), current_engine(device)) + (1 - length)) / (length - 1 or 1)


def sinc(x: Any) -> Any:
    angle = math.pi * _inexact(as_arrays(x)[0])
    return as_result(where(angle == 0, 1, apply(np.sin, angle) / angle))


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """The differences along an axis, taken `n` times, after `prepend` and `append` have been joined on."""
    if operator.index(n) < 0:
        raise ValueError(f"diff: n is {n}, and cannot be negative.")
    parts = as_arrays(*(part for part in (prepend, x, append) if part is not None))
    result = parts[prepend is not None]
    if not n:
        return result
    axis = normalize_axis_index(axis, result.ndim)
    if len(parts) > 1:
        end = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
        result = concat([part if part.ndim else broadcast_to(part, end) for part in parts], axis)
    difference = np.not_equal if result.dtype.kind == "b" else np.subtract
    for _ in range(n):
        result = apply(difference, result[along(result, axis, slice(1, None))], result[along(result, axis, slice(-1))])
    return result


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    """The differences of the flattened array, between `to_begin` and `to_end`."""
    flat = asarray(ary).reshape(-1)
    parts = [part for part in (to_begin, flat[1:] - flat[:-1], to_end) if part is not None]
    return concat(parts, axis=None, dtype=flat.dtype)


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    """Adds multiples of the period, so that no step along the axis is larger than `discont` or half of the period."""
    p = asarray(p)
    steps = diff(p, axis=axis)
    dtype = np.result_type(steps.dtype, period if type(period) in (int, float) else period.dtype)
    if dtype.kind == "u":
        raise OverflowError(f"unwrap: steps and results may be negative, which {dtype} cannot hold. Use astype(int).")
    half = period // 2 if dtype.kind == "i" else period / 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0) & (dtype.kind == "f" or period % 2 == 0), half, wrapped)
    corrections = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    result = p.astype(dtype)
    later = along(p, axis, slice(1, None))
    result[later] = p[later] + reductions.cumsum(corrections, axis)
    return result
