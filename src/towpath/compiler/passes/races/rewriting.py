"""Turns the stores of updates into atomic operations."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import cast, integer
from towpath.compiler.ir.atomic_updates import AtomicUpdate, old_value, operand_value
from towpath.compiler.ir.types import BOOL, FLOAT, INT, Scalar, convert

from .terms import Term
from .trace import Access, Trace
from .updates import GATHERED, IDEMPOTENT, Update


def with_atomics(
    trace: Trace, updates: Collection[Update], observed: Collection[Term], summed_locally: Collection[ir.Array]
) -> ir.Body:
    """The kernel's body with these updates atomic. `observed` has the loaded values that are needed for more."""
    changes = _Changes()
    for number, update in enumerate(updates):
        _Rewriter(trace, update, f"update{number}", changes, update.store.array in summed_locally).rewrite()
        for load in update.loads if update.old not in observed else ():
            changes.instead[load.position] = (replace(load.statement, site=None),)  # It cannot race.
    positions = itertools.count()

    def changed(body: ir.Body) -> ir.Body:
        statements: list[ir.Statement] = []
        for statement in body:
            position = next(positions)
            statements += changes.before.get(position, ())
            statements += changes.instead.get(position, (ir.map_bodies(statement, changed),))
            statements += changes.after.get(position, ())
        return tuple(statements)

    return changed(trace.kernel.body)


class _Changes:
    """The edits to make to a body, keyed by the positions of its statements."""

    def __init__(self) -> None:
        self.before: defaultdict[int, list[ir.Statement]] = defaultdict(list)
        self.after: defaultdict[int, list[ir.Statement]] = defaultdict(list)
        self.instead: dict[int, ir.Body] = {}


class _Rewriter:
    """Makes one update atomic. Each variable from load to store gets a companion that holds just the operand."""

    def __init__(self, trace: Trace, update: Update, name: str, changes: _Changes, is_local: bool) -> None:
        assert isinstance(update.store.statement, ir.Store)
        self._trace, self._update, self._name, self._changes = trace, update, name, changes
        self._store, self._is_local = update.store.statement, is_local
        self._element = Scalar(self._store.array.type.dtype)
        self._steps = {step.term: step for step in update.steps}
        dtypes = [step.term.dtype for step in update.steps if step.term]
        self._working = Scalar(np.result_type(*dtypes)) if dtypes else self._element
        self._is_one_step = update.is_one_step

    def rewrite(self) -> None:
        update, store = self._update, self._store
        statements = tuple(self._atomically())
        if update.crossed:
            # If the iteration has itself written the element since the load, Python's store forgets that write.
            stale = self._variable("stale", BOOL)
            for load in update.loads:
                self._before(load, *map(ir.Assign, self._held_indexes(), load.statement.indexes))
                self._before(load, ir.Assign(stale, ir.Const(False, BOOL)))
            for write in update.crossed:
                pairs = zip(self._held_indexes(), write.statement.indexes, strict=True)
                same = ir.Apply("all", (ir.Const(True, BOOL), *(ir.Apply("equal", pair, BOOL) for pair in pairs)), BOOL)
                self._before(write, ir.Assign(stale, ir.Apply("bitwise_or", (stale, same), BOOL)))
            statements = (ir.If(stale, (store,), statements),)
        self._changes.instead[update.store.position] = statements

    def _variable(self, name: str, scalar: Scalar) -> ir.Var:
        return ir.Var(f"{self._name}_{name}", scalar)

    def _held_indexes(self) -> list[ir.Var]:
        return [self._variable(f"index{axis}", INT) for axis in range(len(self._store.indexes))]

    def _before(self, access: Access, *statements: ir.Statement) -> None:
        self._changes.before[access.position] += statements

    def _atomically(self) -> Iterator[ir.Statement]:
        update, store, element = self._update, self._store, self._element
        if update.kind is None:
            return
        step = update.steps[0]
        if self._is_one_step:
            operand = self._combined_operand()
            if step.op == "subtract":
                operand = ir.Apply("negative", (operand,), self._working)
            yield from self._checked(self._atomic(self._change(update.store.value), operand))
        elif update.kind in IDEMPOTENT:
            sides = (old_value(element), operand_value(element))
            yield self._atomic(ir.Apply(step.op, sides[::-1] if step.side else sides, element), store.value)
        else:
            widened = (cast(old_value(element), self._working), operand_value(self._working))
            change = cast(ir.Apply(GATHERED[update.kind][0], widened, self._working), element)
            atomic = self._atomic(change, self._combined_operand())
            if element.kind != "f" or self._is_local:
                yield from self._checked(atomic)
                return
            # Gathered operands round otherwise than Python's, so they are used only if another iteration came between.
            seen, found = self._variable("seen", element), self._variable("found", element)
            for load in update.loads:
                assert isinstance(load.statement, ir.Load)
                self._changes.after[load.position].append(ir.Assign(seen, load.statement.target))
            yield ir.Atomic(found, "cas", store.array, store.indexes, (seen, store.value), store.site)
            bits = tuple(ir.Apply("as_word", (cast(value, FLOAT),), INT) for value in (seen, found))
            yield ir.If(ir.Apply("not_equal", bits, BOOL), (atomic,))

    def _checked(self, atomic: AtomicUpdate) -> ir.Body:
        """Repeats the overflow check on the atomic's result, as the kernel's own check saw a possibly stale value."""
        if (site := self._update.overflow_site) is None:
            return (atomic,)
        sides = (cast(atomic.target, INT), cast(atomic.operands[0], INT))
        new, limits = ir.Apply(GATHERED[str(self._update.kind)][0], sides, INT), np.iinfo(self._element.dtype)
        outside = ir.Apply("outside", (new, integer(limits.min), integer(limits.max)), BOOL)
        return atomic, ir.If(outside, (ir.Fault(site, new),))

    def _atomic(self, change: ir.Expr, operand: ir.Expr) -> AtomicUpdate:
        store, is_sum, target = self._store, self._update.is_sum, self._variable("old", self._element)
        return AtomicUpdate(
            target,
            self._name,
            store.array,
            store.indexes,
            (operand,),
            store.site,
            change=change,
            is_sum=is_sum,
            is_local=self._is_local,
        )

    def _change(self, term: Term) -> ir.Expr:
        """The update's single operation on the old value, with its conversions."""
        if term is self._update.old:
            return old_value(self._element)
        if term.op == "cast":
            return ir.Apply("cast", (self._change(term.args[0]),), Scalar(term.dtype))
        side = self._steps[term].side
        sides = (self._change(term.args[side]), operand_value(self._working))
        return ir.Apply("add" if term.op == "subtract" else term.op, sides[::-1] if side else sides, self._working)

    def _combined_operand(self) -> ir.Expr:
        """The operand that the store combines with the element's old value."""
        update = self._update
        identity = GATHERED.get(str(update.kind), ("", 0))[1]
        zero = complex(identity, identity) if self._working.kind == "c" and update.kind == "+" else identity
        start = ir.Const(convert(zero, self._working.dtype).item(), self._working)
        for term in sorted(update.chain, key=lambda term: term.number):
            for position, target, value in self._trace.definitions.get(term, ()):
                operand_part = start if value is None else self._operand_part(value, position)
                self._changes.before[position].append(
                    ir.Assign(self._variable(f"of_{target}", self._working), operand_part)
                )
        return self._operand_part(self._store.value, update.store.position)

    def _operand_part(self, expr: ir.Expr, position: int) -> ir.Expr:
        if isinstance(expr, ir.Var):
            return self._variable(f"of_{expr.name}", self._working)
        assert isinstance(expr, ir.Apply)
        if expr.op == "cast":
            return self._operand_part(expr.args[0], position)
        if expr.op == "select":
            choices = (self._operand_part(choice, position) for choice in expr.args[1:])
            return ir.Apply("select", (expr.args[0], *choices), self._working)
        side = self._steps[self._trace.term_of[position, id(expr)]].side
        operand = cast(expr.args[1 - side], self._working)
        if self._is_one_step:
            return operand
        return ir.Apply(expr.op, (self._operand_part(expr.args[side], position), operand), self._working)
