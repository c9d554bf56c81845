"""The kernel that evaluates a B-spline of any order and rank at many points."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.scipy._indexes import natural

from .correlation import extension

_REFLECT, _MIRROR, _NEAREST, _WRAP, _GRID_WRAP, _CONSTANT, _GRID_CONSTANT = range(7)
_CODES = ("reflect", "mirror", "nearest", "wrap", "grid-wrap", "constant", "grid-constant")
_FARTHEST = 2.0**52  # Beyond this a coordinate has no fraction, and need not fit an integer.
_POINTS = 4  # of a GPU's thread, where each has few knots
_OUTSIDE = -(2**56)  # in place of an offset, which no others added to it can make positive


def basis(fraction: Any, weights: Any) -> None:
    """Fills in the weights of the knots around a point, times the factorial of the order, by de Boor's recurrence."""
    weights[0] = 1.0
    for degree in range(1, len(weights)):
        weights[degree] = fraction * weights[degree - 1]
        for k in range(degree - 1, 0, -1):
            weights[k] = (fraction + (degree - k)) * weights[k - 1] + ((k + 1) - fraction) * weights[k]
        weights[0] *= 1.0 - fraction


def _first_knot(coordinate: Any, weights: Any, scale: float) -> Any:
    """Also fills in the knots' weights."""
    order = len(weights) - 1
    centred = coordinate if order % 2 else coordinate + 0.5
    floor = np.floor(centred)
    basis(centred - floor, weights)
    if order > 1:
        weights *= scale
    if order == 1:
        weights[1] = 1.0 - weights[0]  # as SciPy rounds it
    return np.int64(floor) - order // 2


def _knot(x: Any, offset: Any, cval: Any) -> Any:
    if cval is not None and offset < 0:
        return np.float64(cval)
    return np.float64(x[natural(offset)])


def _weighted_sum(x: Any, offsets: Any, weights: Any, cval: Any) -> Any:
    rank, knots = weights.shape
    total = np.float64(0.0)
    for outer in range(knots ** max(rank - 2, 0)):
        base, weight, rest = np.int64(0), np.float64(1.0), outer
        for axis in range(rank - 3, -1, -1):
            base, weight, rest = base + offsets[axis, rest % knots], weight * weights[axis, rest % knots], rest // knots
        for row in range(knots if rank > 1 else 1):
            start = base + offsets[max(rank - 2, 0), row] if rank > 1 else base
            across = weights[max(rank - 2, 0), row] if rank > 1 else np.float64(1.0)
            for k in range(knots):
                total += _knot(x, start + offsets[rank - 1, k], cval) * weight * across * weights[rank - 1, k]
    return total


def _within(x: Any, point: Any, axes: Any, order: int, scale: float) -> Any:
    """The value where all the knots are in the array."""
    weights, offsets = np.empty((len(axes), order + 1)), np.empty((len(axes), order + 1), np.int64)
    along = np.empty(order + 1)
    for a, axis in enumerate(axes):
        first = _first_knot(point[a], along, scale)
        weights[a] = along
        for k in range(len(along)):
            offsets[a, k] = (first + k) * (axis[1] if a < len(axes) - 1 else 1)
    return _weighted_sum(x, offsets, weights, None)


def _folded(c: Any, length: int, mode: int) -> Any:
    """The coordinate that one outside the array stands for."""
    last = length - 1.0
    if mode in (_NEAREST, _GRID_CONSTANT):
        return min(max(c, np.float64(-8.0)), np.float64(last + 8.0))
    if length == 1:
        return np.float64(0.0)
    if mode == _GRID_WRAP:
        return c - length * np.floor(c / length)
    if mode == _WRAP:
        return c - last * (np.trunc(c / last) - (1.0 if c < 0 else 0.0))
    period = 2 * last if mode == _MIRROR else 2.0 * length
    c -= period * np.trunc(c / period)
    if mode == _MIRROR:
        return period - abs(c) if c >= length or c <= -last else abs(c)
    return (c + period if c < -length else -c - 1) if c < 0 else (period - c - 1 if c >= length else c)


def _anywhere(x: Any, point: Any, axes: Any, order: int, scale: float, mode: int, cval: float) -> Any:
    weights, offsets = np.empty((len(axes), order + 1)), np.empty((len(axes), order + 1), np.int64)
    along = np.empty(order + 1)
    for a, (length, stride, slope, below, above) in enumerate(axes):
        c = point[a]
        if not 0 <= c <= length - 1:
            if mode == _CONSTANT or not (abs(c) < _FARTHEST or (mode == _NEAREST and c == c)):
                return np.float64(cval if mode in (_CONSTANT, _GRID_CONSTANT) else np.nan)
            c = _folded(c, length, mode)
        first = _first_knot(c, along, scale)
        weights[a] = along
        for k in range(len(along)):
            index = first + k
            while mode != _GRID_CONSTANT and (index < 0 or index >= length):
                index = slope * index + (below if index < 0 else above)
            offsets[a, k] = index * stride if 0 <= index < length else np.int64(_OUTSIDE)
    return _weighted_sum(x, offsets, weights, cval)


def given_point(i: int, coordinates: Any, point: Any) -> None:
    for a in range(len(point)):
        point[a] = coordinates[a, natural(i)]


def affine_point(i: int, transform: Any, point: Any) -> None:
    """`matrix @ (index + shift) + offset`, for the index of the output's i-th element."""
    columns, offset = transform
    point[:] = 0.0
    for length, stride, shift, column in columns:
        point += (i // stride % length + shift) * np.array(column)
    point += np.array(offset)


def _as_float(value: Any, out: Any, limits: Any) -> Any:
    return out.dtype.type(value)


def _rounded(value: Any, out: Any, limits: Any) -> Any:
    """Halves go away from zero, and what does not fit goes to the nearest limit."""
    return out.dtype.type(min(max(value + (0.5 if value > 0 else -0.5), limits[0]), limits[1]))


def _as_bool(value: Any, out: Any, limits: Any) -> Any:
    return np.uint8(np.int64(value)) != 0


@kernel(check=False, independent=True)
def interpolate(i: int, step: int, count: int, out: Any, x: Any, axes: Any, order: int, where: Any, how: Any) -> None:
    """Takes `count` points that are `step` apart, so that a GPU has all their loads in flight at once."""
    (locate, source, padding), (scale, mode, cval, convert, limits) = where, how
    points, point = np.empty((count, len(axes))), np.empty(len(axes))
    margin = max(order - 1, 0) / 2
    is_within = i + (len(points) - 1) * step < len(out)
    if is_within:
        for k in range(len(points)):
            locate(i + k * step, source, point)
            points[k] = point + padding
        for a, axis in enumerate(axes):
            for k in range(len(points)):
                is_within &= bool(points[k, a] >= margin) & bool(points[k, a] < axis[0] - 1 - margin)
    if is_within:
        values = np.empty(len(points))
        for k in range(len(points)):
            values[k] = _within(x, points[k], axes, order, scale)
        for k in range(len(points)):
            out[natural(i + k * step)] = convert(values[k], out, limits)
    else:
        for at in range(i, len(out), step):
            locate(at, source, point)
            out[at] = convert(_anywhere(x, point + padding, axes, order, scale, mode, cval), out, limits)


def evaluate(out: Array, x: Array, shape: tuple[int, ...], order: int, mode: str, cval: float, where: Any) -> None:
    """Fills the flat `out` from the flat coefficients `x`. `where` is a function above, its source, and the padding."""
    knots_mode = mode if mode in ("reflect", "nearest", "grid-wrap") else "mirror"
    axes = tuple((n, math.prod(shape[axis + 1 :]), *extension(knots_mode, n)) for axis, n in enumerate(shape))
    convert, limits = {"f": _as_float, "b": _as_bool}.get(out.dtype.kind, _rounded), (0.0, 0.0)
    if convert is _rounded:
        bounds = np.iinfo(out.dtype)
        limits = np.float64(bounds.min), np.float64(np.nextafter(bounds.max + 1.0, 0))
    count = _POINTS if view_of(x).engine.target.is_gpu and (order + 1) ** len(shape) <= 4 else 1
    step = -(-out.size // count)
    how = (1 / math.factorial(order), _CODES.index(mode), cval, convert, limits)
    parallel_for(step, interpolate, step, count, out, x, axes, order, where, how)
