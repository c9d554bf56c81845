"""Decides which of a kernel's updates are atomic, and refuses launches whose iterations depend on each other."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import INT
from towpath.errors import CompileError, DeviceError

from .placements import Placement, may_repeat_elements
from .polynomials import Atom, Condition, Formula, all_of, as_formula, holds
from .proofs import Prover
from .terms import Term, reachable
from .trace import Access, Trace
from .updates import Update, find_updates, kind_of, observed_terms

Atomics = frozenset[Update]

_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": lambda value, _: -value},
    "floor_divide": lambda value, divisor: value // (divisor or 1 << 64),
    "remainder": lambda value, divisor: value % (divisor or 1),
    **dict.fromkeys(("minimum", "first_unless_less"), min),
    **dict.fromkeys(("maximum", "first_unless_greater"), max),
}


class _Pair(NamedTuple):
    first: Access  # which writes
    second: Access
    apart: Condition


class Sharing:
    """A kernel's accesses and updates, analysed once and then tested against each launch's arguments."""

    def __init__(self, kernel: ir.Kernel, from_zero: Sequence[bool]) -> None:
        """`from_zero` says which of the policy's ranges always start at 0."""
        self._trace = trace = Trace(kernel, from_zero)
        self._prover, self._updates = Prover(trace), find_updates(trace)
        self._observed = observed_terms(trace, self._updates)
        self._uses: dict[ir.Array, list[Access]] = {}
        for access in trace.accesses:
            if access.writes or access.value in self._observed:
                self._uses.setdefault(access.array, []).append(access)
        self.written = [array for array, uses in self._uses.items() if any(use.writes for use in uses)]
        self._all_apart = {array: self._prover.all_apart(self._uses[array]) for array in self.written}
        self._pairs: dict[tuple[ir.Array, ir.Array], list[_Pair]] = {}

        # The usual launch has arrays that do not overlap, and meets a condition that shows all else to be well.
        conditions: list[Condition] = []
        atomics: list[Access] = []
        unproved: list[Access] = []
        for array, all_apart in self._all_apart.items():
            conditions += [] if all_apart is False else [all_apart]
            unproved += [] if isinstance(all_apart, bool) else self._uses[array]
            for first, second, apart in self._pairs_of(array, array) if all_apart is False else ():
                if apart is False and self._commute(first, second):
                    atomics += (first, second)
                else:
                    conditions.append(apart)
                    unproved += (first, second)
        self.usual_atomics = self._updates_of(atomics)
        self._usual, self._unproved = all_of(conditions), unproved

    @property
    def arrays(self) -> list[ir.Array]:
        """The array arguments whose addresses and strides affect the analysis."""
        return [array for array in self._uses if array.space == "argument"]

    def usual_formula(self) -> Formula:
        """The condition on a launch's numbers under which `usual_atomics` are all that it needs."""

        def formula(term: Term) -> Formula | None:
            if term.op in ("given", "const"):
                return str(term.value) if term.op == "given" else int(term.value)
            if term.op not in _FUNCTIONS or term.dtype != INT.dtype:
                is_widened = term.op == "cast" and term.dtype == INT.dtype and term.args[0].dtype.kind in "bi"
                return formula(term.args[0]) if is_widened else None
            first, second, *_ = *map(formula, term.args), 0
            return None if first is None or second is None else (_FUNCTIONS[term.op], first, second)

        return as_formula(self._usual, lambda atom: formula(self._trace.terms.numbered[atom[0]]))

    def deciding_numbers(self, overlapping: bool) -> dict[str, int]:
        """The launch's numbers on which `atomics` depends, each with the divisor if only a remainder matters, or 0."""
        uses = itertools.chain(*self._uses.values()) if overlapping else self._unproved
        waiting = [
            (term, 0) for use in set(uses) for term in self._trace.deciding(use) if term.known or term.dtype.kind != "b"
        ]
        seen, periods = set(), dict[str, int]()
        while waiting:
            if (entry := waiting.pop()) in seen:
                continue
            seen.add(entry)
            term, period = entry
            if term.op == "given":
                periods[term.value] = math.lcm(periods.get(term.value, 1), period)
            elif term.op not in ("merge", "opaque"):
                waiting += [(arg, _period_of_operands(term, period)) for arg in term.args]
        return dict(sorted(periods.items()))

    def summable(self) -> list[ir.Array]:
        """The arguments that the usual launch only adds to, atomically."""
        plain = (update for update in self.usual_atomics if not update.crossed and update.overflow_site is None)
        sums = {update.store for update in plain if update.is_sum}
        return [array for array in self.arrays if sums.issuperset(self._uses[array])]

    def atomics(self, numbers: Mapping[str, Any], placements: Mapping[ir.Array, Placement]) -> Atomics:
        """The updates that must be atomic in one launch. Raises if nothing would make the launch right."""
        lengths = [numbers[length.value] for length in self._trace.lengths]
        if math.prod(lengths) < (1 if self._trace.kernel.team_size else 2):
            return self.usual_atomics
        placements = {**placements, **{array: _in_scratch(array) for array in self._uses if array.space == "scratch"}}
        sharers = [(a, b) for a, b in itertools.permutations(self.arrays, 2) if placements[a].may_share(placements[b])]
        atomics: list[Access] = []
        suspects = []
        in_segments: set[Access] = set()
        for first, second, _ in self._meeting(numbers, placements, sharers):
            if self._commute(first, second):
                atomics += (first, second)
            elif not (self._is_indivisible(first) and self._is_indivisible(second)):
                suspects.append((first, second))
            elif self._sweeps_segment(first) and self._sweeps_segment(second):
                # Atomics could not make several kinds right. Left plain, segments that overlap are reported by `sim`.
                in_segments |= {first, second}
            else:
                raise self._mixed_kinds(first, second)
        atomics = [access for access in atomics if access not in in_segments]
        if suspects:
            from .witnesses import Search  # which most programs never need

            search = Search(self._trace, self._updates, numbers, placements)
            for first, second in suspects:
                if (element := search.element(first, second)) is not None:
                    raise self._dependence(first, second, element)
        # A write under another name, between an update's load and its store, makes it no update.
        renamed = {array for array, _ in sharers}
        return frozenset(update for update in self._updates_of(atomics) if not update.crossed_arrays & renamed)

    def rewritten(self, atomics: Atomics, summed_locally: Sequence[ir.Array]) -> ir.Kernel:
        if not atomics:
            return self._trace.kernel
        from .rewriting import with_atomics

        updates = sorted(atomics, key=lambda update: update.store.position)
        return replace(self._trace.kernel, body=with_atomics(self._trace, updates, self._observed, summed_locally))

    def _meeting(
        self,
        numbers: Mapping[str, Any],
        placements: Mapping[ir.Array, Placement],
        sharers: Sequence[tuple[ir.Array, ir.Array]],
    ) -> Iterator[_Pair]:
        """The pairs of accesses that may meet in this launch."""

        @functools.cache
        def value_of(atom: Atom) -> int:
            term = self._trace.terms.numbered[atom[0]]
            if term.op == "given":
                return int(numbers[term.value])
            from .witnesses import Points

            with np.errstate(all="ignore"):
                return int(Points(numbers, {})[term])

        for array in self.written:
            place = placements[array]
            is_plain = not may_repeat_elements(place.shape, place.strides)
            for other in (array, *(second for first, second in sharers if first == array)):
                if not (is_plain and placements[other] == place):
                    yield from self._relevant(array, other)
                elif other != array or not holds(self._all_apart[array], value_of):
                    yield from (pair for pair in self._pairs_of(array, other) if not holds(pair.apart, value_of))

    def _pairs_of(self, array: ir.Array, other: ir.Array) -> list[_Pair]:
        """The pairs of accesses to two arrays that could conflict, if the arrays have one layout."""
        if (array, other) not in self._pairs:
            pairs = (_Pair(a, b, self._prover.apart(a, b)) for a, b, _ in self._relevant(array, other))
            self._pairs[array, other] = [pair for pair in pairs if pair.apart is not True]
        return self._pairs[array, other]

    def _relevant(self, array: ir.Array, other: ir.Array) -> Iterator[_Pair]:
        """The pairs of accesses whose conflict would need atomics, or could be a certain race."""
        certain = set(filter(self._is_certain, {*self._uses[array], *self._uses[other]}))
        for first in (use for use in self._uses[array] if use.writes):
            for second in self._uses[other]:
                if second.writes and second.position < first.position:
                    continue
                if self._is_indivisible(first) and self._is_indivisible(second):
                    if first in self._updates or second in self._updates:
                        yield _Pair(first, second, False)
                elif first in certain and second in certain and "none" not in map(self._kind, (first, second)):
                    yield _Pair(first, second, False)

    def _is_certain(self, access: Access) -> bool:
        """Whether the launch's numbers alone decide an access's indexes and whether it happens."""
        return all(self._trace.is_known(access, term) for term in self._trace.deciding(access))

    def _sweeps_segment(self, access: Access) -> bool:
        """Whether the only data in an update's index are a loop's bounds, as in `range(start[i], start[i + 1])`."""
        terms = set(reachable(access.indexes))
        loads = {term for term in terms if term.op == "load"}
        if access not in self._updates or len(loads) < 2 or terms.isdisjoint(self._trace.counters):
            return False
        return any(loads.issubset(reachable(term.args)) for term in terms if term.op == "counter")

    def _is_indivisible(self, access: Access) -> bool:
        return access in self._updates or isinstance(access.statement, ir.Atomic)

    def _kind(self, access: Access) -> str | None:
        if isinstance(access.statement, ir.Atomic):
            op = access.statement.op
            return kind_of(f"bitwise_{op}" if op in ("and", "or", "xor") else op, access.array)
        return (self._updates[access].kind or "none") if access in self._updates else None

    def _commute(self, first: Access, second: Access) -> bool:
        kinds = {self._kind(first), self._kind(second)}
        same_type = first.array.type.dtype == second.array.type.dtype
        return None not in kinds and len(kinds - {"none"}) <= 1 and (same_type or _add_alike(first, second, kinds))

    def _updates_of(self, stores: Iterable[Access]) -> Atomics:
        return frozenset(self._updates[store] for store in stores if store in self._updates)

    def _use(self, access: Access) -> ir.Use:
        assert access.statement.site is not None
        use = self._trace.kernel.sites[access.statement.site]
        assert isinstance(use, ir.Use)
        return use

    def _mixed_kinds(self, first: Access, second: Access) -> CompileError:
        one, other = self._use(first), self._use(second)
        return CompileError(
            f"{self._trace.kernel.name}: iterations may share an element of '{one.array}', which one updates with "
            f"{self._kind(first)}\n{one.where}\nand another with {self._kind(second)}"
            f"{_as_part(one, other)}\n{other.where}\n"
            "The result would depend on their order. Use a launch or an array for each kind of update.\n"
            "If iterations never share an element, say so with @tp.kernel(independent=True)."
        )

    def _dependence(self, first: Access, second: Access, element: int) -> DeviceError:
        one, other = self._use(first), self._use(second)
        return DeviceError(
            f"A race in {self._trace.kernel.name}, which was not launched: one iteration {one.verb} element {element} "
            f"(in row-major order) of '{one.array}'\n{one.where}\nand another {other.verb} it{_as_part(one, other)}\n"
            f"{other.where}\n"
            "Iterations run in any order. Write to another array, split the loop in two, or use parallel_reduce or "
            "parallel_scan."
        )


def _add_alike(first: Access, second: Access, kinds: set[str | None]) -> bool:
    """Whether both add to the same floats, one of them as the parts of complex numbers."""
    dtypes = [access.array.type.dtype for access in (first, second)]
    return kinds == {"+"} and all(d.kind in "fc" for d in dtypes) and len({np.finfo(d).dtype for d in dtypes}) == 1


def _as_part(one: ir.Use, other: ir.Use) -> str:
    return f" as part of {other.array!r}" * (other.array != one.array)


def _in_scratch(array: ir.Array) -> Placement:
    strides = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(len(array.shape)))
    return Placement(0, array.type.dtype.itemsize, array.shape, strides)


def _period_of_operands(term: Term, period: int) -> int:
    """The period modulo which a term's operands matter, if the term matters modulo `period`. 0 means in full."""
    if term.dtype != INT.dtype:
        return 0
    if term.op in ("remainder", "bitwise_and") and term.args[1].op == "const" and (bound := term.args[1].value) > 0:
        return int(bound if term.op == "remainder" else 1 << bound.bit_length())
    return period if term.op in ("add", "subtract", "multiply", "negative") else 0
