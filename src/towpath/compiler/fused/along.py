"""The loops of a reduction or scan along some axes. `recipe.Along` describes their forms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from towpath.compiler.frontend.reducers import UFUNCS, identity_of
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import call, cast, integer, operator
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import BOOL, INT, ArrayType, Scalar, running_dtype

from .element import Element
from .recipe import Along, Loops

_add, _subtract, _times = (functools.partial(operator, ufunc) for ufunc in (np.add, np.subtract, np.multiply))
_ZERO, _ONE, _BATCH = integer(0), integer(1), integer(8)
Span = tuple[ir.Expr, ir.Expr, ir.Expr]  # a start, a stop and a step


def _count(start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> ir.Expr:
    return ir.Apply("range_length", (start, stop, step), INT)


class AlongLoops:
    """Lowers a reduction along axes. Its ranges are the segments of a split reduction, if any, then the kept axes."""

    def __init__(self, along: Along, loops: Loops, builder: Builder, element: Element) -> None:
        self._along, self._builder, self._element, self._out = along, builder, element, len(loops.accesses) - 1
        self._dimensions = tuple(ir.Dimension.numbered(axis) for axis in range((along.split is not None) + loops.kept))
        self._segment, self._kept = self._dimensions[0], self._dimensions[-loops.kept :]
        self._reduced = [ir.Var(f"reduced{axis}", INT) for axis in range(loops.reduced)]
        self._columns = ir.Var("columns", INT)
        self.lengths = [*self._reduced, self._columns]
        self.totals = [] if along.scans else [ir.Array("totals", ArrayType(along.dtype, 1 + loops.kept, False))]
        self._total_type = Scalar(running_dtype(along.dtype) if along.op == "sum" else along.dtype)
        self._identity = cast(identity_of(along.op, self._total_type), self._total_type)
        self._width = integer(along.width)

    def lower(self) -> tuple[ir.Dimension, ...]:
        along, kept = self._along, [dimension.counter for dimension in self._kept]
        total = self._builder.temporary(self._total_type)
        self._builder.assign(total, self._identity)
        if along.form == "team":
            (self._team_scan if along.scans else self._team)(kept, total)
        else:
            {"serial": self._serial, "lanes": self._lanes, "columns": self._in_columns}[along.form](kept, total)
        return self._dimensions

    def _serial(self, kept: Sequence[ir.Expr], total: ir.Var) -> None:
        self._take_terms(kept, total, _ZERO, _ONE)
        self._finish(kept, total)

    def _team(self, kept: Sequence[ir.Expr], total: ir.Var) -> None:
        def share(thread: ir.Var) -> None:
            self._take_terms(kept, total, thread, self._width)

        combined = self._combined(total, self._builder.temporary(self._total_type))
        self._builder.emit(replace(self._loop(self._width, share), shared=True, gathers=(combined,)))
        self._finish(kept, total)

    def _take_terms(self, kept: Sequence[ir.Expr], total: ir.Var, first: ir.Expr, step: ir.Expr) -> None:
        def take(*reduced: ir.Expr) -> None:
            self._accumulate([*kept, *reduced], total)

        *outer, (start, stop, step) = self._spans(first, step)
        if not self._along.on_gpu or self._along.scans or self._element.is_costly:
            self._loops([*outer, (start, stop, step)], lambda reduced: take(*reduced))
            return
        hold = self._builder.hold_number
        stride = integer(step.value * _BATCH.value) if isinstance(step, ir.Const) else hold(_times(step, _BATCH))
        rest = hold(_add(start, _times(_count(_add(start, _subtract(stride, step)), stop, stride), stride)))

        def batch(*given: ir.Expr) -> None:
            """Several terms with no branch between them, so that all their loads are in flight at once."""
            self._builder.emit(
                self._loop(_BATCH, lambda at: take(*given[:-1], hold(_add(given[-1], _times(at, step)))))
            )

        def row(given: Sequence[ir.Expr]) -> None:
            self._loops([(start, rest, stride)], lambda last: batch(*given, *last), rolled=True)
            self._loops([(rest, stop, step)], lambda last: take(*given, *last), rolled=True)

        self._loops(outer, row)

    def _team_scan(self, kept: Sequence[ir.Expr], total: ir.Var) -> None:
        builder = self._builder
        counts, term, so_far = (
            builder.temporary(BOOL),
            builder.temporary(self._total_type),
            builder.temporary(self._total_type),
        )

        def share(position: ir.Var) -> None:
            builder.emit(ir.Assign(counts, ir.Const(False, BOOL)), ir.Assign(term, self._identity))
            builder.assign((term, counts), (self._term([*kept, position]), ir.Const(True, BOOL)))
            builder.emit(ir.Prefix(so_far, self._combined(total, term), exclusive=False))
            with builder.nested() as store:
                self._element.store(self._out, [*kept, position], so_far)
            builder.emit(ir.If(counts, tuple(store)))

        builder.emit(replace(self._loop(self._reduced[0], share), shared=True))

    def _lanes(self, kept: Sequence[ir.Expr], total: ir.Var) -> None:
        totals = self._lane_totals(self._width)

        def block(reduced: Sequence[ir.Expr]) -> None:
            *outer, first = reduced
            count = call(np.minimum, self._width, _subtract(self._reduced[-1], first))
            self._for_lanes(totals, count, lambda lane, own: self._accumulate([*kept, *outer, _add(first, lane)], own))

        self._nest(block, _ZERO, self._width)
        self._for_lanes(totals, self._width, lambda _, own: self._builder.assign(total, self._combined(total, own)))
        self._finish(kept, total)

    def _in_columns(self, kept: Sequence[ir.Expr], total: ir.Var) -> None:
        *outer, tile = kept
        first = self._builder.hold_number(_times(tile, self._width))
        count = self._builder.hold_number(call(np.minimum, self._width, _subtract(self._columns, first)))
        totals = self._lane_totals(count)

        def row(reduced: Sequence[ir.Expr]) -> None:
            self._for_lanes(
                totals, count, lambda lane, own: self._accumulate([*outer, _add(first, lane), *reduced], own)
            )

        self._nest(row)
        self._for_lanes(totals, count, lambda lane, own: self._finish([*outer, _add(first, lane)], own))

    def _lane_totals(self, count: ir.Expr) -> ir.Array:
        totals = ir.Array("running", ArrayType(self._total_type.dtype, 1, True), "local", (self._along.width,))
        self._builder.emit(
            self._loop(count, lambda lane: self._builder.emit(ir.Store(totals, (lane,), self._identity)))
        )
        return totals

    def _for_lanes(self, totals: ir.Array, count: ir.Expr, change: Callable[[ir.Var, ir.Var], None]) -> None:
        def body(lane: ir.Var) -> None:
            change(lane, own := self._builder.load(totals, (lane,)))
            self._builder.emit(ir.Store(totals, (lane,), own))

        self._builder.emit(self._loop(count, body))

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
        if self._along.split is not None:
            spans[self._along.split] = self._span_of_segment(*spans[self._along.split])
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
        if self._along.on_gpu:
            return _add(start, _times(segment, step)), stop, _times(segments, step)
        chunk = self._builder.hold_number(_times(_count(start, stop, _times(segments, step)), step))
        start = self._builder.hold_number(_add(start, _times(segment, chunk)))
        return start, cast(call(np.minimum, stop, _add(start, chunk)), INT), step

    def _term(self, counters: Sequence[ir.Expr]) -> ir.Expr:
        return cast(self._element.lower(counters)[self._along.slot], self._total_type)

    def _combined(self, total: ir.Expr, term: ir.Expr) -> ir.Apply:
        combined = call(UFUNCS[self._along.op], total, term)
        assert isinstance(combined, ir.Apply)
        return combined

    def _accumulate(self, counters: Sequence[ir.Expr], total: ir.Var) -> None:
        self._builder.assign(total, self._combined(total, self._term(counters)))
        if self._along.scans:
            self._element.store(self._out, counters, total)

    def _finish(self, kept: Sequence[ir.Expr], total: ir.Expr) -> None:
        for array in self.totals:
            segment = _ZERO if self._along.split is None else self._segment.counter
            self._builder.emit(ir.Store(array, (segment, *kept), cast(total, Scalar(self._along.dtype))))
