"""Flattens part of the graph into the code of one kernel, and submits it."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from towpath.arrays.core.layouts import dense_strides
from towpath.compiler.fused.recipe import NUMBER, RAMP, Instruction, Recipe, Sink, step
from towpath.compiler.ir import nodes as ir
from towpath.runtime.core import faults
from towpath.runtime.core.deferred import pending
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.programs import Program
from towpath.runtime.submission.queues import Scope, current_lane, current_recording, current_scope, within
from towpath.runtime.submission.submit import Operation, submit

from . import launchers, small
from .arrangement import Arrangement, arrange
from .graph import MOST_OPERANDS, MOST_STEPS, Node, publish

_MOST_RESULTS = 16
_LARGE = 1 << 16  # elements: where another launch costs less than repeating a costly step
_address = struct.Struct("=q").pack
_reading = functools.cache(lambda dtype: (step("read", (), dtype),))


class Stale(Exception):
    """Another thread evaluated part of the plan, and so may have written an operand since. Plan again."""


class Plan:
    __slots__ = (
        *("_known", "_slots", "code", "engine", "flats", "held", "nodes", "numbers", "operands", "reads"),
        *("results", "revisits", "scope", "shape", "sites", "size", "stores", "writes"),
    )

    def __init__(self, engine: Engine, shape: tuple[int, ...], size: int) -> None:
        self.engine, self.shape, self.size, self.scope = engine, shape, size, current_scope()
        self.code: list[Instruction] = []
        self.operands: list[Any] = []  # views, and the shapes and strides of ramps
        self.numbers: list[Any] = []
        self.flats: list[View] = []
        self.sites: list[ir.Site] = []
        self.stores: list[tuple[int, int]] = []
        self.reads: list[View] = []
        self.writes: list[View] = []
        self.nodes: list[Node] = []  # those that it works out
        self.held: list[Node] = []  # those of them that the program holds, and that this kernel can write
        self.results: list[tuple[Node, View]] = []
        self.revisits = False  # whether an earlier kernel worked out any of them
        self._slots: dict[Node, int] = {}
        self._known: dict[object, int] = {}

    def add(self, node: Node) -> int:
        """The slot that holds the node's value."""
        slot = self._slots.get(node)
        if slot is not None:
            return slot
        args, detail, view = node.args, node.detail, node.view
        if view is None and (node.size != self.size or node.scope is not self.scope) and self._goes_first(node):
            evaluate([node])
            view = node.view
        slot = self._slots[node] = self._step(node, args, detail) if view is None else self._read(view)
        return slot

    def _goes_first(self, node: Node) -> bool:
        if node.scope is not self.scope and current_recording() not in (None, node.scope and node.scope.recording):
            return True  # Another thread wrote it, so it is no part of this recording.
        repeated = self.size >= max(_LARGE, 8 * node.size) and node.costly
        return node.size != self.size and (repeated or (node in pending and node.has_history()))

    def _read(self, view: View) -> int:
        key = view.packed, view.dtype
        slot = self._known.get(key)
        if slot is None:
            slot = self._known[key] = len(self.code)
            self.code.append(_reading(view.dtype))
            self.operands.append(view)
            self.reads.append(view)
        return slot

    def _step(self, node: Node, args: tuple[Any, ...], detail: Any) -> int:
        instruction: list[Any] = [node.step]
        numbers = []
        for each in args:
            if type(each) is Node:
                instruction.append(self.add(each))
            else:
                instruction.append(NUMBER)
                numbers.append(each)
        self.nodes.append(node)
        self.revisits |= node.computed
        if node.size == self.size and node in pending:
            self.held.append(node)
        code = tuple(instruction)
        # Zeros of both signs are equal, and their text is not.
        key = (code, *numbers) if all(numbers) and complex not in map(type, numbers) else (code, repr(numbers))
        slot = len(self.code)
        if detail is None:
            if (slot := self._known.setdefault(key, slot)) < len(self.code):
                return slot
        elif node.step is RAMP:
            self.operands.append(small.Ramp(node.shape, detail))
        elif isinstance(detail, View):
            self.flats.append(detail)
            self.reads.append(detail)
        else:
            self.sites.append(detail)
        self.code.append(code)
        self.numbers += numbers
        return slot

    def keep(self, nodes: Sequence[Node]) -> None:
        """Has the kernel write these to new memory. It comes after all that is added."""
        engine = self.engine
        lane = current_lane(engine)
        for node in nodes:
            view = engine.new_view(node.shape, node.dtype, lane)
            if node.order:
                view = view.reshaped(node.shape, dense_strides(node.shape, node.order))
            self.results.append((node, view))
            self.stores.append((self._slots[node], len(self.operands)))
            self.operands.append(view)
            self.writes.append(view)

    def keep_what_is_revisited(self) -> None:
        """For a kernel that consumes an expression, whose holder may be only the call. A second use shows otherwise."""
        if self.revisits:
            self.keep(self.held[-_MOST_RESULTS:])

    def store(self, slot: int, view: View) -> None:
        same = (at for at, each in enumerate(self.operands) if type(each) is View and is_same(each, view))
        self.stores.append((slot, at := next(same, len(self.operands))))
        self.operands[at : at + 1] = [view]
        self.writes.append(view)

    @property
    def is_small(self) -> bool:
        return self.size <= self.engine.small

    def arrangement(self, reduced: tuple[int, ...] = (), ordered: bool = False, leader: int = -1) -> Arrangement:
        return arrange(
            self.shape, tuple([(each.shape, each.strides) for each in self.operands]), reduced, ordered, leader
        )

    def run(self, root: Node) -> None:
        """With nothing to do but its stores."""
        if self.is_small:
            self.run_in_numpy(None)
        else:
            self.launch(self.arrangement(), None, root=root)

    def ranges(self, lengths: Sequence[int]) -> list[int]:
        ranges = [each for length in lengths for each in (0, length, 1)]
        if len(lengths) > 1 and self.stores:
            # The code ignores the start. A GPU aligns its tiles by it, here with what they write.
            written = self.operands[self.stores[-1][1]]
            ranges[-3] = written.address // written.dtype.itemsize % 16
        return ranges

    def run_in_numpy(self, finish: Callable[[list[Any]], None] | None) -> None:
        """`finish` gets the value of each slot."""
        work = small.Work(self.code, self.operands, self.numbers, self.flats, self.sites, self.stores, finish)
        self._submit(*_numpy_operations(self.engine), work)

    def launch(
        self,
        arranged: Arrangement,
        sink: Sink,
        lengths: Sequence[int] | None = None,
        arrays: Sequence[bytes] = (),
        integers: Sequence[int] = (),
        root: Node | None = None,
    ) -> None:
        """The sink may have `lengths` for the kernel's ranges, and further arguments. A `root` may get a launcher."""
        program, guarded = _program(self.engine, tuple(self.code), tuple(self.stores), arranged.loops, sink)
        if root is not None and len(self.stores) == 1:
            launchers.consider(self, root, program, guarded, arranged)
        lengths = lengths or arranged.lengths
        arguments: list[Any] = [faults.register(tuple(self.sites)) if self.sites else 0, *self.ranges(lengths)]
        strides: list[int] = []
        for at, operand in enumerate(self.operands):
            if type(operand) is View:
                arguments.append(_address(operand.block.address + operand.offset) + arranged.packed[at])
            elif operand.is_ramp:
                strides += filter(None, arranged.strides[at])
        for view in self.flats:
            arguments.append(view.packed)
        arguments += *arrays, *strides
        for number in self.numbers:
            if type(number) is complex:
                arguments += number.real, number.imag
            else:
                arguments.append(number)
        self._submit(program.operation, guarded, (math.prod(lengths), program.pack(*arguments, *integers)))

    def _submit(self, operation: Operation, guarded: Operation, payload: Any) -> None:
        if self.scope and current_recording():
            submit(operation, self.reads, self.writes, payload)
        else:
            submit(guarded, self.reads, self.writes, (self.nodes, payload))
        for node in self.nodes:
            node.computed = True
        for node, view in self.results:
            publish(node, view)


def is_same(first: View, second: View) -> bool:
    return first.packed == second.packed and first.dtype == second.dtype


def _guarded(operation: Operation) -> Operation:
    """The operation, checking that its plan still holds once nothing can write its operands before it."""
    run, start = operation.run, operation.start

    def run_unless_stale(payload: Any) -> None:
        for node in payload[0]:
            if node.view is not None:
                raise Stale
        run(payload[1])

    def start_unless_stale(stream: Any, number: int, payload: Any) -> None:
        for node in payload[0]:
            if node.view is not None:
                raise Stale
        start(stream, number, payload[1])

    name, engine = operation.name, operation.engine
    return Operation(
        name, engine, kind="kernel", run=run and run_unless_stale, start=start and start_unless_stale, launches=1
    )


@functools.lru_cache(maxsize=4096)
def _program(engine: Engine, *recipe: Any) -> tuple[Program, Operation]:
    from towpath.compiler.fused.kernels import fused_kernel  # Small work on the CPU never needs it.

    program = Program(engine, fused_kernel(Recipe(*recipe)))
    return program, _guarded(program.operation)


@functools.lru_cache(maxsize=4)
def _numpy_operations(engine: Engine) -> tuple[Operation, Operation]:
    operation = Operation("kernel fused", engine, kind="kernel", run=small.Work.run, launches=1)
    return operation, _guarded(operation)


def repeat(node: Node, destination: View | None) -> bool:
    """Whether a launcher from an earlier plan has submitted the node."""
    if node.view is None and node.scope is (scope := current_scope()) and not (scope and scope.recording):
        try:
            for launch in launchers.by_step[node.step]:
                if launch(node, destination):
                    return True
        except Stale:
            pass
    return False


def evaluate(nodes: Sequence[Node]) -> None:
    """Gives each node its memory. Those of one shape that were written on one queue share a kernel."""
    for at, node in enumerate(nodes):
        if len(nodes) == 1 and repeat(node, None):
            return
        scope = node.scope
        while node.view is None:
            try:
                if scope is current_scope():
                    _evaluate_with_others(node, nodes[at + 1 :])
                else:
                    within(scope, _evaluate_with_others, node, nodes[at + 1 :])
            except Stale:
                pass


def _evaluate_with_others(first: Node, others: Sequence[Node]) -> None:
    engine = first.engine
    if engine.closed or not first.size:
        engine.check_open()
        publish(first, engine.new_view(first.shape, first.dtype, None))
        return
    plan = Plan(engine, first.shape, first.size)
    plan.add(first)
    for node in others:
        has_room = len(plan.reads) < MOST_OPERANDS and len(plan.code) < MOST_STEPS and len(plan.held) < _MOST_RESULTS
        fits = node.view is None and node.engine is engine and node.shape == first.shape
        if has_room and fits and _is_alike(node.scope, plan.scope):
            plan.add(node)
    results = plan.held[-_MOST_RESULTS:]
    plan.keep(results if first in results else [*results, first])
    if first.view is None:
        plan.run(first)


def _is_alike(first: Scope | None, second: Scope | None) -> bool:
    return (first and (first.queue, first.recording)) == (second and (second.queue, second.recording))
