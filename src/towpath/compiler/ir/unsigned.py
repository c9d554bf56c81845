"""Python's operators on ints from 2⁶³ to 2⁶⁴ - 1, as in hashes that keep their state with `& (2**64 - 1)`.

Such an int has the type `UINT`. An operation on one works out the low 64 bits of the result and whether the result is
negative, and gives an `INT` if it is and a `UINT` if not. A later mask reads only the bits, so the sign costs nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import nodes as ir
from .arithmetic import COMPARISONS, call, cast, check_signed, integer, operator, select, truth
from .builder import Builder
from .types import BOOL, FLOAT, INT, UINT, UINT64, is_unsigned_literal
from .values import Mixed, Number, Unsupported, join, members_of

# With a literal of 64 bits and a plain int, these overflow, so the result wraps as any other does.
OVERFLOWING = (np.multiply, np.power, np.left_shift)
_FALSE = ir.Const(False, BOOL)


def applies(ufunc: np.ufunc, args: Sequence[ir.Expr]) -> bool:
    """Whether `operate` is what lowers this Python operator."""
    has_signed_dtype = any(arg.type.kind == "i" and not arg.type.weak for arg in args)
    if ufunc is np.bitwise_and and has_signed_dtype and any(map(_is_literal, args)):
        raise Unsupported(
            "this mask does not fit the signed NumPy integer that it is applied to.\n"
            "Convert that with int(), or work in np.uint64."
        )
    if not all(arg.type.weak for arg in args):
        return False
    if any(arg.type == UINT for arg in args):
        return True
    if any(arg.type.kind not in "bi" for arg in args) or ufunc.__name__ in COMPARISONS:
        return False
    is_mask = ufunc is np.remainder and args[1] == integer(2**64)
    return is_mask or (any(map(_is_literal, args)) and ufunc not in OVERFLOWING)


def operate(builder: Builder, ufunc: np.ufunc, *args: ir.Expr) -> Number:
    args = tuple(builder.hold_number(cast(arg, INT) if arg.type == BOOL else arg) for arg in args)
    a, b = args[0], args[-1]
    if len(args) == 1:
        return cast(call(ufunc, _bits(a)), INT) if ufunc in (np.negative, np.invert) else a
    if ufunc.__name__ in COMPARISONS and {a.type, b.type} == {UINT, FLOAT}:
        return _compare_with_float(ufunc, a, b)
    if not (a.type.is_integer and b.type.is_integer):
        return operator(ufunc, *(cast(arg, FLOAT) if arg.type == UINT else arg for arg in args))
    if ufunc.__name__ in COMPARISONS:
        return operator(ufunc, a, b)
    if b == integer(2**64) and ufunc in (np.remainder, np.subtract):
        return cast(_bits(a), UINT if ufunc is np.remainder else INT)
    if ufunc is np.divide:
        return _quotient(a, b)
    if ufunc in (np.floor_divide, np.remainder):
        return _divided(builder, ufunc, a, b)
    if ufunc is np.right_shift and _is_negative(a) != _FALSE:
        return operator(ufunc, a, cast(call(np.minimum, _bits(b), integer(63)), INT))
    return _signed_if(builder, _gives_negative(ufunc, a, b), call(ufunc, _bits(a), _bits(b)))


def needs_dtype(function: str) -> Unsupported:
    """The error for a function whose result's dtype would depend on an unsigned int's value."""
    return Unsupported(
        f"{function} is given an int that may be 2**63 or more. Convert it with np.uint64() or np.int64()."
    )


def _is_literal(value: ir.Expr) -> bool:
    return isinstance(value, ir.Const) and value.type == INT and is_unsigned_literal(value.value)


def _bits(value: ir.Expr) -> ir.Expr:
    return cast(value, UINT64)


def _is_negative(value: ir.Expr) -> ir.Expr:
    return _FALSE if value.type == UINT else cast(call(np.less, value, integer(0)), BOOL)


def _magnitude(value: ir.Expr) -> ir.Expr:
    return _bits(value if _is_negative(value) == _FALSE else call(np.absolute, value))


def _either_is_negative(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Whether `a` or `b` is negative. At least one of them must be unsigned."""
    return _is_negative(b) if _is_negative(a) == _FALSE else _is_negative(a)


def _both(first: ir.Expr, second: ir.Expr) -> ir.Expr:
    return _FALSE if first == _FALSE else ir.Apply("all", (first, truth(second)), BOOL)


def _gives_negative(ufunc: np.ufunc, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if ufunc is np.subtract:
        return operator(np.less, a, b)
    if ufunc is np.add:
        signed, other = (b, a) if _is_negative(a) == _FALSE else (a, b)
        return _both(_is_negative(signed), call(np.greater, _magnitude(signed), _bits(other)))
    if ufunc is np.power:
        return _both(_is_negative(a), call(np.bitwise_and, _bits(b), integer(1)))
    if ufunc in (np.left_shift, np.right_shift):
        return _is_negative(a)
    return _FALSE if ufunc is np.bitwise_and else _either_is_negative(a, b)


def _signed_if(builder: Builder, is_negative: ir.Expr, bits: ir.Expr) -> Number:
    if isinstance(is_negative, ir.Const):
        return cast(bits, INT if is_negative.value else UINT)
    bits, name = builder.hold_number(bits), f"t{builder.label()}"
    builder.emit(ir.Define(name, ((is_negative, cast(bits, INT)), (None, cast(bits, UINT))), bits))
    return Mixed(name, members_of(join(INT, UINT)))


def _divided(builder: Builder, ufunc: np.ufunc, a: ir.Expr, b: ir.Expr) -> Number:
    """`//` or `%`, which round towards minus infinity."""
    if a.type == INT and not isinstance(a, ir.Const):
        check_signed(b)  # Beside so large a modulus, the dividend has probably wrapped.
    signs_differ, divisor = _either_is_negative(a, b), _magnitude(b)
    quotient, rest = (call(function, _magnitude(a), divisor) for function in (np.floor_divide, np.remainder))
    rounds_down = _both(signs_differ, rest)
    if ufunc is np.floor_divide:
        negated = call(np.negative, call(np.add, quotient, _bits(rounds_down)))
        return _signed_if(builder, signs_differ, select(signs_differ, negated, quotient, UINT64))
    rest = select(rounds_down, call(np.subtract, divisor, rest), rest, UINT64)
    if b.type == UINT or _is_literal(b):
        return cast(rest, UINT)
    return select(_is_negative(b), call(np.negative, rest), rest, INT)


def _quotient(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """`/`, which rounds once."""
    if isinstance(b, ir.Const) and b.value.bit_count() == 1:
        return operator(np.divide, cast(a, FLOAT), cast(b, FLOAT))
    size = ir.Apply("unsigned_quotient", (_magnitude(a), _magnitude(b)), FLOAT)
    return select(_either_is_negative(a, b), call(np.negative, size), size, FLOAT)


def _compare_with_float(ufunc: np.ufunc, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Compares an unsigned int with a float exactly. If rounding makes them equal, the float is a whole number."""
    rounded = cast(a, FLOAT), cast(b, FLOAT)
    is_beyond = call(np.equal, rounded[0], ir.Const(2.0**64, FLOAT))
    as_beyond = operator(ufunc, *(integer(int(arg.type == FLOAT)) for arg in (a, b)))
    on_tie = select(is_beyond, as_beyond, call(ufunc, _bits(a), _bits(b)), BOOL)
    return select(call(np.equal, *rounded), on_tie, call(ufunc, *rounded), BOOL)
