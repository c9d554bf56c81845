"""Flattens part of the graph into straight code. An instruction's slot is its place in the code."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_CAST,
    TP_CHECKED,
    TP_LOAD,
    TP_NATURAL,
    TP_RAMP,
    TP_READ,
    tp_instruction,
)
from cython.cimports.towpath.support.capacities import CODE_ROOM, MOST_RESULTS, OPERAND_ROOM
from cython.cimports.towpath.support.capi import memcmp, memcpy

if not cython.compiled:
    from towpath.runtime.core.deferred import new_visit
    from towpath.runtime.core.views import EngineState, Value, View

    from .graph import Node, has_history
    from .opcodes import CASTS, READS, Opcode


_LARGE = cython.declare(i64, 1 << 16)  # elements: where another launch costs less than repeating a costly step


@cython.cclass
class FlatCode:
    if not cython.compiled:
        code: Any
        opcode_numbers: Any
        held_slots: Any

    def __init__(self) -> None:
        self.operands: list[Any] = []  # views and ramps
        self.flats: list[View] = []  # the views that are loaded from, or scattered to
        self.sites: list[Any] = []  # where it can fault
        self.reads: list[View] = []
        self.nodes: list[Node] = []  # those that it works out
        self.held: list[Node] = []  # those of them that the program holds, and that this kernel can write

    def begin(self, engine: EngineState, like: Value, scope: Any, recording: Any) -> None:
        """For a kernel that goes through the shape of `like`."""
        self.engine, self.like, self.size, self.scope, self.recording = engine, like, like.size, scope, recording
        self.number, self.length = new_visit(), 0
        self.blocker: Node | None = None  # a node that must have a kernel of its own first
        self.revisits = False  # whether an earlier kernel worked out any of the nodes
        self.computes = False  # whether it does more than copy and convert
        self.is_interpreted = True  # whether the CPU's interpreter has all its opcodes

    def add(self, value: Value) -> int:
        """The slot that holds the value."""
        if type(value) is View:
            return self._read(cython.cast(View, value))
        node: Node = cython.cast(Node, value)
        if node.view is not None:
            return self._read(node.view)
        if node.plan_number != self.number:
            if (node.size != self.size or node.scope is not self.scope) and self._goes_first(node):
                self.blocker = node
                return 0
            slot: cython.int = self._step(node)
            node.plan_number, node.slot = self.number, slot
        return node.slot

    def converted(self, slot: cython.int, code: cython.int) -> int:
        """The slot that holds another's value as this dtype."""
        if self.code[slot].opcode.code == code:
            return slot
        self._next(CASTS[code]).slots[0] = slot
        return self.length - 1

    def reads_other_elements_of(self, destination: View) -> bool:
        """Whether storing one element would change what another has yet to read."""
        view: View
        for view in self.reads:
            if view.overlaps(destination) and not view.is_same(destination):
                return True
        for view in self.flats:  # noqa: SIM110
            if view.overlaps(destination):
                return True
        return False

    def _goes_first(self, node: Node) -> bool:
        if self.recording is not None and (node.scope is None or node.scope.recording is not self.recording):
            return True  # It was written before the block, or by another thread, so it is no part of this recording.
        if node.size == self.size:
            return False
        is_repeated: bool = node.costly and self.size >= _LARGE and self.size // 8 >= node.size
        return is_repeated or (node.is_pending and has_history(node))

    def _next(self, opcode: Opcode) -> Any:
        if self.length == CODE_ROOM or len(self.operands) + 2 * MOST_RESULTS > OPERAND_ROOM:
            raise RuntimeError("A fused kernel has outgrown its limits. This is a bug in Towpath.")
        instruction = cython.address(self.code[self.length])
        instruction.opcode, self.opcode_numbers[self.length] = cython.address(opcode.native), opcode.number
        instruction.slots[0] = instruction.slots[1] = instruction.slots[2] = -1
        self.is_interpreted &= opcode.is_interpreted
        self.computes |= opcode.native.kind != TP_READ and opcode.native.kind != TP_CAST
        self.length += 1
        return instruction

    def _read(self, view: View) -> int:
        slot: cython.int
        for slot in range(self.length):
            if self.code[slot].opcode.kind == TP_READ and view.is_same(self.operands[self.code[slot].operand]):
                return slot
        self._next(READS[view.code]).operand = len(self.operands)
        self.operands.append(view)
        self.reads.append(view)
        return self.length - 1

    def _step(self, node: Node) -> int:
        first: cython.int = -1 if node.first is None else self.add(node.first)
        second: cython.int = -1 if node.second is None else self.add(node.second)
        third: cython.int = -1 if node.third is None else self.add(node.third)
        slot: cython.int = self.length
        instruction = self._next(node.opcode)
        instruction.slots[0], instruction.slots[1], instruction.slots[2] = first, second, third
        memcpy(instruction.numbers, node.numbers, cython.sizeof(node.numbers))
        kind: cython.int = instruction.opcode.kind
        if kind == TP_RAMP:
            instruction.operand = len(self.operands)
            self.operands.append(node)
        elif kind == TP_LOAD:
            instruction.operand = len(self.flats)
            self.flats.append(node.detail)
            self.reads.append(node.detail)
        elif kind in (TP_CHECKED, TP_NATURAL):
            instruction.operand = len(self.sites)
            self.sites.append(node.detail)
        else:
            slot = 0  # A repeated subexpression is computed once.
            while not _are_alike(cython.address(self.code[slot]), instruction):
                slot += 1
            if slot < self.length - 1:
                self.length -= 1
        self.nodes.append(node)
        self.revisits |= node.computed
        if node.size == self.size and node.is_pending and len(self.held) < CODE_ROOM:
            self.held_slots[len(self.held)] = slot
            self.held.append(node)
        return slot


@cython.cfunc
@cython.exceptval(check=False)
def _are_alike(first: cython.pointer[tp_instruction], second: cython.pointer[tp_instruction]) -> bool:
    if first.opcode != second.opcode or memcmp(first.slots, second.slots, cython.sizeof(first.slots)):
        return False
    return not memcmp(first.numbers, second.numbers, cython.sizeof(first.numbers))
