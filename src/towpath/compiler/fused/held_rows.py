"""A kernel for rows whose threads hold their elements in registers, so that no pass repeats a load or a function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import call, cast, integer, operator
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import ArrayType, Scalar

from .element import Element
from .recipe import Recipe, Rows
from .rows import RowLoops, Totals, Use

_HELD_BYTES = 128  # for each thread: half of the registers that it has in the largest team
_INT32 = Scalar(np.dtype(np.int32))


class HeldRowLoops(RowLoops):
    """Values for which there is no room are loaded or worked out again."""

    def __init__(self, rows: Rows, recipe: Recipe, builder: Builder, element: Element) -> None:
        super().__init__(rows, recipe, builder, element)
        self._held: dict[int, ir.Array] = {}  # by slot

    def _pass(self, slots: Sequence[int], use: Use, totals: Totals) -> None:
        self._load_ahead(self._element.needed_by(slots, {*self._known, *self._held}))
        at_hand = {*self._held, *self._element.needed_by(slots, {*self._known, *self._held})}
        for_later = self._registers_for(sorted(self._needed_later(at_hand, totals), reverse=True), {}) if totals else {}

        def take(turn: ir.Var, position: ir.Expr) -> None:
            counters, known = [*self._row, position], dict(self._known)
            known |= {slot: self._take_from(array, turn) for slot, array in self._held.items()}
            use(self._element.values(slots, counters, known), counters)
            self._builder.emit(*(ir.Store(array, (turn,), known[slot]) for slot, array in for_later.items()))

        self._over_own_elements(take, totals, [for_later[slot] for slot in for_later if slot not in self._held])
        self._held = for_later

    def _load_ahead(self, needed: set[int]) -> None:
        """With no work between them, all of a thread's loads are in flight at once."""
        reads = [slot for slot in sorted(needed) if self._recipe.code[slot][0].function == "read"]
        if not (loaded := self._registers_for(reads, self._held)):
            return

        def load(turn: ir.Var, position: ir.Expr) -> None:
            values = self._element.values(list(loaded), [*self._row, position], {})
            for array, value in zip(loaded.values(), values, strict=True):
                self._builder.emit(ir.Store(array, (turn,), value))

        self._over_own_elements(load, {}, list(loaded.values()))
        self._held |= loaded

    def _needed_later(self, at_hand: set[int], totals: Totals) -> set[int]:
        stored = [slot for slot, _ in self._recipe.stores]
        remaining = self._element.needed_by(stored, {*self._known, *totals, *at_hand})
        return at_hand & {*stored, *(given for slot in remaining for given in self._recipe.code[slot][1:])}

    def _registers_for(self, slots: Iterable[int], taken: dict[int, ir.Array]) -> dict[int, ir.Array]:
        """Arrays for as many of the slots as fit beside the taken ones."""
        arrays, room = {}, _HELD_BYTES - sum(array.nbytes for array in taken.values())
        for slot in slots:
            kind = ArrayType(self._recipe.code[slot][0].dtype, 1, True)
            array = ir.Array(f"held{slot}", kind, "private", (self._rows.held,))
            if array.nbytes <= room:
                arrays[slot], room = array, room - array.nbytes
        return arrays

    def _take_from(self, array: ir.Array, turn: ir.Var) -> ir.Var:
        self._builder.emit(ir.Load(value := self._builder.temporary(Scalar(array.type.dtype)), array, (turn,)))
        return value

    def _over_own_elements(
        self, body: Callable[[ir.Var, ir.Expr], None], totals: Totals, filled: Sequence[ir.Array]
    ) -> None:
        builder, hold = self._builder, self._builder.hold_number

        def take(thread: ir.Var, remaining: ir.Expr, turn: ir.Var) -> None:
            # Unrolled, this is a constant, so no turn needs registers for its own address or bound.
            offset = hold(operator(np.multiply, turn, integer(self._rows.width)))
            with builder.nested() as statements:
                body(turn, hold(operator(np.add, thread, offset)))
            # An element left unset would keep its register from one row to the next.
            beyond = [ir.Store(array, (turn,), cast(integer(0), Scalar(array.type.dtype))) for array in filled]
            builder.emit(ir.If(call(np.less, cast(offset, _INT32), remaining), tuple(statements), tuple(beyond)))

        def share(thread: ir.Var) -> None:
            remaining = hold(cast(operator(np.subtract, self._reduced[0], thread), _INT32))
            builder.emit(self._loop(integer(self._rows.held), lambda turn: take(thread, remaining, turn)))

        self._in_team(share, totals)
