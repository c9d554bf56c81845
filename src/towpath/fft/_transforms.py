"""The transforms. Each is cropping or padding, then a library's transforms over a few axes at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from towpath.arrays.core import layouts
from towpath.arrays.core.access import as_nonscalar, shape_and_strides
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import zeros
from towpath.arrays.core.elementwise import as_arrays, into, laid_out
from towpath.arrays.core.layouts import Ints
from towpath.arrays.core.resolving import check_out
from towpath.arrays.interop.delegation import complex_dtype, converted, inexact, real_dtype
from towpath.arrays.namespace.mathematics.products import conjugated
from towpath.compiler.ir.types import DType, at_least_single

from ._libraries import MOST_AXES, Transform

Sizes = Sequence[int] | None
Norm = str | None
Step = dict[int, int]  # the axes that are transformed together, and their lengths

_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _checked_norm(norm: Norm) -> str:
    if norm is not None and norm not in _OPPOSITE:
        raise ValueError(f'norm is "backward", "ortho" or "forward", not {norm!r}.')
    return norm or "backward"


def _lengths(shape: Ints, sizes: Sequence[int | None] | None, axes: Sizes, to_real: bool) -> list[tuple[int, int]]:
    """Each axis, with the length of the signal along it."""
    if axes is None:
        axes = range(len(shape)) if sizes is None else range(-len(sizes), 0)
    axes = normalize_axis_tuple(axes, len(shape), allow_duplicate=True)
    given: list[int | None] = [None] * len(axes) if sizes is None else list(sizes)
    if len(given) != len(axes):
        raise ValueError(f"s has {len(given)} lengths, and there are {len(axes)} axes. Give one for each.")
    if to_real and axes and given[-1] is None:
        given[-1] = _checked_length(2 * (shape[axes[-1]] - 1))
    return [
        (axis, _checked_length(shape[axis] if size is None or size == -1 else size))
        for axis, size in zip(axes, given, strict=True)
    ]


def _checked_length(length: int) -> int:
    if operator.index(length) < 1:
        raise ValueError(f"A transform needs at least one point, and this would have {length}.")
    return int(length)


def _steps(lengths: Sequence[tuple[int, int]]) -> list[Step]:
    """Groups the axes, last first, into as few library calls as cuFFT allows."""
    steps: list[Step] = []
    for axis, length in reversed(lengths):
        if not steps or axis in steps[-1] or len(steps[-1]) == MOST_AXES:
            steps.append({})
        steps[-1] = {axis: length} | steps[-1]
    return steps


def _resized(a: Array, shape: Ints) -> Array:
    if shape == a.shape:
        return a
    common = tuple(slice(min(pair)) for pair in zip(shape, a.shape, strict=True))
    if all(map(operator.le, shape, a.shape)):
        return a[common]
    padded = zeros(shape, a.dtype, device=a.device)
    padded[common] = a[common]
    return padded


@functools.lru_cache(maxsize=256)
def _calls(name: str, shape: Ints, dtype: DType, sizes: Any, axes: Any, norm: str) -> list[Transform]:
    """The library calls that the public function `name` stands for: a leading "i" is inverse, an "r" is real."""
    inverse, real = name.startswith("i"), "r" in name
    if real and not inverse and dtype.kind == "c":
        raise TypeError(f"{name} transforms real numbers, not {dtype}. Use {name[1:]}, or give x.real.")
    dtype = at_least_single(dtype) if dtype.kind in "fc" else np.dtype(np.float64)
    lengths = _lengths(shape, sizes, axes, to_real=real and inverse)
    if real and not lengths:
        raise IndexError(f"{name} needs at least one axis.")
    if real and inverse:
        steps, real_step = [*_steps(lengths[-2::-1]), dict(lengths[-1:])], -1
    else:
        steps, real_step = _steps(lengths), 0
    calls = []
    for step in steps:
        is_real, (*_, last) = real and step is steps[real_step], step
        step = step if is_real else dict(sorted(step.items()))
        signal = tuple(step.get(axis, extent) for axis, extent in enumerate(shape))
        spectrum = (*signal[:last], signal[last] // 2 + 1, *signal[last + 1 :]) if is_real else signal
        ends = (signal, real_dtype(dtype) if is_real else complex_dtype(dtype)), (spectrum, complex_dtype(dtype))
        source, result = ends[::-1] if inverse else ends
        calls.append(Transform(name, tuple(step), tuple(step.values()), inverse, norm, *source, *result))
        shape = result[0]
    return calls


def _key(numbers: Any) -> tuple[int | None, ...] | None:
    """Integers as a cache's key, in which a float must not pass for one."""
    if numbers is None:
        return None
    return tuple([n if n is None else operator.index(n) for n in (numbers if np.iterable(numbers) else [numbers])])


def _transform(name: str, x: Any, sizes: Sequence[int | None] | None, axes: Sizes, norm: Norm, out: Any) -> Array:
    (a,) = (given,) = as_arrays(x)
    calls = _calls(name, a.shape, a.dtype, _key(sizes), _key(axes), _checked_norm(norm))
    for call in calls:
        a = call.of(_resized(converted(a, call.source_dtype), call.source_shape))
    if out is None:
        if not calls:
            return as_nonscalar(given)
        return laid_out(a, layouts.of_copy(*shape_and_strides(given), "K", a.shape)) if a.ndim > 1 else a
    (a,) = inexact(a)
    check_out(name, out, (a.shape, a.dtype))
    result: Array = into(out, a)
    return result


def _as_sizes(n: int | None) -> list[int | None]:
    return [None if n is None else _checked_length(n)]


def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Array | None = None) -> Array:
    """The transform, along one axis."""
    return _transform("fft", x, _as_sizes(n), (axis,), norm, out)


def fft2(
    x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = "backward", out: Array | None = None
) -> Array:
    return _transform("fft2", x, s, axes, norm, out)


def fftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward", out: Array | None = None) -> Array:
    return _transform("fftn", x, s, axes, norm, out)


def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Array | None = None) -> Array:
    """The inverse transform, along one axis."""
    return _transform("ifft", x, _as_sizes(n), (axis,), norm, out)


def ifft2(
    x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = "backward", out: Array | None = None
) -> Array:
    return _transform("ifft2", x, s, axes, norm, out)


def ifftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward", out: Array | None = None) -> Array:
    return _transform("ifftn", x, s, axes, norm, out)


def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Array | None = None) -> Array:
    """The non-negative frequencies of a real signal, along one axis."""
    return _transform("rfft", x, _as_sizes(n), (axis,), norm, out)


def rfft2(
    x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = "backward", out: Array | None = None
) -> Array:
    return _transform("rfft2", x, s, axes, norm, out)


def rfftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward", out: Array | None = None) -> Array:
    return _transform("rfftn", x, s, axes, norm, out)


def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Array | None = None) -> Array:
    """The real signal that has these non-negative frequencies, along one axis."""
    return _transform("irfft", x, _as_sizes(n), (axis,), norm, out)


def irfft2(
    x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = "backward", out: Array | None = None
) -> Array:
    return _transform("irfft2", x, s, axes, norm, out)


def irfftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward", out: Array | None = None) -> Array:
    return _transform("irfftn", x, s, axes, norm, out)


def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Array | None = None) -> Array:
    """The real spectrum of a Hermitian signal, given the signal's first half."""
    return irfft(conjugated(*as_arrays(x)), n, axis, _OPPOSITE[_checked_norm(norm)], out)


def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Array | None = None) -> Any:
    """Undoes `hfft`."""
    spectrum = rfft(x, n, axis, _OPPOSITE[_checked_norm(norm)])
    check_out("ihfft", out, (spectrum.shape, spectrum.dtype))
    return into(out, conjugated(spectrum))
