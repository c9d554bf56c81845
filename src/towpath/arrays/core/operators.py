"""Python's operators on arrays, with indexing and assignment."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_BOOL, TP_C64, TP_F16
from cython.cimports.towpath.support.capi import PyLong_AsLongLongAndOverflow, memcpy

from . import assignment, elementwise, products, unusual_operands
from .upper_layers import dispatch, selecting

if not cython.compiled:
    from towpath.runtime.core.views import Value, View
    from towpath.runtime.submission.submit import is_at_hand

    from .array import Array
    from .elementwise import Function, deferred, function_of, into, kind_of, scalar_array, waiting
    from .fusion.graph import Node, new_node, resolved
    from .fusion.masking import is_selection, selection_node, updated_where
    from .fusion.opcodes import CASTS
    from .fusion.scalars import element_as_constant, element_on_host
    from .fusion.stores import store_on
    from .handle import Handle, wrap
    from .indexing import check_fits, is_advanced, select

_ADD = cython.declare(Function, function_of(np.add))
_SUBTRACT = cython.declare(Function, function_of(np.subtract))
_MULTIPLY = cython.declare(Function, function_of(np.multiply))
_DIVIDE = cython.declare(Function, function_of(np.divide))
_FLOOR_DIVIDE = cython.declare(Function, function_of(np.floor_divide))
_REMAINDER = cython.declare(Function, function_of(np.remainder))
_POWER = cython.declare(Function, function_of(np.power))
_BITWISE_AND = cython.declare(Function, function_of(np.bitwise_and))
_BITWISE_OR = cython.declare(Function, function_of(np.bitwise_or))
_BITWISE_XOR = cython.declare(Function, function_of(np.bitwise_xor))
_LEFT_SHIFT = cython.declare(Function, function_of(np.left_shift))
_RIGHT_SHIFT = cython.declare(Function, function_of(np.right_shift))
_LESS = cython.declare(Function, function_of(np.less))
_LESS_EQUAL = cython.declare(Function, function_of(np.less_equal))
_GREATER = cython.declare(Function, function_of(np.greater))
_GREATER_EQUAL = cython.declare(Function, function_of(np.greater_equal))
_EQUAL = cython.declare(Function, function_of(np.equal))
_NOT_EQUAL = cython.declare(Function, function_of(np.not_equal))
_NEGATIVE = cython.declare(Function, function_of(np.negative))
_POSITIVE = cython.declare(Function, function_of(np.positive))
_ABSOLUTE = cython.declare(Function, function_of(np.absolute))
_INVERT = cython.declare(Function, function_of(np.invert))
_ELEMENTWISE = {
    found for found in vars(np).values() if type(found) is np.ufunc and found.nout == 1 and not found.signature
}


@cython.no_gc
@cython.cclass
class Operators(Handle):
    def __getitem__(self, key: Any) -> Array:
        """As in NumPy. Where that gives a scalar, this gives a read-only 0-d copy."""
        keys: tuple[Any, ...] = _keys(key)
        skip: i64 = 0
        if _selects_one(self, keys, cython.address(skip)):
            constant: Node | None = element_as_constant(self.value, skip)
            if constant is not None:
                constant.is_read_only = True
                return scalar_array(constant)
        self.latest().engine.require_open()
        has_ellipsis: bool = False
        for part in keys:
            if is_advanced(part):
                mask: Value | None = _whole_mask(self, keys)
                return selecting.gather(self, keys) if mask is None else waiting(selection_node(self.operand(), mask))
            has_ellipsis |= part is Ellipsis
        view: View = self.layout()
        chosen: View = select(view, keys)
        if chosen.ndim or has_ellipsis:
            return self.viewing(chosen) if view.ndim or not self._is_scalar else elementwise.cast(self, view.dtype)[key]
        if view.buffer is None:
            chosen = select(self.submitted(), keys)
        node: Node = new_node(CASTS[view.code], view.engine, chosen, None, None)
        node.is_read_only = True
        return deferred(wrap(node))

    def __setitem__(self, key: Any, value: Any) -> None:
        keys: tuple[Any, ...] = _keys(key)
        if isinstance(value, Handle) and _stores_constant(self, keys, cython.cast(Handle, value).value):
            return
        if len(keys) == 1 and _assign_whole(self, keys, value):
            return
        view: View = self.writable_view()
        for part in keys:
            if is_advanced(part):
                selecting.scatter(self, keys, value)
                return
        assign_value(select(view, keys), value)

    def __add__(self, other: Any) -> Any:
        return _binary(_ADD, self, other, False)

    def __radd__(self, other: Any) -> Any:
        return _binary(_ADD, self, other, True)

    def __iadd__(self, other: Any) -> Any:
        return _in_place(_ADD, self, other)

    def __sub__(self, other: Any) -> Any:
        return _binary(_SUBTRACT, self, other, False)

    def __rsub__(self, other: Any) -> Any:
        return _binary(_SUBTRACT, self, other, True)

    def __isub__(self, other: Any) -> Any:
        return _in_place(_SUBTRACT, self, other)

    def __mul__(self, other: Any) -> Any:
        return _binary(_MULTIPLY, self, other, False)

    def __rmul__(self, other: Any) -> Any:
        return _binary(_MULTIPLY, self, other, True)

    def __imul__(self, other: Any) -> Any:
        return _in_place(_MULTIPLY, self, other)

    def __truediv__(self, other: Any) -> Any:
        return _binary(_DIVIDE, self, other, False)

    def __rtruediv__(self, other: Any) -> Any:
        return _binary(_DIVIDE, self, other, True)

    def __itruediv__(self, other: Any) -> Any:
        return _in_place(_DIVIDE, self, other)

    def __floordiv__(self, other: Any) -> Any:
        return _binary(_FLOOR_DIVIDE, self, other, False)

    def __rfloordiv__(self, other: Any) -> Any:
        return _binary(_FLOOR_DIVIDE, self, other, True)

    def __ifloordiv__(self, other: Any) -> Any:
        return _in_place(_FLOOR_DIVIDE, self, other)

    def __mod__(self, other: Any) -> Any:
        return _binary(_REMAINDER, self, other, False)

    def __rmod__(self, other: Any) -> Any:
        return _binary(_REMAINDER, self, other, True)

    def __imod__(self, other: Any) -> Any:
        return _in_place(_REMAINDER, self, other)

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        if type(other) is int and self.latest().code == TP_BOOL and other == 2:
            return function_of(np.square)(self)  # as NumPy's operator does, which gives int8
        return _binary(_POWER, self, other, False) if modulus is None else NotImplemented

    def __rpow__(self, other: Any, modulus: Any = None) -> Any:
        return _binary(_POWER, self, other, True)

    def __ipow__(self, other: Any, modulus: Any = None) -> Any:
        return _in_place(_POWER, self, other)

    def __matmul__(self, other: Any) -> Any:
        return _product(self, other, other, None)

    def __rmatmul__(self, other: Any) -> Any:
        return _product(other, self, other, None)

    def __imatmul__(self, other: Any) -> Any:
        return _product(self, other, other, self)

    def __and__(self, other: Any) -> Any:
        return _binary(_BITWISE_AND, self, other, False)

    def __rand__(self, other: Any) -> Any:
        return _binary(_BITWISE_AND, self, other, True)

    def __iand__(self, other: Any) -> Any:
        return _in_place(_BITWISE_AND, self, other)

    def __or__(self, other: Any) -> Any:
        return _binary(_BITWISE_OR, self, other, False)

    def __ror__(self, other: Any) -> Any:
        return _binary(_BITWISE_OR, self, other, True)

    def __ior__(self, other: Any) -> Any:
        return _in_place(_BITWISE_OR, self, other)

    def __xor__(self, other: Any) -> Any:
        return _binary(_BITWISE_XOR, self, other, False)

    def __rxor__(self, other: Any) -> Any:
        return _binary(_BITWISE_XOR, self, other, True)

    def __ixor__(self, other: Any) -> Any:
        return _in_place(_BITWISE_XOR, self, other)

    def __lshift__(self, other: Any) -> Any:
        return _binary(_LEFT_SHIFT, self, other, False)

    def __rlshift__(self, other: Any) -> Any:
        return _binary(_LEFT_SHIFT, self, other, True)

    def __ilshift__(self, other: Any) -> Any:
        return _in_place(_LEFT_SHIFT, self, other)

    def __rshift__(self, other: Any) -> Any:
        return _binary(_RIGHT_SHIFT, self, other, False)

    def __rrshift__(self, other: Any) -> Any:
        return _binary(_RIGHT_SHIFT, self, other, True)

    def __irshift__(self, other: Any) -> Any:
        return _in_place(_RIGHT_SHIFT, self, other)

    def __lt__(self, other: Any) -> Any:
        return _binary(_LESS, self, other, False)

    def __le__(self, other: Any) -> Any:
        return _binary(_LESS_EQUAL, self, other, False)

    def __gt__(self, other: Any) -> Any:
        return _binary(_GREATER, self, other, False)

    def __ge__(self, other: Any) -> Any:
        return _binary(_GREATER_EQUAL, self, other, False)

    def __eq__(self, other: Any) -> Any:
        return _equality(_EQUAL, self, other, False)

    def __ne__(self, other: Any) -> Any:
        return _equality(_NOT_EQUAL, self, other, True)

    def __neg__(self) -> Any:
        return _NEGATIVE.result(self, None)

    def __pos__(self) -> Any:
        return _POSITIVE.result(self, None)

    def __abs__(self) -> Any:
        return _ABSOLUTE.result(self, None)

    def __invert__(self) -> Any:
        return _INVERT.result(self, None)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """One of NumPy's scalars on the left of an operator comes here too."""
        is_plain: bool = not options and method == "__call__" and ufunc in _ELEMENTWISE
        for operand in operands:
            if kind_of(operand) < 0:
                if not unusual_operands.is_operand(operand):
                    return NotImplemented
                is_plain = False
        if is_plain:
            return function_of(ufunc).result(operands[0], operands[1] if len(operands) > 1 else None)
        return dispatch.array_ufunc(ufunc, method, operands, options)

    def __hash__(self) -> int:
        """Only of what stands for one of NumPy's scalars, such as `x[i]`. It waits."""
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Array'. Use x.item() or x.tobytes() as the key.")
        return hash(self._number())


@cython.cfunc
def _selects_one(array: Handle, keys: tuple[Any, ...], skip: cython.pointer[i64]) -> bool:
    """Whether the keys are plain integers for one element of an array in memory. If so, it says how far on that is."""
    if type(array.value) is not View or cython.cast(View, array.value).ndim != len(keys) or not keys:
        return False
    view: View = array.value
    overflow = cython.declare(cython.int, 0)
    axis: i64
    for axis in range(view.ndim):
        if type(keys[axis]) is not int:
            return False
        index: i64 = PyLong_AsLongLongAndOverflow(keys[axis], cython.address(overflow))
        if overflow or not -view.extents[axis] <= index < view.extents[axis]:
            return False
        skip[0] += (index + view.extents[axis] if index < 0 else index) * view.steps[axis]
    return True


@cython.cfunc
def _stores_constant(array: Handle, keys: tuple[Any, ...], value: Value | None) -> bool:
    """`array[keys] = value`, if that is only a write to the host's memory."""
    skip: i64 = 0
    if (
        type(value) is not Node
        or not cython.cast(Node, value).is_constant
        or not _selects_one(array, keys, cython.address(skip))
    ):
        return False
    view: View = array.value
    if value.code != view.code or value.engine is not view.engine or not (view.writable and is_at_hand(view, True)):
        return False
    memcpy(element_on_host(view, skip), cython.cast(Node, value).numbers, view.itemsize)
    return True


@cython.cfunc
def _keys(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else tuple(key) if isinstance(key, tuple) else (key,)


@cython.cfunc
def _whole_mask(array: Handle, keys: tuple[Any, ...]) -> Value | None:
    """The index, if it is a mask for each of the array's elements, on its device."""
    if len(keys) != 1 or not isinstance(keys[0], Handle) or cython.cast(Handle, keys[0]).latest().code != TP_BOOL:
        return None
    mask: Value = cython.cast(Handle, keys[0]).operand()
    value: Value = array.operand()
    is_whole: bool = mask.engine is value.engine and mask.has_shape_of(value)
    return mask if is_whole and mask.ndim and mask.size else None


@cython.cfunc
def _assign_whole(array: Handle, keys: tuple[Any, ...], value: Any) -> bool:
    """`array[keys] = value`, if that can be an expression for all the array's elements."""
    mask: Value | None = _whole_mask(array, keys)
    if mask is None and not (array.can_be_replaced() and (keys[0] is Ellipsis or _is_all(keys[0], array))):
        return False
    old: Value = array.operand()
    new: Value | None = source_for(old, value, mask is not None)
    if new is not None and mask is not None:
        new = updated_where(resolved(mask), new, resolved(old))
    if new is None:
        return False
    array.assign(new)
    return True


@cython.cfunc
def _is_all(key: Any, array: Handle) -> bool:
    return (
        type(key) is slice and key.start is None and key.stop is None and key.step is None and array.operand().ndim > 0
    )


def source_for(destination: Value, value: Any, is_masked: bool) -> Any:
    """A number, or an array on the same device, as what is assigned. None if it is anything else."""
    code: cython.int = destination.code
    if isinstance(value, Handle):
        source: Value = cython.cast(Handle, value).latest() if is_masked else cython.cast(Handle, value).operand()
        drops_parts: bool = source.code >= TP_C64 and TP_BOOL < code < TP_C64
        if source.engine is not destination.engine or (is_masked and drops_parts):
            return None
        if not is_masked:
            check_fits(source, destination)
        if drops_parts:
            elementwise.warn_of_discarded_parts()
        return source
    if not (type(value) is int or (type(value) is float and code >= TP_F16) or kind_of(value) == code):
        if not isinstance(value, unusual_operands.NUMBERS):
            return None
        holder = np.empty((), destination.dtype)
        holder[()] = value  # NumPy says what fits
        value = holder.item()
    return new_node(CASTS[code], destination.engine, value, None, None)


def assign_value(destination: View, value: Any) -> None:
    """`destination[...] = value`, for a number or any library's array."""
    source: Value | None = source_for(destination, value, False)
    if source is not None:
        store_on(destination.engine, destination, source)
    elif isinstance(value, Handle):
        assignment.assign(destination, cython.cast(Handle, value).submitted())
    else:
        unusual_operands.assign_other(destination, value)


@cython.cfunc
def _binary(function: Function, array: Handle, other: Any, is_reflected: bool) -> Any:
    if kind_of(other) < 0 and not unusual_operands.accepts(function.ufunc, array, other):
        return NotImplemented
    return function.result(other, array) if is_reflected else function.result(array, other)


@cython.cfunc
def _in_place(function: Function, array: Handle, other: Any) -> Any:
    if kind_of(other) < 0 and not unusual_operands.is_operand(other):
        return NotImplemented
    if array._is_scalar:
        return function.result(array, other)
    if is_selection(array.latest()):  # as in `x[mask] += 1`
        result: Handle = deferred(function.built(array, other))
        if (
            is_selection(result.latest())
            and is_selection(array.latest())
            and result.latest().code == array.latest().code
        ):
            array.value, result.value = result.value, array.value
            return array
        return into(array, result)
    if not array.can_be_replaced():
        array.submitted()  # What is updated in place must have its memory first.
    return into(array, function.built(array, other))


@cython.cfunc
def _product(first: Any, second: Any, other: Any, out: Any) -> Any:
    if not isinstance(other, Handle):
        if not unusual_operands.is_operand(other):
            return NotImplemented
        first, second = elementwise.as_arrays(first, second)
    return products.matmul(first, second, out)


@cython.cfunc
def _equality(function: Function, array: Handle, other: Any, if_unlike: bool) -> Any:
    if other is None or isinstance(other, str):  # Python's own answer would be one bool.
        return elementwise.where(array, if_unlike, if_unlike)
    return _binary(function, array, other, False)
