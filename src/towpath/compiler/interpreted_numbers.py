"""Arithmetic for interpreted kernels: Python's and NumPy's own, except that it has 64 bits and never raises."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import atomics, standard_values
from .arithmetic import BITWISE, COMPARISONS, NOT_MODULAR
from .functions import COMPLEX_TWINS, NUMPY_TWINS
from .inputs import numpy_twin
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


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0


def element_wise(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of numbers that also takes arrays, beside which Python's numbers stay weak."""

    def apply(*args: Any) -> Any:
        if not any(map(_is_array, args)):
            return function(*args)
        shape = np.broadcast_shapes(*(each.shape for each in args if _is_array(each)))
        args = tuple(np.broadcast_to(each, shape) if _is_array(each) else each for each in args)
        items = [function(*(each[at] if _is_array(each) else each for each in args)) for at in np.ndindex(shape)]
        return np.array(items).reshape(shape)

    return apply


def converted(values: Any, dtype: Any = None) -> Any:
    """`np.array`, or a number as it would be stored."""
    values = read_scalars(values)
    if not (_is_array(values) or isinstance(values, tuple | list)):
        return convert(values, np.dtype(_type(values).dtype if dtype is None else dtype))
    return np.array([converted(each, dtype) for each in values])


def _numpy(ufunc: np.ufunc, *args: Any) -> Any:
    args = read_scalars(args)
    common = functools.reduce(promote, map(_type, args))
    narrow = common.is_integer and common.dtype.itemsize < 8
    if narrow and ufunc.__name__ in NOT_MODULAR and INT in map(_type, args):
        return convert(_numpy(ufunc, *(convert(each, INT.dtype) for each in args)), common.dtype)
    name = ufunc.__name__
    if (common.weak or common.is_integer) and name not in COMPARISONS and not name.startswith("logical"):
        # NumPy refuses a Python int that does not fit, where kernels wrap it.
        dtypes = [_type(each).dtype if ufunc is np.ldexp else common.dtype for each in args]
        working = ufunc.resolve_dtypes((*dtypes, None))
        args = tuple(map(convert, args, working))
    if ufunc is np.power and common.is_integer and args[1] < 0:
        base, odd = args[0], args[1] & 1
        return common.dtype.type((base if odd else 1) if base in (1, -1) else 0)
    if ufunc is np.reciprocal and common.is_integer and args[0] == 0:
        return convert(math.inf if common.kind == "i" else 0, common.dtype)
    return standard_values.evaluate(ufunc, *args)


def operator(ufunc: np.ufunc | None) -> Callable[..., Any]:
    def operate(*args: Any) -> Any:
        assert ufunc is not None, "the compiler admits only known operators here"
        if not all(_type(each).weak for each in read_scalars(args)):
            return _numpy(ufunc, *args)
        if ufunc.__name__ not in BITWISE:
            args = tuple(int(each) if isinstance(each, bool) else each for each in args)
        return _numpy(ufunc, *args).item()

    return element_wise(operate)


def in_place(ufunc: np.ufunc | None) -> Callable[[Any, Any], Any]:
    """`+=` and its kin."""

    def update(old: Any, other: Any) -> Any:
        new = operator(ufunc)(old, other)
        if not _is_array(old):
            return new
        Converting(old)[...] = new
        return old

    return update


def negative_power(base: Any, exponent: Any) -> Any:
    """`2 ** -k` is a float, as in Python."""
    whole = all(type(each) in (bool, int) for each in (base, exponent))
    return operator(np.power)(float(base) if whole else base, exponent)


class Converting:
    """An array that converts what is stored in it as compiled code does."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array = array

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = converted(value, self._array.dtype)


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
    callee = numpy_twin(callee) or callee
    if callee in atomics.KINDS:
        return lambda array, *args: callee(array, *read_scalars(args))
    if getattr(callee, "__name__", None) == "astype":
        return functools.partial(converted, callee.__self__)
    if isinstance(callee, np.ufunc) and callee is not np.matmul:
        return element_wise(functools.partial(_numpy, callee))
    if isinstance(callee, type) and issubclass(callee, np.generic):
        return lambda value: converted(value, callee)
    if callee in NUMPY_TWINS or callee in COMPLEX_TWINS or callee in (math.gamma, math.lgamma):
        return functools.partial(_without_raising, callee)
    changed = _CHANGED.get(callee, callee)
    return lambda *args, **keywords: read_scalars(changed(*read_scalars(args), **keywords))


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
        items = tuple(args[0]) if len(args) == 1 else args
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
    np.where: element_wise(_where),
    np.array: converted,
    np.empty: np.zeros,
    np.empty_like: np.zeros_like,
    np.full: lambda shape, fill_value, dtype=None: np.full(shape, converted(fill_value, dtype)),
    sum: lambda items, start=0: functools.reduce(operator(np.add), items, start),
}
