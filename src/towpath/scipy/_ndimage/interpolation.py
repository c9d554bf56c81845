"""Spline interpolation: at given coordinates, and under affine maps."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.namespace import pad
from towpath.scipy._outputs import checked_output

from . import splines
from .arguments import checked_mode, flat, for_each_axis, input_and_output, on_host, write
from .correlation import Filter
from .filters import in_turn

__all__ = ["affine_transform", "map_coordinates", "rotate", "shift", "spline_filter", "spline_filter1d", "zoom"]

_PADDING = 12  # that SciPy adds for the modes whose coefficients have no exact boundary condition


def _checked_order(order: int, lowest: int = 0) -> int:
    if not lowest <= order <= 5:
        raise RuntimeError(f"spline order not supported: it is {order}, and must be from {lowest} to 5.")
    return operator.index(order)


@functools.cache
def _prefilter(order: int) -> np.ndarray[Any, Any]:
    """The weights that turn samples into coefficients, as far out as they matter in double precision.

    Each pole of the usual recursive filter gives a geometric sequence. Weights let all elements be found at once.
    """
    splines.basis(0.0 if order % 2 else 0.5, samples := np.empty(order + 1))
    poles = [root for root in np.roots(np.trim_zeros(samples)).real if abs(root) < 1]
    radius = math.ceil(math.log(2.0**-53) / math.log(max(map(abs, poles))))
    distances = abs(np.arange(-2 * radius, 2 * radius + 1))
    weights = functools.reduce(np.convolve, [(1 - pole) / (1 + pole) * pole**distances for pole in poles])
    return weights[len(weights) // 2 + distances[radius:-radius]]  # type: ignore[no-any-return]


def _coefficients(x: Array, order: int, axes: Any, mode: str, output: Any) -> Any:
    mode = {"reflect": "reflect", "nearest": "reflect", "grid-wrap": "wrap"}.get(checked_mode(mode), "mirror")
    filters = [Filter(_prefilter(order), (axis,), (0,), mode) for axis in axes if order > 1 and x.shape[axis] > 1]
    return in_turn(x, filters, 0.0, output)


def spline_filter1d(input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror") -> Any:
    """The coefficients of the spline through the samples, along one axis."""
    order, (x, output) = _checked_order(order), input_and_output(input, output)
    return _coefficients(x, order, [normalize_axis_index(axis, x.ndim)] if order > 1 else [], mode, output)


def spline_filter(input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror") -> Any:
    """The coefficients of the spline through the samples."""
    order, (x, output) = _checked_order(order, 2), input_and_output(input, output)
    return _coefficients(x, order, range(x.ndim), mode, output)


def _resampled(x: Array, where: tuple[Any, Any], output: Any, order: int, mode: str, cval: Any, prefilter: bool) -> Any:
    """Fills `output` with the spline's values at the points that `where` gives."""
    order, mode, cval, padding = _checked_order(order), checked_mode(mode), on_host(cval), 0
    if output.dtype.kind == "c":
        parts = [empty(output.shape, output.real.dtype, device=x.device) for _ in range(2)]
        _resampled(x.real, where, parts[0], order, mode, np.real(cval), prefilter)
        _resampled(x.imag, where, parts[1], order, mode, np.imag(cval), prefilter)
        output.real[...], output.imag[...] = parts
        return output
    if not x.size:
        output[...] = cval
        return output
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            padding = _PADDING
            x = pad(x, padding, "edge") if mode == "nearest" else pad(x, padding, constant_values=cval)
        x = _coefficients(x, order, range(x.ndim), mode, empty(x.shape, np.float64, device=x.device))
    knots, place = flat(x), (*where, float(padding))
    read = [knots, where[1]] if isinstance(where[1], Array) else [knots]
    return write(output, lambda out: splines.evaluate(out, knots, x.shape, order, mode, float(cval), place), *read)


def _output_for(x: Array, output: Any, shape: Any) -> Any:
    if not x.ndim or not len(shape):
        raise RuntimeError("input and output rank must be > 0.")
    return checked_output(output, tuple(map(operator.index, shape)), x.dtype, x.device, x.dtype.kind == "c")


def _input(input: Any, output: Any) -> Array:
    return as_arrays(input, output)[0] if isinstance(output, Array) else as_arrays(input)[0]


def map_coordinates(
    input: Any, coordinates: Any, output: Any = None, order: int = 3, mode: str = "constant", cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:  # fmt: skip
    """The array's values at points between its elements. `coordinates[k]` has their indexes along axis k."""
    x, points = as_arrays(input, coordinates)
    if points.dtype.kind == "c":
        raise TypeError("Complex type not supported: coordinates must be real.")
    output = _output_for(x, output, points.shape[1:])
    if len(points) != x.ndim:
        raise RuntimeError(f"invalid shape for coordinate array: {points.shape} must start with {x.ndim}, the rank.")
    where = splines.given_point, points.reshape(x.ndim, output.size)
    return _resampled(x, where, output, order, mode, cval, prefilter)


def _affine(shape: tuple[int, ...], matrix: Any, shift: Any, offset: Any) -> tuple[Any, Any]:
    """The points `matrix @ (index + shift) + offset`."""
    shifts = np.broadcast_to(np.asarray(shift, float), len(shape)).tolist()
    columns = [(n, math.prod(shape[k + 1 :]), shifts[k], tuple(matrix[:, k].tolist())) for k, n in enumerate(shape)]
    return splines.affine_point, (
        tuple(columns),
        tuple(np.broadcast_to(np.asarray(offset, float), len(matrix)).tolist()),
    )


def affine_transform(
    input: Any, matrix: Any, offset: Any = 0.0, output_shape: Any = None, output: Any = None, order: int = 3,
    mode: str = "constant", cval: Any = 0.0, prefilter: bool = True,
) -> Any:  # fmt: skip
    """The array's values at `matrix @ index + offset`, for each index of the output."""
    x, matrix = _input(input, output), np.asarray(matrix, float)
    if output_shape is None:
        output_shape = output.shape if isinstance(output, Array | np.ndarray) else x.shape
    output, rank = _output_for(x, output, output_shape), x.ndim
    if matrix.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        if (matrix[rank:] != np.eye(rank + 1)[rank]).any():
            raise ValueError(
                f"Expected homogeneous transformation matrix, whose last row is 0, ..., 1: {matrix[rank]}."
            )
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    if matrix.shape not in ((rank, output.ndim), (rank,) if rank == output.ndim else None):
        raise RuntimeError(f"The affine matrix has shape {matrix.shape}, and must have {(rank, output.ndim)}.")
    offset = np.array(for_each_axis(offset, rank), float)
    if matrix.ndim == 1 and matrix.all():
        where = _affine(output.shape, np.diag(matrix), offset / matrix, 0)  # as SciPy rounds it
    else:
        where = _affine(output.shape, np.diag(matrix) if matrix.ndim == 1 else matrix, 0, offset)
    return _resampled(x, where, output, order, mode, cval, prefilter)


def shift(
    input: Any, shift: Any, output: Any = None, order: int = 3, mode: str = "constant", cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:  # fmt: skip
    """The array moved along each axis, by any real number of elements."""
    x = _input(input, output)
    offset = -np.array(for_each_axis(shift, x.ndim), float)
    return affine_transform(x, np.eye(x.ndim), offset, x.shape, output, order, mode, cval, prefilter)


def zoom(
    input: Any, zoom: Any, output: Any = None, order: int = 3, mode: str = "constant", cval: Any = 0.0,
    prefilter: bool = True, *, grid_mode: bool = False,
) -> Any:  # fmt: skip
    """The array scaled along each axis. The end elements' centres match or, with `grid_mode`, their edges do."""
    x, order = _input(input, output), _checked_order(order)
    factors = for_each_axis(zoom, x.ndim)
    output = _output_for(x, output, [round(n * factor) for n, factor in zip(x.shape, factors, strict=True)])
    if prefilter and all(factor == 1 for factor in factors):
        output[...] = x
        return output
    if grid_mode and mode in ("constant", "wrap"):
        warnings.warn(f"It is recommended to use mode = grid-{mode} instead of {mode} with grid_mode.", stacklevel=2)
    ends, half = (0, 0.5) if grid_mode else (1, 0.0)
    steps = [
        (old - ends) / (new - ends) if new != ends else 1.0 for old, new in zip(x.shape, output.shape, strict=True)
    ]
    return _resampled(x, _affine(output.shape, np.diag(steps), half, -half), output, order, mode, cval, prefilter)


def rotate(
    input: Any, angle: float, axes: Any = (1, 0), reshape: bool = True, output: Any = None, order: int = 3,
    mode: str = "constant", cval: Any = 0.0, prefilter: bool = True,
) -> Any:  # fmt: skip
    """The array turned by `angle` degrees in the plane of two axes. With `reshape`, the output holds all of it."""
    from scipy.special import cosdg, sindg  # which are exact at right angles

    x, axes, angle = _input(input, output), list(axes), float(angle)
    if x.ndim < 2 or len(axes) != 2 or not all(float(axis).is_integer() for axis in axes):
        raise ValueError(f"rotate takes at least two dimensions and two integer axes, not {x.ndim} and {axes}.")
    plane = sorted(normalize_axis_index(int(axis), x.ndim) for axis in axes)
    if plane[0] == plane[1]:
        raise ValueError(f"rotate takes two different axes, not {axes}.")
    matrix = np.array([[cosdg(angle), sindg(angle)], [-sindg(angle), cosdg(angle)]])
    old = np.take(x.shape, plane)
    new = (abs(matrix) @ old + 0.5).astype(int) if reshape else old
    shape = np.array(x.shape)
    shape[plane] = new
    output, offset = _output_for(x, output, shape), (old - 1) / 2 - matrix @ ((new - 1) / 2)
    where = _affine(tuple(new.tolist()), matrix, 0, offset)
    last = [*(axis for axis in range(x.ndim) if axis not in plane), *plane]
    sources, targets = x.transpose(last), output.transpose(last)
    for index in np.ndindex(sources.shape[:-2]):
        _resampled(sources[index], where, targets[index], order, mode, cval, prefilter)
    return output
