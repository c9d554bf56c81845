"""The frequencies of a transform's elements, and their order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array, checked_dtype
from towpath.arrays.core.creation import Place
from towpath.arrays.core.elementwise import as_arrays, ramp, where
from towpath.arrays.interop.delegation import converted
from towpath.arrays.namespace.shapes.repetition import roll
from towpath.compiler.ir.types import DType
from towpath.runtime.submission.queues import current_engine


def _checked(n: int, dtype: DTypeLike | None) -> DType:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"The length of a transform is a positive integer, not {n!r}.")
    element = checked_dtype(np.float64 if dtype is None else dtype)
    if element.kind != "f":
        raise ValueError(f"Frequencies are real floats, not {element}.")
    return element


def fftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Place = None) -> Array:
    """The frequencies of `fft`'s results, for `n` samples that are `d` apart."""
    element, n = _checked(n, dtype), int(n)
    at = ramp((n,), (1,), current_engine(device))
    return converted(where(at < (n + 1) // 2, at, at - n) * (1.0 / (n * d)), element)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Place = None) -> Array:
    """The frequencies of `rfft`'s results, for `n` samples that are `d` apart."""
    element, n = _checked(n, dtype), int(n)
    return converted(ramp((n // 2 + 1,), (1,), current_engine(device)) * (1.0 / (n * d)), element)


def _shift(x: Any, axes: int | Sequence[int] | None, direction: int) -> Array:
    (a,) = as_arrays(x)
    axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim, allow_duplicate=True)
    return roll(a, tuple(direction * (a.shape[axis] // 2) for axis in axes), axis=axes) if axes else a.copy()


def fftshift(x: Any, /, axes: int | Sequence[int] | None = None) -> Array:
    """Moves the zero frequency to the middle."""
    return _shift(x, axes, 1)


def ifftshift(x: Any, /, axes: int | Sequence[int] | None = None) -> Array:
    """Undoes `fftshift`."""
    return _shift(x, axes, -1)
