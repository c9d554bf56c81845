"""Nodes that only move elements: views of waiting work, `roll` and `concatenate`. They fuse into whatever uses them."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_CAST, TP_VIEW
from cython.cimports.towpath.support.capacities import INLINE_AXES, MOST_REPEATED_COST

from towpath.arrays.core import layouts

if not cython.compiled:
    from towpath.runtime.core.views import DTYPE_CODES, Value, View

    from .graph import COMPUTES_ON_MAPS, MAPS, Node, new_node_like
    from .opcodes import opcode_of

_VIEWS = [opcode_of("view", (dtype,), dtype) for dtype in DTYPE_CODES]
_ROLLS = [opcode_of("roll", (dtype,), dtype) for dtype in DTYPE_CODES]
_JOINS = [opcode_of("join", (dtype, dtype), dtype) for dtype in DTYPE_CODES]
# Of an expression that a kernel may have to work out at several places.
_MOST_STEPS = cython.declare(i64, 48)
_MOST_LEAVES = cython.declare(i64, 8)


@cython.cclass
class Placement:
    """Where the elements of a view lie in the array that it is of."""

    if not cython.compiled:
        offset: int  # in elements
        starts: Any  # the index of its first element
        axes: Any  # for each of its axes, the array's axis that it moves along, or -1
        factors: Any  # and how far

    def find(self, outline: View, whole: View) -> bool:
        """False if the view does not move along the axes one at a time, as after a reshape that merges two."""
        low = cython.declare(i64[INLINE_AXES])  # type: ignore[misc]
        high = cython.declare(i64[INLINE_AXES])  # type: ignore[misc]
        axis: cython.int
        own: cython.int
        self.offset = outline.offset // outline.itemsize
        for axis in range(whole.ndim):
            self.starts[axis] = low[axis] = high[axis] = self.offset // whole.steps[axis] % whole.extents[axis]
        for own in range(outline.ndim):
            step: i64 = outline.steps[own] if outline.extents[own] > 1 else 0
            best: cython.int = -1
            for axis in range(whole.ndim):
                is_larger: bool = best < 0 or whole.steps[axis] > whole.steps[best]
                if whole.extents[axis] > 1 and whole.steps[axis] <= abs(step) and is_larger:
                    best = axis
            self.axes[own] = best
            if best >= 0:
                self.factors[own] = step // whole.steps[best]
                reach: i64 = self.factors[own] * (outline.extents[own] - 1)
                low[best], high[best] = low[best] + min(reach, 0), high[best] + max(reach, 0)
                if step % whole.steps[best] or low[best] < 0 or high[best] >= whole.extents[best]:
                    return False
        return True


def can_be_mapped(value: Value) -> bool:
    """Whether its elements may be worked out where they are moved to.

    Not if it computes on moved elements itself, or each turn of a stencil's loop would multiply the kernel's work.
    """
    if not 0 < value.ndim <= INLINE_AXES:
        return False
    if type(value) is View:
        return value.size > value.engine.tiny
    node: Node = cython.cast(Node, value)
    if node.size <= node.engine.tiny and not node.has_folds:
        return False
    if node.opcode.native.kind == TP_CAST and node.room is not None and node.step_count <= 2:
        return False  # A copy or a fill is usually made in order to be written to.
    return node.maps != COMPUTES_ON_MAPS and node.step_count <= _MOST_STEPS and node.leaves <= _MOST_LEAVES


def can_be_joined(value: Value) -> bool:
    """A kernel works out each of the joined parts for every element, and then chooses."""
    if not 0 < value.ndim <= INLINE_AXES:
        return False
    if type(value) is View:
        return True
    node: Node = cython.cast(Node, value)
    return node.maps != COMPUTES_ON_MAPS and node.cost <= MOST_REPEATED_COST and node.leaves <= _MOST_LEAVES


def outline_of(node: Node) -> View:
    """The view that the node will have, but of no memory. Views of that describe views of the node."""
    outline: View = View.__new__(View)
    outline.engine, outline.writable = node.engine, not node.is_read_only
    outline.copy_type(node)
    outline.set_ndim(node.ndim)
    is_view: bool = node.opcode.native.kind == TP_VIEW
    strides = None if is_view or node.order is None else layouts.dense_strides(node.shape, node.order)
    stride: i64 = 1
    axis: i64
    for axis in range(node.ndim - 1, -1, -1):
        outline.extents[axis] = node.extents[axis]
        outline.steps[axis] = node.steps[axis] if is_view else stride if strides is None else strides[axis]
        stride *= node.extents[axis]
    return outline.finished(cython.cast(Placement, node.detail).offset if is_view else 0)


def view_node(of: Node, outline: View) -> Any:
    """`of` is no view itself. None if the view must be taken of its memory."""
    if not 0 < outline.ndim <= INLINE_AXES or outline.size <= (0 if of.has_folds else of.engine.tiny):
        return None
    placement: Placement = Placement.__new__(Placement)
    if not placement.find(outline, outline_of(of)):
        return None
    node: Node = _map_node(_VIEWS[of.code], outline, of, None)
    axis: i64
    for axis in range(node.ndim):
        node.steps[axis] = outline.steps[axis]
    node.detail, node.offset, node.is_read_only = placement, placement.offset, not outline.writable
    of.is_shared = True
    return node


def roll_node(value: Value, shifts: list[Any]) -> Node:
    """There is a shift for each axis."""
    node: Node = _map_node(_ROLLS[value.code], value, value, None)
    axis: i64
    for axis in range(node.ndim):
        node.steps[axis] = shifts[axis] % node.extents[axis]
        _count_index_steps(node, 4 if node.steps[axis] else 0)
    return node


def join_node(first: Value, second: Value, axis: i64, code: cython.int) -> Node:
    """Neither is empty."""
    node: Node = _map_node(_JOINS[code], first, first, second)
    node.extents[axis] += second.extents[axis]
    node.count_elements()
    node.detail = axis
    _count_index_steps(node, 7)
    return node


@cython.cfunc
def _map_node(opcode: Any, like: Value, first: Value, second: Value | None) -> Node:
    node: Node = new_node_like(opcode, like, first, second)
    node.maps = MAPS
    return node


@cython.cfunc
def _count_index_steps(node: Node, steps: i64) -> cython.void:
    if steps:
        node.own_steps += steps + 2 * node.leaves
        node.summarise()
