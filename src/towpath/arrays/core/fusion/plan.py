"""Submits flat code as one kernel, or to the CPU's interpreter.

A kernel is keyed by its structure: opcodes, stores and which loops move each operand. Addresses, lengths, strides and
numbers are its arguments.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_CHECKED,
    TP_FOLD,
    TP_LOAD,
    TP_RAMP,
    TP_READ,
    tp_instruction,
    tp_program,
    tp_widen,
)
from cython.cimports.towpath.support.capacities import MOST_RESULTS
from cython.cimports.towpath.support.capi import PyBytes_AS_STRING, PyBytes_FromStringAndSize, memcpy, tp_empty, tp_pop

from towpath.arrays.core import layouts
from towpath.compiler.fused.recipe import Rows
from towpath.runtime.core import faults

from . import opcodes, programs

if not cython.compiled:
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import EngineState, Value, View, as_tuple
    from towpath.runtime.submission.submit import STALE, Operation, lane_for, recording_in, submit_planned

    from .arrangement import ArrangedCode
    from .forms import Form, form_of_rows
    from .graph import Node
    from .keys import Key
    from .loops import note_unrolling
    from .opcodes import OPCODES, Opcode, opcode_of
    from .sites import Site, user_site

# In elements times steps. A small plan is hot once it has taken the interpreter about as long as compiling would.
_WORTH_COMPILING = cython.declare(i64, 1 << 10)
_HOT = cython.declare(i64, 1 << 27)
_spare_plans = cython.declare(list, [])
_WRAPPED = cython.declare(Opcode, opcode_of(np.remainder, (np.dtype(np.int64),) * 2, np.dtype(np.int64)))


def new_plan(engine: EngineState, like: Value, reason: Any = "it ends in a reduction, a scan or a scatter") -> Plan:
    """For a kernel on the current queue that goes through the shape of `like`. Call its `end` afterwards."""
    scope = scope_now()
    recording = recording_in(scope)
    plan: Plan = tp_pop(_spare_plans) if _spare_plans else Plan()
    plan.begin(engine, like, scope, recording)
    plan.store_count, plan.reason, plan.has_no_readers = 0, reason, False
    return plan


def among_terms(totals: View, fold: Node) -> View:
    """A fold's memory, with an axis of one element for each that it goes along."""
    if totals.ndim == fold.first.ndim:
        return totals
    view: View = totals.blank(fold.first.ndim)
    axis: i64
    at: i64 = 0
    for axis in range(view.ndim):
        is_kept: bool = not fold.reduced >> axis & 1
        view.extents[axis], view.steps[axis] = totals.extents[at] if is_kept else 1, totals.steps[at] if is_kept else 0
        at += is_kept
    return view.finished(0)


@cython.final
@cython.cclass
class Heat:
    """How much work a small plan has done, and its kernel once that is ready."""

    work = cython.declare(i64)
    operation = cython.declare(object, visibility="public")


@cython.cclass
class Plan(ArrangedCode):
    """Its ways of running give False if another thread has submitted one of its nodes meanwhile. Plan again then."""

    if not cython.compiled:
        reason: str  # why the kernel ends here
        site: Site | None  # where it does, if that is not the running line
        outputs: Any  # pairs of a slot, and the operand that gets it
        store_count: int
        last_slot: int  # for its maker to note the slot of its terms
        words: Any  # room for its key, and then for its arguments

    def __init__(self) -> None:
        ArrangedCode.__init__(self)
        self._probe = Key()
        self.writes: list[View] = []
        self.results: list[Any] = []  # each node that gets memory, followed by its view

    def end(self) -> None:
        """Lets go of everything, and leaves the plan to be used again."""
        self.engine = self.like = self.scope = self.recording = self.blocker = None  # type: ignore[assignment]
        self.waiting = self.written = self.site = self.index_map = None
        tp_empty(self.gathered)
        tp_empty(self.folds)
        tp_empty(self.assignments)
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
        view: View | None = node.room
        node.room = None  # so that no other kernel writes it
        if view is None:
            view = self.engine.view_like(node, lane_for(self.engine, self.scope))
            if node.order is not None:
                view = view.reshaped(node.shape, layouts.dense_strides(node.shape, node.order))
        if node.view is not None:  # Another thread was quicker, so the plan is stale.
            return
        self.results.append(node)
        self.results.append(view)
        self.store(self.copied(slot), view if node.opcode.native.kind != TP_FOLD else among_terms(view, node))

    def keep_held(self, requested: list[Any] | None = None) -> None:
        """Given the `requested` nodes, it keeps another only if the program has been seen to read its kind again."""
        at: i64
        for at in range(max(len(self.held) - MOST_RESULTS, 0), len(self.held)):
            node: Node = self.held[at]
            if not node.has_array:  # A selection can work it out again, and may come to far less memory.
                continue
            if requested is None or node.site is None or node.site.is_read_again or node in requested:
                self.keep(node, self.held_slots[at])

    def keep_for_store(self) -> None:
        """The holder of a store's value may be only the call. So it keeps what it must, and else at a second use."""
        spare: i64 = MOST_RESULTS if self.revisits else 0
        at: i64
        for at in range(len(self.held) - 1, -1, -1):
            node: Node = self.held[at]
            if (node.is_overwritten or spare > 0) and self.is_wanted(node):
                spare -= not node.is_overwritten
                self.keep(node, self.held_slots[at])

    def store(self, slot: cython.int, view: View) -> None:
        at: i64 = 0
        while at < len(self.operands) and not (type(self.operands[at]) is View and view.is_same(self.operands[at])):
            at += 1
        if at == len(self.operands) or (len(self.gathered) and self._is_shifted(at)):
            at = len(self.operands)
            self.operands.append(view)
        earlier: cython.int
        for earlier in range(self.store_count):
            if self.outputs[2 * earlier + 1] == at:
                self.outputs[2 * earlier] = slot
                return
        self.outputs[2 * self.store_count], self.outputs[2 * self.store_count + 1] = slot, at
        self.store_count += 1
        self.writes.append(view)

    def run(self) -> bool:
        """Runs a plan that has no reduction or scatter to end it."""
        if self.folds:
            return self._run_rows()
        self.arrange(0, False, len(self.operands) - 1)
        if not (self.is_small() or (self.engine.default_lane is None and not self.computes)):
            return self.launch(None, None, (), ())
        operation: Operation | None = None
        if self.computes and self.size * self.length >= _WORTH_COMPILING and not (self.flats or self.sites):
            operation = self._compiled_if_hot()
        return self.interpret(None, 0, None) if operation is None else self._launch(operation, None, (), ())

    def _compiled_if_hot(self) -> Any:
        """The kernel for a small plan, if it has kept coming back and is ready."""
        key: Key = self._key(None)
        heat: Heat | None = self.engine.small_plans.get(key)
        if heat is None:
            programs.make_room(self.engine.small_plans)
            heat = self.engine.small_plans[key.kept()] = Heat()
        if heat.work < _HOT <= heat.work + self.size * self.length:
            programs.compile_in_background(self.engine, key.kept(), OPCODES, heat)
        heat.work += self.size * self.length
        return heat.operation

    def _run_rows(self) -> bool:
        fold: Node
        for fold in self.folds:
            if fold.held_by != self.number:  # Allocating lets other threads run, and one has given it a slot.
                return False
            self.keep(fold, fold.slot)
        if self.is_stale():
            return False
        self.arrange(self.reduced, False, self.largest_operand())
        form: Form = form_of_rows(self)
        lengths = (*as_tuple(self.lengths + self.kept, self.loops - self.kept), self.lengths[self.kept - 1])
        sink = Rows, form.name, form.width, self.engine.default_lane is not None, form.held
        return self.launch(sink, as_tuple(self.lengths, self.kept), (), lengths)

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
            word[at] = self.outputs[at]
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
        key: Key = self._key(sink)
        operation = self.engine.plans.get(key)
        if operation is None:
            note_unrolling(self.nodes)
            operation = programs.compiled(self.engine, key.kept(), self._name(), OPCODES)
        return self._launch(operation, lengths, arrays, integers)

    def _launch(self, operation: Operation, lengths: Any, arrays: Any, integers: Any) -> bool:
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
        if at > 4 and self.store_count and not self.folds:
            # The code ignores the start. A GPU aligns its tiles by it, here with what they write.
            written: View = self.operands[self.outputs[2 * self.store_count - 1]]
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
        return submit_planned(operation, self.reads, self.writes, payload, self) is not STALE

    def commit(self) -> None:
        node: Node
        for node in self.nodes:
            node.computed = True
            if node.opcode.native.kind == TP_CHECKED:  # A bad index is raised once, whatever else works it out.
                node.opcode = _WRAPPED
            if node.is_unchecked:
                node.is_unchecked = False
                if not node.has_array:
                    node.leave_pending()
        at: i64
        for at in range(0, len(self.results), 2):
            node = self.results[at]
            node.publish(self.results[at + 1])
        ArrangedCode.commit(self)

    def explanation(self) -> Any:
        return f"it ends at {user_site() if self.site is None else self.site}, because {self.reason}"

    def _name(self) -> Any:
        return "fused" if self.computes or self.results else "copy" if self.reads else "fill"

    def _numbered_sites(self) -> Any:
        if len(self.sites) < 2:
            return self.sites[0] if self.sites else None
        return faults.joined(*self.sites)

    def _address(self, view: View) -> int:
        """A view of another engine is of host memory that is pinned for this one."""
        return (view.block.address if view.engine is self.engine else view.block.mapped_address) + view.offset

    def _key(self, sink: Any) -> Key:
        """`programs.compiled` reads it."""
        key = cython.cast(cython.p_int, self.words)
        key[0], key[1], key[2], key[3], key[4] = self.length, self.store_count, self.width, self.kept, self.loops
        key += 5
        at: i64
        for at in range(self.length):
            key[0] = self.opcode_numbers[at]
            memcpy(key + 1, self.code[at].slots, 12)
            key += 4
        memcpy(key, self.outputs, 8 * self.store_count)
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
            key[0], key[1], key[2], key[3] = cython.cast(cython.int, moving), moving >> 32, last_move == 1, twin
            key += 4
        start = cython.cast(cython.p_int, self.words)
        self._probe.point_at(start, key - start, sink)
        return self._probe

    def _pack_operands(self, at: i64) -> int:
        """Each view has the axes of the loops that move it. A shifted one has no bounds, and its last stride is 1."""
        operand: i64
        loop: cython.int
        for operand in range(self.width):
            if type(self.operands[operand]) is View:
                self.words[at] = self._address(self.operands[operand])
                is_shifted: bool = len(self.gathered) > 0 and self._is_shifted(operand)
                axes: i64 = 0
                last_move: i64 = 0
                for loop in range(self.loops):
                    if self.move(loop, operand):
                        self.words[at + 1 + axes] = 0 if is_shifted else self.lengths[loop]
                        axes, last_move = axes + 1, self.move(loop, operand)
                adds_axis: bool = is_shifted and last_move != 1
                self.words[at + 1 + axes] = 0
                at += 1 + axes + adds_axis
                for loop in range(self.loops):
                    self.words[at] = self.move(loop, operand)
                    at += self.move(loop, operand) != 0
                self.words[at] = 1
                at += adds_axis
        return at

    def _is_shifted(self, operand: i64) -> bool:
        slot: cython.int
        for slot in range(self.length):
            if self.code[slot].opcode.kind == TP_READ and self.code[slot].operand == operand:
                return self.code[slot].slots[0] >= 0
        return False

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
