"""Builds typed expressions with NumPy 2's meaning. NumPy itself chooses each operation's dtypes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import nodes as ir
from . import special
from .types import BOOL, C_NAMES, COMPLEX, FLOAT, HALF, INT, SINGLE, UINT, UINT64, DType, Scalar, convert, fits
from .values import Unsupported, is_huge

EXACT_IN_FLOAT = 2**53  # No integer up to this size is rounded.
COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor"}
# Wrapping an operand of these first would change even a result that fits: `n % 2**63`.
NOT_MODULAR = set("floor_divide remainder fmod left_shift right_shift power gcd lcm minimum maximum fmin fmax".split())

# NumPy's name and the C library's, for the functions that the library has.
_SAME_IN_C = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc rint "
    "fabs fmod hypot copysign nextafter erf erfc lgamma"
)
LIBRARY_FUNCTIONS = {
    **{name: name for name in _SAME_IN_C.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "absolute": "fabs",
    "power": "pow",
    "gamma": "tgamma",
}
_FOR_ALL = COMPARISONS | {"add", "subtract", "multiply", "negative", "absolute", "power", "sign", "minimum", "maximum"}
_FOR_REALS = _FOR_ALL | {"floor_divide", "remainder", "fmod"}
_FOR_INTEGERS = _FOR_REALS | BITWISE | {"invert", "left_shift", "right_shift", "gcd", "lcm", "bitwise_count"}
_CLASSIFIERS = {"isnan", "isinf", "isfinite"}
_FOR_INEXACT = _CLASSIFIERS | set(
    "divide fmin fmax rint sqrt exp exp2 expm1 log log2 log10 log1p "
    "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh".split()
)
_FOR_FLOATS = {*LIBRARY_FUNCTIONS, "signbit", "logaddexp", "logaddexp2", "heaviside", "ldexp", "spacing"}
_PRIMITIVES = {
    "b": COMPARISONS | BITWISE,
    "i": _FOR_INTEGERS,
    "u": _FOR_INTEGERS,
    "f": _FOR_REALS | _FOR_INEXACT | _FOR_FLOATS,
    "c": _FOR_ALL | _FOR_INEXACT | {"conjugate", "reciprocal"},
}
_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "fmax", "logical_or"), "bitwise_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "logical_and"), "bitwise_and"),
    "logical_xor": "bitwise_xor",
}
_UNCHANGED = {"positive": "biufc", "conjugate": "biuf", "absolute": "bu"}
_UNCHANGED |= dict.fromkeys(("floor", "ceil", "trunc"), "biu")
_SCALINGS = {"deg2rad": math.pi / 180, "radians": math.pi / 180}
_SCALINGS |= {"rad2deg": 180 / math.pi, "degrees": 180 / math.pi}
_MULTIPLIED_POWERS = (2, 3, 4)


def integer(value: int) -> ir.Const:
    return ir.Const(value, INT)


def cast(value: ir.Expr, to: Scalar) -> ir.Expr:
    if value.type.kind == "c" and to.kind not in "bc":
        raise Unsupported(f"a complex number cannot become {to}. Take its .real, or its abs().")
    if isinstance(value, ir.Const):
        if value.type == INT and not -(2**63) <= value.value < 2 ** (64 if to.is_integer else 1023):
            raise Unsupported(f"{value.value:#x} does not fit in 64 bits. Write it as a float, or work in np.uint64.")
        return ir.Const(convert(value.value, to.dtype).item(), to)
    return value if value.type == to else ir.Apply("cast", (value,), to)


def beyond_half(value: ir.Expr) -> ir.Expr:
    """A float16 as the float32 in which NumPy works on it. Other numbers are unchanged."""
    return cast(value, SINGLE) if value.type == HALF else value


def check_signed(*values: ir.Expr) -> None:
    """Refuses a literal that would turn negative where its sign matters: `n % 2**63`."""
    for value in values:
        if isinstance(value, ir.Const) and value.type == INT and value.value >= 2**63:
            raise Unsupported(f"{value.value:#x} does not fit in an int of 64 bits. Work in np.uint64, or use &.")


def truth(value: ir.Expr) -> ir.Expr:
    return cast(value, BOOL)


def negate(test: ir.Expr) -> ir.Expr:
    """Python's `not`."""
    test = truth(test)
    return ir.Const(not test.value, BOOL) if isinstance(test, ir.Const) else ir.Apply("not", (test,), BOOL)


def select(test: ir.Expr, if_true: ir.Expr, if_false: ir.Expr, result: Scalar) -> ir.Expr:
    return ir.Apply("select", (truth(test), cast(if_true, result), cast(if_false, result)), result)


def part(name: str, value: ir.Expr) -> ir.Expr:
    """A number's "real" or "imag"."""
    if value.type.kind == "c":
        return ir.Apply(name, (value,), value.type.real)
    value = cast(value, INT) if value.type == BOOL else value
    return value if name == "real" else cast(integer(0), value.type)


def astype(value: ir.Expr, dtype: DType) -> ir.Expr:
    """Converts as `ndarray.astype` does: unlike `cast`, it drops the imaginary part for a real dtype."""
    return cast(value if dtype.kind in "bc" else part("real", value), Scalar(dtype))


def row_major_position(dimensions: Sequence[ir.Dimension]) -> ir.Expr:
    """The current iteration's number, counting from 0 in row-major order."""
    position: ir.Expr = dimensions[0].counter
    for dimension in dimensions[1:]:
        position = operator(np.add, operator(np.multiply, position, dimension.length), dimension.counter)
    return position


def operator(ufunc: np.ufunc, *args: ir.Expr) -> ir.Expr:
    """A Python operator. On Python numbers alone it gives a Python number."""
    if [arg.type for arg in args] == [COMPLEX, Scalar(FLOAT.dtype)]:
        args = (args[0], cast(args[1], FLOAT))  # Python's complex takes an np.float64 for a float.
    if not all(arg.type.weak for arg in args):
        return call(ufunc, *args)
    if ufunc.__name__ in COMPARISONS - {"equal", "not_equal"} and any(arg.type.kind == "c" for arg in args):
        raise Unsupported("Python's complex numbers have no order. Compare their abs() or .real.")
    if ufunc.__name__ not in BITWISE:
        args = tuple(cast(arg, INT) if arg.type == BOOL else arg for arg in args)
    if ufunc is np.divide and args[0].type == INT == args[1].type:
        return _quotient(*args)
    result = call(ufunc, *args)
    return cast(result, Scalar(result.type.dtype, weak=True))


def _quotient(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Python's `/` of ints, which rounds once however large they are."""
    if isinstance(a, ir.Const) and isinstance(b, ir.Const) and b.value and abs(a.value) < 2**1023:
        return ir.Const(a.value / b.value, FLOAT)
    only_scales = isinstance(b, ir.Const) and b.value.bit_count() == 1
    if only_scales or is_huge(a) or is_huge(b):
        return rounded_quotient(a, b)
    return ir.Apply("quotient", (a, b), FLOAT)


def rounded_quotient(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Divides two ints as floats. This equals Python's `/` for operands up to `EXACT_IN_FLOAT`."""
    return ir.Apply("divide", (cast(a, FLOAT), cast(b, FLOAT)), FLOAT)


def call(ufunc: np.ufunc, *args: ir.Expr) -> ir.Expr:
    """Applies a ufunc of NumPy or `scipy.special`, with NumPy's type promotion."""
    name = ufunc.__name__
    if len(args) == ufunc.nin and special.is_special(ufunc):
        return _special(ufunc, args)
    if len(args) != ufunc.nin or ufunc.nout != 1 or getattr(np, name, None) is not ufunc:
        raise Unsupported(f"{name} with {len(args)} arguments is not available in kernels.")
    if name in COMPARISONS and all(arg.type.is_integer for arg in args):
        return _compare_integers(name, *args)
    if name in COMPARISONS and {arg.type for arg in args} == {INT, FLOAT} and not any(map(_is_small, args)):
        return _compare_int_with_float(name, *args)
    if name.startswith("logical_"):
        args = tuple(cast(arg, Scalar(BOOL.dtype)) for arg in args)
    *inner, result = working_dtypes(ufunc, args)
    if name in NOT_MODULAR and result.kind in "iu" and result != UINT64.dtype:
        check_signed(*args)
    is_of_two = name == "power" and isinstance(args[0], ir.Const) and args[0].value == 2
    if is_of_two and result == FLOAT.dtype and args[1].type.kind == "i":  # A GPU's `pow` can be an ulp off.
        return ir.Apply("power_of_two", (cast(args[1], INT),), Scalar(result))
    typed = tuple(cast(arg, Scalar(dtype)) for arg, dtype in zip(args, inner, strict=True))
    found = _rewrite(name, typed, Scalar(result))
    if found is None:
        raise Unsupported(f"{name} of {_listed(args)} is not available in kernels.")
    return found


def _special(ufunc: np.ufunc, args: Sequence[ir.Expr]) -> ir.Expr:
    name = ufunc.__name__
    if any(arg.type.kind == "c" for arg in args):
        raise Unsupported(f"{name} is available in kernels only for real numbers.")
    if special.takes_order(ufunc) and not args[0].type.is_integer:
        raise Unsupported(f"{name} is available in kernels only for an order of an integer type. Write {name}(2, x).")
    *inner, result = map(Scalar, working_dtypes(ufunc, args))
    typed, one = [cast(arg, to) for arg, to in zip(args, inner, strict=True)], ir.Const(1.0, FLOAT)
    if name == "expit":
        return call(np.divide, one, call(np.add, one, call(np.exp, call(np.negative, typed[0]))))
    if name == "ndtr":
        tail = ir.Apply("erfc", (call(np.multiply, typed[0], ir.Const(-math.sqrt(0.5), FLOAT)),), result)
        return call(np.multiply, tail, ir.Const(0.5, FLOAT))
    working = result if name in special.IN_OWN_PRECISION else FLOAT
    return cast(ir.Apply(name, tuple(cast(arg, working) for arg in typed), working), result)


def working_dtypes(ufunc: np.ufunc, args: Sequence[ir.Expr]) -> tuple[DType, ...]:
    """The dtypes to which NumPy converts the operands, followed by the result's dtype."""
    name, all_weak = ufunc.__name__, all(arg.type.weak for arg in args)
    types = (INT if arg.type == UINT else arg.type for arg in args)
    operands: list[Any] = [
        scalar.python if scalar.weak and scalar != BOOL and not all_weak else scalar.dtype for scalar in types
    ]
    try:
        dtypes: tuple[DType, ...] = ufunc.resolve_dtypes((*operands, None))
    except TypeError:
        raise Unsupported(f"NumPy has no {name} for {_listed(args)}. Convert the number first.") from None
    if any(dtype not in C_NAMES for dtype in dtypes):
        raise Unsupported(f"{name} of {_listed(args)} works in {dtypes[0]}, which kernels lack. Convert the number.")
    if HALF.dtype in dtypes and all(arg.type != HALF for arg in args):
        raise Unsupported(
            f"NumPy works out {name} of {_listed(args)} in float16, to three digits.\n"
            "Apply np.float32 first, or np.float16 if that is meant."
        )
    return dtypes


def _listed(args: Sequence[ir.Expr]) -> str:
    return " and ".join(str(arg.type) for arg in args)


def _rewrite(name: str, args: tuple[ir.Expr, ...], result: Scalar) -> ir.Expr | None:
    """The function in terms of the operations that generated code has."""
    first = args[0]
    kind = first.type.kind
    if kind in _UNCHANGED.get(name, ""):
        return first
    if kind == "b":
        if name in ("invert", "logical_not"):
            return cast(negate(first), result)
        name = _ON_BOOLS.get(name, name)
    if kind in "biu" and name in _CLASSIFIERS:
        return ir.Const(name == "isfinite", result)
    if kind in "iu":
        name = {"fmin": "minimum", "fmax": "maximum"}.get(name, name)
    if name in _SCALINGS:
        return cast(call(np.multiply, beyond_half(first), ir.Const(_SCALINGS[name], FLOAT)), result)
    if name == "square":
        return ir.Apply("square", args, result)
    if name == "reciprocal" and kind == "u":
        return cast(call(np.equal, first, integer(1)), result)
    if name == "reciprocal" and kind != "c":
        return cast(call(np.divide, ir.Const(1.0, FLOAT), first), result)
    if name == "float_power":
        name = "power"
    if name == "power" and kind == "f" and isinstance(args[1], ir.Const) and args[1].value in _MULTIPLIED_POWERS:
        return ir.Apply("small_power", (first, integer(int(args[1].value))), result)
    return ir.Apply(name, args, result) if name in _PRIMITIVES[kind] else None


def _compare_integers(name: str, *args: ir.Expr) -> ir.Expr:
    """Compares integers by value, whatever their widths and signs."""

    def widened(arg: ir.Expr) -> ir.Expr:
        large = isinstance(arg, ir.Const) and arg.value >= 2**63
        return cast(arg, UINT64 if large or arg.type.dtype == UINT64.dtype else INT)

    left, right = args
    if isinstance(left, ir.Const) and isinstance(right, ir.Const):
        # So that `if x.ndim == 1` compiles one side only.
        return ir.Const(bool(getattr(np, name)(left.value, right.value, dtype=object)), Scalar(BOOL.dtype))
    if left.type != right.type or isinstance(left, ir.Const) or isinstance(right, ir.Const):
        left, right = widened(left), widened(right)
    if left.type != right.type:
        order = ir.Apply("order", (left, right) if left.type == UINT64 else (right, left), INT)
        left, right = (order, integer(0)) if left.type == UINT64 else (integer(0), order)
    return ir.Apply(name, (left, right), Scalar(BOOL.dtype))


def _is_small(value: ir.Expr) -> bool:
    return isinstance(value, ir.Const) and abs(value.value) < EXACT_IN_FLOAT


def _compare_int_with_float(name: str, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """Compares by exact value, as Python does. NumPy would round the int first."""
    whole, other = (left, right) if left.type == INT else (right, left)
    zero = ir.Const(0.0, FLOAT)
    if isinstance(whole, ir.Const) and not fits(whole.value, INT.dtype):
        sides = cast(left, FLOAT), cast(right, FLOAT)
    else:
        order = ir.Apply("order", (whole, other), FLOAT)
        sides = (order, zero) if whole is left else (zero, order)
    return ir.Apply(name, sides, Scalar(BOOL.dtype))
