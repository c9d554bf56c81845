"""The parts of numbers: whole and fractional, mantissa and exponent, real and imaginary, and their signs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import apply, as_arrays, as_result, cast, into, where

from . import ufuncs

__all__ = ["fix", "frexp", "iscomplex", "isneginf", "isposinf", "isreal", "modf", "real_if_close"]


def _real(name: str, x: Any) -> Array:
    array: Array = as_arrays(x)[0]
    if array.dtype.kind == "c":
        raise TypeError(f"{name} takes real numbers. Take x.real or x.imag.")
    return array


def _floats(name: str, x: Any) -> Array:
    array = _real(name, x)
    return array if array.dtype.kind == "f" else cast(array, np.result_type(array.dtype, np.float32))


def fix(x: Any, out: Any = None) -> Any:
    return ufuncs.call(np.trunc, (x,), out)


def modf(x: Any, /) -> tuple[Any, Any]:
    """The fractional and the whole parts, both with the sign of `x`."""
    if ufuncs.is_number(x):
        return np.modf(x)
    x = _floats("modf", x)
    whole = apply(np.trunc, x)
    return apply(np.copysign, where(x == whole, 0, x - whole), x), whole


def frexp(x: Any, /) -> tuple[Any, Any]:
    """The mantissa, from 0.5 up to 1 in size, and the exponent, with `x == mantissa * 2**exponent`."""
    if ufuncs.is_number(x):
        return np.frexp(x)
    x = _floats("frexp", x)
    size = where(apply(np.isfinite, x) & (x != 0), abs(x), 0.5)
    guess = cast(apply(np.floor, apply(np.log2, size)), np.int32)
    scaled = apply(np.ldexp, size, -guess)  # which is exact, and corrects the rounded logarithm
    exponent = guess + (scaled >= 1) + (scaled >= 2) - (scaled < 0.5)
    return apply(np.ldexp, x, -exponent), exponent


def isposinf(x: Any, out: Any = None) -> Any:
    return into(out, _real("isposinf", x) == math.inf)


def isneginf(x: Any, out: Any = None) -> Any:
    return into(out, _real("isneginf", x) == -math.inf)


def iscomplex(x: Any) -> Any:
    """Whether each imaginary part is other than zero."""
    return as_result(as_arrays(x)[0].imag != 0)


def isreal(x: Any) -> Any:
    return as_result(as_arrays(x)[0].imag == 0)


def real_if_close(a: Any, tol: float = 100) -> Array:
    """The real parts, if every imaginary part is within `tol` epsilons of zero. The host waits to learn that."""
    array: Array = as_arrays(a)[0]._to_view()
    if array.dtype.kind != "c":
        return array
    limit = tol * float(np.finfo(array.dtype).eps) if tol > 1 else tol
    return array.real if (abs(array.imag) < limit).all() else array
