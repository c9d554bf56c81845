"""The built-in, `math`, `cmath` and NumPy functions that kernels may call."""

from __future__ import annotations

import cmath
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.compiler.intrinsics.fma import fma
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import LIBRARY_FUNCTIONS, call, cast, check_signed, integer, operator, part, select
from towpath.compiler.ir.types import BOOL, C_NAMES, COMPLEX, FLOAT, INT, UINT, UINT64, Scalar, promote
from towpath.compiler.ir.values import Unsupported, Value, is_huge

Rule = Callable[..., Value]

# The `math` and `cmath` functions that NumPy has too, which says what they give where Python raises.
NUMPY_EQUIVALENTS: dict[Any, np.ufunc] = {
    getattr(math, c_name): getattr(np, name)
    for name, c_name in LIBRARY_FUNCTIONS.items()
    if hasattr(np, name) and hasattr(math, c_name) and name not in ("floor", "ceil", "trunc")
}
NUMPY_EQUIVALENTS |= {
    getattr(math, name): getattr(np, name) for name in ("isnan", "isinf", "isfinite", "degrees", "radians")
}
COMPLEX_EQUIVALENTS: dict[Any, np.ufunc] = {
    getattr(cmath, name.replace("arc", "a")): getattr(np, name)
    for name in "sqrt exp log log10 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh".split()
}
COMPLEX_EQUIVALENTS |= {getattr(cmath, name): getattr(np, name) for name in ("isnan", "isinf", "isfinite")}


def rule_for(function: Any, count: int) -> Rule:
    """Finds the function that lowers a call of `function` with `count` numbers."""
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(function, np.ufunc):
        return functools.partial(call, function)
    rule = next((rule for known, rule in _RULES.items() if known is function), None)
    if function is divmod:
        raise Unsupported("divmod takes two numbers.")
    if rule is None:
        raise Unsupported(
            f"'{name}' cannot be called in a kernel.\n"
            "Kernels call plain Python functions, and math and NumPy functions of numbers."
        )
    try:
        inspect.signature(rule).bind(*range(count))
    except TypeError:
        raise Unsupported(f"{name} with {count} arguments is not available in kernels.") from None
    return rule


def _conversion(to: Scalar) -> Rule:
    return lambda value: cast(value, to)


def _python_math(ufunc: np.ufunc, working: Scalar) -> Rule:
    return lambda *args: operator(ufunc, *(cast(arg, working) for arg in args))


def _special(name: str) -> Rule:
    return lambda value: ir.Apply(name, (cast(value, FLOAT),), FLOAT)


def _to_int(rounding: np.ufunc) -> Rule:
    return lambda value: _int(call(rounding, value) if value.type.kind == "f" else value)


def _int(value: ir.Expr) -> ir.Expr:
    return value if is_huge(value) else cast(value, UINT if value.type.dtype == UINT.dtype else INT)


def _comparable(*values: ir.Expr) -> tuple[Scalar, list[ir.Expr]]:
    """The values' common type, and the values in one type in which no Python int has wrapped."""
    result = functools.reduce(promote, (value.type for value in values))
    if result.kind == "c":
        raise Unsupported("complex numbers have no order. Compare their abs() or .real.")
    if result.is_integer and result != UINT64:
        check_signed(*values)
    narrow = result.is_integer and result.dtype.itemsize < 8 and any(value.type == INT for value in values)

    def comparable(value: ir.Expr) -> ir.Expr:
        if result == UINT64 and value.type == INT:
            value = integer(max(value.value, 0)) if isinstance(value, ir.Const) else call(np.maximum, value, integer(0))
        return cast(value, INT if narrow else result)

    return result, [comparable(value) for value in values]


def _complex(real: ir.Expr, imag: ir.Expr | None = None) -> ir.Expr:
    if imag is None:
        return cast(real, COMPLEX)
    return ir.Apply("complex", (cast(real, FLOAT), cast(imag, FLOAT)), COMPLEX)


def _log(value: ir.Expr, base: ir.Expr | None = None) -> ir.Expr:
    natural = operator(np.log, cast(value, FLOAT))
    return natural if base is None else operator(np.divide, natural, _log(base))


def _hypot(first: ir.Expr, *rest: ir.Expr) -> ir.Expr:
    start = operator(np.fabs, cast(first, FLOAT))
    return functools.reduce(lambda total, side: operator(np.hypot, total, cast(side, FLOAT)), rest, start)


def _gcd(first: ir.Expr, second: ir.Expr) -> ir.Expr:
    if first.type.kind in "fc" or second.type.kind in "fc":
        raise Unsupported("gcd takes integers.")
    check_signed(first, second)
    sizes = (
        operand if operand.type.kind == "u" else operator(np.absolute, cast(operand, INT))
        for operand in (first, second)
    )
    return cast(call(np.gcd, *(cast(size, UINT64) for size in sizes)), INT)


def _strong(value: ir.Expr) -> ir.Expr:
    return cast(value, Scalar(value.type.dtype))


def _where(test: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> ir.Expr:
    return select(test, if_true, if_false, Scalar(promote(if_true.type, if_false.type).dtype))


def _clip(value: ir.Expr, low: ir.Expr, high: ir.Expr) -> ir.Expr:
    result, (value, low, high) = _comparable(_strong(value), low, high)
    return cast(call(np.minimum, call(np.maximum, value, low), high), result)


def _fma(a: ir.Expr, b: ir.Expr, c: ir.Expr) -> ir.Expr:
    plain = operator(np.add, operator(np.multiply, a, b), c)
    if plain.type.kind == "c":
        raise Unsupported("fma takes real numbers. Write a * b + c.")
    if plain.type.kind != "f":
        return plain
    return ir.Apply("fma", tuple(cast(arg, plain.type) for arg in (a, b, c)), plain.type)


def _angle(value: ir.Expr) -> ir.Expr:
    return call(np.arctan2, part("imag", value) if value.type.kind == "c" else integer(0), _strong(part("real", value)))


_RULES: dict[Any, Rule] = {
    **{dtype.type: _conversion(Scalar(dtype)) for dtype in C_NAMES},
    **{function: _python_math(ufunc, FLOAT) for function, ufunc in NUMPY_EQUIVALENTS.items()},
    **{function: _python_math(ufunc, COMPLEX) for function, ufunc in COMPLEX_EQUIVALENTS.items()},
    **{getattr(math, name): _special(name) for name in ("erf", "erfc", "gamma", "lgamma")},
    **{getattr(math, name): _to_int(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    math.log: _log,
    math.hypot: _hypot,
    math.gcd: _gcd,
    cmath.phase: lambda value: cast(_angle(cast(value, COMPLEX)), FLOAT),
    bool: lambda value: cast(value, BOOL),
    int: _int,
    float: lambda value: cast(value, FLOAT),
    complex: _complex,
    round: _to_int(np.rint),
    abs: lambda value: operator(np.absolute, value),
    fma: _fma,
    np.real: lambda value: part("real", value),
    np.imag: lambda value: part("imag", value),
    np.angle: _angle,
    np.where: _where,
    np.clip: _clip,
    np.round: lambda x: _strong(x) if x.type.is_integer else call(np.rint, x),
}
