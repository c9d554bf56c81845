"""Finds a condition on a launch's numbers under which two accesses cannot meet in different iterations.

If they did meet, each axis would give an equation between their indexes. In `n * i + j == n * i' + j'`, `i` equals
`i'` if `j` and `j'` differ by less than `n`. Such steps go on until the iterations are shown to be one, or an
equation is shown to be false.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .polynomials import Atom, Condition, Polynomial, all_of, any_of
from .terms import Term
from .trace import Access, Trace

_ZERO, _ONE = Polynomial.of(0), Polynomial.of(1)
_MOST_STEPS = 24  # of one proof
_MOST_MONOMIALS = 32
_MOST_NESTED_BOUNDS = 10
_LEAST = ("minimum", "first_unless_less")
_GREATEST = ("maximum", "first_unless_greater")
# For `a op b`: the sign and the constant that make `sign * (a - b) + constant` not negative.
_ORDERS = {"greater_equal": (1, 0), "greater": (1, -1), "less_equal": (-1, 0), "less": (-1, -1)}


class _Equation(NamedTuple):
    difference: Polynomial  # which is zero
    given: Condition  # as long as this holds


class Prover:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._proved: dict[object, Condition] = {}

    def apart(self, first: Access, second: Access) -> Condition:
        """A condition under which two accesses never conflict. Their arrays have one layout, with no overlap inside."""
        if differ_always(first, second):
            return True
        pairs = tuple(zip(first.indexes, second.indexes, strict=True))
        loop = first.shared_loop
        # Different teams, and then different passes of one team's shared loop.
        goals = [(self._trace.counters, 0)] if first.array.space == "argument" else []
        goals += [(loop.counters, loop.first_term)] if loop and loop is second.shared_loop else []
        alike = tuple(pair for pair in pairs if pair[0] is pair[1])
        found = []
        for counters, first_term in goals:
            # Most accesses are told apart by an index that they have in common, and so share one proof.
            condition = self._proof(counters, first_term, alike, (), ())
            if condition is not True:
                condition = any_of([condition, self._proof(counters, first_term, pairs, first.guards, second.guards)])
            found.append(condition)
        return all_of(found)

    def all_apart(self, accesses: Sequence[Access]) -> Condition:
        """A condition for every pair of accesses to one array, from the indexes that they all have in common."""
        axes = zip(*(access.indexes for access in accesses), strict=True)
        alike = tuple((indexes[0], indexes[0]) for indexes in axes if len(set(indexes)) == 1)
        goals = [(self._trace.counters, 0)] if accesses[0].array.space == "argument" else []
        goals += {(loop.counters, loop.first_term): None for access in accesses if (loop := access.shared_loop)}
        return all_of(self._proof(counters, first_term, alike, (), ()) for counters, first_term in goals)

    def _proof(
        self,
        counters: tuple[Term, ...],
        first_term: int,
        pairs: tuple[tuple[Term, Term], ...],
        *guards: tuple[Term, ...],
    ) -> Condition:
        if (key := (counters, pairs, guards)) not in self._proved:
            self._proved[key] = _Proof(self._trace, counters, first_term, guards).of(pairs)
        return self._proved[key]


def differ_always(first: Access, second: Access) -> bool:
    """Whether two accesses to one array have different constants for an index."""
    return any(
        a is not b and a.op == b.op == "const" and a.value != b.value
        for a, b in zip(first.indexes, second.indexes, strict=True)
    )


def _constants_among(term: Term) -> list[int]:
    """The values of a choice among constants, as in a loop over a tuple. Empty for any other term."""
    parts = [term]
    for part in parts:
        parts += (choice for choice in part.args[1:] if part.op == "select" and choice not in parts)
    return [part.value for part in parts if part.op == "const"] * all(part.op in ("select", "const") for part in parts)


def _range_of(index: Term) -> tuple[Term, Term] | None:
    """The start and stop of the loop whose variable an index is."""
    variable = index.args[0] if index.op == "wrap" else index
    if variable.op != "add" or variable.args[1].op != "counter":
        return None
    start, count = variable.args[0], variable.args[1].args[0]
    return (start, count.args[0]) if count.op == "subtract" and count.args[1] is start else None


def _step_of(term: Term) -> Term | None:
    """The number that each pass of a loop adds to a variable, if that is all that changes it."""
    if term.op != "merge" or term.dtype != np.int64 or (last := term.args[-1]).op != "add":
        return None
    return last.args[1] if last.args[0] is term and not last.args[1].sources else None


class _Proof:
    def __init__(
        self, trace: Trace, counters: Sequence[Term], first_term: int, guards: Sequence[Sequence[Term]]
    ) -> None:
        """The iterations differ in one of `counters`, and agree on the terms from before `first_term`."""
        self._trace, self._terms = trace, trace.terms.numbered
        self._counters, self._first_term, self._guards = counters, first_term, guards
        self._steps = 0
        self._is_one_access = False  # If so it meets itself, and no equation can be false.
        self._solved: dict[Atom, Polynomial] = {}  # the second iteration's atoms, in terms of the first's
        self._passes: dict[Term, Term] = {}  # how often each stepped variable has been stepped
        self._polynomials: dict[tuple[Term, int], tuple[Polynomial, Condition]] = {}

    def of(self, pairs: Sequence[tuple[Term, Term]]) -> Condition:
        self._is_one_access = self._guards[0] == self._guards[1] and all(a is b for a, b in pairs)
        equations = [self._equation(*pair) for pair in pairs]
        equations += [equation for pair in pairs if (equation := self._same_chunk(*pair))]
        for guard in self._guards[0]:
            if guard in self._guards[1] and guard.op == "equal" and guard.args[0].dtype.kind in "iu":
                gap = self._trace.terms.apply("subtract", guard.args)
                equations.append(self._equation(gap, gap))
        return self._continued([equation for equation in equations if equation.given is not False])

    def _same_chunk(self, first: Term, second: Term) -> _Equation | None:
        """Recognises chunked ranges: equal indexes from `range(t * n // parts, (t + 1) * n // parts)` have one `t`."""
        bounds = _range_of(first)
        if not bounds or bounds != _range_of(second):
            return None
        start, stop = bounds
        if not all(bound.op == "floor_divide" and bound.dtype == np.int64 for bound in bounds):
            return None
        (low, fits), (high, also_fits) = (self._polynomial(bound.args[0], 0) for bound in bounds)
        varying = [atom for atom in low.atoms if self._terms[atom[0]].latest_source >= self._first_term]
        if len(varying) != 1 or start.args[1] is not stop.args[1] or start.args[1].latest_source >= self._first_term:
            return None
        factor, rest = low.split(part := varying[0])
        if part in factor.atoms | rest.atoms or high - low != factor:
            return None
        difference = Polynomial.of(part) - Polynomial.of((part[0], 1))
        return _Equation(difference, all_of([fits, also_fits, self._at_least(start, 0, 0)]))

    def _polynomial(self, term: Term, side: int) -> tuple[Polynomial, Condition]:
        """The term's value, as long as the condition keeps narrow integers from overflowing."""
        if (term, side) not in self._polynomials:
            self._polynomials[term, side] = self._expanded(term, side) or (self._atom(term, side), True)
        return self._polynomials[term, side]

    def _atom(self, term: Term, side: int) -> Polynomial:
        return Polynomial.of((term.number, side if term.latest_source >= self._first_term else 0))

    def _expanded(self, term: Term, side: int) -> tuple[Polynomial, Condition] | None:
        if term.op == "const":
            return Polynomial.of(term.value), True
        if (step := _step_of(term)) and term.latest_source >= self._first_term and not term.is_deep:
            if term not in self._passes:
                self._passes[term] = self._trace.terms.fresh("opaque")
            (start, fits), (stride, also_fits) = (self._polynomial(part, side) for part in (term.args[0], step))
            return start + stride * self._atom(self._passes[term], side), all_of([fits, also_fits])
        if term.op not in ("add", "subtract", "multiply", "negative", "cast") or term.is_deep:
            return None
        if any(arg.dtype.kind not in "iu" for arg in term.args):
            return None
        (a, fits), (b, also_fits) = (self._polynomial(arg, side) for arg in (term.args[0], term.args[-1]))
        value = a * b if term.op == "multiply" else {"add": a + b, "subtract": a - b, "negative": -a}.get(term.op, a)
        if len(value.coefficients) > _MOST_MONOMIALS:
            return None
        if term.dtype != np.int64:
            limits = np.iinfo(term.dtype)
            fits = all_of(
                [fits, self._never_negative(value - int(limits.min)), self._never_negative(-value + int(limits.max))]
            )
        return None if fits is False else (value, all_of([fits, also_fits]))

    def _equation(self, first: Term, second: Term, inside: bool = False) -> _Equation:
        """The equation of two indexes. If they wrap, or are remainders, what they came from may differ by a period.

        One remainder on both sides stays whole, unless asked for `inside`.
        """
        ops = ("wrap", "remainder") if inside or first is not second else ("wrap",)
        op, period = next(((t.op, t.args[1]) for t in (first, second) if t.op in ops), ("", None))
        if period and period.latest_source >= self._first_term:
            op, period = "", None
        inner = [t.args[0] if t.op == op and (op == "wrap" or t.args[1] is period) else t for t in (first, second)]
        if op == "wrap" and any(
            term.op == "remainder" and term.args[1].latest_source < self._first_term for term in inner
        ):
            equation = self._equation(inner[0], inner[1])
            signs = (self._at_least(term, side, 0) for side, term in enumerate(inner))
            return _Equation(equation.difference, all_of([equation.given, *signs]))
        (a, fits), (b, also_fits) = (self._polynomial(term, side) for side, term in enumerate(inner))
        unwrapped: Condition = True
        if period:
            size, size_fits = self._polynomial(period, 0)
            unwrapped = op == "wrap" and all_of([self._never_negative(a), self._never_negative(b)])
            if unwrapped is not True:
                unwrapped = any_of([unwrapped, all_of([size_fits, self._smaller(a - b, size)])])
        return _Equation(a - b, all_of([fits, also_fits, unwrapped]))

    def _at_least(self, term: Term, side: int, least: int) -> Condition:
        value, fits = self._polynomial(term, side)
        return all_of([fits, self._never_negative(value - least)])

    def _is_equal(self, term: Term) -> bool:
        """Whether the term is proved to have the same value in both iterations."""

        def is_solved(part: Term) -> bool:
            return part.latest_source < self._first_term or self._solved.get((part.number, 1)) == Polynomial.of(
                (part.number, 0)
            )

        return is_solved(term) or all(map(is_solved, term.sources))

    def _current(self, value: Polynomial) -> Polynomial:
        def replacement(atom: Atom) -> Polynomial:
            if atom in self._solved:
                return self._solved[atom]
            return Polynomial.of((atom[0], 0) if atom[1] and self._is_equal(self._terms[atom[0]]) else atom)

        return value.substituted(replacement) if self._solved else value

    def _continued(self, equations: list[_Equation]) -> Condition:
        if all(map(self._is_equal, self._counters)):
            return True
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return False
        equations = [_Equation(self._current(difference), given) for difference, given in equations]
        equations = [equation for equation in equations if equation.difference != _ZERO]
        ways: list[Condition] = []
        for condition, atom, value in self._deductions(equations):
            self._solved[atom] = value
            ways.append(all_of([condition, self._continued([*equations, *self._implied(atom, value)])]))
            del self._solved[atom]
            if ways[-1] is True:
                return True
        if not self._is_one_access:
            ways += [all_of([given, self._nonzero(difference)]) for difference, given in equations]
        return any_of(ways)

    def _deductions(self, equations: list[_Equation]) -> Iterator[tuple[Condition, Atom, Polynomial]]:
        """Solves the equations, into triples: a condition, an atom of the second iteration, and its value then."""
        found = []
        for difference, given in sorted(equations, key=lambda equation: equation.given is not True):
            varying = sorted(
                atom for atom in difference.atoms if self._terms[atom[0]].latest_source >= self._first_term
            )
            for own, other in itertools.product(varying, varying):
                if own[1] or not other[1]:
                    continue
                factor, rest = difference.split(own)
                opposite, rest = rest.split(other)
                if factor != -opposite or factor.atoms & set(varying):
                    continue
                if rest == _ZERO:  # Nothing more can be learnt, so the order of the other steps does not matter.
                    yield all_of([given, self._nonzero(factor)]), other, Polynomial.of(own)
                    return
                if factor in (_ONE, -_ONE) and not rest.atoms & set(varying):
                    found.append((given, other, Polynomial.of(own) + rest * factor))
                if (small := any_of(self._smaller(rest, size) for size in (factor, -factor))) is not False:
                    found.append((all_of([given, small]), other, Polynomial.of(own)))
        yield from found

    def _implied(self, atom: Atom, value: Polynomial) -> list[_Equation]:
        """What follows from both iterations having the same value of a wrapped index, a remainder or a quotient."""
        term = self._terms[atom[0]]
        if value != Polynomial.of((atom[0], 0)) or term.op not in ("wrap", "remainder", "floor_divide"):
            return []
        if term.op != "floor_divide":
            equation = self._equation(term, term, inside=True)
        elif self._is_equal(term.args[1]):
            # With equal quotients, the dividends differ by as much as the remainders do.
            rest = self._trace.terms.apply("remainder", term.args, term.dtype)
            (a, fits), (b, also_fits) = (self._polynomial(term.args[0], side) for side in (0, 1))
            equation = _Equation(a - b - self._atom(rest, 0) + self._atom(rest, 1), all_of([fits, also_fits]))
        else:
            return []
        return [] if equation.given is False else [equation]

    def _smaller(self, value: Polynomial, size: Polynomial) -> Condition:
        return all_of(self._never_negative(size - 1 + signed) for signed in (value, -value))

    def _nonzero(self, value: Polynomial) -> Condition:
        if any(value in (step, -step) for step in (self._atom(term, 0) for term in self._trace.steps)):
            return True
        ways = [self._never_negative(signed - 1) for signed in (value, -value)]
        for side, guards in enumerate(self._guards):
            for guard in guards:
                test = guard.args[0] if guard.op == "not" else guard
                if test.op not in (*_ORDERS, "equal", "not_equal") or test.args[0].dtype.kind not in "iu":
                    continue
                (a, fits), (b, also_fits) = (self._polynomial(arg, side) for arg in test.args)
                gap = self._current(a - b)
                if test.op in _ORDERS and gap.atoms & value.atoms:
                    sign, constant = _ORDERS[test.op]
                    slack = (gap if sign > 0 else -gap) + constant
                    slack = slack if test is guard else -slack - 1
                    ways += [
                        all_of([fits, also_fits, self._never_negative(signed - 1 - slack)])
                        for signed in (value, -value)
                    ]
                elif test.op == ("not_equal" if test is guard else "equal") and value in (gap, -gap):
                    ways.append(all_of([fits, also_fits]))
        return any_of(ways)

    def _never_negative(self, value: Polynomial, depth: int = 0) -> Condition:
        """A condition under which the value is negative in no iteration."""
        terms = self._terms
        unknown = [atom for atom in value.atoms if terms[atom[0]].sources or not terms[atom[0]].known]
        if not unknown:
            return self._not_negative(value)
        atom = max(unknown)  # The bounds of the others do not depend on it.
        factor, rest = value.split(atom)
        if depth > _MOST_NESTED_BOUNDS or factor.atoms & set(unknown):
            return False

        def ways() -> Iterator[Condition]:
            for lowest in (True, False):
                if (sign := self._not_negative(factor if lowest else -factor)) is not False:
                    for bound, valid in self._bounds(atom, lowest):
                        if valid is not False:
                            # A factor of unknown sign doubles the condition, so it uses up more of the depth.
                            deeper = depth + (1 if sign is True else 3)
                            yield all_of(
                                [sign, valid, self._never_negative(factor * self._current(bound) + rest, deeper)]
                            )
                if sign is True:
                    return

        return any_of(ways())

    def _bounds(self, atom: Atom, lowest: bool) -> Iterator[tuple[Polynomial, Condition]]:
        """Lower bounds of the atom if `lowest`, and else upper bounds, each with the condition under which it holds."""
        term, side = self._terms[atom[0]], atom[1]
        if term.is_deep:
            return
        if term.op in ("counter", "wrap", "remainder"):
            size, fits = self._polynomial(term.args[-1], side)
            valid = self._never_negative(size - 1) if term.op == "remainder" else True
            yield (_ZERO, valid) if lowest else (self._inside_loop(size) - 1, all_of([valid, fits]))
        elif lowest and term in self._passes.values():
            yield _ZERO, True
        elif term.op in (_GREATEST if lowest else _LEAST):
            yield from (self._polynomial(arg, side) for arg in term.args)
        elif term.op == "select" and (choices := _constants_among(term)):
            yield Polynomial.of(min(choices) if lowest else max(choices)), True
        elif term.op == "bitwise_and" and (mask := term.args[1]).op == "const" and mask.value >= 0:
            yield Polynomial.of(0 if lowest else mask.value), True
        elif term.op == "floor_divide" and lowest:
            yield _ZERO, all_of(self._at_least(arg, side, 0) for arg in term.args)
        elif term.dtype != np.int64 and term.dtype.kind in "iu":
            yield Polynomial.of(np.iinfo(term.dtype).min if lowest else np.iinfo(term.dtype).max), True

    def _inside_loop(self, count: Polynomial) -> Polynomial:
        """Simplifies a trip count `max(n, 0)` to `n`, which is valid inside the loop."""
        if len(count.atoms) == 1 and count == Polynomial.of(atom := count.atoms.pop()):
            term = self._terms[atom[0]]
            if term.op == "maximum" and term.args[1].op == "const" and term.args[1].value == 0:
                size, fits = self._polynomial(term.args[0], atom[1])
                return size if fits is True else count
        return count

    def _not_negative(self, value: Polynomial) -> Condition:
        """The condition for a polynomial in the launch's numbers to be >= 0, given lengths > 0 and extents >= 0."""
        terms, trace = self._terms, self._trace
        if not all(terms[number] in trace.extents or terms[number] in trace.lengths for number, _ in value.atoms):
            return value
        factors = [factor for monomial, factor in value.coefficients.items() if monomial]
        at_least_values = sum(
            factor
            for monomial, factor in value.coefficients.items()
            if all(terms[number] in trace.lengths for number, _ in monomial)
        )
        if at_least_values >= 0 and all(factor > 0 for factor in factors):
            return True
        return False if at_least_values < 0 and all(factor < 0 for factor in factors) else value
