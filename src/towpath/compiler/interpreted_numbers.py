"""Arithmetic for interpreted kernels: Python's and NumPy's own, except that it has 64 bits and never raises."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import atomics
from .arithmetic import BITWISE, COMPARISONS, NOT_MODULAR
from .functions import COMPLEX_TWINS, NUMPY_TWINS
from .types import INT, UINT64, Scalar, convert, promote, type_of


def read_scalars(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(read_scalars, value))
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def as_type(value: Any, scalar: Scalar) -> Any:
    converted = convert(read_scalars(value), scalar.dtype)
    return converted.item() if scalar.weak else converted


def _type(value: Any) -> Scalar:
    found = type_of(value)
    assert found is not None, "the compiler admits only numbers here"
    return found


def _numpy(ufunc: np.ufunc, *args: Any) -> Any:
    args = read_scalars(args)
    common = functools.reduce(promote, map(_type, args))
    narrow = common.is_integer and common.dtype.itemsize < 8
    if narrow and ufunc.__name__ in NOT_MODULAR and INT in map(_type, args):
        return convert(_numpy(ufunc, *(convert(each, INT.dtype) for each in args)), common.dtype)
    name = ufunc.__name__
    if (common.weak or common.is_integer) and name not in COMPARISONS and not name.startswith("logical"):
        # NumPy refuses a Python int that does not fit, where kernels wrap it.
        working = ufunc.resolve_dtypes((common.dtype,) * ufunc.nin + (None,))
        args = tuple(map(convert, args, working))
    if ufunc is np.power and common.is_integer and args[1] < 0:
        base, odd = args[0], args[1] & 1
        return common.dtype.type((base if odd else 1) if base in (1, -1) else 0)
    return ufunc(*args)


def operator(ufunc: np.ufunc | None) -> Callable[..., Any]:
    def operate(*args: Any) -> Any:
        assert ufunc is not None, "the compiler admits only known operators here"
        if not all(_type(each).weak for each in read_scalars(args)):
            return _numpy(ufunc, *args)
        if ufunc.__name__ not in BITWISE:
            args = tuple(int(each) if isinstance(each, bool) else each for each in args)
        return _numpy(ufunc, *args).item()

    return operate


def negative_power(base: Any, exponent: Any) -> Any:
    """`2 ** -k` is a float, as in Python."""
    whole = all(type(each) in (bool, int) for each in (base, exponent))
    return operator(np.power)(float(base) if whole else base, exponent)


class Converting:
    """An array that converts what is stored in it as compiled code does."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array = array

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = convert(read_scalars(value), self._array.dtype)


class ByValue(tuple[Any, ...]):
    """A tuple in which NaN is never found. Python finds it by identity, which numbers in kernels lack."""

    def __contains__(self, wanted: object) -> bool:
        return any(wanted == each for each in self)


class Element:
    """The target of an augmented assignment, read before the right-hand side is evaluated."""

    def __init__(self, array: np.ndarray[Any, Any], index: Any) -> None:
        self.old = array[index]
        self.store = functools.partial(Converting(array).__setitem__, index)


def function(callee: Any) -> Callable[..., Any]:
    """What a kernel gets when it calls a built-in, `math` or NumPy function."""
    if callee in atomics.KINDS:
        return lambda array, *args: callee(array, *read_scalars(args))
    if isinstance(callee, np.ufunc):
        return functools.partial(_numpy, callee)
    if isinstance(callee, type) and issubclass(callee, np.generic):
        return lambda value: as_type(value, Scalar(np.dtype(callee)))
    if callee in NUMPY_TWINS or callee in COMPLEX_TWINS or callee in (math.gamma, math.lgamma):
        return functools.partial(_without_raising, callee)
    changed = _CHANGED.get(callee, callee)
    return lambda *args: read_scalars(changed(*read_scalars(args)))


def _without_raising(callee: Any, *args: Any) -> Any:
    try:
        return callee(*args)
    except (ValueError, ArithmeticError):
        if callee in COMPLEX_TWINS:
            return COMPLEX_TWINS[callee](*map(complex, args)).item()
        if callee is math.log and len(args) == 2:
            return float(np.log(float(args[0])) / np.log(float(args[1])))
        if callee in NUMPY_TWINS:
            return NUMPY_TWINS[callee](*map(float, args)).item()
        if callee is math.lgamma:
            return math.inf
        return math.nan if args[0] <= -1 else math.copysign(math.inf, args[0])


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*args: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        common = functools.reduce(promote, map(_type, items))
        best = choose(int(each) if common.is_integer else as_type(each, common) for each in items)
        return as_type(max(best, 0) if common == UINT64 else best, common)

    return extreme


def _to_int(rounding: np.ufunc) -> Callable[..., Any]:
    return lambda value: as_type(rounding(value) if _type(value).kind == "f" else value, INT)


def _where(test: Any, *sides: Any) -> Any:
    return convert(sides[0 if test else 1], promote(*map(_type, sides)).dtype)


_CHANGED: dict[Any, Callable[..., Any]] = {
    int: _to_int(np.trunc),
    round: _to_int(np.rint),
    math.floor: _to_int(np.floor),
    math.ceil: _to_int(np.ceil),
    math.trunc: _to_int(np.trunc),
    math.gcd: lambda a, b: as_type(math.gcd(int(a), int(b)), INT),
    abs: operator(np.absolute),
    pow: operator(np.power),
    divmod: lambda a, b: (operator(np.floor_divide)(a, b), operator(np.remainder)(a, b)),
    min: _extreme(min),
    max: _extreme(max),
    np.where: _where,
}
