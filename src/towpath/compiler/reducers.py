"""The folds of reductions and scans: NumPy's own, and the user's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import ir
from .arithmetic import call, cast, integer, select
from .builder import Builder
from .types import BOOL, INT, ArrayType, DType, Scalar, convert, promote, sum_dtype, type_of
from .values import Unsupported, Value, describe, kind_of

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
    """What the caller asked of each term. A tuple of one entry applies to all the terms."""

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
        values = result if isinstance(result, tuple) else (result,)
        terms = [each for each in values if isinstance(each, ir.Expr)]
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

    def _built_in(self, at: int, term: ir.Expr) -> ir.Fold:
        op, dtype, out = self._asked(at)
        if op in ("any", "all"):
            term, dtype = term if dtype is None else cast(term, Scalar(dtype)), BOOL.dtype
        elif dtype is None:
            dtype = sum_dtype(term.type) if op in ("sum", "prod") else term.type.dtype
            if out and out.dtype.kind == dtype.kind and op in UFUNCS:
                dtype = np.promote_types(dtype, out.dtype)
        held = Scalar(dtype)
        if held.kind == "c" and op not in ("sum", "prod"):
            raise Unsupported(f'complex numbers have no order, which op="{op}" needs. Return their abs() or .real.')
        if op in UFUNCS:
            (left,), (right,) = sides = _sides(at, [held])
            combine = ir.Assign(left, call(UFUNCS[op], left, right))
            return self._fold(at, op, [term], [identity_of(op, held)], sides, (combine,), [left])
        sides = _sides(at, [held, Scalar(INT.dtype)])
        position = sides[0][1]
        found = select(call(np.equal, position, integer(_NO_POSITION)), integer(-1), position, position.type)
        identity = [identity_of(op[3:], held), integer(_NO_POSITION)]
        return self._fold(at, op, [term, self._position], identity, sides, _keep_extreme(op, *sides), [found])

    def _custom(self, at: int, terms: Sequence[ir.Expr]) -> ir.Fold:
        assert self._combiner, "a Reducer needs a way to lower its function"
        reducer = self._asked(at)[0]
        together = isinstance(reducer.identity, tuple)
        identity = [
            ir.Const(each, type_of(each) or INT) for each in (reducer.identity if together else [reducer.identity])
        ]
        fixed = [self._asked(at + part)[1] for part in range(len(terms))]
        types = [promote(term.type, start.type) for term, start in zip(terms, identity, strict=True)]
        for _ in range(_MOST_WIDENINGS):
            types = [Scalar(each.dtype if dtype is None else dtype) for each, dtype in zip(types, fixed, strict=True)]
            left, right = _sides(at, types)
            builder, value = self._combiner(
                at % len(self._reduction.ops), *((left, right) if together else (*left, *right))
            )
            results = [each for each in (value if isinstance(value, tuple) else (value,)) if isinstance(each, ir.Expr)]
            if isinstance(value, tuple) != together or len(results) != len(terms):
                wanted = f"a tuple of {len(terms)} numbers" if together else "a number"
                raise Unsupported(
                    f"its Reducer's function returns {describe(kind_of(value))}, but must return {wanted}."
                )
            wider = [
                old if dtype is not None else promote(old, new.type)
                for old, new, dtype in zip(types, results, fixed, strict=True)
            ]
            if wider == types:
                break
            types = wider
        builder.assign(left, tuple(cast(each, old.type) for each, old in zip(results, left, strict=True)))
        uses_memory = any(isinstance(each, ir.Load | ir.Store) for each in ir.walk(tuple(builder.statements)))
        for start, held in zip(identity, types, strict=True):
            if held.is_integer and convert(start.value.real, held.dtype).item() != start.value:
                raise Unsupported(f"its Reducer's identity, {start.value}, does not fit {held}. Pass a wider dtype=.")
        if builder.sites or builder.saw_arrays or uses_memory:
            raise Unsupported(
                "its Reducer's function uses an array, a varying index, assert or print. It may only do arithmetic."
            )
        return self._fold(at, "custom", terms, identity, (left, right), tuple(builder.statements), left)._replace(
            takes_tuples=together
        )

    def _fold(
        self,
        at: int,
        op: str,
        terms: Sequence[ir.Expr],
        identity: Sequence[ir.Expr],
        sides: tuple[tuple[ir.Var, ...], tuple[ir.Var, ...]],
        combine: ir.Body,
        results: Sequence[ir.Expr],
    ) -> ir.Fold:
        held = tuple(self._builder.temporary(each.type) for each in sides[0])
        self._builder.emit(*(ir.Assign(place, cast(term, place.type)) for place, term in zip(held, terms, strict=True)))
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


def _sides(at: int, types: Sequence[Scalar]) -> tuple[tuple[ir.Var, ...], tuple[ir.Var, ...]]:
    left, right = (
        tuple(ir.Var(f"{side}{at}_{part}", each) for part, each in enumerate(types)) for side in ("left", "right")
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
    """As in NumPy, NaN beats every number, and of equals the first wins."""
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
