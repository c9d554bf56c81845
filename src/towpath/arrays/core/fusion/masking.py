"""`x[mask]` as a node: all the values and the mask, until something needs to know how many are chosen.

Element-wise work on selections by one mask is done on all the values, and can go back through that mask with no count.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_COMPLEX, TP_SELECT, TP_UFUNC
from cython.cimports.towpath.support.capi import memcmp

if not cython.compiled:
    from towpath.runtime.core.deferred import Deferred, stores
    from towpath.runtime.core.views import DTYPE_CODES, EngineState, Value, View

    from .graph import Node, new_node, new_node_like, resolved
    from .opcodes import CHOICES, Opcode, opcode_of

_BOOL = np.dtype(bool)
_SELECTS = [opcode_of("select", (dtype, _BOOL), dtype) for dtype in DTYPE_CODES]
_BOTH = cython.declare(Opcode, opcode_of(np.logical_and, (_BOOL, _BOOL), _BOOL))
_MOST_COMPARED = cython.declare(i64, 64)  # steps of a mask


def is_selection(value: Any) -> bool:
    return type(value) is Node and cython.cast(Node, value).opcode.native.kind == TP_SELECT


def selection_node(values: Value, mask: Value) -> Node:
    """Both have one shape, which the node keeps until it has its memory."""
    return new_node_like(_SELECTS[values.code], values, values, mask)


def on_selections(opcode: Opcode, engine: EngineState, first: Any, second: Any, third: Any) -> Any:
    """The selection of the opcode's results. None unless each operand is a number, 0-d, or selected by one mask."""
    mask: Any = None
    operands = [first, second, third]
    at: i64
    for at in range(3):
        if is_selection(operands[at]):
            selection: Node = operands[at]
            if selection.view is not None or (mask is not None and not _are_equal(mask, selection.second)):
                return None
            mask, operands[at] = resolved(selection.second), resolved(selection.first)
        elif isinstance(operands[at], Value) and cython.cast(Value, operands[at]).ndim:
            return None
    return selection_node(new_node(opcode, engine, operands[0], operands[1], operands[2]), mask)


def chosen_or(selection: Node, number: Any) -> Node:
    """All the values, with this number in place of those that are not selected."""
    return new_node(
        CHOICES[selection.code], selection.engine, resolved(selection.second), resolved(selection.first), number
    )


def ones_where_chosen(selection: Node) -> Node:
    """A selection of as many elements, each of which is True."""
    return selection_node(resolved(selection.second), resolved(selection.second))


def updated_where(mask: Value, given: Any, old: Value) -> Any:
    """What `old[mask] = given` leaves in `old`. None unless that is 0-d, or selected by the same mask."""
    if is_selection(given):
        selection: Node = given
        if selection.view is not None or not _are_equal(mask, selection.second):
            return None
        own, given = resolved(selection.second), resolved(selection.first)
        if own is not mask:  # The kernel must take in both, as either may read what it overwrites.
            mask = new_node(_BOTH, old.engine, mask, own, None)
    elif cython.cast(Value, given).ndim:
        return None
    return new_node(CHOICES[old.code], old.engine, mask, given, old)


@cython.cfunc
def _are_equal(first: Value | None, second: Value | None) -> bool:
    """Whether the values are sure to be, as the same steps on the same memory."""
    if first is None or second is None:
        return first is second
    first, second = resolved(first), resolved(second)
    if first is second or type(first) is not type(second):
        return first is second
    if type(first) is View:
        return cython.cast(View, first).is_same(cython.cast(View, second))
    one: Node = cython.cast(Node, first)
    other: Node = cython.cast(Node, second)
    if one.opcode is not other.opcode or not TP_UFUNC <= one.opcode.native.kind <= TP_COMPLEX:
        return False
    if stores and min(one.number, other.number) < cython.cast(Deferred, stores[-1]).number:
        return False  # A waiting store may come between what they read.
    if one.step_count > _MOST_COMPARED or not one.has_shape_of(other):
        return False
    if memcmp(one.numbers, other.numbers, cython.sizeof(one.numbers)):
        return False
    return (
        _are_equal(one.first, other.first)
        and _are_equal(one.second, other.second)
        and _are_equal(one.third, other.third)
    )
