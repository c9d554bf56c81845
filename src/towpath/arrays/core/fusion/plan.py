"""Submits flat code as one kernel, or to the CPU's interpreter.

A kernel is keyed by its structure: opcodes, stores and which loops move each operand. Addresses, lengths, strides and
numbers are its arguments.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_CHECKED,
    TP_LOAD,
    TP_RAMP,
    tp_instruction,
    tp_program,
    tp_widen,
)
from cython.cimports.towpath.support.capacities import MOST_RESULTS
from cython.cimports.towpath.support.capi import PyBytes_AS_STRING, PyBytes_FromStringAndSize, memcpy, tp_empty, tp_pop

from towpath.arrays.core import layouts
from towpath.runtime.core import faults, scopes

from . import opcodes, programs

if not cython.compiled:
    from towpath.runtime.core.views import EngineState, Value, View
    from towpath.runtime.submission.submit import STALE, Operation, lane_for, recording_in, submit_planned

    from .arrangement import ArrangedCode
    from .graph import Node
    from .opcodes import OPCODES, Opcode

_current_scope = cython.declare(object, scopes.current_scope)
_spare_plans = cython.declare(list, [])


def new_plan(engine: EngineState, like: Value) -> Plan:
    """For a kernel on the current queue that goes through the shape of `like`. Call its `end` afterwards."""
    scope = _current_scope()
    recording = recording_in(scope)
    plan: Plan = tp_pop(_spare_plans) if _spare_plans else Plan()
    plan.begin(engine, like, scope, recording)
    plan.store_count = 0
    return plan


@cython.cclass
class Plan(ArrangedCode):
    """Its ways of running give False if another thread has submitted one of its nodes meanwhile. Plan again then."""

    if not cython.compiled:
        stores: Any  # pairs of a slot, and the operand that gets it
        store_count: int
        last_slot: int  # for its maker to note the slot of its terms
        words: Any  # room for its key, and then for its arguments

    def __init__(self) -> None:
        ArrangedCode.__init__(self)
        self.writes: list[View] = []
        self.results: list[Any] = []  # each node that gets memory, followed by its view

    def end(self) -> None:
        """Lets go of everything, and leaves the plan to be used again."""
        self.engine = self.like = self.scope = self.recording = self.blocker = None  # type: ignore[assignment]
        tp_empty(self.operands)
        tp_empty(self.flats)
        tp_empty(self.sites)
        tp_empty(self.reads)
        tp_empty(self.nodes)
        tp_empty(self.held)
        tp_empty(self.writes)
        tp_empty(self.results)
        if len(_spare_plans) < 4:
            _spare_plans.append(self)

    def is_small(self) -> bool:
        """Whether it is for the interpreter, which also makes the CPU's copies of any size."""
        return self.size <= self.engine.small and self.is_interpreted

    def keep(self, node: Node, slot: cython.int) -> None:
        """Has the kernel write the node to new memory. It comes after all that is added."""
        view: View = self.engine.view_like(node, lane_for(self.engine, self.scope))
        if node.order is not None:
            view = view.reshaped(node.shape, layouts.dense_strides(node.shape, node.order))
        self.results.append(node)
        self.results.append(view)
        self.store(slot, view)

    def keep_held(self) -> None:
        at: i64
        for at in range(max(len(self.held) - MOST_RESULTS, 0), len(self.held)):
            self.keep(self.held[at], self.held_slots[at])

    def store(self, slot: cython.int, view: View) -> None:
        at: i64 = 0
        while at < len(self.operands) and not (type(self.operands[at]) is View and view.is_same(self.operands[at])):
            at += 1
        if at == len(self.operands):
            self.operands.append(view)
        self.stores[2 * self.store_count], self.stores[2 * self.store_count + 1] = slot, at
        self.store_count += 1
        self.writes.append(view)

    def run(self) -> bool:
        """Runs a plan that has no reduction or scatter."""
        self.arrange(0, False, len(self.operands) - 1)
        if self.is_small() or (self.engine.default_lane is None and not self.computes):
            return self.interpret(None, 0, None)
        return self.launch(None, None, (), ())

    def interpret(self, fold: Opcode | None, slot: cython.int, total: View | None) -> bool:
        """If there is a `fold`, it combines the slot's values into `total`, or without one into the last operand."""
        sites = self._numbered_sites()
        words: i64 = self.loops + self.width * (1 + self.loops) + 2 * self.store_count
        size: i64 = cython.sizeof(tp_program) + 8 * words + self.length * cython.sizeof(tp_instruction)
        packed: bytes = PyBytes_FromStringAndSize(cython.NULL, size)
        program = cython.cast(cython.pointer[tp_program], PyBytes_AS_STRING(packed))
        program.loops, program.operands, program.stores = self.loops, self.width, self.store_count
        program.instructions, program.fold = self.length, cython.NULL
        if fold is not None:
            program.fold, program.folded_slot, program.starts_at_zero = cython.address(fold.native), slot, fold.adds
            program.total = cython.NULL
        if total is not None:
            program.total, program.total_code = cython.cast(cython.p_char, self._address(total)), total.code
        word = cython.cast(cython.pointer[i64], program + 1)
        memcpy(word, self.lengths, 8 * self.loops)
        word += self.loops
        at: i64
        loop: cython.int
        for at in range(self.width):
            operand: Value = self.operands[at]
            word[0] = self._address(cython.cast(View, operand)) if type(operand) is View else 0
            for loop in range(self.loops):
                word[1 + loop] = self.move(loop, at) * (operand.itemsize if type(operand) is View else 1)
            word += 1 + self.loops
        for at in range(2 * self.store_count):
            word[at] = self.stores[at]
        code = cython.cast(cython.pointer[tp_instruction], word + 2 * self.store_count)
        memcpy(code, self.code, self.length * cython.sizeof(tp_instruction))
        for at in range(self.length if self.flats or self.sites else 0):
            if code[at].opcode.kind == TP_LOAD:
                code[at].operand = self._address(self.flats[code[at].operand])
            elif code[at].opcode.kind >= TP_CHECKED:
                code[at].operand += sites.first
        name = "fused" if fold is not None else self._name()
        operation = self.engine.plans.get(name)
        if operation is None:
            operation = programs.interpreted(self.engine, name, opcodes.interpret)
        return self._submit(operation, (self.size, packed, sites))

    def launch(self, sink: Any, lengths: Any, arrays: Any, integers: Any) -> bool:
        """`sink` is a class of `recipe` and its fields. It may have `lengths` for the ranges, and more arguments."""
        key: Any = self._key() if sink is None else (self._key(), sink)
        operation = self.engine.plans.get(key)
        if operation is None:
            steps = [opcode.step for opcode in OPCODES]
            operation = programs.compiled(self.engine, key, self._name(), steps)
        sites = self._numbered_sites()
        words: cython.pointer[i64] = self.words
        words[0] = 0 if sites is None else sites.first
        at: i64 = 1
        iterations: i64 = 1
        loop: i64
        for loop in range(self.loops if lengths is None else len(lengths)):
            words[at], words[at + 1], words[at + 2] = 0, self.lengths[loop] if lengths is None else lengths[loop], 1
            iterations *= words[at + 1]
            at += 3
        if at > 4 and self.store_count:
            # The code ignores the start. A GPU aligns its tiles by it, here with what they write.
            written: View = self.operands[self.stores[2 * self.store_count - 1]]
            words[at - 3] = self._address(written) // written.itemsize % 16
        at = self._pack_operands(at)
        view: View
        for view in self.flats:
            at += view.pack_into(words + at, view.block.address)
        for view in arrays:
            at += view.pack_into(words + at, view.block.address)
        at = self._pack_numbers(at)
        for integer in integers:
            words[at] = integer
            at += 1
        packed: bytes = PyBytes_FromStringAndSize(cython.cast(cython.p_char, words), 8 * at)
        return self._submit(operation, (iterations, packed, sites))

    def _submit(self, operation: Operation, payload: Any) -> bool:
        """The payload holds no views, so that a recording can tell when an array is dropped."""
        if submit_planned(operation, self.reads, self.writes, payload, self.nodes) is STALE:
            return False
        node: Node
        for node in self.nodes:
            node.computed = True
        at: i64
        for at in range(0, len(self.results), 2):
            node = self.results[at]
            node.publish(self.results[at + 1])
        return True

    def _name(self) -> Any:
        return "fused" if self.computes or self.results else "copy" if self.reads else "fill"

    def _numbered_sites(self) -> Any:
        if len(self.sites) < 2:
            return self.sites[0] if self.sites else None
        return faults.joined(*self.sites)

    def _address(self, view: View) -> int:
        """A view of another engine is of host memory that is pinned for this one."""
        return (view.block.address if view.engine is self.engine else view.block.mapped_address) + view.offset

    def _key(self) -> bytes:
        """`programs.compiled` reads it."""
        key = cython.cast(cython.p_int, self.words)
        key[0], key[1], key[2], key[3], key[4] = self.length, self.store_count, self.width, self.kept, self.loops
        key += 5
        at: i64
        for at in range(self.length):
            key[0] = self.opcode_numbers[at]
            memcpy(key + 1, self.code[at].slots, 12)
            key += 4
        memcpy(key, self.stores, 8 * self.store_count)
        key += 2 * self.store_count
        loop: cython.int
        for at in range(self.width):
            moving: cython.size_t = 0
            last_move: i64 = 0
            for loop in range(self.loops):
                if self.move(loop, at):
                    moving, last_move = moving | cython.cast(cython.size_t, 1) << loop, self.move(loop, at)
            twin: i64 = 0 if moving & moving - 1 or (moving and last_move != 1) else at
            loop = 0
            while twin < at and loop < self.loops:
                twin, loop = (twin, loop + 1) if self.move(loop, twin) == self.move(loop, at) else (twin + 1, 0)
            key[0], key[1], key[2], key[3] = moving & 0xFFFFFFFF, moving >> 32, last_move == 1, twin
            key += 4
        start = cython.cast(cython.p_char, self.words)
        return PyBytes_FromStringAndSize(start, cython.cast(cython.p_char, key) - start)

    def _pack_operands(self, at: i64) -> int:
        """Each view has the axes of the loops that move it."""
        operand: i64
        loop: cython.int
        for operand in range(self.width):
            if type(self.operands[operand]) is View:
                self.words[at] = self._address(self.operands[operand])
                at += 1
                for loop in range(self.loops):
                    self.words[at] = self.lengths[loop]
                    at += self.move(loop, operand) != 0
                for loop in range(self.loops):
                    self.words[at] = self.move(loop, operand)
                    at += self.move(loop, operand) != 0
        return at

    def _pack_numbers(self, at: i64) -> int:
        """The ramps' strides, and then the instructions' numbers."""
        slot: cython.int
        loop: cython.int
        for slot in range(self.length):
            for loop in range(self.loops if self.code[slot].opcode.kind == TP_RAMP else 0):
                self.words[at] = self.move(loop, self.code[slot].operand)
                at += self.words[at] != 0
        place: cython.int
        for slot in range(self.length):
            instruction = cython.address(self.code[slot])
            for place in range(instruction.opcode.inputs):
                if instruction.slots[place] < 0:
                    number = cython.address(instruction.numbers[place])
                    at += tp_widen(number, instruction.opcode.input_codes[place], self.words + at)
        return at
