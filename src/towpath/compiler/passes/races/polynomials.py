"""Polynomials in integer terms, and conditions on them that a launch can test."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

Atom = tuple[int, int]  # a term's number, and which of two iterations it is taken in
Monomial = tuple[Atom, ...]
# What a launch can work out: a number, the name of one of its own, or a function and two operands.
Formula: TypeAlias = "int | str | tuple[Callable[..., Any], Formula, Formula]"


class Polynomial:
    __slots__ = ("coefficients",)

    def __init__(self, coefficients: Mapping[Monomial, int]) -> None:
        self.coefficients = {monomial: factor for monomial, factor in coefficients.items() if factor}

    @classmethod
    def of(cls, value: int | Atom) -> Polynomial:
        return cls({(value,): 1} if isinstance(value, tuple) else {(): int(value)})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.coefficients == other.coefficients

    def __hash__(self) -> int:
        return hash(frozenset(self.coefficients.items()))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        total = dict(self.coefficients)
        for monomial, factor in other.coefficients.items() if isinstance(other, Polynomial) else [((), other)]:
            total[monomial] = total.get(monomial, 0) + factor
        return Polynomial(total)

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -factor for monomial, factor in self.coefficients.items()})

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        total: dict[Monomial, int] = {}
        for left, first in self.coefficients.items():
            for right, second in other.coefficients.items():
                monomial = tuple(sorted(left + right))
                total[monomial] = total.get(monomial, 0) + first * second
        return Polynomial(total)

    @property
    def atoms(self) -> set[Atom]:
        return {atom for monomial in self.coefficients for atom in monomial}

    def split(self, atom: Atom) -> tuple[Polynomial, Polynomial]:
        """Writes the polynomial as `factor * atom + rest`, with no atom in `rest`, and returns those two."""
        factor, rest = {}, {}
        for monomial, coefficient in self.coefficients.items():
            if atom in monomial:
                at = monomial.index(atom)
                factor[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return Polynomial(factor), Polynomial(rest)

    def substituted(self, replacement: Callable[[Atom], Polynomial]) -> Polynomial:
        total = Polynomial({})
        for monomial, coefficient in self.coefficients.items():
            product = Polynomial.of(coefficient)
            for atom in monomial:
                product *= replacement(atom)
            total += product
        return total


class Junction(NamedTuple):
    needs_all: bool  # or else any
    parts: tuple[Condition, ...]


# A polynomial stands for the claim that it is not negative.
Condition: TypeAlias = "bool | Polynomial | Junction"


def all_of(parts: Iterable[Condition]) -> Condition:
    return _joined(True, parts)


def any_of(parts: Iterable[Condition]) -> Condition:
    return _joined(False, parts)


def _joined(needs_all: bool, parts: Iterable[Condition]) -> Condition:
    kept: dict[Condition, None] = {}
    for part in parts:
        if isinstance(part, bool):
            if part != needs_all:
                return part
        elif isinstance(part, Junction) and part.needs_all == needs_all:
            kept |= dict.fromkeys(part.parts)
        else:
            kept[part] = None
    return Junction(needs_all, tuple(kept)) if len(kept) > 1 else next(iter(kept), needs_all)


def holds(condition: Condition, value_of: Callable[[Atom], int]) -> bool:
    if isinstance(condition, Junction):
        return (all if condition.needs_all else any)(holds(part, value_of) for part in condition.parts)
    if isinstance(condition, bool):
        return condition
    return condition.substituted(lambda atom: Polynomial.of(value_of(atom))).coefficients.get((), 0) >= 0


def as_formula(condition: Condition, formula_of: Callable[[Atom], Formula | None]) -> Formula:
    """A formula that is true only if the condition is. A claim about an atom with no formula counts as false."""
    if isinstance(condition, bool):
        return condition
    if isinstance(condition, Junction):
        return _chained(all if condition.needs_all else any, [as_formula(part, formula_of) for part in condition.parts])
    formulas: dict[Atom, Any] = {atom: formula_of(atom) for atom in condition.atoms}
    if None in formulas.values():
        return False
    products = [
        _chained(operator.mul, [factor] * (factor != 1 or not monomial) + [formulas[atom] for atom in monomial])
        for monomial, factor in condition.coefficients.items()
    ]
    return operator.ge, _chained(operator.add, products or [0]), 0


def _chained(function: Callable[..., Any], operands: Sequence[Formula]) -> Formula:
    half = len(operands) // 2
    return (function, _chained(function, operands[:half]), _chained(function, operands[half:])) if half else operands[0]
