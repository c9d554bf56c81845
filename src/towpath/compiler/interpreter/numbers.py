"""Arithmetic for interpreted kernels: Python's and NumPy's, except that ints have 64 bits and floats never raise."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.compiler.frontend.functions import COMPLEX_EQUIVALENTS, NUMPY_EQUIVALENTS
from towpath.compiler.frontend.inputs import numpy_equivalent
from towpath.compiler.frontend.syntax.atomic_calls import STORING_ATOMICS
from towpath.compiler.intrinsics import atomics, small_matrices, standard_values
from towpath.compiler.intrinsics.fma import fma
from towpath.compiler.ir.arithmetic import BITWISE, COMPARISONS
from towpath.compiler.ir.types import INT, UINT, Scalar, convert, is_unsigned_literal, promote, type_of
from towpath.compiler.ir.unsigned import OVERFLOWING


class Unsigned(int):
    """An int that compiled code keeps in a uint64, so that results computed from it wrap at 2⁶⁴ and not at 2⁶³."""


def plain(value: Any) -> Any:
    """Replaces `Unsigned` ints by ordinary ones, since NumPy would not treat a subclass as a Python number."""
    if type(value) in (tuple, list):
        return type(value)(map(plain, value))
    return int(value) if isinstance(value, Unsigned) else value


def read_scalars(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(read_scalars, value))
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def as_type(value: Any, scalar: Scalar) -> Any:
    converted = convert(read_scalars(value), scalar.dtype)
    return Unsigned(converted) if scalar == UINT else converted.item() if scalar.weak else converted


def _type(value: Any) -> Scalar:
    found = type_of(value)
    assert found is not None, "the compiler admits only numbers here"
    return found


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0


def element_wise(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of numbers that also takes arrays, beside which Python's numbers stay weak."""

    def apply(*args: Any) -> Any:
        args = tuple(np.array(plain(arg)) if isinstance(arg, tuple | list) else arg for arg in args)
        if not any(map(_is_array, args)):
            return function(*args)
        shape = np.broadcast_shapes(*(arg.shape for arg in args if _is_array(arg)))
        args = tuple(np.broadcast_to(arg, shape) if _is_array(arg) else arg for arg in args)
        items = [function(*(arg[at] if _is_array(arg) else arg for arg in args)) for at in np.ndindex(shape)]
        return np.array(items).reshape(shape)

    return apply


def converted(values: Any, dtype: Any) -> Any:
    """Converts as `astype` does, but a float that is out of range gives the integer that compiled code gives."""
    if _is_array(values := read_scalars(values)):
        return np.array([converted(item, dtype) for item in values])
    return convert(values, np.dtype(dtype))


def as_term(value: Any, dtype: Any) -> Any:
    """Converts a term of a reduction. An unsigned int that would turn negative in an int64 raises."""
    is_unsigned = isinstance(value, int) and is_unsigned_literal(value)
    return np.int64(int(value)) if is_unsigned and dtype == np.int64 else converted(value, dtype)


def _storable(values: Any, dtype: Any) -> Any:
    """Prepares values for storing in an array: converts those that wrap, and leaves NumPy to check the rest."""
    if isinstance(values := read_scalars(values), tuple | list):
        return [_storable(item, dtype) for item in values]
    if isinstance(values, Unsigned):
        return int(values)
    dtype = np.dtype(dtype)
    wraps = _is_array(values) or (dtype.kind == "u" and not _type(values).weak)
    return converted(values, dtype) if wraps or (type(values) is int and dtype.itemsize == 8) else values


def _array(values: Any, dtype: Any = None) -> Any:
    return np.array(values) if dtype is None else np.array(_storable(values, dtype), dtype)


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if dtype is None:
        return np.full(shape, fill_value)
    is_int = type(fill_value) in (int, Unsigned)
    return np.full(shape, _of_type(np.dtype(dtype).type, fill_value) if is_int else converted(fill_value, dtype))


def _of_type(scalar_type: Any, value: Any) -> Any:
    """Calls a NumPy scalar type, as in `np.uint8(value)`."""
    value = read_scalars(value)
    is_python = not _is_array(value) and _type(value).weak
    return scalar_type(_storable(value, scalar_type)) if is_python else converted(value, scalar_type)


def _numpy(ufunc: np.ufunc, *args: Any) -> Any:
    args = read_scalars(args)
    common, name = functools.reduce(promote, map(_type, args)), ufunc.__name__
    has_64_bits = common.weak or (common.is_integer and common.dtype.itemsize == 8)
    if has_64_bits and name not in COMPARISONS and not name.startswith("logical"):
        # NumPy refuses a Python int that does not fit, where kernels keep its bits.
        dtypes = [_type(arg).dtype if ufunc is np.ldexp else common.dtype for arg in args]
        working = zip(args, ufunc.resolve_dtypes((*dtypes, None)), strict=False)
        args = tuple(dtype.type(int(arg)) if type(arg) is Unsigned else convert(arg, dtype) for arg, dtype in working)
    if ufunc is np.reciprocal and common.is_integer and args[0] == 0:
        return convert(math.inf if common.kind == "i" else 0, common.dtype)
    return standard_values.evaluate(ufunc, *plain(args))


def operator(ufunc: np.ufunc) -> Callable[..., Any]:
    def operate(*args: Any) -> Any:
        args = read_scalars(args)
        if type(args[0]) is complex and isinstance(args[-1], np.float64):
            args = (args[0], float(args[1]))
        if not all(_type(arg).weak for arg in args):
            return _numpy(ufunc, *args)
        if all(isinstance(arg, int) for arg in args) and _is_unsigned(ufunc, args):
            return _on_unsigned(ufunc, *args)
        args = plain(args)
        if ufunc.__name__ not in BITWISE:
            args = tuple(int(arg) if isinstance(arg, bool) else arg for arg in args)
        if any(type(arg) is int and not -(2**63) <= arg < 2**64 for arg in args):
            args = tuple(map(float, args))  # Only a literal is so large, and only where it stands for a float.
        if ufunc in _ON_INTS and all(type(arg) is int for arg in args):
            return as_type(_ON_INTS[ufunc](*args), INT)
        if ufunc is np.divide and all(type(arg) is int for arg in args):
            return args[0] / args[1]
        return _numpy(ufunc, *args).item()

    on_elements = element_wise(operate)

    def apply(*args: Any) -> Any:
        if any(isinstance(arg, tuple | list) for arg in args) and not any(map(_is_array, args)):
            left, right = (int(arg) if isinstance(arg, np.ndarray | np.integer) else arg for arg in args)
            return left + right if ufunc is np.add else left * right
        return on_elements(*args)

    return apply


def _is_unsigned(ufunc: np.ufunc, args: tuple[Any, ...]) -> bool:
    has_literal = any(map(is_unsigned_literal, args)) and ufunc not in OVERFLOWING
    return has_literal or Unsigned in map(type, args) or (ufunc is np.remainder and args[1] == 2**64)


def _on_unsigned(ufunc: np.ufunc, *args: int) -> Any:
    if ufunc is np.power:
        if args[1] < 0:
            raise ValueError("an integer is raised to a negative power. Make the base a float, as in 10.0 ** e.")
        return as_type(pow(args[0], args[1], 2**64), INT if args[0] < 0 and args[1] % 2 else UINT)
    result = _ON_INTS[ufunc](*args) if ufunc in _ON_INTS else ufunc(*args, dtype=object)
    if ufunc is np.divide:
        return result
    has_signed_divisor = ufunc is np.remainder and type(args[1]) is not Unsigned and args[1] < 2**63
    return as_type(result, INT if result < 0 or has_signed_divisor or ufunc is np.negative else UINT)


# Python's own operators, where NumPy's would not raise.
_ON_INTS: dict[np.ufunc, Callable[[int, int], int]] = {
    np.floor_divide: lambda a, b: a // b,
    np.remainder: lambda a, b: a % b,
    np.left_shift: lambda a, b: a << min(b, 64),
    np.right_shift: lambda a, b: a >> b,
}


def in_place(operate: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """Turns an operator into its augmented assignment, such as `+=`."""

    def update(old: Any, other: Any) -> Any:
        if isinstance(old, list):
            old += other
            return old
        new = operate(old, other)
        if not _is_array(old):
            return new
        Indexed(old)[...] = new
        return old

    return update


def negative_power(base: Any, exponent: Any) -> Any:
    """`2 ** -k` is a float if the exponent is negative, as in Python."""
    is_fraction = all(isinstance(operand, int) for operand in (base, exponent)) and exponent < 0
    return operator(np.power)(float(base) if is_fraction else base, exponent)


class Indexed:
    """An array or a tuple, whose items are read and stored as compiled code does it."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        try:
            return self._items[index]
        except OverflowError as error:  # NumPy's complaint about an index beyond 2⁶³
            raise IndexError(str(error)) from None

    def __setitem__(self, index: Any, value: Any) -> None:
        self[index]  # A bad index comes first.
        self._items[index] = _storable(value, self._items.dtype) if isinstance(self._items, np.ndarray) else value


class ByValue(tuple[Any, ...]):
    """A tuple in which NaN is never found. Python finds it by identity, which numbers in kernels lack."""

    def __contains__(self, wanted: object) -> bool:
        return any(wanted == item for item in plain(tuple(self)))


def by_value(container: Any) -> Any:
    return ByValue(container) if isinstance(container, tuple | list) else container


class Field:
    """An attribute as the target of an augmented assignment. What has changed in place is not assigned again."""

    def __init__(self, read: Callable[[Any, str], Any], name: str, owner: Any) -> None:
        self.old, self._owner, self._name = read(owner, name), owner, name

    def store(self, value: Any) -> None:
        if value is not self.old:
            setattr(self._owner, self._name, value)


class Element:
    """The target of an augmented assignment, read before the right-hand side is evaluated."""

    def __init__(self, array: np.ndarray[Any, Any], index: Any) -> None:
        self.old = Indexed(array)[index]
        self.store = functools.partial(Indexed(array).__setitem__, index)


def function(callee: Any) -> Callable[..., Any]:
    """The interpreter's version of a built-in, `math` or NumPy function."""
    callee = numpy_equivalent(callee) or callee
    if callee in STORING_ATOMICS:
        return lambda array, index, value: callee(array, read_scalars(index), _array([value], array.dtype)[0])
    if callee in atomics.KINDS:
        return lambda array, *args: callee(array, *plain(read_scalars(args)))
    if getattr(callee, "__name__", None) == "astype":
        return functools.partial(converted, callee.__self__)
    if getattr(callee, "__name__", None) == "item" and isinstance(callee.__self__, np.uint64):
        return lambda: Unsigned(callee())
    if isinstance(callee, np.ufunc) and callee is not np.matmul:
        return element_wise(functools.partial(_numpy, callee))
    if isinstance(callee, type) and issubclass(callee, np.generic):
        return functools.partial(_of_type, callee)
    if callee in NUMPY_EQUIVALENTS or callee in COMPLEX_EQUIVALENTS or callee in (math.gamma, math.lgamma):
        return functools.partial(_without_raising, callee)
    changed = _CHANGED.get(callee, callee)
    return lambda *args, **keywords: read_scalars(changed(*read_scalars(args), **keywords))


def _without_raising(callee: Any, *args: Any) -> Any:
    try:
        return callee(*args)
    except (ValueError, ArithmeticError):
        if callee in COMPLEX_EQUIVALENTS:
            return COMPLEX_EQUIVALENTS[callee](*map(complex, args)).item()
        if callee is math.log and len(args) == 2:
            return float(np.log(float(args[0])) / np.log(float(args[1])))
        if callee in NUMPY_EQUIVALENTS:
            return NUMPY_EQUIVALENTS[callee](*map(float, args)).item()
        if callee is math.lgamma:
            return math.inf
        return math.nan if args[0] <= -1 else math.copysign(math.inf, args[0])


def _to_int(rounding: np.ufunc) -> Callable[..., Any]:
    def rounded(value: Any) -> Any:
        if isinstance(value, Unsigned | np.uint64) or (isinstance(value, int) and value >= 2**63):
            return Unsigned(value)
        return int(np.int64(int(rounding(value)))) if _type(value).kind == "f" else as_type(value, INT)

    return rounded


def _where(test: Any, *sides: Any) -> Any:
    return convert(sides[0 if test else 1], promote(*map(_type, sides)).dtype)


_CHANGED: dict[Any, Callable[..., Any]] = {
    int: _to_int(np.trunc),
    round: lambda x, ndigits=None: _to_int(np.rint)(x) if ndigits is None else round(plain(x), ndigits),
    math.floor: _to_int(np.floor),
    math.ceil: _to_int(np.ceil),
    math.trunc: _to_int(np.trunc),
    math.gcd: lambda a, b: as_type(math.gcd(int(a), int(b)), INT),
    abs: operator(np.absolute),
    pow: operator(np.power),
    divmod: lambda a, b: (operator(np.floor_divide)(a, b), operator(np.remainder)(a, b)),
    fma: element_wise(fma),
    np.where: element_wise(_where),
    np.array: _array,
    np.empty: np.zeros,
    np.empty_like: np.zeros_like,
    np.full: _full,
    # NumPy's would give the vectors other signs.
    np.linalg.eigh: small_matrices.eigh,
    np.linalg.svd: small_matrices.svd,
}
