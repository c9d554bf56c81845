"""The built-in, `math`, `cmath` and NumPy functions that kernels may call."""

from __future__ import annotations

import cmath
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import ir
from .arithmetic import LIBRARY_FUNCTIONS, call, cast, operator, part, select
from .types import BOOL, C_NAMES, COMPLEX, FLOAT, INT, Scalar, promote
from .values import Unsupported, Value

Rule = Callable[..., Value]

# The `math` and `cmath` functions that NumPy has too, which says what they give where Python raises.
NUMPY_TWINS: dict[Any, np.ufunc] = {
    getattr(math, c_name): getattr(np, name)
    for name, c_name in LIBRARY_FUNCTIONS.items()
    if hasattr(np, name) and hasattr(math, c_name) and name not in ("floor", "ceil", "trunc", "fmin", "fmax")
}
NUMPY_TWINS |= {getattr(math, name): getattr(np, name) for name in ("isnan", "isinf", "isfinite", "degrees", "radians")}
COMPLEX_TWINS: dict[Any, np.ufunc] = {
    getattr(cmath, name): getattr(np, name)
    for name in ["sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "isnan", "isinf", "isfinite"]
}


def apply(function: Any, args: list[ir.Expr]) -> Value:
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(function, np.ufunc):
        return call(function, *args)
    rule = _conversion(function) or next((rule for known, rule in _RULES.items() if known is function), None)
    if rule is None:
        raise Unsupported(
            f"'{name}' cannot be called in a kernel.\n"
            "Kernels call plain Python functions, and math and NumPy functions of numbers."
        )
    try:
        inspect.signature(rule).bind(*args)
    except TypeError:
        raise Unsupported(f"{name} with {len(args)} arguments is not available in kernels.") from None
    return rule(*args)


def _conversion(function: Any) -> Rule | None:
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        dtype = next((each for each in C_NAMES if each.type is function), None)
        if dtype is not None:
            return lambda value: cast(value, Scalar(dtype))
    return None


def _python_math(ufunc: np.ufunc, working: Scalar) -> Rule:
    return lambda *args: operator(ufunc, *(cast(arg, working) for arg in args))


def _special(name: str) -> Rule:
    return lambda value: ir.Apply(name, (cast(value, FLOAT),), FLOAT)


def _to_int(rounding: np.ufunc) -> Rule:
    return lambda value: cast(call(rounding, value) if value.type.kind == "f" else value, INT)


def _extreme(replaces: np.ufunc) -> Rule:
    """Python's min and max keep the earlier value unless the later one beats it."""

    def choose(best: ir.Expr, value: ir.Expr) -> ir.Expr:
        result = promote(best.type, value.type)
        if result.kind == "c":
            raise Unsupported("complex numbers have no order. Compare their abs() or .real.")
        return ir.Apply(f"first_unless_{replaces.__name__}", (cast(best, result), cast(value, result)), result)

    return lambda first, *rest: functools.reduce(choose, rest, first)


def _complex(real: ir.Expr, imag: ir.Expr | None = None) -> ir.Expr:
    if imag is None:
        return cast(real, COMPLEX)
    return ir.Apply("complex", (cast(real, FLOAT), cast(imag, FLOAT)), COMPLEX)


def _log(value: ir.Expr, base: ir.Expr | None = None) -> ir.Expr:
    natural = operator(np.log, cast(value, FLOAT))
    return natural if base is None else operator(np.divide, natural, _log(base))


def _hypot(first: ir.Expr, *rest: ir.Expr) -> ir.Expr:
    start = operator(np.fabs, cast(first, FLOAT))
    return functools.reduce(lambda total, each: operator(np.hypot, total, cast(each, FLOAT)), rest, start)


def _gcd(first: ir.Expr, second: ir.Expr) -> ir.Expr:
    if not (first.type.is_integer and second.type.is_integer):
        raise Unsupported("gcd takes integers.")
    return operator(np.gcd, cast(first, INT), cast(second, INT))


def _where(test: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> ir.Expr:
    return select(test, if_true, if_false, Scalar(promote(if_true.type, if_false.type).dtype))


def _clip(value: ir.Expr, low: ir.Expr, high: ir.Expr) -> ir.Expr:
    value = cast(value, Scalar(value.type.dtype))
    result = promote(promote(value.type, low.type), high.type)
    # A Python int beyond the type's range bounds nothing, so it must not wrap.
    working = INT if result.is_integer and result.dtype.itemsize < 8 else result
    value, low, high = (cast(each, working) for each in (value, low, high))
    return cast(call(np.minimum, call(np.maximum, value, low), high), result)


def _angle(value: ir.Expr) -> ir.Expr:
    return call(np.arctan2, part("imag", value), part("real", value))


_RULES: dict[Any, Rule] = {
    **{function: _python_math(ufunc, FLOAT) for function, ufunc in NUMPY_TWINS.items()},
    **{function: _python_math(ufunc, COMPLEX) for function, ufunc in COMPLEX_TWINS.items()},
    **{getattr(math, name): _special(name) for name in ("erf", "erfc", "gamma", "lgamma")},
    **{getattr(math, name): _to_int(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    math.log: _log,
    math.hypot: _hypot,
    math.gcd: _gcd,
    cmath.phase: lambda value: cast(_angle(cast(value, COMPLEX)), FLOAT),
    bool: lambda value: cast(value, BOOL),
    int: lambda value: cast(value, INT),
    float: lambda value: cast(value, FLOAT),
    complex: _complex,
    round: _to_int(np.rint),
    abs: lambda value: operator(np.absolute, value),
    pow: lambda base, exponent: operator(np.power, base, exponent),
    divmod: lambda a, b: (operator(np.floor_divide, a, b), operator(np.remainder, a, b)),
    min: _extreme(np.less),
    max: _extreme(np.greater),
    np.real: lambda value: part("real", value),
    np.imag: lambda value: part("imag", value),
    np.angle: _angle,
    np.where: _where,
    np.clip: _clip,
    np.round: lambda x: cast(x, Scalar(x.type.dtype)) if x.type.is_integer else call(np.rint, x),
}
