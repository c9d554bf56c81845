"""Makes a kernel fault where Python or NumPy 2 would raise on integers.

A signed Python int has 64 bits in a kernel, so it fits any dtype of that size: a uint64 takes its bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import arithmetic
from . import nodes as ir
from .arithmetic import call, cast, integer
from .builder import Builder
from .types import BOOL, INT, UINT64, DType, Scalar, fits

_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_SHIFTS = (np.left_shift, np.right_shift)
_TO_INT = (int, round, math.floor, math.ceil, math.trunc)
_HOW_TO_FIT = "Use a wider dtype, such as np.uint64, apply int() to the other operand, or keep the low bits with &."


def of_operator(builder: Builder, ufunc: np.ufunc, args: Sequence[ir.Expr]) -> None:
    if not all(arg.type.weak for arg in args):
        _of_ufunc(builder, ufunc, args)
    elif all(arg.type.kind in "biu" for arg in args):
        if ufunc in _DIVISIONS:
            problem = "an int is divided by zero.\nTest the divisor first, or divide floats, which give inf and NaN."
            builder.fault_if(call(np.equal, args[1], integer(0)), ZeroDivisionError, problem)
        elif ufunc in _SHIFTS:
            _not_negative(builder, args[1], "the shift count {index} is negative.\nShift the other way.")
        elif ufunc is np.power:
            _of_power(builder, args[1])


def of_call(builder: Builder, function: Any, args: Sequence[ir.Expr]) -> None:
    """Emits the checks for a call of one of the functions in `frontend.functions`."""
    if isinstance(function, np.ufunc):
        _of_ufunc(builder, function, args)
    elif function in _TO_INT:
        _fits(builder, args[0], INT.dtype, "a Python int of 64 bits", only_floats=True)
    elif function is np.clip and args[0].type.is_integer and all(arg.type.kind in "biu" for arg in args):
        # Only a bound that would be the result has to fit.
        dtype = np.result_type(args[0].type.dtype, *(arg.type.dtype for arg in args if not arg.type.weak))
        for bound, keeps in ((args[1], np.maximum), (args[2], np.minimum)):
            if bound.type == INT and dtype.itemsize < 8:
                of_python_number(builder, cast(call(keeps, bound, integer(0)), INT), dtype)
    elif isinstance(function, type) and issubclass(function, np.integer):
        of_python_number(builder, args[0], np.dtype(function))


def of_python_number(builder: Builder, value: ir.Expr, dtype: DType) -> None:
    """Checks that a Python number fits `dtype`. NumPy's own numbers wrap, and get no check."""
    if value.type.weak:
        _fits(builder, value, dtype, dtype.name)


def stored(builder: Builder, value: ir.Expr, dtype: DType) -> ir.Expr:
    """Converts a number for a store. NumPy's own numbers wrap only if the array is unsigned, and else must fit."""
    converted = cast(value, Scalar(dtype))
    if value.type.weak or dtype.kind == "i":
        _fits(builder, value, dtype, dtype.name)
    return converted


def _of_ufunc(builder: Builder, ufunc: np.ufunc, args: Sequence[ir.Expr]) -> None:
    name = ufunc.__name__
    if name in arithmetic.COMPARISONS or name.startswith("logical_") or ufunc is np.ldexp:
        return
    *working, _ = arithmetic.working_dtypes(ufunc, args)
    for arg, dtype in zip(args, working, strict=True):
        of_python_number(builder, arg, dtype)
    if ufunc is np.power and working[1].kind == "i":
        _of_power(builder, args[1])


def _of_power(builder: Builder, exponent: ir.Expr) -> None:
    problem = "an integer is raised to the negative power {index}.\nMake the base a float, as in 10.0 ** e."
    _not_negative(builder, exponent, problem)


def _not_negative(builder: Builder, value: ir.Expr, problem: str) -> None:
    if value.type.kind == "i":
        builder.fault_if(call(np.less, value, integer(0)), ValueError, problem, value)


def _fits(builder: Builder, value: ir.Expr, dtype: DType, name: str, only_floats: bool = False) -> None:
    if dtype.kind not in "iu":
        return
    if value.type.kind == "f":
        _float_fits(builder, arithmetic.beyond_half(value), dtype, name)
    elif not (only_floats or np.can_cast(value.type.dtype, dtype) or (value.type == INT and dtype.itemsize == 8)):
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
        shown = "{index}"
        outside: ir.Expr = ir.Apply("outside", (cast(value, INT), integer(lowest), integer(highest)), BOOL)
        if isinstance(value, ir.Const):
            outside, shown = ir.Const(not fits(value.value, dtype), BOOL), str(value.value)
        elif value.type.dtype == UINT64.dtype:
            outside, shown = call(np.greater, value, integer(highest)), "of 64 unsigned bits"
        builder.fault_if(outside, OverflowError, f"the integer {shown} does not fit {name}.\n{_HOW_TO_FIT}", value)


def _float_fits(builder: Builder, value: ir.Expr, dtype: DType, name: str) -> None:
    """Checks that a float fits an integer dtype once its fraction is dropped, so -0.5 fits any."""
    lowest, highest, own = np.iinfo(dtype).min, np.iinfo(dtype).max, Scalar(value.type.dtype)
    below = int(own.dtype.type(lowest - 1))  # which may round up to the lowest value
    if isinstance(value, ir.Const) and lowest - 1 < value.value < highest + 1:
        return
    least = np.nextafter(own.dtype.type(below), np.inf) if below < lowest else below
    outside = ir.Apply("beyond", (value, ir.Const(float(least), own), ir.Const(float(highest + 1), own)), BOOL)
    with builder.nested() as faults:
        problem = f"NaN cannot become {name}.\nTest for it first, with math.isnan."
        builder.fault_if(call(np.isnan, value), ValueError, problem)
        problem = f"a float is infinite or out of range for {name}.\nLimit it first, with min and max."
        builder.emit(ir.Fault(builder.site(ir.Site(OverflowError, problem, builder.where()))))
    builder.emit(ir.If(outside, tuple(faults)))
