"""Element-wise operations. Shapes, dtypes and devices are checked at once, and the work joins the graph."""

from __future__ import annotations

import sys
from typing import Any

import cython
import numpy as np
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_BOOL, TP_C64, TP_DTYPES

from towpath.compiler.ir.types import READ_ONLY
from towpath.runtime.core import faults
from towpath.runtime.submission.queues import current_engine

from . import layouts, resolving
from .indexing import check_broadcast
from .masked import refuse_masked
from .resolving import broadcast_shapes as broadcast_shapes

if not cython.compiled:
    from towpath.runtime.core.views import DTYPE_CODES, EngineState, Value

    from .array import Array
    from .fusion.graph import Node, new_node, new_ramp
    from .fusion.masking import is_selection, on_selections
    from .fusion.opcodes import CASTS, Opcode, opcode_of
    from .fusion.scalars import applied_on_host
    from .fusion.schedule import defer
    from .handle import Handle, checked_dtype, wrap

_BOOL = np.dtype(bool)
_KIND_COUNT = cython.declare(cython.int, len(resolving.KINDS))
_NUMBERS = cython.declare(dict, resolving.NUMBERS)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
_PACKAGE = cython.declare(str, faults.PACKAGE)
_MOST_SITES = 1024
_functions: dict[object, Function] = {}
_sites: dict[object, tuple[Any, Any]] = {}


def kind_of(operand: Any) -> int:
    """Its place in `resolving.KINDS`, or -1 if it must be converted first."""
    if isinstance(operand, Handle):
        return cython.cast(Handle, operand).latest().code
    if type(operand) is int or type(operand) is float:
        return TP_DTYPES + (type(operand) is float)
    return _NUMBERS.get(type(operand), -1)


@cython.cfunc
def _node(opcode: Opcode, first: Any, second: Any, third: Any) -> Node:
    """Each operand is an array, a number or None."""
    a, b, c = _latest(first), _latest(second), _latest(third)
    engine: EngineState | None = _joined(_joined(_joined(None, a), b), c)
    if is_selection(a) or is_selection(b) or is_selection(c):
        selection: Node | None = on_selections(opcode, cython.cast(EngineState, engine), a, b, c)
        if selection is not None:
            return selection
        a, b, c = _input(first), _input(second), _input(third)
    return new_node(opcode, current_engine() if engine is None else engine, a, b, c)


@cython.cfunc
def _latest(operand: Any) -> Any:
    return cython.cast(Handle, operand).latest() if isinstance(operand, Handle) else operand


@cython.cfunc
def _input(operand: Any) -> Any:
    return cython.cast(Handle, operand).operand() if isinstance(operand, Handle) else operand


@cython.cfunc
def _joined(engine: EngineState | None, operand: Any) -> EngineState | None:
    if not isinstance(operand, Value):
        return engine
    if engine is not None and cython.cast(Value, operand).engine is not engine:
        raise resolving.on_two_devices(engine, operand.engine)
    return cython.cast(EngineState, cython.cast(Value, operand).engine)


@cython.cclass
class Function:
    """A ufunc, with its opcode for each pair of kinds that it has met. Calling it defers the work."""

    def __init__(self, ufunc: Any) -> None:
        self.ufunc, self._is_power = ufunc, ufunc is np.power
        self._opcodes: list[Opcode | None] = [None] * (_KIND_COUNT * _KIND_COUNT)

    def __call__(self, first: Any, second: Any = None) -> Any:
        return self.result(first, second)

    def result(self, first: Any, second: Any) -> Any:
        left: Any = _scalar_operand(first)
        right: Any = None if left is None or second is None else _scalar_operand(second)
        if left is not None and (right is not None or second is None) and not self._is_power:
            place: cython.int = kind_of(first) * _KIND_COUNT + (0 if second is None else kind_of(second))
            opcode: Opcode | None = self._opcodes[place]
            engine: EngineState | None = _joined(_joined(None, left), right)
            try:
                constant = None if opcode is None or engine is None else applied_on_host(opcode, engine, left, right)
            except OverflowError:  # A comparison takes any Python int.
                constant = None
            if constant is not None:
                return scalar_array(constant)
        return deferred(self.built(first, second))

    def built(self, first: Any, second: Any) -> Handle:
        """The result, not yet deferred. `second` is None if the ufunc takes one operand."""
        left: cython.int = kind_of(first)
        right: cython.int = 0 if second is None else kind_of(second)
        if left < 0 or right < 0:
            return _general(self.ufunc, (first,) if second is None else (first, second), None, "same_kind")
        opcode: Opcode | None = self._opcodes[left * _KIND_COUNT + right]
        if opcode is None:
            places = tuple([left] if second is None else [left, right])
            opcode = resolving.ufunc_opcode(self.ufunc, places, None, "same_kind")
            self._opcodes[left * _KIND_COUNT + right] = opcode
        return _power(opcode, first, second) if self._is_power else _applied(opcode, first, second)


@cython.cfunc
def _scalar_operand(operand: Any) -> Any:
    """A 0-d array's value, or a number. None for anything else."""
    if not isinstance(operand, Handle):
        return operand if kind_of(operand) >= 0 else None
    value: Value = cython.cast(Handle, operand).value
    return None if value is None or value.ndim else value


def scalar_array(constant: Node) -> Any:
    array: Handle = wrap(constant)
    array._is_scalar = True
    return array


def function_of(ufunc: Any) -> Function:
    function: Function | None = _functions.get(ufunc)
    return _functions.setdefault(ufunc, Function(ufunc)) if function is None else function


def build(ufunc: Any, operands: Any, dtype: Any = None, casting: Any = "same_kind") -> Any:
    """The ufunc's result, not yet deferred, for a kernel that consumes it at once."""
    if dtype is None and casting == "same_kind" and 0 < len(operands) < 3 and operands[-1] is not None:
        return function_of(ufunc).built(operands[0], operands[1] if len(operands) > 1 else None)
    return _general(ufunc, operands, dtype, casting)


def apply(ufunc: Any, *operands: Any) -> Array:
    return deferred(build(ufunc, operands))


@cython.cfunc
def _general(ufunc: Any, operands: Any, dtype: Any, casting: Any) -> Handle:
    operands = resolving.arrays_and_numbers(operands)
    opcode: Opcode = resolving.ufunc_opcode(ufunc, tuple([kind_of(operand) for operand in operands]), dtype, casting)
    first, second = operands[0], operands[1] if len(operands) > 1 else None
    return _power(opcode, first, second) if ufunc is np.power else _applied(opcode, first, second)


@cython.cfunc
def _applied(opcode: Opcode, first: Any, second: Any) -> Handle:
    if type(first) is not int and type(second) is not int:
        return wrap(_node(opcode, first, second, None))
    try:
        return wrap(_node(opcode, first, second, None))
    except OverflowError:
        if opcode.step.function not in _COMPARISONS:
            raise
    # A Python int beyond the dtype's range compares by value, and so alike with every element.
    left, right = first if type(first) is int else 0, second if type(second) is int else 0
    answer = bool(opcode.step.function(left > right, right > left))
    return wrap(_node(opcode_of("where", (_BOOL,) * 3, _BOOL), second if type(first) is int else first, answer, answer))


@cython.cfunc
def _power(opcode: Opcode, base: Any, exponent: Any) -> Handle:
    message = "Integers to negative integer powers are not allowed."
    if isinstance(exponent, Handle):
        if opcode.dtype.kind != "i" or exponent.dtype.kind != "i":
            return wrap(_node(opcode, base, exponent, None))
        _input(exponent)  # Only the elements that a mask selects may fault.
        natural: Node = _node(opcode_of("natural", (exponent.dtype,), exponent.dtype), exponent, None, None)
        natural.detail = site_of_caller(ValueError, message)
        result: Handle = wrap(_node(opcode, base, natural, None))
        result.submitted()  # The check must run even if the result is dropped.
        return result
    if opcode.dtype.kind == "i" and exponent < 0:
        raise ValueError(message)
    simpler = None if opcode.dtype.kind == "u" and exponent < 0 else _POWERS.get(exponent)
    if simpler is not None and isinstance(base, Handle):
        return wrap(_node(opcode_of(simpler, (opcode.dtype,), opcode.dtype), base, None, None))
    return wrap(_node(opcode, base, exponent, None))


def site_of_caller(error: Any, message: Any) -> Any:
    """A numbered fault site that names the line of the user's program that is running."""
    frame = sys._getframe()
    while cython.cast(str, frame.f_code.co_filename).startswith(_PACKAGE) and frame.f_back is not None:
        frame = frame.f_back
    key = id(frame.f_code), frame.f_lasti, message
    if (known := _sites.get(key)) is None:
        from towpath.compiler.ir.nodes import Site

        if len(_sites) >= _MOST_SITES:
            del _sites[next(iter(_sites))]
        known = _sites[key] = faults.numbered((Site(error, message, faults.caller()),)), frame.f_code
    return known[0]


def in_one_place(operands: Any) -> list[Any]:
    """The operands as arrays on their one device."""
    engine: EngineState | None = None
    for operand in operands:
        if not isinstance(operand, Handle):
            return resolving.on_one_device(operands)
        engine = _joined(engine, cython.cast(Handle, operand).operand())
    return list(operands)


def as_arrays(*operands: Any) -> list[Array]:
    """The operands on their one device. NumPy's arrays, lists and numbers are uploaded to it."""
    return in_one_place(operands)


def deferred(array: Handle) -> Any:
    """Lets a new result wait. With no dimensions it is a scalar."""
    array._is_scalar = not array.value.ndim
    return _waiting(array)


@cython.cfunc
def _waiting(array: Handle) -> Any:
    if type(array.latest()) is Node:
        defer(cython.cast(Node, array.value))
    return array


def special(name: Any, inputs: Any, dtype: Any, *operands: Any) -> Array:
    """One of the steps that are no ufunc, not yet deferred."""
    first, second, third = (*resolving.arrays_and_numbers(operands), None, None)[:3]
    return wrap(_node(opcode_of(name, inputs, dtype), first, second, third))


def where(condition: Any, if_true: Any, if_false: Any) -> Array:
    return deferred(choice(condition, if_true, if_false))


def choice(condition: Any, if_true: Any, if_false: Any) -> Array:
    """`where`, not yet deferred."""
    if kind_of(condition) < 0 or kind_of(if_true) < 0 or kind_of(if_false) < 0:
        condition, if_true, if_false = resolving.arrays_and_numbers((condition, if_true, if_false))
    return wrap(_node(resolving.choice_opcode(kind_of(if_true), kind_of(if_false)), condition, if_true, if_false))


def mask_of(where: Any, shape: Any) -> Any:
    """Checks the `where=` of a function that works through this shape."""
    if isinstance(where, (Handle, np.ndarray)) and where.dtype != _BOOL:
        raise TypeError(f"where= takes booleans, not {where.dtype}. Compare them with 0 first.")
    if broadcast_shapes(np.shape(where), shape) != shape:
        raise ValueError(f"where= has shape {np.shape(where)}, which does not broadcast to {shape}.")
    return where


def waiting(node: Node) -> Any:
    """An array for a new node, which is left to wait."""
    return _waiting(wrap(node))


def conversion(x: Handle, dtype: Any) -> Any:
    """`cast`, not yet deferred."""
    value: Value = x.operand()
    code: cython.int = DTYPE_CODES[dtype]
    if value.code >= TP_C64 and TP_BOOL < code < TP_C64:
        warn_of_discarded_parts()
    return wrap(new_node(CASTS[code], value.engine, value, None, None))


def warn_of_discarded_parts() -> None:
    faults.warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning)


def cast(x: Handle, dtype: Any) -> Array:
    """A new array, even if the dtype is the same."""
    return _waiting(conversion(x, checked_dtype(dtype)))


def in_order(array: Array, order: Any) -> Array:
    """Chooses the layout of a result that is not yet deferred."""
    if type(array._value) is Node:
        array._value.order = order
    return array


def copied(x: Handle, order: Any, dtype: Any = None) -> Array:
    """`cast`, with the axes in this order in memory."""
    return _waiting(in_order(conversion(x, x.dtype if dtype is None else dtype), order))


def laid_out(result: Array, order: Any) -> Array:
    """A function's result with its axes in this order in memory. A copy, if that takes one, fuses with other work."""
    return result if layouts.of_view(*result._strided) == order else copied(result, order)


def as_result(result: Any) -> Any:
    """With no dimensions it becomes a scalar, as what NumPy computes does. `+=` then leaves its other names alone."""
    if not isinstance(result, Handle) or result.ndim or result._is_scalar:
        return result
    return deferred(conversion(result, result.dtype))


def ramp(shape: Any, strides: Any, engine: EngineState) -> Array:
    """The int64 array whose elements are the sums of their indexes times the strides. It takes no memory yet."""
    return waiting(new_ramp(engine, shape, strides))


def into_where(out: Any, result: Any, where: Any, casting: Any) -> Any:
    """As `into`, but `out` keeps its elements where a ufunc's `where` is false."""
    if out is not None and where is not True and np.can_cast(result.dtype, out.dtype, casting):
        result = choice(mask_of(where, out.shape), conversion(result, out.dtype), out)
    return into(out, result, casting)


def into(out: Any, result: Any, casting: Any = "same_kind") -> Any:
    """What a function that has `out=` returns."""
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is None:
        return as_result(result)
    if not isinstance(out, (Handle, np.ndarray)):
        raise TypeError(f"out must be an array, not a {type(out).__name__}.")
    are_ours: bool = isinstance(out, Handle) and isinstance(result, Handle)
    value: Value = cython.cast(Value, _input(result) if are_ours else None)
    target: Value = cython.cast(Value, _input(out) if are_ours else None)
    if not (are_ours and value.code == target.code) and not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"A result of {result.dtype} cannot be cast to an out of {out.dtype} by the rule {casting!r}.")
    if not (are_ours and value.has_shape_of(target)):
        if len(result.shape) > out.ndim:
            raise ValueError(f"out has shape {out.shape}, and the result has shape {result.shape}.")
        check_broadcast(result.shape, out.shape)
    if not isinstance(out, Handle):
        refuse_masked(out)
        out[...] = np.asarray(result)
        return out
    is_replaced: bool = are_ours and cython.cast(Handle, out).can_be_replaced()
    if not (is_replaced or cython.cast(Handle, out).submitted().writable):
        raise ValueError(f"out is read-only.\n{READ_ONLY}")
    if not are_ours:
        out[...] = result  # type: ignore[index]
        return out
    if value.engine is not target.engine:
        raise resolving.on_two_devices(target.engine, value.engine)
    if value.code >= TP_C64 and TP_BOOL < target.code < TP_C64:
        warn_of_discarded_parts()
    cython.cast(Handle, out).assign(value)
    return out
