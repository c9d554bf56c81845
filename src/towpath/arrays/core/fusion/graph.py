"""The graph of work that is waiting. Its leaves are views, numbers and ramps."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_BOOL,
    TP_C64,
    TP_CAST,
    TP_F16,
    TP_FOLD,
    TP_RAMP,
    TP_SELECT,
    TP_U8,
    TP_U64,
    TP_VIEW,
    tp_number,
    tp_set_inexact,
)
from cython.cimports.towpath.support.capi import (
    PyFloat_AsDouble,
    PyLong_AsLongLongAndOverflow,
    PyThread_get_thread_ident,
)

from towpath.arrays.core import layouts

if not cython.compiled:
    from towpath.runtime.core.deferred import Deferred, new_number, new_visit
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import EngineState, Value, View, as_tuple

    from .opcodes import CASTS, Opcode, opcode_of
    from .sites import Site


_RAMP = cython.declare(Opcode, opcode_of("ramp", (), np.dtype(np.int64)))
_MOST_COUNTED = cython.declare(cython.int, 1 << 20)  # A shared node counts for each user, which soon overflows.
# For `Node.maps`.
MAPS, COMPUTES_ON_MAPS = 1, 2


@cython.no_gc
@cython.cclass
class Node(Deferred):
    """An opcode applied to values and numbers. A ramp has neither, and keeps its strides in `steps`, as a view does."""

    if not cython.compiled:
        opcode: Opcode
        numbers: Any  # the inputs that are no values, each in the dtype that the opcode takes
        detail: Any  # a check's fault site, a view's placement, a join's axis or a fold's op
        offset: int  # of a view, in elements
        reduced: int  # a bit for each axis of a fold's terms that it goes along
        order: layouts.Order  # of its axes in memory
        room: View | None  # memory that has been set aside for it
        computed: bool  # whether a kernel has worked it out without keeping it
        costly: bool  # whether it, or a step below it, is more than an instruction
        maps: int  # whether it moves elements, or computes on moved ones
        has_folds: bool  # whether it is one, or there may be one below it
        has_array: bool  # whether the program still holds the array that it stands for
        is_constant: bool  # whether it is a 0-d cast of a number, which need not wait in `pending`
        is_read_only: bool
        is_shared: bool  # whether a view, another thread or a long loop counts on its array keeping it
        is_overwritten: bool  # whether a store that works it out also changes what it reads
        is_selecting: bool  # whether it is a selection that its inputs count
        selections: int  # how many selections have it as their values or mask
        last_user: int  # the number of the latest node that has it as an input
        # Upper bounds, in which a shared node may count several times.
        depth: int
        step_count: int
        own_steps: int
        leaves: int
        cost: int
        # For finding loops: the lowest number below it, and how often its site, or any, is repeated on the way there.
        site: Site
        oldest: int
        turn: int
        most_turns: int
        # The last plan that took it in, and its place there. Under an index map, `map_number` stands for the plan.
        plan_number: int
        slot: int
        map_number: int
        map_slot: int
        seen_by: int
        held_by: int

    def takes_a_wait(self) -> bool:
        return self.opcode.native.kind == TP_SELECT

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
        self.release_selection()
        self.first = self.second = self.third = None
        self.detail = self.scope = self.room = None

    def release_selection(self) -> None:
        """If it is one, it needs its values and mask no more."""
        if self.is_selecting:
            self.is_selecting = False
            _count_selection(self, -1)

    def become_constant(self, number: tp_number) -> None:
        self.opcode, self.numbers[0], self.is_constant = CASTS[self.code], number, True
        self.first = self.second = self.third = None
        self.summarise()

    def summarise(self) -> None:
        """Works out what it notes of the nodes below it."""
        self.depth, self.step_count, self.cost = 1, self.own_steps, self.opcode.cost + (self.own_steps - 1) // 2
        self.costly, self.oldest, self.turn, self.most_turns = self.opcode.cost > 1, self.number, 0, 0
        self.leaves, self.maps = self.opcode.native.kind == TP_RAMP, self.maps if self.maps == MAPS else 0
        self.has_folds = False
        at: cython.int
        for at in range(3):
            value: Value = self.input(at)
            if type(value) is Node and cython.cast(Node, value).view is None:
                child: Node = value
                self.depth, self.costly = max(self.depth, child.depth + 1), self.costly or child.costly
                self.step_count = min(self.step_count + child.step_count, _MOST_COUNTED)
                self.leaves = min(self.leaves + child.leaves, _MOST_COUNTED)
                self.cost, self.oldest = min(self.cost + child.cost, _MOST_COUNTED), min(self.oldest, child.oldest)
                self.most_turns = max(self.most_turns, child.most_turns)
                self.has_folds |= child.has_folds
                if child.maps and self.maps != MAPS:
                    self.maps = COMPUTES_ON_MAPS
            elif value is not None:
                self.leaves += 1
        if self.opcode.native.kind == TP_FOLD:  # Its users never repeat what is below it.
            self.has_folds, self.costly, self.cost, self.maps = True, False, 1, 0


@cython.cfunc
@cython.exceptval(check=False)
def _count_selection(selection: Node, change: cython.int) -> cython.void:
    if type(selection.first) is Node:
        cython.cast(Node, selection.first).selections += change
    if type(selection.second) is Node:
        cython.cast(Node, selection.second).selections += change


def resolved(value: Value) -> Any:
    """The value's view, if it has one."""
    if type(value) is not Node:
        return value
    node: Node = cython.cast(Node, value)
    if node.view is None and node.opcode.native.kind == TP_VIEW and cython.cast(Node, node.first).view is not None:
        view: View = cython.cast(View, cython.cast(Node, node.first).view).blank(node.ndim)
        axis: i64
        for axis in range(node.ndim):
            view.extents[axis], view.steps[axis] = node.extents[axis], node.steps[axis]
        node.publish(view.finished(node.offset))
    return value if node.view is None else node.view


@cython.cfunc
def _blank_node(opcode: Opcode, engine: EngineState) -> Node:
    node: Node = Node.__new__(Node)
    node.opcode, node.engine, node.scope = opcode, engine, scope_now()  # type: ignore[assignment]
    node.dtype, node.code, node.itemsize = opcode.dtype, opcode.native.code, opcode.itemsize
    node.number, node.own_steps, node.thread = new_number(), 1, PyThread_get_thread_ident()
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
    node.summarise()
    _broadcast(node)
    if node.ndim > 1 and (_has_order(node.first) or _has_order(node.second) or _has_order(node.third)):
        node.order = layouts.of_elementwise(node.shape, tuple([strided(value) for value in _inputs(node)]))
    return node


def new_node_like(opcode: Opcode, like: Value, first: Any, second: Any) -> Node:
    """As `new_node`, but it has the shape of `like`, and is row-major."""
    node: Node = _blank_node(opcode, like.engine)
    node.first = _taken(node, 0, first)
    if second is not None:
        node.second = _taken(node, 1, second)
    node.summarise()
    _copy_shape(node, like)
    if opcode.native.kind == TP_SELECT:
        node.is_selecting = True
        _count_selection(node, 1)
    return node


def new_fold(opcode: Opcode, terms: Value, reduced: cython.size_t, shape: Any) -> Node:
    node: Node = _blank_node(opcode, terms.engine)
    node.first, node.reduced = _taken(node, 0, terms), reduced
    node.summarise()
    node.set_shape(shape)
    return node


def new_constant(engine: EngineState, code: cython.int, number: tp_number) -> Node:
    node: Node = _blank_node(CASTS[code], engine)
    node.extents = node.steps = node._inline
    node.size, node.numbers[0], node.is_constant = 1, number, True
    node.summarise()
    return node


def new_ramp(engine: EngineState, shape: Any, strides: Any) -> Node:
    """The int64 array whose elements are the sums of their indexes times the strides."""
    node: Node = _blank_ramp(engine)
    node.set_shape(shape)
    axis: i64
    for axis in range(node.ndim):
        node.steps[axis] = strides[axis]
    return node


def ramp_like(like: Value) -> Node:
    """Fill in its steps."""
    node: Node = _blank_ramp(like.engine)
    _copy_shape(node, like)
    return node


@cython.cfunc
def _blank_ramp(engine: EngineState) -> Node:
    node: Node = _blank_node(_RAMP, engine)
    node.summarise()
    return node


@cython.cfunc
def _copy_shape(node: Node, like: Value) -> cython.void:
    node.set_ndim(like.ndim)
    axis: i64
    for axis in range(like.ndim):
        node.extents[axis] = like.extents[axis]
    node.size = like.size


@cython.cfunc
def _taken(node: Node, at: cython.int, operand: Any) -> Value | None:
    if type(operand) is Node:
        child: Node = operand
        child.last_user, child.is_shared = node.number, child.is_shared or child.thread != node.thread
    elif type(operand) is not View:
        set_number(cython.address(node.numbers[at]), node.opcode, at, operand)
        return None
    return cython.cast(Value, operand)


def set_number(number: Any, opcode: Opcode, at: cython.int, value: Any) -> None:
    """Converts a Python or NumPy number to the dtype of one of the opcode's inputs."""
    code: cython.int = opcode.native.input_codes[at]
    if code >= TP_C64:
        value = complex(value)
        tp_set_inexact(number, code, value.real, value.imag)
    elif code >= TP_F16:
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
    if _is_dense(value):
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
    return cython.cast(Node, value).order if _is_dense(value) else layouts.of_view(*strided(value))


def strided(value: Value) -> tuple[Any, Any]:
    """Its shape, and the strides that it has or will have."""
    value = resolved(value)
    if _is_dense(value):
        return value.shape, layouts.dense_strides(value.shape, cython.cast(Node, value).order)
    return value.shape, as_tuple(value.steps, value.ndim)


@cython.cfunc
def _is_dense(value: Value) -> bool:
    """Whether it is to get memory of its own."""
    return type(value) is Node and cython.cast(Node, value).opcode.native.kind != TP_VIEW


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


def folds_below(roots: list[Any]) -> list[Any]:
    """The folds that these nodes are waiting for, or are."""
    found: list[Any] = []
    visit: i64 = new_visit()
    for root in roots:
        _find_folds(root, visit, found)
    return found


@cython.cfunc
def _find_folds(value: Value | None, visit: i64, found: list[Any]) -> cython.void:
    node: Node = cython.cast(Node, value)
    if type(value) is Node and node.has_folds and node.view is None and node.visit != visit:
        node.visit = visit
        _find_folds(node.first, visit, found)
        _find_folds(node.second, visit, found)
        _find_folds(node.third, visit, found)
        if node.opcode.native.kind == TP_FOLD:
            found.append(node)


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
