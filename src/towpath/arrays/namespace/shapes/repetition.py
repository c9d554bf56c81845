"""Functions that copy an array's elements to new places: shifted, repeated, or around its edges."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array, as_shape
from towpath.arrays.core.creation import Shape, asarray, checked_layout, empty, empty_in_order, zeros
from towpath.arrays.core.elementwise import apply, as_arrays, laid_out, ramp
from towpath.arrays.core.masked import host_array
from towpath.arrays.core.resolving import holds_records
from towpath.arrays.core.statements import bordered, rolled
from towpath.arrays.indexing.selecting import gather
from towpath.arrays.namespace.searching.selection import cycled, nonzero, take
from towpath.arrays.namespace.summaries.reductions import cumulative_sum
from towpath.runtime.core.views import row_major

from .manipulation import Axes, along, reshape
from .of_records import taking_records

__all__ = ["pad", "repeat", "resize", "roll", "tile"]


def roll(x: Any, /, shift: Axes, axis: Axes | None = None) -> Array:
    """Elements that leave one end come back at the other. Without `axis`, the flattened array is rolled."""
    if type(x) is not Array and holds_records(x := asarray(x)):
        return x.ravel()[roll(ramp(x.shape, row_major(x.shape), x._engine), shift, axis)]  # type: ignore[no-any-return]
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    return rolled(x, shift, axis)


def _broadcast_copy(x: Array, shape: tuple[int, ...], axes: list[tuple[int, int]]) -> Array:
    """A new array of `shape`, filled by broadcasting `x`. `axes` pairs the (result's, `x`'s) lengths to do it with."""
    result = empty(shape, x.dtype, device=x.device)
    if result.size:
        longer = [pair for pair in axes if pair[0] > 1]
        reshape(result, [extent for extent, _ in longer])[...] = reshape(x, [extent for _, extent in longer])
    return result


@taking_records
def tile(x: Any, /, reps: Shape) -> Array:
    """The whole array, `reps` times along each of the last axes."""
    x, counts = asarray(x), as_shape(reps)
    if min(counts, default=0) < 0:
        raise ValueError(f"tile: the repetitions {counts} cannot be negative.")
    if set(counts) <= {1}:
        return asarray(x, copy=True)[(*(None,) * (len(counts) - x.ndim), ...)]
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    axes = [axis for count, extent in pairs for axis in ((count, 1), (extent, extent))]
    return _broadcast_copy(x, tuple(count * extent for count, extent in pairs), axes)


@taking_records
def resize(a: Any, new_shape: Shape) -> Array:
    """A new array of that shape, which repeats the elements as often as it takes. With none, it is zero."""
    a = asarray(a)
    shape, _ = checked_layout(new_shape, a.dtype)
    return cycled(a.reshape(-1), math.prod(shape)).reshape(shape) if a.size else zeros(shape, a.dtype, device=a.device)


@taking_records
def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Array:
    """Each element, as often as `repeats` says. Counts in a Towpath array decide the shape, so the host waits."""
    x = as_arrays(x, repeats)[0] if isinstance(repeats, Array) else asarray(x)
    if axis is None or not x.ndim:
        x, axis = reshape(x, -1), axis or 0
    axis = normalize_axis_index(axis, x.ndim)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    counts = repeats if isinstance(repeats, Array) else host_array(repeats)
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeat: the counts are {counts.dtype}, and must be integers.")
    if counts.shape not in ((), (1,), (extent,)):
        raise ValueError(f"repeat: counts of shape {counts.shape} do not fit an axis of length {extent}.")
    counts = counts.astype(np.int64)
    least, total = (counts.min(), counts.sum()) if counts.size > 1 else (counts.item() if counts.size else 0,) * 2
    if int(least) < 0:
        raise ValueError(f"repeat: a count is {int(least)}, and none can be negative.")
    if counts.size <= 1:
        axes = [(length, length) for length in x.shape]
        axes.insert(axis + 1, (int(total), 1))
        return _broadcast_copy(x, (*before, extent * int(total), *after), axes)
    return take(x, _repeated_positions(asarray(counts, device=x.device), int(total)), axis=axis)  # type: ignore[no-any-return]


def _repeated_positions(counts: Array, total: int) -> Array:
    """Each position `i`, `counts[i]` times over: a running sum of flags that mark where each run starts."""
    (kept,) = nonzero(counts)
    starts = zeros(total, np.int64, device=counts.device)
    starts[(cumulative_sum(counts) - counts)[kept]] = 1
    return kept[cumulative_sum(starts) - 1]


def _reflected(at: Array, period: int, mirror: int) -> Array:
    phase = at % period
    return apply(np.minimum, phase, mirror - phase)


# For each mode, the position inside an axis of length n whose value a position outside it takes.
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda at, n: apply(np.minimum, apply(np.maximum, at, 0), n - 1),
    "wrap": operator.mod,
    "reflect": lambda at, n: _reflected(at, max(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda at, n: _reflected(at, 2 * n, 2 * n - 1),
}


def _for_each_side(name: str, values: Any, ndim: int) -> list[list[Any]]:
    try:
        return np.broadcast_to(host_array(values, object), (ndim, 2)).tolist()  # type: ignore[no-any-return]
    except ValueError:
        raise ValueError(f"pad: {name} is one number, a pair, or a pair for each of the {ndim} axes.") from None


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        given = {normalize_axis_index(axis, ndim): width for axis, width in pad_width.items()}
        pad_width = [_for_each_side("pad_width", given.get(axis, 0), 1)[0] for axis in range(ndim)]
    widths = [list(map(operator.index, pair)) for pair in _for_each_side("pad_width", pad_width, ndim)]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad: the widths {pad_width} cannot be negative.")
    return widths


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Array:
    """Widens each axis at both ends. `mode` is "constant", "edge", "wrap", "reflect" or "symmetric"."""
    x = asarray(array)
    widths = _widths(pad_width, x.ndim)
    shape, _ = checked_layout([extent + sum(pair) for extent, pair in zip(x.shape, widths, strict=True)], x.dtype)
    if mode == "constant":
        return _pad_with(0 if constant_values is None else constant_values, x, widths, shape)
    if mode not in _SOURCES:
        raise ValueError(f"pad has no mode {mode!r}. It has 'constant', {', '.join(map(repr, _SOURCES))}.")
    if constant_values is not None:
        raise ValueError(f"pad: constant_values goes with mode 'constant', not with {mode!r}.")
    if any(padded and not extent for extent, padded in zip(x.shape, shape, strict=True)):
        raise ValueError(f"pad: an empty axis has no values for mode {mode!r} to extend. Use mode 'constant'.")
    if not (x.size and x.ndim):
        return _pad_with(0, x, widths, shape)
    sources = []
    for axis, (before, _) in enumerate(widths):
        later = x.ndim - axis - 1
        at = ramp((shape[axis],) + (1,) * later, (1,) + (0,) * later, x._engine) - before
        sources.append(_SOURCES[mode](at, x.shape[axis]))
    return laid_out(gather(x, tuple(sources), row_major_result=True), _padded_order(x, shape))


def _padded_order(x: Array, shape: tuple[int, ...]) -> layouts.Order:
    return layouts.of_copy(*x._strided, "A", shape)


def _pad_with(values: Any, x: Array, widths: list[list[int]], shape: tuple[int, ...]) -> Array:
    on_device = isinstance(values, Array) and not values.ndim
    sides = [[values, values]] * x.ndim if on_device else _for_each_side("constant_values", values, x.ndim)
    if (fused := bordered(x, widths, sides, _padded_order(x, shape))) is not None:
        return fused  # type: ignore[no-any-return]
    padded = empty_in_order(shape, x.dtype, _padded_order(x, shape), x.device)
    inside = [slice(before, before + extent) for extent, (before, _) in zip(x.shape, widths, strict=True)]
    padded[(*inside, ...)] = x
    for axis, (middle, (first, last)) in enumerate(zip(inside, sides, strict=True)):
        padded[along(padded, axis, slice(middle.start))] = first
        padded[along(padded, axis, slice(middle.stop, None))] = last
    return padded
