"""Flattens the nodes of `index_maps`, by moving the elements that the leaves below them read."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_JOIN, TP_RAMP, TP_ROLL, TP_VIEW
from cython.cimports.towpath.support.capacities import INLINE_AXES, MOST_FOLDS
from cython.cimports.towpath.support.capacities import MOST_MAPPED_AXES as WIDTH
from cython.cimports.towpath.support.capi import memcmp, memset

if not cython.compiled:
    from towpath.runtime.core.deferred import new_visit
    from towpath.runtime.core.views import DTYPE_CODES, Value, View

    from .flattening import FlatCode
    from .graph import Node, ramp_like, resolved
    from .index_maps import Placement
    from .opcodes import CHOICES, Opcode, opcode_of

_FEW_TERMS = cython.declare(i64, 1 << 16)
_CACHED_BYTES = cython.declare(i64, 1 << 18)
_SHORT_COLUMN = cython.declare(i64, 64)
_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)
_ADD = cython.declare(Opcode, opcode_of(np.add, (_INT64, _INT64), _INT64))
_SUBTRACT = cython.declare(Opcode, opcode_of(np.subtract, (_INT64, _INT64), _INT64))
_MULTIPLY = cython.declare(Opcode, opcode_of(np.multiply, (_INT64, _INT64), _INT64))
_LESS = cython.declare(Opcode, opcode_of(np.less, (_INT64, _INT64), _BOOL))
_CHOICE = cython.declare(Opcode, opcode_of("where", (_BOOL, _INT64, _INT64), _INT64))
_SHIFTED_READS = [opcode_of("shifted", (_INT64,), dtype) for dtype in DTYPE_CODES]


@cython.cclass
class IndexMap:
    """The index into a node. Along each axis it has a start, a step for each of the kernel's axes, and a jump."""

    if not cython.compiled:
        ndim: int
        starts: Any
        steps: Any
        jumps: Any  # the slot of a further term, or -1


@cython.cfunc
def _new_map(ndim: cython.int) -> IndexMap:
    index_map: IndexMap = IndexMap.__new__(IndexMap)
    index_map.ndim = ndim
    memset(index_map.jumps, -1, cython.sizeof(index_map.jumps))
    return index_map


def suits_rows(fold: Node) -> bool:
    """Whether a kernel does well to give each row to one team: they stay in cache, and are many or all small."""
    terms: Value = fold.first
    if fold.size == 1 or terms.ndim > INLINE_AXES or terms.size <= terms.engine.small:
        return False
    row: i64 = terms.size // fold.size
    is_few: bool = terms.size <= _FEW_TERMS
    if not is_along_memory(fold):
        return (
            terms.engine.default_lane is not None and row <= _SHORT_COLUMN and (is_few or fold.size >= _FEW_TERMS // 2)
        )
    return row * terms.itemsize <= _CACHED_BYTES and (
        is_few or fold.size >= (4 if terms.engine.default_lane is None else 128)
    )


def is_along_memory(fold: Node) -> bool:
    """It runs no Python code, during which another thread could submit the nodes that are being flattened."""
    terms: Value = resolved(fold.first)
    has_steps: bool = type(terms) is View or cython.cast(Node, terms).opcode.native.kind == TP_VIEW
    order = None if has_steps else cython.cast(Node, terms).order
    inner: i64 = -1
    at: i64
    for at in range(terms.ndim - 1, -1, -1):
        axis: i64 = at if order is None else order[at]
        is_closer: bool = inner < 0 or (has_steps and 0 < abs(terms.steps[axis]) < abs(terms.steps[inner]))
        if terms.extents[axis] > 1 and is_closer:
            inner = axis
    return inner >= 0 and fold.reduced >> inner & 1 != 0


@cython.cclass
class MappedCode(FlatCode):
    def moved(self, node: Node) -> int:
        index_map: IndexMap = self._map_onto(node)
        if node.opcode.native.kind == TP_ROLL:
            return self._roll(node, index_map)
        return self._join(node, index_map) if node.opcode.native.kind == TP_JOIN else self._view(node, index_map)

    def moved_read(self, view: View, age: i64) -> int:
        placed: View = view.blank(self.like.ndim)
        skip = cython.declare(i64, 0)
        jump: cython.int = self._place(view, placed, cython.address(skip))
        placed.finished(skip)
        if jump < 0:
            return self.read(placed, age)
        self.reads.append(view)
        self.gathered.append(view)
        return self.read_by(_SHIFTED_READS[view.code], placed, jump)

    def moved_ramp(self, ramp: Node) -> int:
        placed: Node = ramp_like(self.like)
        skip = cython.declare(i64, 0)
        jump: cython.int = self._place(ramp, placed, cython.address(skip))
        return self._emit(_ADD, self._sum(self._ramp(placed), jump), -1, -1, skip)

    def can_fold(self, node: Node) -> bool:
        is_alike: bool = node.first.has_shape_of(self.like) and self.reduced in (0, node.reduced)
        if not (self.may_fold and is_alike and len(self.folds) < MOST_FOLDS and suits_rows(node)):
            return False
        index_map: IndexMap = self._map_onto(node)
        axis: cython.int = 0
        loop: cython.int
        other: cython.int
        for loop in range(self.like.ndim):
            if node.reduced >> loop & 1 and node.ndim < self.like.ndim:
                continue
            for other in range(WIDTH if node.extents[axis] > 1 else 0):
                if index_map.steps[WIDTH * axis + other] != (other == loop):
                    return False
            if index_map.starts[axis] or index_map.jumps[axis] >= 0:
                return False
            axis += 1
        return True

    def _map_onto(self, value: Value) -> IndexMap:
        """The current map, for the axes of a value that is broadcast."""
        outer: IndexMap | None = self.index_map
        inner: IndexMap = _new_map(value.ndim)
        axis: cython.int
        loop: cython.int
        for axis in range(value.ndim):
            if value.extents[axis] == 1:
                continue
            if outer is None:
                inner.steps[WIDTH * axis + axis + self.like.ndim - value.ndim] = 1
                continue
            row: cython.int = axis + outer.ndim - value.ndim
            inner.starts[axis], inner.jumps[axis] = outer.starts[row], outer.jumps[row]
            for loop in range(WIDTH):
                inner.steps[WIDTH * axis + loop] = outer.steps[WIDTH * row + loop]
        return inner

    def _under(self, index_map: IndexMap, value: Value, age: i64) -> int:
        outer, outer_number = self.index_map, self.map_number
        self.index_map, self.map_number = index_map, new_visit()
        slot: cython.int = self.slot_of(value, age)
        self.index_map, self.map_number = outer, outer_number
        return slot

    def _view(self, node: Node, outer: IndexMap) -> int:
        placement: Placement = node.detail
        inner: IndexMap = _new_map(node.first.ndim)
        inner.starts = placement.starts
        own: cython.int
        loop: cython.int
        for own in range(node.ndim):
            axis: cython.int = placement.axes[own]
            if axis >= 0:
                factor: i64 = placement.factors[own]
                inner.starts[axis] += factor * outer.starts[own]
                inner.jumps[axis] = self._sum(inner.jumps[axis], self._times(outer.jumps[own], factor))
                for loop in range(WIDTH):
                    inner.steps[WIDTH * axis + loop] += factor * outer.steps[WIDTH * own + loop]
        return self._under(inner, node.first, node.number)

    def _roll(self, node: Node, index_map: IndexMap) -> int:
        axis: cython.int
        for axis in range(node.ndim):
            if node.steps[axis]:
                index_map.starts[axis] -= node.steps[axis]
                wraps: cython.int = self._emit(_LESS, self._index(index_map, axis), -1, -1, -index_map.starts[axis])
                jump: cython.int = self._emit(_CHOICE, wraps, -1, -1, node.extents[axis])
                index_map.jumps[axis] = self._sum(index_map.jumps[axis], jump)
        return self._under(index_map, node.first, node.number)

    def _join(self, node: Node, index_map: IndexMap) -> int:
        """The part that is not chosen is read at its own start, so that the kernel needs no branch."""
        axis: cython.int = node.detail
        index: cython.int = self._index(index_map, axis)
        start: i64 = index_map.starts[axis]
        jump: cython.int = index_map.jumps[axis]
        length: i64 = node.first.extents[axis]
        is_first: cython.int = self._emit(_LESS, index, -1, -1, length - start)
        back: cython.int = self._emit(_SUBTRACT, -1, index, -1, -start)
        index_map.jumps[axis] = self._sum(jump, self._emit(_CHOICE, is_first, -1, back, 0))
        first: cython.int = self._under(index_map, node.first, node.number)
        back = self._emit(_SUBTRACT, -1, index, -1, length - start)
        index_map.starts[axis] -= length
        index_map.jumps[axis] = self._sum(jump, self._emit(_CHOICE, is_first, back, -1, 0))
        return self._emit(CHOICES[node.code], is_first, first, self._under(index_map, node.second, node.number), 0)

    def _place(self, leaf: Value, placed: Value, skip: Any) -> int:
        """Gives `placed` the leaf's strides along the kernel's axes. Returns the slot of its further offset, or -1."""
        index_map: IndexMap = self._map_onto(leaf)
        jump: cython.int = -1
        axis: cython.int
        loop: cython.int
        for axis in range(leaf.ndim):
            skip[0] += index_map.starts[axis] * leaf.steps[axis]
            jump = self._sum(jump, self._times(index_map.jumps[axis], leaf.steps[axis]))
        for loop in range(placed.ndim):
            step: i64 = 0
            for axis in range(leaf.ndim):
                step += index_map.steps[WIDTH * axis + loop] * leaf.steps[axis]
            placed.extents[loop], placed.steps[loop] = self.like.extents[loop] if step else 1, step
        return jump

    def _index(self, index_map: IndexMap, axis: cython.int) -> int:
        """The slot of the index along one axis, without its start."""
        ramp: Node = ramp_like(self.like)
        loop: cython.int
        for loop in range(ramp.ndim):
            ramp.steps[loop] = index_map.steps[WIDTH * axis + loop]
        return self._sum(self._ramp(ramp), index_map.jumps[axis])

    def _ramp(self, ramp: Node) -> int:
        slot: cython.int
        for slot in range(self.length):
            if self.code[slot].opcode.kind == TP_RAMP:
                other: Value = self.operands[self.code[slot].operand]
                if other.ndim == ramp.ndim and not memcmp(other.extents, ramp.extents, 16 * ramp.ndim):
                    return slot
        self.next_instruction(ramp.opcode).operand = len(self.operands)
        self.operands.append(ramp)
        return self.length - 1

    def _sum(self, first: cython.int, second: cython.int) -> int:
        """Here and in `_times`, the slot -1 is zero."""
        return max(first, second) if first < 0 or second < 0 else self._emit(_ADD, first, second, -1, 0)

    def _times(self, slot: cython.int, factor: i64) -> int:
        return slot if slot < 0 or factor == 1 else self._emit(_MULTIPLY, slot, -1, -1, factor)

    def _emit(self, opcode: Opcode, first: cython.int, second: cython.int, third: cython.int, number: i64) -> int:
        """`number` is the first input that has no slot. Any other is 0."""
        instruction = self.next_instruction(opcode)
        instruction.slots[0], instruction.slots[1], instruction.slots[2] = first, second, third
        memset(instruction.numbers, 0, cython.sizeof(instruction.numbers))
        instruction.numbers[0 if first < 0 else 1].low = number
        return self.merged()
