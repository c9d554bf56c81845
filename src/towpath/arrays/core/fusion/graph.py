"""The graph of element-wise work that is waiting. Its leaves are views, numbers and ramps."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_BOOL,
    TP_C64,
    TP_CAST,
    TP_F32,
    TP_U8,
    TP_U64,
    tp_number,
    tp_set_inexact,
)
from cython.cimports.towpath.support.capi import PyFloat_AsDouble, PyLong_AsLongLongAndOverflow

from towpath.arrays.core import layouts
from towpath.runtime.core import scopes

if not cython.compiled:
    from towpath.runtime.core.deferred import Deferred, new_visit
    from towpath.runtime.core.views import EngineState, Value, View

    from .opcodes import CASTS, Opcode, opcode_of


_RAMP = cython.declare(Opcode, opcode_of("ramp", (), np.dtype(np.int64)))
_current_scope = cython.declare(object, scopes.current_scope)
_latest_node = cython.declare(i64, 0)


@cython.no_gc
@cython.cclass
class Node(Deferred):
    """An opcode applied to values and numbers. A ramp has neither, and keeps its strides in `steps`."""

    if not cython.compiled:
        opcode: Opcode
        numbers: Any  # the inputs that are no values, each in the dtype that the opcode takes
        detail: Any  # a check's fault site, or the view that is loaded from
        order: layouts.Order  # of its axes in memory
        computed: bool  # whether a kernel has worked it out without keeping it
        costly: bool  # whether it, or a step below it, is more than an instruction
        has_array: bool  # whether the program still holds the array that it stands for
        is_constant: bool  # whether it is a cast of a number, which need not wait in `pending`
        is_read_only: bool
        # Upper bounds, in which a shared node may count several times.
        depth: int
        step_count: int
        leaves: int
        # The last plan that took it in, and its place there.
        plan_number: int
        slot: int

    def input(self, at: cython.int) -> Any:
        return self.first if at == 0 else self.second if at == 1 else self.third

    def publish(self, view: View) -> None:
        """Gives the node the memory that a kernel has been submitted to write."""
        if self.view is not None:  # Another thread was quicker.
            return
        view.writable = not self.is_read_only
        view.block.has_readers = True
        view.buffer.holders += self.has_array
        self.view, self.is_constant = view, False
        self.leave_pending()
        self.first = self.second = self.third = self.detail = self.scope = None

    def become_constant(self, number: tp_number) -> None:
        self.opcode, self.numbers[0], self.is_constant = CASTS[self.code], number, True
        self.depth, self.step_count, self.leaves, self.costly = 1, 1, 0, False
        self.first = self.second = self.third = None


def resolved(value: Value) -> Value:
    """The value's view, if it has one."""
    if type(value) is Node and cython.cast(Node, value).view is not None:
        return cython.cast(View, cython.cast(Node, value).view)
    return value


@cython.cfunc
def _blank_node(opcode: Opcode, engine: EngineState) -> Node:
    global _latest_node
    node: Node = Node.__new__(Node)
    node.opcode, node.engine, node.scope = opcode, engine, _current_scope()  # type: ignore[assignment]
    node.dtype, node.code, node.itemsize = opcode.dtype, opcode.native.code, opcode.itemsize
    _latest_node += 1
    node.number, node.depth, node.step_count, node.costly = _latest_node, 1, 1, opcode.costly
    return node


def new_node(opcode: Opcode, engine: EngineState, first: Any, second: Any, third: Any) -> Node:
    """Each operand is a value on that engine, a number or, if the opcode takes fewer, None.

    The node must be deferred or consumed before the statement ends.
    """
    node: Node = _blank_node(opcode, engine)
    node.first = _taken(node, 0, first)
    if second is not None:
        node.second = _taken(node, 1, second)
    if third is not None:
        node.third = _taken(node, 2, third)
    node.is_constant = node.first is None and opcode.native.kind == TP_CAST
    _broadcast(node)
    if node.ndim > 1 and (_has_order(node.first) or _has_order(node.second) or _has_order(node.third)):
        node.order = layouts.of_elementwise(node.shape, tuple([strided(value) for value in _inputs(node)]))
    return node


def new_ramp(engine: EngineState, shape: Any, strides: Any) -> Node:
    """The int64 array whose elements are the sums of their indexes times the strides."""
    node: Node = _blank_node(_RAMP, engine)
    node.set_shape(shape)
    node.leaves = 1
    axis: i64
    for axis in range(node.ndim):
        node.steps[axis] = strides[axis]
    return node


@cython.cfunc
def _taken(node: Node, at: cython.int, operand: Any) -> Value | None:
    if type(operand) is View:
        node.leaves += 1
        return cython.cast(View, operand)
    if type(operand) is not Node:
        _set_number(cython.address(node.numbers[at]), node.opcode, at, operand)
        return None
    child: Node = operand
    node.depth, node.costly = max(node.depth, child.depth + 1), node.costly or child.costly
    node.step_count += child.step_count
    node.leaves += child.leaves
    return child


@cython.cfunc
def _set_number(number: cython.pointer[tp_number], opcode: Opcode, at: cython.int, value: Any) -> cython.void:
    code: cython.int = opcode.native.input_codes[at]
    if code >= TP_C64:
        value = complex(value)
        tp_set_inexact(number, code, value.real, value.imag)
    elif code >= TP_F32:
        tp_set_inexact(number, code, PyFloat_AsDouble(value), 0)
    elif code == TP_BOOL:
        number.low = 1 if value else 0
    else:
        value = value if type(value) is int else int(value)
        overflow = cython.declare(cython.int, 0)
        whole: i64 = PyLong_AsLongLongAndOverflow(value, cython.address(overflow))
        bits: cython.int = 8 << (code - 1) % 4
        if code == TP_U64 and overflow > 0 and not value >> 64:
            number.low = value
        elif overflow or (whole < 0 and code >= TP_U8) or (max(whole, ~whole) >> bits - 1) >> (code >= TP_U8):
            raise OverflowError(f"Python integer {value} out of bounds for {opcode.inputs[at]}")
        else:
            number.low = whole


@cython.cfunc
def _inputs(node: Node) -> list[Value]:
    return [value for value in (node.first, node.second, node.third) if value is not None]


@cython.cfunc
def _broadcast(node: Node) -> cython.void:
    """Gives the node the shape that its inputs have together."""
    at: cython.int
    axis: i64
    ndim: i64 = 0
    value: Value
    for at in range(node.opcode.native.inputs):
        value = node.input(at)
        if value is not None:
            ndim = max(ndim, value.ndim)
    node.set_ndim(ndim)
    for axis in range(ndim):
        node.extents[axis] = 1
    for at in range(node.opcode.native.inputs):
        value = node.input(at)
        for axis in range(0 if value is None else value.ndim):
            extent: i64 = value.extents[axis]
            place: i64 = axis + ndim - value.ndim
            if node.extents[place] == 1:
                node.extents[place] = extent
            elif extent != 1 and extent != node.extents[place]:
                shapes = " ".join([str(given.shape) for given in _inputs(node)])
                raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
    node.count_elements()


@cython.cfunc
def _has_order(value: Value | None) -> bool:
    """False if its axes are sure to lie in row-major order."""
    if value is None or value.ndim < 2:
        return False
    value = resolved(value)
    if type(value) is Node:
        return cython.cast(Node, value).order is not None
    axis: i64
    inner: i64 = 0
    for axis in range(value.ndim - 1, -1, -1):
        if value.extents[axis] > 1 and value.steps[axis]:
            if abs(value.steps[axis]) < inner:
                return True
            inner = abs(value.steps[axis])
    return False


def order_of(value: Value) -> Any:
    """The order in memory of the axes of element-wise work on this value alone."""
    if not _has_order(value):
        return None
    value = resolved(value)
    return cython.cast(Node, value).order if type(value) is Node else layouts.of_view(*strided(value))


def strided(value: Value) -> tuple[Any, Any]:
    """Its shape, and the strides that it has or will have."""
    value = resolved(value)
    if type(value) is Node:
        return value.shape, layouts.dense_strides(value.shape, cython.cast(Node, value).order)
    return value.shape, cython.cast(View, value).strides


def below(node: Node) -> list[Any]:
    """The node, and the nodes and views that it still needs. Each node comes once."""
    found: list[Value] = [node]
    visit: i64 = new_visit()
    at: cython.int
    for value in found:
        if type(value) is Node:
            for at in range(3):
                child: Value = cython.cast(Node, value).input(at)
                if type(child) is View:
                    found.append(child)
                elif child is not None and cython.cast(Node, child).visit != visit:
                    cython.cast(Node, child).visit = visit
                    found.append(resolved(child))
    return found


def has_history(node: Node) -> bool:
    """Whether a kernel has already worked out part of it, and not kept that."""
    return _was_computed(node, new_visit())


@cython.cfunc
@cython.exceptval(check=False)
def _was_computed(value: Value | None, visit: i64) -> bool:
    if type(value) is not Node:
        return False
    node: Node = cython.cast(Node, value)
    if node.visit == visit or (node.first is None and node.second is None and node.third is None):
        return False
    node.visit = visit
    if node.computed or _was_computed(node.first, visit):
        return True
    return _was_computed(node.second, visit) or _was_computed(node.third, visit)
