"""Writes a team's kernel for the GPU.

Outside the shared loops, every thread works out the same values, and thread 0 alone writes.
"""

from __future__ import annotations

from collections.abc import Iterator

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.atomic_updates import AtomicUpdate, updates_in
from towpath.compiler.ir.types import Scalar

from .printer import MOST_UNROLLED, Printer, indented, trips, unrolled_size
from .target import Target
from .tuning import gpu_shape

_BARRIER = "team_barrier();"
_MOST_UNROLLED_ROUNDS = 16


def skipping_to(label: str) -> list[str]:
    """Preprocessor lines that make a fault in the following code jump to `label`."""
    return ["#undef TP_SKIP", f"#define TP_SKIP {label}"]


class TeamPrinter(Printer):
    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        super().__init__()
        self._written = kernel.writes | kernel.reads if kernel.aliased else kernel.writes
        self._updated_by_others = {update.array for update in updates_in(kernel)}
        self._in_shared_loop = False
        self.functions: dict[str, str] = {}  # the definitions of those that the team calls together, by name
        self._threads = gpu_shape(kernel, target).team_threads
        # Which private array an iteration gets must not depend on how the team was rounded up.
        self._stride = min(kernel.team_size, self._threads) if ir.arrays_in(kernel.body, "private") else self._threads
        if kernel.team_size > self._threads:  # A thread then stands in for several members.
            self._private_copies = kernel.team_size // self._threads

    def _statement(self, statement: ir.Statement) -> Iterator[str]:
        uses = statement.array if isinstance(statement, ir.Load | ir.Store | ir.Atomic) else None
        if isinstance(statement, ir.For) and statement.shared:
            yield from self._shared_loop(statement)
        elif self._in_shared_loop or uses is None or uses.space in ("local", "table"):
            yield from super()._statement(statement)
        elif isinstance(statement, ir.Store | ir.Atomic):
            yield f"if (MEMBER == 0) {' '.join(super()._statement(statement))}"
            yield _BARRIER if isinstance(statement, ir.Store | AtomicUpdate) else self._from_first(statement.target)
        elif isinstance(statement, ir.Load) and uses in self._updated_by_others:
            # Threads that saw different values could part ways before a barrier.
            yield from (*super()._statement(statement), self._from_first(statement.target))
        else:
            yield from super()._statement(statement)
            if uses in self._written:
                yield _BARRIER  # Every thread must have the value before any changes it.

    def _shared_loop(self, loop: ir.For) -> Iterator[str]:
        self._in_shared_loop = True
        yield from self._rounds(loop)
        self._in_shared_loop = False
        if any(isinstance(statement, ir.Index | ir.Fault) for statement in ir.walk(loop.body)):
            # The whole team stops after a fault, or a loop that waits for the skipped work would never end.
            yield "if (in_any_member(room, fault.site >= 0)) goto TP_END_OF_TEAM;"
        elif not loop.gathers and ir.arrays_in(loop.body, "argument", "scratch"):
            yield _BARRIER
        for gather in loop.gathers:
            own = self.expression(gather.args[0])
            yield f"{own} = {self._combining('FOLD_TEAM', gather)}(room, {own});"

    def _rounds(self, loop: ir.For) -> Iterator[str]:
        name, start, stop = loop.counter.name, self.expression(loop.start), self.expression(loop.stop)
        count, stride = trips(loop), self._stride
        in_team = f"MEMBER < {stride} && " * (stride < self._threads)
        split = next((at for at, statement in enumerate(loop.body) if isinstance(statement, ir.Prefix)), None)
        rounds = -(-count // stride) if count else 0
        is_short = 0 < rounds <= _MOST_UNROLLED_ROUNDS and rounds * unrolled_size(loop.body) <= MOST_UNROLLED // 16
        choice = []
        if self._private_copies and ir.arrays_in(loop.body, "private"):
            choice = [f"const i64 thread = (u64)({name} - {start}) / {stride} % {self._private_copies};"]
        if split is None and not (is_short or rounds == 1):
            yield f"for ({name} = {start} + MEMBER; {in_team}{name} < {stop}; {name} += {stride}) {{"
            yield from indented([*choice, *self._skippable(loop.body)])
            yield "}"
            return
        # All the threads go round together: a scan needs that, and it lets unrolled rounds overlap their loads.
        yield from ["TP_UNROLL"] * is_short
        yield f"for (i64 first = {start}; first < {stop}; first += {stride}) {{"
        yield f"    {name} = first + MEMBER;"
        yield from indented(choice)
        in_loop = in_team + ("true" if count and count % stride == 0 else f"{name} < {stop}")
        if split is None:
            yield from indented([f"if ({in_loop}) {{", *indented(self._skippable(loop.body)), "}"])
        else:
            yield from indented(self._scan_round(loop.body, split, in_loop))
        yield "}"

    def _scan_round(self, body: ir.Body, split: int, in_loop: str) -> list[str]:
        prefix = body[split]
        assert isinstance(prefix, ir.Prefix)
        operands = [*map(self.expression, prefix.combined.args), str(int(prefix.exclusive))]
        return [
            *self._body(body[:2]),  # what a thread with no term contributes
            f"if ({in_loop}) {{",
            *indented(self._skippable(body[2:split])),
            "}",
            f"{prefix.target.name} = {self._combining('SCAN_TEAM', prefix.combined)}(room, &{', '.join(operands)});",
            *self._skippable(body[split + 1 :]),
        ]

    def _skippable(self, body: ir.Body) -> list[str]:
        """Prints a body so that a fault skips only the rest of it, and the thread still reaches the barrier."""
        label = f"next{next(self._label_numbers)}"
        return [*skipping_to(label), *self._body(body), f"{label}:;", *skipping_to("TP_END_OF_TEAM")]

    def _from_first(self, variable: ir.Var) -> str:
        c_type = self.type(Scalar(variable.type.dtype))
        name = f"from_first_{c_type}"
        self.functions[name] = f"TP_FROM_FIRST({name}, {c_type})"
        return f"{variable.name} = {name}(room, {variable.name});"

    def _combining(self, macro: str, combined: ir.Apply) -> str:
        """Defines a function by a macro of team_functions.h, and gives its name."""
        name, c_type = f"in_team{len(self.functions)}", self.type(combined.type)
        parameters = ", ".join(f"{c_type} {self.expression(arg)}" for arg in combined.args)
        self.functions[name] = (
            f"TP_FUNCTION {c_type} {name}_combine({parameters}) {{ return {self.expression(combined)}; }}\n"
            f"TP_{macro}({name}, {c_type}, {name}_combine)"
        )
        return name
