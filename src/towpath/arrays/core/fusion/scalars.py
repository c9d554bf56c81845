"""Single numbers that the host works out itself, with no kernel.

On the CPU it reads an element where it lies. From a GPU it reads the element's neighbours too, and keeps that copy
until the block is next written. So a loop that branches on elements, or indexes by them, seldom waits.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_BOOL,
    TP_COMPLEX,
    TP_F16,
    TP_UFUNC,
    tp_number,
    tp_python_number,
)
from cython.cimports.towpath.support.capi import PyByteArray_AS_STRING, PyThread_get_thread_ident, memcpy

from towpath.runtime.core import fault_delivery
from towpath.runtime.core.views import bytes_view
from towpath.runtime.submission import transfers

if not cython.compiled:
    from towpath.runtime.core.buffers import Stamp
    from towpath.runtime.core.claims import claims
    from towpath.runtime.core.deferred import Deferred, stores, submit_stores, submit_unchecked
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import EngineState, Value, View
    from towpath.runtime.submission.submit import is_at_hand

    from .graph import Node, new_constant, new_node, resolved, set_number
    from .opcodes import CASTS, Opcode, apply_to_numbers

_WINDOW = cython.declare(i64, 1 << 15)  # bytes, which take hardly longer to fetch than one element
# In steps on the host. Two reads take about as long as a kernel and the read of its result.
_COST_OF_A_READ = cython.declare(i64, 16)
_BUDGET = cython.declare(i64, 47)
_overdue = cython.declare(dict, fault_delivery.overdue)


@cython.cclass
class HostCopy:
    """Some bytes of a buffer on a GPU."""

    if not cython.compiled:
        data: bytearray
        start: int
        stop: int
        write_count: int  # the block's, when they were right
        thread: int  # that read them. Another may be owed the fault of a kernel that wrote them.


def element_on_host(view: View, skip: i64 = 0) -> Any:
    """The address of the element `skip` on from the first, if the host has it. It holds until Python code next runs."""
    offset: i64 = view.offset + skip * view.itemsize
    if view.engine.default_lane is None:
        return cython.cast(cython.p_char, view.block.address + offset) if is_at_hand(view, False) else cython.NULL
    copy: HostCopy | None = view.buffer.host_copy
    if copy is None or copy.write_count != view.block.write_count or not _may_use_copies(view):
        return cython.NULL
    waiting: Deferred
    for waiting in stores:
        if cython.cast(View, waiting.second).block is view.block:
            return cython.NULL
    return _place_in(copy, offset, view.itemsize)


@cython.cfunc
@cython.exceptval(check=False)
def _place_in(copy: HostCopy, offset: i64, size: i64) -> cython.p_char:
    if copy.start <= offset <= copy.stop - size and copy.thread == PyThread_get_thread_ident():
        return PyByteArray_AS_STRING(copy.data) + offset - copy.start
    return cython.NULL


@cython.cfunc
def _may_use_copies(view: View) -> bool:
    """Not where another library can write the memory unseen, or where a read would wait, raise or be recorded."""
    if view.block.shared or view.buffer.origin is not None or view.engine.has_adopted or view.block.is_unreplayed:
        return False
    return not (len(claims) or len(_overdue) or len(view.engine.closed)) and _is_unrecorded(scope_now())


@cython.cfunc
def _is_unrecorded(scope: Any) -> bool:
    return scope is None or scope.recording is None


@cython.cfunc
def _is_settled(view: View) -> bool:
    """Whether reading any of its block would neither wait nor raise a fault."""
    stamp: Stamp
    for stamp in view.block.stamps:
        if stamp.writes and (stamp.number > stamp.lane.completed or len(stamp.lane.suspect)):
            return False
    return True


@cython.cfunc
def _read(view: View, number: cython.pointer[tp_number]) -> cython.void:
    """Waits for the view's one element."""
    submit_stores("the host reads a value")
    submit_unchecked()
    if view.engine.default_lane is None or view.mirror_lane is not None or not _may_use_copies(view):
        number[0] = new_node(CASTS[view.code], view.engine, transfers.read_number(view), None, None).numbers[0]
        return
    copy: HostCopy = HostCopy.__new__(HostCopy)
    copy.start, copy.stop = view.start, view.stop
    copy.write_count, copy.thread = view.block.write_count, PyThread_get_thread_ident()
    if _is_settled(view):
        copy.start -= copy.start % _WINDOW
        copy.stop = max(view.stop, min(copy.start + _WINDOW, view.buffer.size))
    copy.data = transfers.read_bytes(bytes_view(view.engine, view.buffer, copy.start, copy.stop))
    memcpy(number, _place_in(copy, view.offset, view.itemsize), view.itemsize)
    view.buffer.host_copy = copy


def note_store(view: View, constant: Node) -> None:
    """Keeps the host's copy, which was right just before the constant was stored in the view's one element."""
    copy: HostCopy | None = view.buffer.host_copy
    if (
        copy is not None
        and copy.write_count + 1 == view.block.write_count
        and _place_in(copy, view.offset, view.itemsize)
    ):
        memcpy(_place_in(copy, view.offset, view.itemsize), constant.numbers, view.itemsize)
        copy.write_count += 1


@cython.cfunc
@cython.exceptval(check=False)
def _suits_the_host(node: Node) -> bool:
    """On a GPU, only what gives the same bits there, so that a value does not depend on what has been read."""
    if not node.opcode.is_interpreted or not TP_UFUNC <= node.opcode.native.kind <= TP_COMPLEX:
        return False
    if node.engine.default_lane is None:
        return True
    # Devices differ in what they make of a float that does not fit an integer.
    is_truncation: bool = node.first is not None and TP_BOOL < node.code < TP_F16 <= node.first.code
    return node.opcode.is_exact and not is_truncation


@cython.cfunc
def _left_of(budget: i64, value: Value | None, cost_of_a_read: i64) -> i64:
    """What remains after the host has worked the value out. It is negative if the host cannot."""
    if value is None or budget < 0:
        return budget
    value = resolved(value)
    if type(value) is View:
        return budget if element_on_host(cython.cast(View, value)) else budget - cost_of_a_read
    node: Node = cython.cast(Node, value)
    if not _suits_the_host(node):
        return -1
    budget = _left_of(budget - 1, node.first, cost_of_a_read)
    return _left_of(_left_of(budget, node.second, cost_of_a_read), node.third, cost_of_a_read)


@cython.cfunc
def _work_out(value: Value, number: cython.pointer[tp_number], may_read: bool) -> bool:
    """False if that takes a read that is not allowed, or if another thread has meanwhile submitted part of it."""
    value = resolved(value)
    if type(value) is View:
        element: cython.p_char = element_on_host(cython.cast(View, value))
        if element:
            memcpy(number, element, value.itemsize)
        elif may_read:
            _read(cython.cast(View, value), number)
        return may_read or element != cython.NULL
    node: Node = cython.cast(Node, value)
    if node.is_constant:
        number[0] = node.numbers[0]
        return True
    inputs = cython.declare(tp_number[3])
    places = cython.declare(cython.p_char[3])  # type: ignore[misc, type-arg, valid-type]
    codes = cython.declare(cython.int[3])  # type: ignore[misc, valid-type]
    at: cython.int
    for at in range(node.opcode.native.inputs):
        given: Value = node.input(at)
        inputs[at], places[at] = node.numbers[at], cython.cast(cython.p_char, inputs + at)
        codes[at] = node.opcode.native.input_codes[at] if given is None else given.code
        if given is not None and (not _work_out(given, inputs + at, may_read) or node.view is not None):
            return False
        if node.is_constant:  # Another thread was quicker.
            return _work_out(node, number, may_read)
    apply_to_numbers(node.opcode, places, codes, number)
    # Kernels then take it as a number, however it was come by. A plan that has it may still need its inputs.
    if may_read and not (node.ndim or node.seen_by):
        node.become_constant(number[0])
        node.leave_pending()
    return True


def becomes_constant(node: Node) -> bool:
    """Works out a new 0-d node at once, if the host has its inputs."""
    if not _suits_the_host(node) or len(node.engine.closed) or not _is_unrecorded(node.scope):
        return False
    if not (_is_leaf(node.first) and _is_leaf(node.second) and _is_leaf(node.third)):
        return False
    number = cython.declare(tp_number, tp_number(0, 0))
    if node.engine.has_adopted or not _work_out(node, cython.address(number), False):
        return False
    node.become_constant(number)
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _is_leaf(value: Value | None) -> bool:
    return type(value) is not Node or cython.cast(Node, value).is_constant


def applied_on_host(opcode: Opcode, engine: EngineState, first: Any, second: Any) -> Any:
    """As `becomes_constant`, without making the node first. The operands are 0-d values on the engine, or numbers."""
    if not opcode.is_interpreted or not (engine.small if engine.default_lane is None else opcode.is_exact):
        return None
    if engine.has_adopted or len(engine.closed) or not _is_unrecorded(scope_now()):
        return None
    numbers = cython.declare(tp_number[3])
    places = cython.declare(cython.p_char[2])  # type: ignore[misc, type-arg, valid-type]
    codes = cython.declare(cython.int[2])  # type: ignore[misc, valid-type]
    at: cython.int
    for at in range(opcode.native.inputs):
        given: Any = second if at else first
        places[at], codes[at] = cython.cast(cython.p_char, numbers + at), opcode.native.input_codes[at]
        if type(given) is not Node and type(given) is not View:
            set_number(numbers + at, opcode, at, given)
        elif _is_leaf(given) and _work_out(given, numbers + at, False):
            codes[at] = cython.cast(Value, given).code
        else:
            return None
    apply_to_numbers(opcode, places, codes, numbers + 2)
    return new_constant(engine, opcode.native.code, numbers[2])


def element_as_constant(view: View, skip: i64) -> Any:
    """None unless the host has that element."""
    element: cython.p_char = element_on_host(view, skip)
    if not element or view.engine.has_adopted or not (view.engine.small or view.engine.default_lane is not None):
        return None
    number = cython.declare(tp_number, tp_number(0, 0))
    memcpy(cython.address(number), element, view.itemsize)
    return new_constant(view.engine, view.code, number)


def constant_of(value: Value) -> Any:
    """A constant node for a value of one element, or None unless the host has all that it takes."""
    if type(value) is Node and cython.cast(Node, value).is_constant:
        return cython.cast(Node, value)
    number = cython.declare(tp_number, tp_number(0, 0))
    if _left_of(_BUDGET, value, _BUDGET + 1) < 0 or not _work_out(value, cython.address(number), False):
        return None
    return new_constant(value.engine, value.code, number)


def known_number(value: Value) -> Any:
    """Waits, and gives a value of one element as a Python number. None means that a kernel must work it out first."""
    number = cython.declare(tp_number, tp_number(0, 0))
    value.engine.require_open()
    if type(value) is Node and cython.cast(Node, value).is_constant:
        return tp_python_number(cython.cast(Node, value).numbers, value.code)
    if type(value) is Node and not _is_unrecorded(cython.cast(Node, value).scope):
        return None
    if _left_of(_BUDGET, value, _COST_OF_A_READ) < 0 or not _work_out(value, cython.address(number), True):
        return None
    return tp_python_number(cython.address(number), value.code)
