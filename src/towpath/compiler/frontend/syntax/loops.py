"""Lowers loops. The types at the top of a loop depend on its body, so that may ask for another pass."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from towpath.compiler.frontend.constants import whole
from towpath.compiler.frontend.frame import Frame
from towpath.compiler.ir import arithmetic
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import INT
from towpath.compiler.ir.values import Kinds, MixedKind, TupleKind, Value, join, meet

from .iterables import Iteration

Lower = Callable[[], None]


class _Loop:
    def __init__(self, break_label: int, continue_label: int, finished_label: int) -> None:
        """`finished_label` is where it ends without a break."""
        self.break_label, self.continue_label, self.finished_label = break_label, continue_label, finished_label
        self.bound_at_breaks: list[Kinds | None] = []
        self.bound_at_continues: list[Kinds | None] = []


class Loops:
    """The loops of one frame. Each is known by a node of its own, and its parts are functions that emit them."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._state, self._builder = frame, frame.state, frame.state.builder
        self._open: list[_Loop] = []

    def leave(self, continues: bool) -> None:
        """`break` or `continue`."""
        loop = self._open[-1]
        (loop.bound_at_continues if continues else loop.bound_at_breaks).append(self._frame.bound)
        self._builder.emit(ir.Exit(loop.continue_label if continues else loop.break_label))
        self._frame.bound = None

    def continue_unless(self, test: ir.Expr) -> None:
        self._open[-1].bound_at_continues.append(self._frame.bound)
        self._builder.emit(ir.If(arithmetic.negate(test), (ir.Exit(self._open[-1].continue_label),)))

    def repeat(self, node: ast.AST, test: Callable[[], ir.Expr], body: Lower, orelse: Lower) -> None:
        """A `while` loop."""
        bound_at_ends: list[Kinds | None] = []
        with self._opened(orelse) as loop:

            def head() -> None:
                stops = arithmetic.negate(test())
                self._builder.emit(ir.If(stops, (ir.Exit(loop.finished_label),)))
                if not isinstance(stops, ir.Const) or stops.value:
                    bound_at_ends.append(self._frame.bound)

            if (self._state.path, node) in self._state.findings.peeled:
                self._builder.emit(*self._one_round(head, body))
            self._builder.emit(ir.Forever(self._any_round(node, head, body)))
            self._frame.bound = meet(*bound_at_ends)

    def over(
        self,
        node: ast.AST,
        iteration: Iteration,
        counters: Sequence[ir.Expr] | None,
        take: Callable[[Value], None],
        body: Lower,
        orelse: Lower,
    ) -> None:
        """A `for` loop. `take` assigns an item to its variables. Given its `counters`, it is written out."""
        if counters is None:
            return self._count(node, iteration, take, body, orelse)
        with self._opened(orelse) as loop:
            for at, counter in enumerate(counters):
                if self._frame.bound is not None:
                    loop.continue_label = self._builder.label()
                    with self._state.within(node, at):
                        self._builder.emit(*self._one_round(lambda: take(iteration.item(counter)), body))  # noqa: B023

    def _count(
        self, node: ast.AST, iteration: Iteration, take: Callable[[Value], None], body: Lower, orelse: Lower
    ) -> None:
        builder, frame, (start, stop, item, _, factors) = self._builder, self._frame, iteration
        is_empty = arithmetic.operator(np.greater_equal, start, stop)
        # A loop that is sure to run leaves its variables as its body does.
        bound_at_ends = [None if isinstance(is_empty, ir.Const) and not is_empty.value else frame.bound]
        counters = [builder.temporary(INT) for _ in factors or [iteration]]
        with self._opened(orelse) as loop:
            if (self._state.path, node) in self._state.findings.peeled:
                builder.emit(ir.If(is_empty, (ir.Exit(loop.finished_label),)))
                builder.emit(*self._one_round(lambda: take(item(start)), body))
                bound_at_ends.append(frame.bound)
                iteration = iteration._replace(start=whole("add", start, 1))
            levels = list(zip(counters, factors or [iteration], strict=True))

            def head() -> None:
                items = tuple(level.item(counter) for counter, level in levels)
                take(items if factors else items[0])

            nest = self._any_round(node, head, body, may_peel=not factors)
            for counter, level in reversed(levels):
                nest = (ir.For(counter, level.start, level.stop, nest),)
            builder.emit(*nest)
            frame.bound = meet(*bound_at_ends, frame.bound)

    @contextmanager
    def entered(self) -> Iterator[_Loop]:
        """Makes `break` and `continue` in the block jump to a new loop's labels."""
        self._open.append(_Loop(self._builder.label(), self._builder.label(), self._builder.label()))
        yield self._open[-1]
        self._open.pop()

    @contextmanager
    def _opened(self, orelse: Lower) -> Iterator[_Loop]:
        """Wraps the loop that the block emits with its `break` target and `else` clause."""
        with self.entered() as loop, self._builder.nested() as rounds:
            yield loop
        if ir.Exit(loop.finished_label) in ir.walk(tuple(rounds)):
            rounds = [ir.Block(loop.finished_label, tuple(rounds))]
        with self._builder.nested() as ending:
            orelse()
        self._builder.emit(ir.Block(loop.break_label, (*rounds, *ending)))
        self._frame.bound = meet(self._frame.bound, *loop.bound_at_breaks)

    def _one_round(self, head: Lower, body: Lower) -> ir.Body:
        """Lowers one iteration of a loop, and leaves the names' types as the next iteration finds them."""
        loop = self._open[-1]
        loop.bound_at_continues.clear()
        with self._builder.nested() as statements:
            head()
            with self._builder.nested() as inner:
                body()
            self._builder.emit(ir.Block(loop.continue_label, tuple(inner)))
        self._frame.bound = meet(self._frame.bound, *loop.bound_at_continues)
        return tuple(statements)

    def _any_round(self, node: ast.AST, head: Lower, body: Lower, may_peel: bool = True) -> ir.Body:
        """Lowers a loop's body for the types on entry and those from earlier iterations. May ask for another pass."""
        frame, findings, splits = self._frame, self._state.findings, self._builder.splits
        if frame.bound is None:
            return ()
        is_peeled = (key := (self._state.path, node)) in findings.peeled
        carried = findings.carried.setdefault((key, is_peeled), {})
        frame.bound = before = {name: join(kind, carried.get(name, kind)) for name, kind in frame.bound.items()}
        statements = self._one_round(head, body)
        after = {name: (frame.bound or before)[name] for name in before}
        if grown := {name: kind for name, kind in after.items() if join(before[name], kind) != before[name]}:
            carried |= {name: join(carried.get(name, kind), kind) for name, kind in grown.items()}
            self._state.settled = False
        elif (
            self._builder.splits > splits
            and may_peel
            and not is_peeled
            and _is_worth_peeling(statements, before, after)
        ):
            findings.peeled.add(key)
            self._state.settled = False
        return statements


def _is_worth_peeling(body: ir.Body, before: Kinds, after: Kinds) -> bool:
    """Whether later iterations have fewer possible types than the first. Only innermost loops are peeled."""
    varied = (name for name, kind in before.items() if isinstance(kind, MixedKind | TupleKind))
    narrowed = any(after[name] != before[name] for name in varied)
    return narrowed and not any(isinstance(statement, ir.For | ir.Forever) for statement in ir.walk(body))
