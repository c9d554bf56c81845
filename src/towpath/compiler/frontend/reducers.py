"""Lowers the combining step (the fold) of reductions and scans: NumPy's operations, and users' Reducers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.ir import mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import call, cast, integer, select
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.mixed_slots import expanded
from towpath.compiler.ir.types import (
    BOOL,
    INT,
    ArrayType,
    DType,
    Scalar,
    at_least_single,
    convert,
    fits,
    promote,
    sum_dtype,
    type_of,
)
from towpath.compiler.ir.values import Mixed, Number, Unsupported, Value, describe, is_huge, is_sequence, kind_of
from towpath.compiler.passes import intervals

UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}
NAMES = (*UFUNCS, "argmin", "argmax")
_NO_POSITION = 2**63 - 1
_MOST_WIDENINGS = 8
_MOST_TERMS = 64

# Lowers the function of the reducer at this place in `ops`, on a left and a right value.
Combiner = Callable[[int, Value, Value], tuple[Builder, Value]]


class Reduction(NamedTuple):
    """The caller's op, dtype and out for each term. A tuple of one entry applies to all the terms."""

    terms: int | None  # how many the kernel must return, if the caller's tuples say
    ops: tuple[Any, ...]  # a name, or an object with `combine` and `identity`
    dtypes: tuple[DType | None, ...]
    outs: tuple[ArrayType | None, ...]
    scan: ir.Scan | None


class Folds:
    def __init__(
        self, builder: Builder, reduction: Reduction, position: ir.Expr, combiner: Combiner | None = None
    ) -> None:
        self._builder, self._reduction, self._position, self._combiner = builder, reduction, position, combiner

    def of(self, result: Value) -> tuple[ir.Fold, ...]:
        """The folds of what the kernel returns."""
        values = result if is_sequence(result) else (result,)
        terms = _numbers_in(result)
        if not terms or len(terms) != len(values):
            raise Unsupported(
                "the kernel of a reduction or scan returns its term, a number or a tuple of numbers, "
                f"but this returns {describe(kind_of(result))}."
            )
        if len(terms) > _MOST_TERMS:
            raise Unsupported(
                f"it returns {len(terms)} terms, and the limit is {_MOST_TERMS}. Use atomics on an array."
            )
        ops, expected = self._reduction.ops, self._reduction.terms
        if expected not in (None, len(terms)):
            raise Unsupported(f"it returns {len(terms)} terms, but op, dtype or out is for {expected}.")
        if isinstance(getattr(ops[0], "identity", None), tuple):
            return (self._custom(0, terms),)
        return tuple(
            self._built_in(at, term) if isinstance(ops[at % len(ops)], str) else self._custom(at, [term])
            for at, term in enumerate(terms)
        )

    def _asked(self, at: int) -> tuple[Any, DType | None, ArrayType | None]:
        ops, dtypes, outs = self._reduction.ops, self._reduction.dtypes, self._reduction.outs
        return ops[at % len(ops)], dtypes[at % len(dtypes)], outs[at % len(outs)]

    def _built_in(self, at: int, term: Number) -> ir.Fold:
        op, dtype, out = self._asked(at)
        if op in ("any", "all"):
            term, dtype = term if dtype is None else mixed.converted(self._builder, term, Scalar(dtype)), BOOL.dtype
        elif dtype is None:
            common = _type_of_term(self._builder, term)
            dtype = sum_dtype(common) if op in ("sum", "prod") else common.dtype
            if out and out.dtype.kind == dtype.kind and op in UFUNCS:
                dtype = np.promote_types(dtype, out.dtype)
        held = Scalar(dtype)
        if held.kind == "c" and op not in ("sum", "prod"):
            raise Unsupported(f'complex numbers have no order, which op="{op}" needs. Return their abs() or .real.')
        if op in UFUNCS:
            (left,), (right,) = sides = _sides(at, [Scalar(at_least_single(dtype))])
            combine = ir.Assign(left, call(UFUNCS[op], left, right))
            return self._fold(at, op, [term], [identity_of(op, held)], sides, (combine,), [cast(left, held)])
        sides = _sides(at, [held, Scalar(INT.dtype)])
        position = sides[0][1]
        found = select(call(np.equal, position, integer(_NO_POSITION)), integer(-1), position, position.type)
        identity = [identity_of(op[3:], held), integer(_NO_POSITION)]
        return self._fold(at, op, [term, self._position], identity, sides, _keep_extreme(op, *sides), [found])

    def _custom(self, at: int, terms: Sequence[Number]) -> ir.Fold:
        assert self._combiner, "a Reducer needs a way to lower its function"
        reducer = self._asked(at)[0]
        together = isinstance(reducer.identity, tuple)
        identity = [
            ir.Const(start, type_of(start) or INT) for start in (reducer.identity if together else [reducer.identity])
        ]
        fixed = [self._asked(at + part)[1] for part in range(len(terms))]
        pairs = zip(terms, identity, strict=True)
        types = [promote(_type_of_term(self._builder, term), start.type) for term, start in pairs]
        for _ in range(_MOST_WIDENINGS):
            types = [
                Scalar(scalar.dtype if dtype is None else dtype) for scalar, dtype in zip(types, fixed, strict=True)
            ]
            left, right = _sides(at, types)
            builder, value = self._combiner(
                at % len(self._reduction.ops), *((left, right) if together else (*left, *right))
            )
            results = _numbers_in(value)
            if isinstance(value, tuple) != together or len(results) != len(terms):
                wanted = f"a tuple of {len(terms)} numbers" if together else "a number"
                raise Unsupported(
                    f"its Reducer's function returns {describe(kind_of(value))}, but must return {wanted}."
                )
            wider = [
                old if dtype is not None else promote(old, _type_of_term(builder, new))
                for old, new, dtype in zip(types, results, fixed, strict=True)
            ]
            if wider == types:
                break
            types = wider
        converted = [mixed.as_term(builder, new, old.type) for new, old in zip(results, left, strict=True)]
        builder.assign(left, tuple(converted))
        for start, held in zip(identity, types, strict=True):
            if held.is_integer and convert(start.value.real, held.dtype).item() != start.value:
                raise Unsupported(f"its Reducer's identity, {start.value}, does not fit {held}. Pass a wider dtype=.")
        combine = self._without_faults(builder, {*left, *right})
        return self._fold(at, "custom", terms, identity, (left, right), combine, left)._replace(takes_tuples=together)

    def _without_faults(self, builder: Builder, operands: set[ir.Var]) -> ir.Body:
        """Moves a Reducer's checks into the kernel, as combining cannot fault. Refuses those that need an operand."""
        body = intervals.simplified(expanded(builder), {}, operands)
        sites = (builder.sites[found.site] for found in ir.walk(body) if isinstance(found, ir.Fault))
        is_arithmetic = not any(isinstance(found, ir.Load | ir.Store | ir.Index) for found in ir.walk(body))
        if builder.saw_arrays or not is_arithmetic or any(getattr(site, "is_explicit", False) for site in sites):
            raise Unsupported(
                "its Reducer's function uses an array, a varying index, assert, raise or print.\n"
                "It may only do arithmetic."
            )
        varying = {*operands, *ir.assigned(body)}

        def in_inputs(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ir.Apply):
                return replace(expr, args=tuple(map(in_inputs, expr.args)))
            if not isinstance(expr, ir.Var) or expr not in varying:
                return expr
            if expr in operands or not isinstance(definition := builder.definitions.get(expr), ir.Assign):
                raise Unsupported(
                    "its Reducer's function could raise on integers, which it has no way to report.\n"
                    "Convert with NumPy's types, as in np.int64(a), and not with int(). For powers, use floats."
                )
            return in_inputs(definition.value)

        def moved(statement: ir.Statement) -> ir.Statement:
            if isinstance(statement, ir.Fault):
                return replace(statement, site=self._builder.site(builder.sites[statement.site]))
            return ir.map_bodies(statement, lambda inner: tuple(map(moved, inner)))

        def stripped(inner: ir.Body) -> ir.Body:
            self._builder.emit(*(moved(ir.map_expressions(check, in_inputs)) for check in filter(ir.is_check, inner)))
            return tuple(ir.map_bodies(statement, stripped) for statement in inner if not ir.is_check(statement))

        return stripped(body)

    def _fold(
        self,
        at: int,
        op: str,
        terms: Sequence[Number],
        identity: Sequence[ir.Expr],
        sides: tuple[tuple[ir.Var, ...], tuple[ir.Var, ...]],
        combine: ir.Body,
        results: Sequence[ir.Expr],
    ) -> ir.Fold:
        held = tuple(self._builder.temporary(field.type) for field in sides[0])
        for place, term in zip(held, terms, strict=True):
            self._builder.assign(place, mixed.as_term(self._builder, term, place.type))
        outs = []
        for number, result in enumerate(results, at):
            dtype = result.type.dtype
            out = self._asked(number)[2] or ArrayType(dtype, int(self._reduction.scan is not None), True)
            if not np.can_cast(dtype, out.dtype, "same_kind"):
                raise Unsupported(
                    f"a result of {dtype} does not fit an out of {out.dtype}. Pass dtype= to convert the terms."
                )
            outs.append(ir.Array(f"out{number}", out))
        starts = tuple(cast(start, place.type) for start, place in zip(identity, held, strict=True))
        return ir.Fold(op, held, starts, *sides, combine, tuple(results), tuple(outs))


def _numbers_in(result: Value) -> list[Number]:
    values = result if is_sequence(result) else (result,)
    return [
        value for value in values if isinstance(value, ir.Expr) or (isinstance(value, Mixed) and not value.is_array)
    ]


def _type_of_term(builder: Builder, term: Number) -> Scalar:
    """The type in which a term is reduced. Literals that fit do not widen it, as in `x32[i] if wanted else 0`."""

    def ints_fit(narrow: Scalar) -> bool:
        assert isinstance(term, Mixed)
        ints = term.own(INT)
        if any(is_huge(member) and not fits(member.value, narrow.dtype) for member in term.members):
            return False
        if INT not in term.members:
            return True
        if not isinstance(ints, ir.Var):
            return False
        bounds = intervals.of_literals(expanded(builder, [ints])).get(ints)
        return bounds is not None and all(fits(bound, narrow.dtype) for bound in bounds)

    return mixed.common_type(term, ints_fit)


def _sides(at: int, types: Sequence[Scalar]) -> tuple[tuple[ir.Var, ...], tuple[ir.Var, ...]]:
    left, right = (
        tuple(ir.Var(f"{side}{at}_{part}", scalar) for part, scalar in enumerate(types)) for side in ("left", "right")
    )
    return left, right


def identity_of(op: str, scalar: Scalar) -> ir.Const:
    if op not in ("min", "max"):
        return integer(int(op in ("prod", "all")))
    if scalar.is_integer:
        limits = np.iinfo(scalar.dtype)
        return ir.Const(int(limits.max if op == "min" else limits.min), scalar)
    return ir.Const(op == "min" if scalar.kind == "b" else math.inf if op == "min" else -math.inf, scalar)


def _keep_extreme(op: str, left: Sequence[ir.Var], right: Sequence[ir.Var]) -> ir.Body:
    """The combining step of argmin or argmax. As in NumPy, NaN beats every number, and the first of equals wins."""
    (old, old_position), (new, new_position) = left, right
    old_nan, new_nan = call(np.isnan, old), call(np.isnan, new)
    beats = call(
        np.logical_or, call(np.less if op == "argmin" else np.greater, new, old), call(np.greater, new_nan, old_nan)
    )
    ties = call(np.logical_or, call(np.equal, new, old), call(np.logical_and, new_nan, old_nan))
    wins = ir.Var(f"{new.name}_wins", Scalar(BOOL.dtype))
    return (
        ir.Assign(
            wins, call(np.logical_or, beats, call(np.logical_and, ties, call(np.less, new_position, old_position)))
        ),
        *(ir.Assign(kept, select(wins, rival, kept, kept.type)) for kept, rival in zip(left, right, strict=True)),
    )
