"""Writes a team's kernel for the GPU, where a team is a block.

Outside the shared loops, every thread works out the same values, and thread 0 alone writes.
"""

from __future__ import annotations

from collections.abc import Iterator

from . import ir
from .printer import Printer, indented

_BARRIER = "__syncthreads();"


def skipping_to(label: str) -> list[str]:
    """Says where the code that follows goes on after a fault."""
    return ["#undef TP_SKIP", f"#define TP_SKIP {label}"]


class TeamPrinter(Printer):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self._written = kernel.writes | kernel.reads if kernel.aliased else kernel.writes
        self._in_shared_loop = False

    def _statement(self, statement: ir.Statement) -> Iterator[str]:
        if isinstance(statement, ir.For) and statement.shared:
            yield from self._shared_loop(statement)
        elif self._in_shared_loop:
            yield from super()._statement(statement)
        elif isinstance(statement, ir.Store | ir.Atomic):
            yield f"if (threadIdx.x == 0) {' '.join(super()._statement(statement))}"
            yield _BARRIER if isinstance(statement, ir.Store) else f"from_first_thread({statement.target.name});"
        else:
            yield from super()._statement(statement)
            if isinstance(statement, ir.Load) and statement.array in self._written:
                yield _BARRIER  # Every thread must have the value before any changes it.

    def _shared_loop(self, loop: ir.For) -> Iterator[str]:
        name, label = loop.counter.name, f"next{next(self._label_numbers)}"
        self._in_shared_loop = True
        body = self._body(loop.body)
        self._in_shared_loop = False
        start, stop = self.expression(loop.start), self.expression(loop.stop)
        yield f"for ({name} = {start} + threadIdx.x; {name} < {stop}; {name} += THREADS) {{"
        # A thread that faults must still come to the barrier.
        yield from indented([*skipping_to(label), *body, f"{label}:;", *skipping_to("TP_END_OF_TEAM")])
        yield "}"
        if any(isinstance(each, ir.Index | ir.Fault) for each in ir.walk(loop.body)):
            # The whole team stops after a fault, or a loop that waits for the skipped work would never end.
            yield "if (__syncthreads_or(fault.site >= 0)) goto TP_END_OF_TEAM;"
        elif not loop.gathers:
            yield _BARRIER
        if loop.gathers:
            own, other = (self.expression(each) for each in loop.gathers.args)
            c_type, combined = self.type(loop.gathers.type), self.expression(loop.gathers)
            yield f"fold_team({own}, []({c_type} {own}, {c_type} {other}) {{ return {combined}; }});"
