"""Recognises commutative updates: stores of an element's old value combined with something else."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from towpath.compiler.ir import nodes as ir

from .proofs import differ_always
from .terms import Term, reachable, uncast
from .trace import Access, Trace

# Updates of one kind may come in any order.
KINDS = {
    **dict.fromkeys(("add", "subtract"), "+"),
    **dict.fromkeys(("multiply", "divide"), "*"),
    **dict.fromkeys(("minimum", "fmin", "first_unless_less"), "min"),
    **dict.fromkeys(("maximum", "fmax", "first_unless_greater"), "max"),
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>"},
    **{op: op for op in ("gcd", "lcm", "hypot", "logaddexp", "logaddexp2")},
}
IDEMPOTENT = ("min", "max", "&", "|", "gcd", "lcm")  # For these, the new value can stand for what was combined.
# For the kinds whose operands can be gathered first: the operation that applies the result, and its identity.
GATHERED = {"+": ("add", -0.0), "*": ("multiply", 1), "^": ("bitwise_xor", 0)}
_OLD_VALUE_FIRST = ("subtract", "divide", "left_shift", "right_shift")
_ORDERS = {"less": False, "less_equal": False, "greater": True, "greater_equal": True}  # whether the first is larger


class Step(NamedTuple):
    op: str
    side: int  # of the operand that comes from the old value
    term: Term | None = None  # unless the step is a comparison and a choice


@dataclass(eq=False)
class Update:
    store: Access
    old: Term
    loads: list[Access]
    chain: set[Term]  # the terms between the old value and the new, with both
    steps: list[Step]  # the last one first
    operands: list[Term]  # what is combined with the old value
    tests: list[Term]  # all else that decides the new value, or whether it is stored
    # The iteration's own writes between the load and the store: those to this array, and the other arrays.
    crossed: list[Access] = field(default_factory=list)
    crossed_arrays: set[ir.Array] = field(default_factory=set)
    overflow_site: int | None = None  # if it is worked out in wider integers, and faults where the result does not fit

    @property
    def kind(self) -> str | None:
        """The update's operation, or None if it only stores the old value again."""
        return kind_of(self.steps[0].op, self.store.array) if self.steps else None

    @property
    def is_sum(self) -> bool:
        """Whether it adds in the element's own kind of number, and at least its precision. float16 has no such sum."""
        element = self.old.dtype
        if element == "float16":
            return False
        kinds = "iu" if element.kind in "iu" else element.kind
        return self.kind == "+" and all(
            term.dtype.kind in kinds and term.dtype.itemsize >= element.itemsize for term in self.chain
        )

    @property
    def is_one_step(self) -> bool:
        """Whether the new value is always one operation on the old one, and conversions."""
        is_straight = not any(term.op in ("merge", "select") for term in self.chain)
        return is_straight and len(self.steps) == 1 and self.steps[0].term is not None


def kind_of(op: str, array: ir.Array) -> str:
    kind = KINDS.get(op, op)
    return {"max": "|", "min": "&"}.get(kind, kind) if array.type.dtype.kind == "b" else kind


def find_updates(trace: Trace) -> dict[Access, Update]:
    """Finds the trace's commutative updates, keyed by their stores."""
    loads: dict[object, list[Access]] = {}
    writes: list[Access] = []
    updates = {}
    for access in trace.accesses:
        key = access.array.name, access.indexes, access.loops
        if not access.writes:
            loads.setdefault(key, []).append(access)
            continue
        earlier = loads.get(key, []) if isinstance(access.statement, ir.Store) else []
        for old in dict.fromkeys(load.value for load in reversed(earlier)):
            if update := _as_update(access, old, [load for load in earlier if load.value is old]):
                for write in reversed(writes):
                    if write.position < update.loads[0].position:
                        break
                    if write.array != access.array:
                        update.crossed_arrays.add(write.array)
                    elif not differ_always(write, access):
                        update.crossed.append(write)
                if update.kind in GATHERED and (value := uncast(access.value)).dtype != old.dtype:
                    update.overflow_site = trace.range_checks.get(value)
                updates[access] = update
                break
        writes.append(access)
    # An exchange, as in sorting, looks like a min and a max. But it stores the old values elsewhere in the array.
    for array in {store.array for store, update in updates.items() if update.kind in IDEMPOTENT}:
        stores = [write for write in writes if write.array == array]
        stored = ([store.value] if store not in updates else updates[store].operands for store in stores)
        moved = set(reachable(term for terms in stored for term in terms))
        for store in stores:
            if store in updates and updates[store].kind in IDEMPOTENT and updates[store].old in moved:
                del updates[store]
    return updates


def _as_update(store: Access, old: Term, loads: list[Access]) -> Update | None:
    derived = _derived_from(old, [store.value, *store.guards])
    update = Update(store, old, loads, set(), [], [], list(store.guards))
    if store.value not in derived:
        # if new > a[k]: a[k] = new
        for guard in store.guards:
            if step := _comparison(guard, store.value, old):
                update.steps.append(step)
                update.operands.append(store.value)
                update.tests.remove(guard)
                return update
        return None
    waiting = [store.value]
    while waiting:
        if (term := waiting.pop()) in update.chain:
            continue
        update.chain.add(term)
        earlier = [] if term is old else _follow(term, derived, update)
        if earlier is None:
            return None
        waiting += earlier
    kinds = {kind_of(step.op, store.array) for step in update.steps}
    if not kinds:  # The old value is stored again, unless a conversion changes it.
        if not all(np.can_cast(old.dtype, term.dtype) for term in update.chain):
            return None
        update.tests = []
        return update
    return update if len(kinds) == 1 and (update.is_one_step or kinds <= {*IDEMPOTENT, *GATHERED}) else None


def _derived_from(old: Term, results: list[Term]) -> set[Term]:
    users: dict[Term, list[Term]] = {}
    for term in reachable(results, lambda term: term.number > old.number):
        for arg in term.args if term.number > old.number else ():
            users.setdefault(arg, []).append(term)
    derived, waiting = {old}, [old]
    while waiting:
        waiting += (fresh := [user for user in users.get(waiting.pop(), ()) if user not in derived])
        derived.update(fresh)
    return derived


def _follow(term: Term, derived: set[Term], update: Update) -> list[Term] | None:
    """The terms before this one in the chain, or None if it is no part of an update."""
    if term.op in ("cast", "merge"):
        update.tests += term.controls
        return list(term.args) if derived.issuperset(term.args) else None
    if term.op == "select":
        test, *choices = term.args
        if derived.issuperset(choices):
            update.tests.append(test)
            return choices
        if not derived.intersection(choices):
            return None
        side = int(choices[1] in derived)
        own, other = choices[side], choices[1 - side]
        if uncast(test).op in ir.RIVAL_TESTS:
            step: Step | None = Step(ir.RIVAL_TESTS[uncast(test).op], 1 - side)
        elif term.dtype.kind == "b" and test in choices:  # Python's `or` and `and`
            step = Step("bitwise_or" if test is choices[0] else "bitwise_and", 0)
        else:
            step = _comparison(test, other, own, when=bool(side))
        update.steps += [step] if step else []
        update.operands.append(other)
        return [own] if step else None
    sides = [side for side, arg in enumerate(term.args) if arg in derived]
    if term.op not in KINDS or len(sides) != 1 or (sides[0] and term.op in _OLD_VALUE_FIRST):
        return None
    update.steps.append(Step(term.op, sides[0], term))
    update.operands.append(term.args[1 - sides[0]])
    return [term.args[sides[0]]]


def _comparison(test: Term, new: Term, old: Term, when: bool = True) -> Step | None:
    """Python's min or max, if that is what choosing `new` where the test gives `when` amounts to."""
    if test.op == "not":
        test, when = test.args[0], not when
    if test.op not in _ORDERS or {*map(uncast, test.args)} != {uncast(new), uncast(old)}:
        return None
    keeps_larger = _ORDERS[test.op] ^ (uncast(test.args[0]) is not uncast(new)) ^ (not when)
    # A NaN fails the test, so the side that is kept then comes first.
    return Step("first_unless_greater" if keeps_larger else "first_unless_less", int(not when))


def observed_terms(trace: Trace, updates: dict[Access, Update]) -> set[Term]:
    """The terms whose values are used for anything but the old value of an update."""
    roots = list(trace.observed)
    for access in trace.accesses:
        roots += access.indexes
        if access in updates:
            roots += (*updates[access].operands, *updates[access].tests)
        elif access.writes:
            roots += (access.value, *access.guards)
    return set(reachable(roots))
