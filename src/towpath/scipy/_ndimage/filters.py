"""The linear filters. As in SciPy, each pass of a separable filter is rounded to the output's dtype."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.core.elementwise import apply, as_arrays
from towpath.runtime.submission.queues import current_recording

from . import correlation
from .arguments import checked_axes, checked_mode, for_each_axis, input_and_output, on_host
from .correlation import Filter

__all__ = [
    "convolve", "convolve1d", "correlate", "correlate1d", "gaussian_filter", "gaussian_filter1d",
    "gaussian_gradient_magnitude", "gaussian_laplace", "generic_gradient_magnitude", "generic_laplace", "laplace",
    "prewitt", "sobel", "uniform_filter", "uniform_filter1d",
]  # fmt: skip


def in_turn(x: Array, filters: Sequence[Filter], cval: Any, output: Any) -> Any:
    """Applies the filters one after another."""
    for filter in filters:
        x = _applied(x, filter, on_host(cval), output if filter is filters[-1] else _like(output, x))
    if not filters:
        output[...] = x
    return output


def _like(output: Any, x: Array, dtype: Any = None) -> Array:
    return empty(x.shape, dtype or output.dtype, device=x.device)


def _applied(x: Array, filter: Filter, cval: Any, output: Any) -> Any:
    weights = filter.weights
    if x.dtype.kind != "c" and np.iscomplexobj(cval):
        raise ValueError("Cannot provide a complex-valued cval when the input is real.")
    if output.dtype.kind != "c":
        return correlation.correlate(x, filter, float(cval), output)

    def part(of_input: str, of_weights: str) -> Any:
        if (of_input == "imag" and x.dtype.kind != "c") or (of_weights == "imag" and weights.dtype.kind != "c"):
            return 0
        real = filter._replace(weights=getattr(weights, of_weights))
        result = _like(output, x, output.real.dtype)
        return correlation.correlate(getattr(x, of_input), real, float(getattr(np, of_input)(cval)), result)

    real, imaginary = part("real", "real") - part("imag", "imag"), part("real", "imag") + part("imag", "real")
    output.real[...], output.imag[...] = real, imaginary
    return output


def _weights(weights: Any, x: Array) -> Any:
    """In double precision. They stay on a GPU, as reading them would wait for it."""
    if hasattr(weights, "__cuda_array_interface__") or isinstance(weights, Array):
        weights = as_arrays(x, weights)[1]
    if not (isinstance(weights, Array) and (view_of(weights).engine.target.is_gpu or current_recording())):
        weights = np.asarray(weights)
    return weights.astype(np.complex128 if weights.dtype.kind == "c" else np.float64, copy=False)


def _origin(origin: Any, size: int, is_convolution: bool = False) -> int:
    used = -operator.index(origin) - 1 + size % 2 if is_convolution else operator.index(origin)
    if not -(size // 2) <= used <= (size - 1) // 2:
        raise ValueError(f"Invalid origin {origin}: it puts the centre outside a filter of {size} elements.")
    return used


def _line(x: Array, weights: Any, axis: int, mode: Any, origin: Any = 0, is_convolution: bool = False) -> Filter:
    weights = _weights(weights, x)
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError(f"no filter weights given: they must be a vector, and have shape {weights.shape}.")
    origins = (_origin(origin, len(weights), is_convolution),)
    weights = weights[::-1] if is_convolution else weights.conj()
    return Filter(weights, (normalize_axis_index(axis, x.ndim),), origins, checked_mode(mode))


def _general(x: Array, weights: Any, mode: Any, origin: Any, axes: Any, is_convolution: bool) -> Filter:
    weights, axes = _weights(weights, x), checked_axes(axes, x.ndim)
    if weights.ndim != len(axes) or not weights.size:
        raise RuntimeError(f"weights.ndim ({np.count_nonzero(weights.shape)}) must match len(axes) ({len(axes)})")
    # As in SciPy, the weights' axes go with the array's in ascending order.
    origins = for_each_axis(origin, len(axes))
    origins = origins if len(axes) == x.ndim else [origins[axes.index(axis)] for axis in sorted(axes)]
    origins = [_origin(*pair, is_convolution) for pair in zip(origins, weights.shape, strict=True)]
    weights = weights[(slice(None, None, -1),) * weights.ndim] if is_convolution else weights.conj()
    if not axes:
        weights, axes, origins = weights.reshape(1), [0], [0]
    return Filter(weights, tuple(sorted(axes)), tuple(origins), checked_mode(mode), is_line=False)


def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    """The correlation with a vector of weights, along one axis."""
    x, output = input_and_output(input, output, weights)
    return in_turn(x, [_line(x, weights, axis, mode, origin)], cval, output)


def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    """The convolution with a vector of weights, along one axis."""
    x, output = input_and_output(input, output, weights)
    return in_turn(x, [_line(x, weights, axis, mode, origin, is_convolution=True)], cval, output)


def correlate(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Any:  # fmt: skip
    """The correlation with weights that have a dimension for each of `axes`."""
    x, output = input_and_output(input, output, weights)
    return in_turn(x, [_general(x, weights, mode, origin, axes, False)], cval, output)


def convolve(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Any:  # fmt: skip
    """The convolution with weights that have a dimension for each of `axes`."""
    x, output = input_and_output(input, output, weights)
    return in_turn(x, [_general(x, weights, mode, origin, axes, True)], cval, output)


def _gaussian(x: Array, axis: int, sigma: Any, order: int, mode: str, radius: Any, truncate: float) -> Filter:
    sigma = float(sigma)
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    if not isinstance(radius, int | np.integer) or radius < 0:
        raise ValueError(f"Radius must be a nonnegative integer, not {radius!r}.")
    if order < 0:
        raise ValueError(f"order must be non-negative, not {order}.")
    t, variance = np.arange(radius, -radius - 1, -1), sigma * sigma
    bell = np.exp(-0.5 / variance * t**2)
    # Each derivative is the bell times a Hermite polynomial, which follows from the two before it.
    earlier, polynomial = 0.0, np.ones(len(t))
    for n in range(order):
        earlier, polynomial = polynomial, (t * polynomial + n * earlier) * (-1 / variance)  # type: ignore[assignment]
    return _line(x, polynomial * (bell / bell.sum()), axis, mode)


def gaussian_filter1d(
    input: Any, sigma: Any, axis: int = -1, order: int = 0, output: Any = None, mode: str = "reflect", cval: Any = 0.0,
    truncate: float = 4.0, *, radius: int | None = None,
) -> Any:  # fmt: skip
    """The convolution with a Gaussian, or with its derivative of that `order`, along one axis."""
    x, output = input_and_output(input, output)
    return in_turn(x, [_gaussian(x, axis, sigma, order, mode, radius, truncate)], cval, output)


def gaussian_filter(
    input: Any, sigma: Any, order: Any = 0, output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    truncate: float = 4.0, *, radius: Any = None, axes: Any = None,
) -> Any:  # fmt: skip
    """The convolution with a Gaussian, or with its derivative of that `order`, along each of `axes`."""
    x, output = input_and_output(input, output)
    axes = checked_axes(axes, x.ndim)
    passes = zip(axes, *(for_each_axis(value, len(axes)) for value in (sigma, order, mode, radius)), strict=True)
    return in_turn(x, [_gaussian(x, *each, truncate) for each in passes if each[1] > 1e-15], cval, output)  # type: ignore[call-arg]


def _box(x: Array, axis: int, size: int, mode: str, origin: int) -> Filter:
    if size < 1:
        raise RuntimeError(f"incorrect filter size: {size}. It must be at least 1.")
    return _line(x, np.ones(int(size)), axis, mode, origin)._replace(divisor=float(int(size)))


def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Any:
    """The mean of `size` neighbours along one axis."""
    x, output = input_and_output(input, output)
    return in_turn(x, [_box(x, axis, operator.index(size), mode, origin)], cval, output)


def uniform_filter(
    input: Any, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Any:  # fmt: skip
    """The mean of a box of neighbours."""
    x, output = input_and_output(input, output)
    axes = checked_axes(axes, x.ndim)
    passes = zip(axes, *(for_each_axis(value, len(axes)) for value in (size, mode, origin)), strict=True)
    return in_turn(x, [_box(x, *each) for each in passes if each[1] > 1], cval, output)


def _edges(smoothing: list[int], input: Any, axis: int, output: Any, mode: Any, cval: Any) -> Any:
    x, output = input_and_output(input, output)
    axis, modes = normalize_axis_index(axis, x.ndim), for_each_axis(mode, x.ndim)
    across = [_line(x, smoothing, other, modes[other]) for other in range(x.ndim) if other != axis]
    return in_turn(x, [_line(x, [-1, 0, 1], axis, modes[axis]), *across], cval, output)


def prewitt(input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    """The central difference along one axis, smoothed by (1, 1, 1) along the others."""
    return _edges([1, 1, 1], input, axis, output, mode, cval)


def sobel(input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    """The central difference along one axis, smoothed by (1, 2, 1) along the others."""
    return _edges([1, 2, 1], input, axis, output, mode, cval)


def _over_axes(derivative: Callable[..., Any], is_norm: bool, input: Any, output: Any, mode: Any, axes: Any) -> Any:
    """The sum of a derivative along each axis or, if `is_norm`, the root of the sum of its squares."""
    x, output = input_and_output(input, output)
    axes = checked_axes(axes, x.ndim)
    terms = []
    for axis, axis_mode in zip(axes, for_each_axis(mode, len(axes)), strict=True):
        derivative(x, axis, term := _like(output, x), axis_mode)
        terms.append(term * term if is_norm else term)
    total = functools.reduce(operator.add, terms) if terms else x
    output[...] = apply(np.sqrt, total) if is_norm and terms else total
    return output


def _with_extras(function: Callable[..., Any], cval: Any, args: Any, keywords: Any) -> Callable[..., Any]:
    return lambda *given: function(*given, cval, *args, **keywords or {})


def generic_laplace(
    input: Any, derivative2: Callable[..., Any], output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    extra_arguments: Any = (), extra_keywords: Any = None, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The sum over the axes of what `derivative2(input, axis, output, mode, cval, ...)` writes."""
    return _over_axes(
        _with_extras(derivative2, cval, extra_arguments, extra_keywords), False, input, output, mode, axes
    )


def generic_gradient_magnitude(
    input: Any, derivative: Callable[..., Any], output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    extra_arguments: Any = (), extra_keywords: Any = None, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The norm over the axes of what `derivative(input, axis, output, mode, cval, ...)` writes."""
    return _over_axes(_with_extras(derivative, cval, extra_arguments, extra_keywords), True, input, output, mode, axes)


def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Any:
    """The sum of the second differences along the axes."""
    return generic_laplace(input, lambda x, *rest: correlate1d(x, [1, -2, 1], *rest), output, mode, cval, axes=axes)


def _gaussian_derivative(x: Array, axis: int, output: Any, mode: str, cval: Any, order: int, **options: Any) -> Any:
    orders = [order * (other == axis) for other in range(x.ndim)]
    return gaussian_filter(x, order=orders, output=output, mode=mode, cval=cval, **options)


def gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    """The Laplacian of the array once it is smoothed. Other keywords go to `gaussian_filter`."""
    ndim = np.ndim(input)
    if len(axes := checked_axes(axes, ndim)) < ndim:
        sigmas = dict(zip(axes, for_each_axis(sigma, len(axes)), strict=True))
        sigma = [sigmas.get(axis, 0) for axis in range(ndim)]
    return generic_laplace(input, _gaussian_derivative, output, mode, cval, (2,), {"sigma": sigma, **kwargs}, axes=axes)


def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    """The length of the array's gradient once it is smoothed. Other keywords go to `gaussian_filter`."""
    options = {"sigma": sigma, **kwargs}
    return generic_gradient_magnitude(input, _gaussian_derivative, output, mode, cval, (1,), options, axes=axes)
