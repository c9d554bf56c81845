"""Correlation with a list of weights, in double precision and in SciPy's order of operations, so with its bits.

One kernel treats the array as flat, and so gets wrong values within the filter's reach of an edge. Another, which
extends the array, then works those out. Neither is compiled for any one filter's size.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import zeros
from towpath.arrays.core.elementwise import where
from towpath.arrays.namespace.shapes.joining import concatenate
from towpath.compiler.ir.types import DType
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.tables import Copies
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_recording
from towpath.scipy._delegated.modules import delegated
from towpath.scipy._indexes import natural

from .arguments import flat, write

_EPSILON = float(np.finfo(np.float64).eps)
_PAIRED_RUN, _RUN = 16, 32  # results of one iteration on the CPU. With the other number, gcc's code is half as fast.
_ROWS, _SHORTEST_ROW = 8, 128  # results of one iteration on a GPU, and the least distance between them
_SMALLEST_FLAT = _ROWS * 2 * _SHORTEST_ROW  # one group of a GPU's. Below this, the slower kernel does it all.
# On the CPU, SciPy is quicker for a small array, one that is mostly edges, and a wide box, as it keeps a running sum.
_SMALLEST_ON_CPU, _LEAST_INSIDE, _WIDEST_BOX = 2**14, 0.85, 64


class Filter(NamedTuple):
    weights: Any  # float64, with an axis for each of `axes`; NumPy's, or an array on the device
    axes: tuple[int, ...]
    origins: tuple[int, ...]
    mode: str
    # SciPy sums a line's symmetric weights in pairs. In its general filter it leaves out those that are next to zero.
    is_line: bool = True
    divisor: float = 1.0


def _as_float(value: Any, out: Any) -> Any:
    return out.dtype.type(value)


def _truncated(value: Any, out: Any) -> Any:
    """As in C, where a negative result wraps in an unsigned type."""
    return out.dtype.type(np.uint64(value) if value >= 2.0**63 else np.uint64(np.int64(value)))


def _as_bool(value: Any, out: Any) -> Any:
    return np.uint8(np.int64(value)) != 0


def _sums(count: int, weights: Any, is_line: bool, read: Any, place: Any) -> Any:
    """`count` results side by side. `read(place, tap, k)` is what one tap sees for the k-th."""
    sums = np.zeros(count)
    taps = len(weights) - 1
    sign = weights[taps]
    first = natural(0 if not is_line else taps // 2 if sign != 0 else taps - 1)
    if is_line:
        for k in range(len(sums)):
            sums[k] = read(place, first, k) * weights[first]
    if sign > 0:
        for tap in range(first):
            for k in range(len(sums)):
                sums[k] += (read(place, tap, k) + read(place, taps - 1 - tap, k)) * weights[tap]
    elif sign < 0:
        for tap in range(first):
            for k in range(len(sums)):
                sums[k] += (read(place, tap, k) - read(place, taps - 1 - tap, k)) * weights[tap]
    else:
        for tap in range(first if is_line else taps):
            if is_line or abs(weights[tap]) > _EPSILON:
                for k in range(len(sums)):
                    sums[k] += read(place, tap, k) * weights[tap]
    return sums


def _read_flat(place: Any, tap: int, k: int) -> Any:
    x, shifts, start, step = place
    return np.float64(x[natural(start + shifts[natural(tap), 0]) + k * natural(step)])


def _store_flat(start: int, step: int, count: int, out: Any, x: Any, weights: Any, shifts: Any, how: Any) -> None:
    is_line, divisor, convert = how
    sums = _sums(count, weights, is_line, _read_flat, (x, shifts, start, step))
    if divisor != 1:
        for k in range(len(sums)):
            sums[k] /= divisor
    for k in range(len(sums)):
        out[natural(start) + k * natural(step)] = convert(sums[k], out)


@kernel(check=False, independent=True)
def filter_runs(i: int, run: int, begin: int, out: Any, x: Any, weights: Any, shifts: Any, how: Any) -> None:
    _store_flat(begin + i * run, 1, run, out, x, weights, shifts, how)


@kernel(check=False, independent=True)
def filter_columns(i: int, j: int, row: int, begin: int, out: Any, x: Any, weights: Any, shifts: Any, how: Any) -> None:
    _store_flat(begin + i * _ROWS * row + j, row, _ROWS, out, x, weights, shifts, how)


def _read_extended(place: Any, tap: int, k: int) -> Any:
    x, shifts, position, indexes, axes, cval, is_constant = place
    for a, (length, stride, slope, below, above) in enumerate(axes):
        index = indexes[a] + shifts[natural(tap), a + 1]
        while index < 0 or index >= length:
            if is_constant:
                return np.float64(cval)
            index = slope * index + (below if index < 0 else above)
        position += (index - indexes[a]) * stride
    return np.float64(x[natural(position)])


@kernel(check=False, independent=True)
def filter_edges(i: int, slab: Any, edges: Any, out: Any, x: Any, weights: Any, shifts: Any, how: Any) -> None:
    """`slab` is the `count` indexes at the two ends of one axis, of which `low` are at its start."""
    (length, stride, low, count), (axes, cval, is_constant), (is_line, divisor, convert) = slab, edges, how
    line, k = divmod(i // stride, count)
    position = (line * length + (k if k < low else length - count + k)) * stride + i % stride
    indexes = [position // axis[1] % axis[0] for axis in axes]
    sums = _sums(1, weights, is_line, _read_extended, (x, shifts, position, indexes, axes, cval, is_constant))
    out[position] = convert(sums[0] / divisor, out)


def extension(mode: str, length: int) -> tuple[int, int, int]:
    """(slope, below, above): an index outside the axis stands for `slope * index` plus the term for its side."""
    if mode == "nearest" or length == 1:
        return 0, 0, length - 1
    if mode in ("wrap", "grid-wrap"):
        return 1, length, -length
    return (-1, 0, 2 * length - 2) if mode == "mirror" else (-1, -1, 2 * length - 1)


def correlate(x: Array, filter: Filter, cval: float, output: Any) -> Any:
    """Fills and returns `output`. All is real."""
    if not x.ndim:
        correlate(x[None], filter, cval, output[None])
        return output
    if _is_quicker_in_scipy(x, filter) and np.float16 not in (x.dtype, output.dtype):
        return _in_scipy(x, filter, cval, output)
    source = flat(x)
    return write(output, lambda out: _launch(out, source, x.shape, filter, cval), source)


def _is_quicker_in_scipy(x: Array, filter: Filter) -> bool:
    if view_of(x).engine.target.is_gpu or current_recording() or not x.size:
        return False
    extents = zip(filter.axes, filter.weights.shape, strict=True)
    inside = math.prod([max(0, 1 - (extent - 1) / x.shape[axis]) for axis, extent in extents])
    return x.size < _SMALLEST_ON_CPU or inside < _LEAST_INSIDE or filter.divisor > _WIDEST_BOX


def _in_scipy(x: Array, filter: Filter, cval: float, output: Any) -> Any:
    weights, axes, origins, mode, is_line, divisor = filter
    if is_line:
        name, size = ("correlate1d", weights) if divisor == 1 else ("uniform_filter1d", len(weights))
        return delegated("ndimage", name)(x, size, *axes, output, mode, cval, *origins)
    weights = np.expand_dims(weights, [axis for axis in range(x.ndim) if axis not in axes])
    every_origin = [origins[axes.index(axis)] if axis in axes else 0 for axis in range(x.ndim)]
    return delegated("ndimage", "correlate")(x, weights, output, mode, cval, every_origin)


def _launch(out: Array, x: Array, shape: tuple[int, ...], filter: Filter, cval: float) -> None:
    engine, extents = view_of(x).engine, filter.weights.shape
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in filter.axes)
    lows = tuple(extent // 2 + origin for extent, origin in zip(extents, filter.origins, strict=True))
    shifts = _shifts(extents, lows, strides)
    weights = _with_symmetry(filter)
    run = _RUN if isinstance(weights, Array) or not weights[-1] else _PAIRED_RUN
    weights = weights if isinstance(weights, Array) else _on_device(weights, engine)
    convert = {"f": _as_float, "b": _as_bool}.get(out.dtype.kind, _truncated)
    shared = (out, x, weights, _on_device(shifts, engine), (filter.is_line, filter.divisor, convert))

    lengths = [shape[axis] for axis in filter.axes]
    slabs = [
        (n, stride, low, extent - 1) for n, stride, low, extent in zip(lengths, strides, lows, extents, strict=True)
    ]
    begin, end = -int(shifts[0, 0]), x.size - int(shifts[-1, 0])
    if end - begin < _SMALLEST_FLAT or any(count >= length for length, _, _, count in slabs):
        slabs = [(x.size, 1, x.size, x.size)]
    else:
        _inside(begin, end, max(strides), None if engine.target.is_gpu else run, shared)
    axes = tuple((n, stride, *extension(filter.mode, n)) for n, stride in zip(lengths, strides, strict=True))
    for slab in slabs:
        parallel_for(x.size // slab[0] * slab[3], filter_edges, slab, (axes, cval, "constant" in filter.mode), *shared)


def _inside(begin: int, end: int, stride: int, run: int | None, shared: tuple[Any, ...]) -> None:
    """A CPU's iteration takes a run, for SIMD. A GPU's takes a column, whose taps find each other in the cache."""
    row = stride if _SHORTEST_ROW <= stride <= (end - begin) // _ROWS else 2 * _SHORTEST_ROW
    group = run or _ROWS * row
    whole, rest = divmod(end - begin, group)
    for start, groups in ((begin, whole), (end - group, int(rest > 0))):  # The last group overlaps the others.
        if run:
            parallel_for(groups, filter_runs, run, start, *shared)
        else:
            parallel_for((groups, row), filter_columns, row, start, *shared)


def _on_device(table: np.ndarray[Any, Any], engine: Engine) -> Array:
    return Array(_copies(engine, table.dtype, table.shape).of(table))


@functools.lru_cache(maxsize=16)
def _copies(engine: Engine, dtype: DType, shape: tuple[int, ...]) -> Copies:
    """Kept, so that a filter in a loop uploads nothing."""
    return Copies(engine)


@functools.lru_cache(maxsize=16)
def _shifts(extents: tuple[int, ...], lows: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """For each tap, its distance from the centre in the flat array, and then along each axis."""
    along = np.indices(extents).reshape(len(extents), -1).T - lows
    return np.column_stack([along @ strides, along])


def _with_symmetry(filter: Filter) -> Any:
    """The weights, and after them 1 if they are to be summed in pairs, -1 if subtracted so, and otherwise 0."""
    weights = filter.weights.reshape(-1)
    join, choose = (concatenate, where) if isinstance(weights, Array) else (np.concatenate, np.where)
    sign: Any = np.zeros(())
    if filter.is_line and len(weights) % 2 and (half := len(weights) // 2):
        early, late = weights[:half], weights[:half:-1]
        is_even, is_odd = ((abs(difference) <= _EPSILON).all() for difference in (early - late, early + late))
        sign = choose(is_even, 1.0, choose(is_odd, -1.0, 0.0))
    elif isinstance(weights, Array):
        sign = zeros((), device=weights.device)
    return join([weights, sign[None]])
