"""The loops over the axes that a fused kernel reduces."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from towpath.compiler.frontend.reducers import UFUNCS, identity_of
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import call, cast, integer, operator
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import INT, Scalar

from .recipe import Loops

_add, _subtract, _times = (functools.partial(operator, ufunc) for ufunc in (np.add, np.subtract, np.multiply))
_ZERO, _ONE, _BATCH = integer(0), integer(1), integer(8)
Span = tuple[ir.Expr, ir.Expr, ir.Expr]  # a start, a stop and a step


def _count(start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> ir.Expr:
    return ir.Apply("range_length", (start, stop, step), INT)


def identity(op: str, scalar: Scalar) -> ir.Expr:
    return cast(identity_of(op, scalar), scalar)


def combined(op: str, total: ir.Expr, term: ir.Expr) -> ir.Apply:
    result = call(UFUNCS[op], total, term)
    assert isinstance(result, ir.Apply)
    return result


class ReducedLoops:
    """The kernel's ranges are the segments that share the reduced loop `split`, if there is one, then the kept axes."""

    def __init__(self, loops: Loops, builder: Builder, on_gpu: bool, split: int | None) -> None:
        self._builder, self._on_gpu, self._split = builder, on_gpu, split
        self._dimensions = tuple(ir.Dimension.numbered(axis) for axis in range((split is not None) + loops.kept))
        self._segment, self._kept = self._dimensions[0], self._dimensions[-loops.kept :]
        self._reduced = [ir.Var(f"reduced{axis}", INT) for axis in range(loops.reduced)]
        self._columns = ir.Var("columns", INT)
        self.lengths = [*self._reduced, self._columns]
        self.totals: list[ir.Array] = []  # any argument that it has beyond the operands

    def _go_through(
        self, body: Callable[[Sequence[ir.Expr]], None], first: ir.Expr, step: ir.Expr, is_batched: bool
    ) -> None:
        """As `_nest`. A GPU thread takes a cheap body in batches."""
        *outer, (start, stop, step) = self._spans(first, step)
        if not (self._on_gpu and is_batched):
            self._loops([*outer, (start, stop, step)], body)
            return
        hold = self._builder.hold_number
        stride = integer(step.value * _BATCH.value) if isinstance(step, ir.Const) else hold(_times(step, _BATCH))
        rest = hold(_add(start, _times(_count(_add(start, _subtract(stride, step)), stop, stride), stride)))

        def batch(*given: ir.Expr) -> None:
            """Several terms with no branch between them, so that all their loads are in flight at once."""
            self._builder.emit(
                self._loop(_BATCH, lambda at: body([*given[:-1], hold(_add(given[-1], _times(at, step)))]))
            )

        def row(given: Sequence[ir.Expr]) -> None:
            self._loops([(start, rest, stride)], lambda last: batch(*given, *last), rolled=True)
            self._loops([(rest, stop, step)], lambda last: body([*given, *last]), rolled=True)

        self._loops(outer, row)

    def _loop(self, count: ir.Expr, body: Callable[[ir.Var], None]) -> ir.For:
        counter, stop = self._builder.temporary(INT), self._builder.hold_number(cast(count, INT))
        with self._builder.nested() as statements:
            body(counter)
        return ir.For(counter, _ZERO, stop, tuple(statements))

    def _nest(self, body: Callable[[Sequence[ir.Expr]], None], first: ir.Expr = _ZERO, step: ir.Expr = _ONE) -> None:
        """Runs through this segment's terms. The last reduced loop starts at `first`, and moves by `step`."""
        self._loops(self._spans(first, step), body)

    def _spans(self, first: ir.Expr, step: ir.Expr) -> list[Span]:
        spans: list[Span] = [
            *((_ZERO, length, _ONE) for length in self._reduced[:-1]),
            (first, self._reduced[-1], step),
        ]
        if self._split is not None:
            spans[self._split] = self._span_of_segment(*spans[self._split])
        return spans

    def _loops(self, spans: Sequence[Span], body: Callable[[Sequence[ir.Expr]], None], rolled: bool = False) -> None:
        hold = self._builder.hold_number
        moves = [(hold(start), hold(_count(start, stop, step)), hold(step)) for start, stop, step in spans]

        def inside(given: Sequence[ir.Expr]) -> None:
            if len(given) == len(moves):
                return body(given)
            start, count, step = moves[len(given)]
            loop = self._loop(count, lambda at: inside([*given, hold(_add(start, _times(at, step)))]))
            return self._builder.emit(replace(loop, rolled=rolled))

        inside([])

    def _span_of_segment(self, start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> Span:
        segment, segments = self._segment.counter, self._segment.length
        if self._on_gpu:
            return _add(start, _times(segment, step)), stop, _times(segments, step)
        chunk = self._builder.hold_number(_times(_count(start, stop, _times(segments, step)), step))
        start = self._builder.hold_number(_add(start, _times(segment, chunk)))
        return start, cast(call(np.minimum, stop, _add(start, chunk)), INT), step
