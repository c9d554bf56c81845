"""Flattens part of the graph into straight code. An instruction's slot is its place in the code."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_CAST,
    TP_CHECKED,
    TP_FOLD,
    TP_LOAD,
    TP_NATURAL,
    TP_RAMP,
    TP_READ,
    TP_VIEW,
    tp_instruction,
)
from cython.cimports.towpath.support.capacities import (
    CODE_ROOM,
    MOST_MAPPED_AXES,
    MOST_OPERANDS,
    MOST_REPEATED_COST,
    MOST_RESULTS,
    MOST_STEPS,
    OPERAND_ROOM,
)
from cython.cimports.towpath.support.capi import memcmp, memcpy

if not cython.compiled:
    from towpath.runtime.core.deferred import Deferred, Planned, new_visit
    from towpath.runtime.core.views import EngineState, Value, View

    from .graph import Node, folds_below, has_history, resolved
    from .opcodes import CASTS, READS, Opcode


_LARGE = cython.declare(i64, 1 << 16)  # elements: where another launch costs less than repeating a costly step
_NEVER = cython.declare(i64, 1 << 62)  # as the number of a node


@cython.cclass
class FlatCode(Planned):
    if not cython.compiled:
        code: Any
        opcode_numbers: Any
        held_slots: Any
        assigned_slots: Any

    def __init__(self) -> None:
        Planned.__init__(self)
        self.operands: list[Any] = []  # views and ramps
        self.flats: list[View] = []  # the views that are loaded from, or scattered to
        self.sites: list[Any] = []  # where it can fault
        self.reads: list[View] = []
        self.gathered: list[View] = []  # those of them whose elements are read in no fixed pattern
        self.assignments: list[Deferred] = []  # the waiting stores that it has taken in
        self.folds: list[Node] = []  # each of which it keeps
        self.held: list[Node] = []  # the nodes that the program holds, and that this kernel can write

    def begin(self, engine: EngineState, like: Value, scope: Any, recording: Any) -> None:
        """For a kernel that goes through the shape of `like`."""
        self.engine, self.like, self.size, self.scope, self.recording = engine, like, like.size, scope, recording
        self.number, self.length = new_visit(), 0
        self.blocker: Node | None = None  # a node that must have a kernel of its own first
        self.obstacle: Any = None  # and why
        self.takes_all = False  # whether nothing may block it
        self.stored_at = _NEVER  # the number of the waiting store that it is for
        self.may_fold = False  # whether it may take in reductions along rows
        self.reduced = 0  # a bit for each axis of those
        self.index_map: Any = None  # while it is below a node that moves elements
        self.map_number = 0  # of that map
        self.revisits = False  # whether an earlier kernel worked out any of the nodes
        self.computes = False  # whether it does more than copy and convert
        self.is_interpreted = True  # whether the CPU's interpreter has all its opcodes

    def add(self, value: Value) -> int:
        """The slot that holds the value."""
        return self.slot_of(value, _NEVER)

    def slot_of(self, value: Value, age: i64) -> int:
        """Memory is read as it is after the assignments whose numbers are below `age`."""
        value = resolved(value)
        is_mapped: bool = self.index_map is not None
        if type(value) is View:
            return self.moved_read(value, age) if is_mapped else self.read(value, age)
        node: Node = cython.cast(Node, value)
        if node.map_number == self.map_number if is_mapped else node.plan_number == self.number:
            return node.map_slot if is_mapped else node.slot
        if self.blocker is None and not self.takes_all and (obstacle := self._why_first(node)) is not None:
            self.blocker, self.obstacle = node, obstacle
        if self.blocker is not None:
            return 0
        if node.opcode.native.kind == TP_FOLD:
            return self.fold(node)
        slot: cython.int = self.moved(node) if node.opcode.native.kind >= TP_VIEW else self._step(node)
        if is_mapped:
            node.map_number, node.map_slot = self.map_number, slot
        else:
            node.plan_number, node.slot = self.number, slot
        node.seen_by = self.number
        self.nodes.append(node)
        self.revisits |= node.computed
        if node.computed and node.site is not None:
            node.site.is_read_again = True
        is_whole: bool = not is_mapped and node.size == self.size and node.opcode.native.kind != TP_VIEW
        if is_whole and self.is_wanted(node) and len(self.held) < CODE_ROOM:
            self.held_slots[len(self.held)], node.held_by = slot, self.number
            self.held.append(node)
        return slot

    def fold(self, node: Node) -> int:
        """Takes in a reduction whose terms have the kernel's shape."""
        if node.held_by != self.number:
            index_map, self.index_map, self.reduced = self.index_map, None, node.reduced
            terms: cython.int = self.slot_of(node.first, node.number)
            self.index_map = index_map
            instruction = self.next_instruction(node.opcode)
            instruction.slots[0] = terms
            memcpy(instruction.numbers, node.numbers, cython.sizeof(node.numbers))
            node.slot, node.held_by, self.is_interpreted = self.merged(), self.number, False
            self.nodes.append(node)
            self.folds.append(node)
        return node.slot

    def can_fold(self, node: Node) -> bool:
        """Whether each element needs only the total of its own row."""
        raise NotImplementedError

    def is_wanted(self, node: Node) -> bool:
        """Whether anything but this kernel may yet need the node."""
        return (node.is_pending and node.has_array) or node.selections > 0 or node.last_user > self.stored_at

    def moved(self, node: Node) -> int:
        """This and the next two are `MappedCode`'s."""
        raise NotImplementedError

    def moved_read(self, view: View, age: i64) -> int:
        raise NotImplementedError

    def moved_ramp(self, ramp: Node) -> int:
        raise NotImplementedError

    def converted(self, slot: cython.int, code: cython.int) -> int:
        """The slot that holds another's value as this dtype."""
        return slot if self.code[slot].opcode.code == code else self._cast(slot, code)

    def copied(self, slot: cython.int) -> int:
        """The interpreter reads operands in place, where one store of several could change what another takes."""
        return self._cast(slot, self.code[slot].opcode.code) if self.code[slot].opcode.kind == TP_READ else slot

    def _cast(self, slot: cython.int, code: cython.int) -> int:
        self.next_instruction(CASTS[code]).slots[0] = slot
        return self.length - 1

    def reads_other_elements_of(self, destination: View) -> bool:
        """Whether storing one element would change what another has yet to read."""
        return reads_other_elements(self.reads, self.gathered, destination)

    def _why_first(self, node: Node) -> Any:
        """The reason why the node needs a kernel of its own, or None."""
        if self.recording is not None and (node.scope is None or node.scope.recording is not self.recording):
            return "it is no part of the recording"  # It was written before the block, or by another thread.
        if self.length > 4 * MOST_STEPS or len(self.operands) > 4 * MOST_OPERANDS:  # as with many index arrays
            return "its user is as large as a kernel may be"
        kind: cython.int = node.opcode.native.kind
        if kind == TP_LOAD and self.index_map is not None:
            return "all its indexes must be checked"
        if kind == TP_FOLD:
            return None if self.can_fold(node) else "it is a reduction"
        if self.index_map is None and node.size == self.size and kind < TP_VIEW:
            is_seen_elsewhere: bool = node.seen_by == self.number
            return "it is too costly to repeat" if is_seen_elsewhere and node.cost > MOST_REPEATED_COST else None
        if kind >= TP_VIEW and self.like.ndim > MOST_MAPPED_AXES:
            return "its user has too many axes"
        is_broadcast: bool = node.costly and self.size >= _LARGE and self.size // 8 >= node.size
        if is_broadcast and self.may_fold and node.has_folds and folds_below([node]):
            return None  # It is worked out once for each row, or else its folds go first.
        if is_broadcast or (node.seen_by == self.number and node.cost > MOST_REPEATED_COST):
            return "it is too costly to repeat"
        can_be_kept: bool = self.index_map is None and node.size == self.size and kind != TP_VIEW
        return "it is used again" if node.is_pending and not can_be_kept and has_history(node) else None

    def next_instruction(self, opcode: Opcode) -> Any:
        if self.length == CODE_ROOM or len(self.operands) + len(self.folds) + 3 * MOST_RESULTS > OPERAND_ROOM:
            raise RuntimeError("A fused kernel has outgrown its limits. This is a bug in Towpath.")
        instruction = cython.address(self.code[self.length])
        instruction.opcode, self.opcode_numbers[self.length] = cython.address(opcode.native), opcode.number
        instruction.slots[0] = instruction.slots[1] = instruction.slots[2] = -1
        self.is_interpreted &= opcode.is_interpreted
        self.computes |= opcode.native.kind != TP_READ and opcode.native.kind != TP_CAST
        self.length += 1
        return instruction

    def read(self, view: View, age: i64) -> int:
        at: i64
        for at in range(len(self.assignments) - 1, -1, -1):
            assignment: Deferred = self.assignments[at]
            if assignment.number < age and view.is_same(cython.cast(View, assignment.second)):
                return self.assigned_slots[at]
        count: i64 = len(self.operands)
        slot: cython.int = self.read_by(READS[view.code], view, -1)
        if len(self.operands) > count:
            self.reads.append(view)
        return slot

    def read_by(self, opcode: Opcode, view: View, shift: cython.int) -> int:
        slot: cython.int
        for slot in range(self.length):
            is_alike: bool = self.code[slot].opcode.kind == TP_READ and self.code[slot].slots[0] == shift
            if is_alike and view.is_same(self.operands[self.code[slot].operand]):
                return slot
        instruction = self.next_instruction(opcode)
        instruction.operand, instruction.slots[0] = len(self.operands), shift
        self.operands.append(view)
        return self.length - 1

    def merged(self) -> int:
        """The slot of the latest instruction's value. A repeated subexpression is computed once."""
        slot: cython.int = 0
        while not _are_alike(cython.address(self.code[slot]), cython.address(self.code[self.length - 1])):
            slot += 1
        self.length -= slot < self.length - 1
        return slot

    def _step(self, node: Node) -> int:
        if node.opcode.native.kind == TP_RAMP and self.index_map is not None:
            return self.moved_ramp(node)
        first: cython.int = -1 if node.first is None else self.slot_of(node.first, node.number)
        is_load: bool = node.opcode.native.kind == TP_LOAD  # whose second input is the view that it is from
        second: cython.int = -1 if node.second is None or is_load else self.slot_of(node.second, node.number)
        third: cython.int = -1 if node.third is None else self.slot_of(node.third, node.number)
        slot: cython.int = self.length
        instruction = self.next_instruction(node.opcode)
        instruction.slots[0], instruction.slots[1], instruction.slots[2] = first, second, third
        memcpy(instruction.numbers, node.numbers, cython.sizeof(node.numbers))
        kind: cython.int = instruction.opcode.kind
        if kind == TP_RAMP:
            instruction.operand = len(self.operands)
            self.operands.append(node)
        elif kind == TP_LOAD:
            instruction.operand = len(self.flats)
            self.flats.append(node.second)
            self.reads.append(node.second)
            self.gathered.append(node.second)
        elif kind in (TP_CHECKED, TP_NATURAL):
            instruction.operand = len(self.sites)
            self.sites.append(node.detail)
        else:
            slot = self.merged()
        return slot


def reads_other_elements(reads: list[Any], gathered: list[Any], written: View) -> bool:
    """Whether one iteration reads an element of `written` that is another's. The lists are those of a `FlatCode`."""
    view: View
    for view in reads:
        if view.shares_elements(written) and not view.is_same(written):
            return True
    for view in gathered:  # noqa: SIM110
        if view.shares_elements(written):
            return True
    return False


@cython.cfunc
@cython.exceptval(check=False)
def _are_alike(first: cython.pointer[tp_instruction], second: cython.pointer[tp_instruction]) -> bool:
    if first.opcode != second.opcode or memcmp(first.slots, second.slots, cython.sizeof(first.slots)):
        return False
    return not memcmp(first.numbers, second.numbers, cython.sizeof(first.numbers))
