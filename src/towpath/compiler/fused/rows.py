"""The loops of a kernel that reduces each row and then uses the totals, as softmax does.

It goes through the row once for each level of totals, and once more for its stores. The later passes read from cache,
unless the row fits in registers: see `held_rows`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import astype, call, cast, integer, operator
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import ArrayType, Scalar

from .element import Element
from .recipe import FOLDS, NUMBER, Recipe, Rows
from .reduced_loops import ReducedLoops, combined, identity

_ZERO, _ONE = integer(0), integer(1)
Totals = dict[int, ir.Var]  # by the slot of each fold
Use = Callable[[Sequence[ir.Expr], Sequence[ir.Expr]], None]  # takes an element's values, and its counters


class RowLoops(ReducedLoops):
    def __init__(self, rows: Rows, recipe: Recipe, builder: Builder, element: Element) -> None:
        super().__init__(recipe.loops, builder, rows.on_gpu, None)
        self._rows, self._recipe, self._element = rows, recipe, element
        self._row = [dimension.counter for dimension in self._kept]
        self._known: dict[int, ir.Expr] = {}  # the values that are the same along the row
        self._levels: list[int] = []  # of each slot: how many passes it needs
        self._varies: list[bool] = []  # along the row
        for slot, (step, *inputs) in enumerate(recipe.code):
            given, is_fold = [at for at in inputs if at != NUMBER], step.function in FOLDS
            self._levels.append(max((self._levels[at] for at in given), default=0) + is_fold)
            moves = slot in element.operands and self._moves_along_row(element.operands[slot])
            self._varies.append(not is_fold and (moves or any(self._varies[at] for at in given)))

    def lower(self) -> tuple[ir.Dimension, ...]:
        code, stores = self._recipe.code, self._recipe.stores
        for level in range(max(self._levels)):
            self._hoist(level)
            self._fold(
                [at for at, (step, *_) in enumerate(code) if step.function in FOLDS and self._levels[at] == level + 1]
            )
        self._hoist(max(self._levels))
        along = [(slot, operand) for slot, operand in stores if self._moves_along_row(operand)]

        def store(values: Sequence[ir.Expr], counters: Sequence[ir.Expr]) -> None:
            for (_, operand), value in zip(along, values, strict=True):
                self._element.store(operand, counters, value)

        if along:
            self._pass([slot for slot, _ in along], store, {})
        for slot, operand in stores:
            if not self._moves_along_row(operand):
                self._element.store(operand, self._row, self._known[slot])
        return self._dimensions

    def _moves_along_row(self, operand: int) -> bool:
        loops = self._recipe.loops
        return any(axis >= loops.kept for axis in loops.accesses[operand].axes)

    def _hoist(self, level: int) -> None:
        slots = [slot for slot, varies in enumerate(self._varies) if not varies and self._levels[slot] == level]
        self._element.values(slots, self._row, self._known)

    def _op(self, slot: int) -> str:
        return FOLDS[self._recipe.code[slot][0].function]

    def _new_totals(self, slots: Sequence[int]) -> Totals:
        totals = {slot: self._builder.temporary(Scalar(self._recipe.code[slot][0].inputs[0])) for slot in slots}
        for slot, total in totals.items():
            self._builder.assign(total, identity(self._op(slot), total.type))
        return totals

    def _terms(self, totals: Totals) -> list[int]:
        return [self._recipe.code[slot][1] for slot in totals]

    def _accumulate(self, totals: Totals, terms: Sequence[ir.Expr]) -> None:
        for (slot, total), term in zip(totals.items(), terms, strict=True):
            self._builder.assign(total, combined(self._op(slot), total, cast(term, total.type)))

    def _fold(self, slots: Sequence[int]) -> None:
        totals = self._new_totals(slots)
        if self._rows.form == "lanes":
            self._fold_in_lanes(totals)
        else:
            self._pass(self._terms(totals), lambda terms, _: self._accumulate(totals, terms), totals)
        for slot, total in totals.items():
            self._known[slot] = self._builder.hold_number(astype(total, self._recipe.code[slot][0].dtype))

    def _pass(self, slots: Sequence[int], use: Use, totals: Totals) -> None:
        """Goes through the row, and gives `use` these slots' values for each element."""

        def take(reduced: Sequence[ir.Expr]) -> None:
            counters = [*self._row, *reduced]
            use(self._element.values(slots, counters, dict(self._known)), counters)

        steps = [self._recipe.code[slot][0] for slot in self._element.needed_by(slots, self._known)]
        is_cheap = bool(totals) and len(steps) <= 16 and all(step.cost <= 1 for step in steps)
        if self._rows.form == "team":
            self._in_team(lambda thread: self._go_through(take, thread, integer(self._rows.width), is_cheap), totals)
        else:
            self._go_through(take, _ZERO, _ONE, is_cheap)

    def _in_team(self, body: Callable[[ir.Var], None], totals: Totals) -> None:
        """Each thread runs the body, and then the team combines their totals."""
        gathers = (combined(self._op(at), total, self._builder.temporary(total.type)) for at, total in totals.items())
        self._builder.emit(replace(self._loop(integer(self._rows.width), body), shared=True, gathers=tuple(gathers)))

    def _fold_in_lanes(self, totals: Totals) -> None:
        """One CPU thread keeps several totals of each fold, so that the C compiler can use vectors."""
        builder, width = self._builder, integer(self._rows.width)
        lanes = {
            slot: ir.Array(f"running{slot}", ArrayType(total.type.dtype, 1, True), "local", (self._rows.width,))
            for slot, total in totals.items()
        }

        def start(lane: ir.Var) -> None:
            builder.emit(*(ir.Store(lanes[slot], (lane,), total) for slot, total in totals.items()))

        def take(outer: Sequence[ir.Expr], first: ir.Expr, lane: ir.Var) -> None:
            own = {slot: builder.load(array, (lane,)) for slot, array in lanes.items()}
            counters = [*self._row, *outer, operator(np.add, first, lane)]
            self._accumulate(own, self._element.values(self._terms(own), counters, dict(self._known)))
            builder.emit(*(ir.Store(lanes[slot], (lane,), total) for slot, total in own.items()))

        def block(reduced: Sequence[ir.Expr]) -> None:
            *outer, first = reduced
            count = call(np.minimum, width, operator(np.subtract, self._reduced[-1], first))
            builder.emit(self._loop(count, functools.partial(take, outer, first)))

        def finish(lane: ir.Var) -> None:
            for slot, total in totals.items():
                builder.assign(total, combined(self._op(slot), total, builder.load(lanes[slot], (lane,))))

        builder.emit(self._loop(width, start))
        self._nest(block, _ZERO, width)
        builder.emit(self._loop(width, finish))
