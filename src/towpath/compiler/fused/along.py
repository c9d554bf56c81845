"""The loops of a reduction or scan along some axes. `recipe.Along` describes their forms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import call, cast, integer, operator
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import BOOL, ArrayType, Scalar, held_dtype

from .element import Element
from .recipe import Along, Loops
from .reduced_loops import ReducedLoops, combined, identity

_add, _subtract, _times = (functools.partial(operator, ufunc) for ufunc in (np.add, np.subtract, np.multiply))
_ZERO, _ONE = integer(0), integer(1)


class AlongLoops(ReducedLoops):
    def __init__(self, along: Along, loops: Loops, builder: Builder, element: Element) -> None:
        super().__init__(loops, builder, along.on_gpu, along.split)
        self._along, self._element, self._out = along, element, len(loops.accesses) - 1
        self.totals = [] if along.scans else [ir.Array("totals", ArrayType(along.dtype, 1 + loops.kept, False))]
        self._total_type = Scalar(held_dtype(along.op, along.dtype))
        self._identity = identity(along.op, self._total_type)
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

        gather = self._combined(total, self._builder.temporary(self._total_type))
        self._builder.emit(replace(self._loop(self._width, share), shared=True, gathers=(gather,)))
        self._finish(kept, total)

    def _take_terms(self, kept: Sequence[ir.Expr], total: ir.Var, first: ir.Expr, step: ir.Expr) -> None:
        is_cheap = not (self._along.scans or self._element.is_costly)
        self._go_through(lambda reduced: self._accumulate([*kept, *reduced], total), first, step, is_cheap)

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

    def _term(self, counters: Sequence[ir.Expr]) -> ir.Expr:
        return cast(self._element.lower(counters)[self._along.slot], self._total_type)

    def _combined(self, total: ir.Expr, term: ir.Expr) -> ir.Apply:
        return combined(self._along.op, total, term)

    def _accumulate(self, counters: Sequence[ir.Expr], total: ir.Var) -> None:
        self._builder.assign(total, self._combined(total, self._term(counters)))
        if self._along.scans:
            self._element.store(self._out, counters, total)

    def _finish(self, kept: Sequence[ir.Expr], total: ir.Expr) -> None:
        for array in self.totals:
            segment = _ZERO if self._along.split is None else self._segment.counter
            self._builder.emit(ir.Store(array, (segment, *kept), cast(total, Scalar(self._along.dtype))))
