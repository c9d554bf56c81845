"""Prints a kernel for the simulator, with code that records which iteration accesses which element."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from towpath.compiler.ir import nodes as ir

from .printer import Printer, indented

_WAYS: dict[type, str] = {ir.Load: "READS", ir.Store: "WRITES"}


def watched_arrays(kernel: ir.Kernel) -> set[ir.Array]:
    """The arrays whose accesses the simulator checks for races between iterations."""
    uses = (statement for statement in ir.walk(kernel.body) if isinstance(statement, ir.Load | ir.Store | ir.Atomic))
    return {use.array for use in uses if use.site is not None and (kernel.aliased or use.array in kernel.writes)}


def scratch_elements(kernel: ir.Kernel) -> int:
    return sum(math.prod(scratch.array.shape) for scratch in kernel.scratch)


class SimulatedPrinter(Printer):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel.team_size)
        self._arrays, self._watched = kernel.arrays, watched_arrays(kernel)
        self._records = {array: f"(tp_record *)tp_records[{at}]" for at, array in enumerate(kernel.arrays)}
        skipped = 0
        for array, _ in kernel.scratch:
            self._records[array] = f"tp_scratch_records + {skipped}"
            skipped += math.prod(array.shape)

    def _statement(self, statement: ir.Statement) -> Iterator[str]:
        if (
            isinstance(statement, ir.Load | ir.Store | ir.Atomic)
            and statement.site is not None
            and statement.array in self._watched
        ):
            array, position = statement.array, "0"
            for axis, index in enumerate(statement.indexes):
                position = f"({position}) * {self.expression(array.extent(axis))} + {self.expression(index)}"
            record = f"{self._records[array]} + ({self._offset(array, statement.indexes)})"
            way, is_scratch = _WAYS.get(type(statement), "CHANGES_ATOMICALLY"), int(array.space == "scratch")
            yield f"TP_USE({record}, {way}, {is_scratch}, {statement.site}, {position});"
        if isinstance(statement, ir.For) and statement.shared:
            yield from self._shared_loop(statement)
        else:
            yield from super()._statement(statement)

    def _shared_loop(self, loop: ir.For) -> Iterator[str]:
        has_private = bool(ir.arrays_in(loop.body, "private"))
        ordered = has_private or loop.gathers or any(isinstance(statement, ir.Prefix) for statement in loop.body)
        start, stop = self.expression(loop.start), self.expression(loop.stop)
        yield "tp_loop_start = ++tp_now;"
        yield f"for (i64 done = 0, count = {stop} - {start}, order = tp_random(); done < count; ++done, ++tp_now) {{"
        yield f"    const i64 position = {'done' if ordered else 'tp_in_turn(done, count, order)'};"
        yield from [f"    const i64 thread = position % {self._private_copies};"] * has_private
        yield from indented([f"{loop.counter.name} = {start} + position;", *self._body(loop.body)])
        yield "}"
        yield "tp_loop_start = NEVER;"

    def element(self, array: ir.Array, indexes: Sequence[ir.Expr], writing: bool) -> str:
        if array not in self._arrays:
            return super().element(array, indexes, writing)
        return f"{array.name}[TP_TOUCH({2 * self._arrays.index(array) + writing}, {self._offset(array, indexes)})]"
