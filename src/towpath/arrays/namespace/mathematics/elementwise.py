"""The element-wise functions and the constants. Given only numbers, the functions use no device and give scalars."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from math import e, inf, nan, pi
from typing import Any

import numpy as np

from towpath.arrays.core import elementwise, layouts
from towpath.arrays.core.access import as_nonscalar
from towpath.arrays.core.array import Array
from towpath.arrays.core.handle import evaluate
from towpath.compiler.ir import special

from . import ufuncs

_UFUNCS = """
    abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2 atanh
    bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor
    cbrt ceil conj copysign cos cosh deg2rad degrees divide equal exp exp2 expm1 fabs float_power floor
    floor_divide fmax fmin fmod gcd greater greater_equal heaviside hypot invert isfinite isinf isnan lcm ldexp
    left_shift less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or
    logical_xor maximum minimum mod multiply negative nextafter not_equal positive pow power rad2deg radians
    reciprocal remainder right_shift rint sign signbit sin sinh sqrt square subtract tan tanh true_divide trunc spacing
""".split()
__all__ = ["angle", "around", "clip", "conjugate", "divmod", "erf", "erfc", "evaluate", "i0", "imag", "real", "round"]
__all__ += ["e", "inf", "nan", "newaxis", "pi"]

newaxis = None


def from_ufunc(ufunc: np.ufunc, name: str, library: str = "NumPy") -> Callable[..., Any]:
    applied = elementwise.function_of(ufunc)

    def unary(x: Any, /, out: Any = None, **options: Any) -> Any:
        if out is None and not options:
            if type(x) is Array:
                return applied(x)
            if isinstance(x, ufuncs.NUMBERS):
                return ufunc(x)
        return ufuncs.call(ufunc, (x,), out, **options)

    def binary(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
        if (type(x1) is Array or type(x2) is Array) and x2 is not None and out is None and not options:
            return applied(x1, x2)
        return ufuncs.call(ufunc, (x1, x2), out, **options)

    def method(kind: str) -> Callable[..., Any]:
        return lambda *operands, **options: ufuncs.call_method(ufunc, kind, *operands, **options)

    function: Any = unary if ufunc.nin == 1 else binary
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{library}'s `{name}`, fused with the work around it. It takes `out=`, `where=` and `dtype=`."
    function.numpy_function = ufunc  # The kernel compiler translates that in its place.
    kinds = ("reduce", "accumulate", "reduceat", "outer", "at") if ufunc.nin == 2 else ()
    vars(function).update({kind: method(kind) for kind in kinds})
    return function  # type: ignore[no-any-return]


globals().update({name: from_ufunc(getattr(np, name), name) for name in _UFUNCS})
__all__.extend(_UFUNCS)
conjugate = from_ufunc(np.conjugate, "conjugate")  # written out for type checkers, as `Array.conjugate` calls it


def real(x: Any, /) -> Any:
    return np.real(x) if ufuncs.is_number(x) else elementwise.as_arrays(x)[0].real


def imag(x: Any, /) -> Any:
    return np.imag(x) if ufuncs.is_number(x) else elementwise.as_arrays(x)[0].imag


def angle(z: Any, deg: bool = False) -> Any:
    radians = ufuncs.call(np.arctan2, (imag(z), real(z)))
    return radians * (180 / np.pi) if deg else radians


def divmod(x1: Any, x2: Any, /) -> tuple[Any, Any]:
    return ufuncs.call(np.floor_divide, (x1, x2)), ufuncs.call(np.remainder, (x1, x2))


def _of_real(name: str, x: Any) -> Any:
    (x,) = elementwise.as_arrays(x)
    if x.dtype.kind == "c":
        raise TypeError(f"{name} is available only for real numbers.")
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(float)
    return elementwise.deferred(elementwise.special(special.ufunc_named(name), (dtype,), dtype, x))


def erf(x: Any, /) -> Any:
    return _of_real("erf", x)


def erfc(x: Any, /) -> Any:
    return _of_real("erfc", x)


def i0(x: Any) -> Any:
    """The modified Bessel function of the first kind, of order 0."""
    return as_nonscalar(_of_real("i0", x))


def clip(x: Any, /, min: Any = None, max: Any = None, out: Any = None, *, a_min: Any = None, a_max: Any = None) -> Any:
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    if not isinstance(x, Array):
        if not ufuncs.is_number(x):
            x = elementwise.as_arrays(x, *(bound for bound in (low, high) if isinstance(bound, Array)))[0]
        elif out is None and builtins.all(bound is None or ufuncs.is_number(bound) for bound in (low, high)):
            return np.clip(x, low, high)
    if isinstance(x, Array) and x.dtype.kind in "iu":  # A bound beyond the dtype's range clips nothing.
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    if low is None and high is None:
        return elementwise.into(out, elementwise.cast(x, x.dtype) if isinstance(x, Array) else np.asarray(x)[()])
    if high is None:
        return ufuncs.call(np.maximum, (x, low), out)
    return ufuncs.call(np.minimum, (x if low is None else ufuncs.call(np.maximum, (x, low)), high), out)


def round(x: Any, /, decimals: int = 0, out: Any = None) -> Any:
    if ufuncs.is_number(x) and out is None:
        return np.round(x, decimals)
    (x,) = elementwise.as_arrays(x)
    if x.dtype.kind in "iu" and decimals >= 0:
        return elementwise.into(out, x.copy("K"))
    if not decimals:
        return ufuncs.call(np.rint, (x,), out)
    order = layouts.of_copy(*x._strided, "A")
    if x.dtype.kind == "c":
        parts = (round(part, decimals) for part in (x.real, x.imag))
        joined = elementwise.special("complex", (x.real.dtype,) * 2, x.dtype, *parts)
        return elementwise.into(out, elementwise.deferred(elementwise.in_order(joined, order)))
    scale = _power_of_ten(builtins.abs(operator.index(decimals)))
    rounded = (
        elementwise.apply(np.rint, x * scale) / scale if decimals > 0 else elementwise.apply(np.rint, x / scale) * scale
    )
    return elementwise.into(out, elementwise.laid_out(rounded.astype(x.dtype, copy=False), order))


def _power_of_ten(exponent: int) -> float:
    """10 to this power, by repeated multiplication, so that it rounds and overflows as in NumPy's `round`."""
    return math.prod([10.0] * min(exponent, 309), start=1.0)


around = round
for _wrapper, _original in (
    (clip, np.clip),
    (round, np.round),
    (real, np.real),
    (imag, np.imag),
    (erf, math.erf),
    (erfc, math.erfc),
):
    vars(_wrapper)["numpy_function"] = _original
