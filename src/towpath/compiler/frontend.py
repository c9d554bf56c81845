"""Turns a Python function and its arguments into a typed kernel."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from towpath.errors import CompileError

from . import arithmetic, ir
from .builder import Builder
from .inputs import Inputs, identifier
from .source import source_of, too_deep
from .statements import Call, Pass
from .types import ArrayType, DType, Scalar, sum_dtype
from .values import Static, Typing, Unsupported, Value, describe, kind_of

# Types that have not settled after this many passes are only widened, which must end.
_FREE_PASSES = 8
_MOST_FAILED_PASSES = 32


class Reduction(NamedTuple):
    """What the caller asked of each term. One entry without a count applies to all the terms."""

    terms: int | None = None
    dtypes: tuple[DType | None, ...] = (None,)
    outs: tuple[DType | None, ...] = (None,)


class Lowered(NamedTuple):
    kernel: ir.Kernel
    inputs: Inputs
    function: Any
    arguments: tuple[Value, ...]
    typing: Typing
    returns_tuple: bool


def lower(
    function: FunctionType,
    args: tuple[Any, ...],
    unit_steps: Sequence[bool],
    reduction: Reduction | None,
    check: bool,
    array_type: Callable[[Any], ArrayType | None],
) -> Lowered:
    """`unit_steps` has an entry for each range of the policy. `array_type` recognises arrays."""
    source = source_of(function)
    dimensions = tuple(ir.Dimension.numbered(axis) for axis in range(len(unit_steps)))
    indexes = [_index(each, unit) for each, unit in zip(dimensions, unit_steps, strict=True)]
    inputs = Inputs(function, args, array_type)
    typings = [Typing(0)]
    try:
        names = _argument_names(function, len(indexes), len(args))
        values = [*indexes, *(inputs.bind(f"args[{at}]", name) for at, name in enumerate(names))]
    except Unsupported as problem:
        raise TypeError(f"{source.name}: {problem}") from None
    try:
        builder, result = _lower_until_settled(function, values, inputs, typings, check)
        sums = _sums(builder, result, reduction) if reduction else ()
    except RecursionError:
        raise too_deep(source.name) from None
    except Unsupported as problem:
        raise CompileError(f"{source.name}: {problem}\n{source.where(source.node)}") from None
    parameters = [each.parameter for each in inputs.found]
    kernel = ir.Kernel(
        name=identifier(source.name),
        dimensions=dimensions,
        arrays=(*(each for each in parameters if isinstance(each, ir.Array)), *(each.out for each in sums)),
        scalars=tuple(each for each in parameters if isinstance(each, ir.Var)),
        body=tuple(builder.statements),
        sums=sums,
        sites=tuple(builder.sites),
    )
    return Lowered(kernel, inputs, function, tuple(values[len(indexes) :]), typings[0], isinstance(result, tuple))


def _lower_until_settled(
    function: FunctionType, values: list[Value], inputs: Inputs, typings: list[Typing], check: bool
) -> tuple[Builder, Value]:
    def settle() -> bool:
        unsettled = [frame for frame in state.frames if not frame.settle(passes > _FREE_PASSES)]
        return not unsettled

    passes = 0
    while True:
        passes += 1
        state = Pass(Builder(check), inputs, typings)
        try:
            result = Call(state, Static(function, "function"), typings[0]).lower(list(values), {})
        except CompileError:
            if settle() or passes >= _MOST_FAILED_PASSES:
                raise
        else:
            if settle():
                return state.builder, result


def _index(dimension: ir.Dimension, unit_step: bool) -> ir.Expr:
    counter = dimension.counter
    offset = counter if unit_step else arithmetic.operator(np.multiply, counter, dimension.step)
    return arithmetic.operator(np.add, dimension.start, offset)


def _argument_names(function: FunctionType, indexes: int, count: int) -> list[str]:
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        signature.bind(*range(indexes + count))
    except TypeError as error:
        raise Unsupported(
            f"{error}.\nIt takes {signature}, and is given {indexes} "
            f"{'index' if indexes == 1 else 'indexes'} by the policy and then {count} of your arguments."
        ) from None
    named = function.__code__.co_varnames[indexes : function.__code__.co_argcount]
    return [named[at] if at < len(named) else f"argument {at + 1}" for at in range(count)]


def _sums(builder: Builder, result: Value, reduction: Reduction) -> tuple[ir.Sum, ...]:
    terms = result if isinstance(result, tuple) else (result,)
    if not terms or not all(isinstance(each, ir.Expr) for each in terms):
        raise Unsupported(
            "a reduction's kernel returns its term, a number or a tuple of numbers, "
            f"but this returns {describe(kind_of(result))}."
        )
    if reduction.terms not in (None, len(terms)):
        raise Unsupported(f"it returns {len(terms)} terms, but op, dtype or out is for {reduction.terms}.")
    sums = []
    for at, value in enumerate(terms):
        term = builder.number(value)
        dtype, out = (each[at % len(each)] for each in (reduction.dtypes, reduction.outs))
        if dtype is None:
            dtype = sum_dtype(term.type)
            dtype = dtype if out is None or out.kind != dtype.kind else np.promote_types(dtype, out)
        if out is not None and not np.can_cast(dtype, out, "same_kind"):
            raise Unsupported(f"a sum of {dtype} does not fit an out of {out}. Pass dtype= to convert the terms.")
        held = builder.temporary(Scalar(dtype))
        builder.emit(ir.Assign(held, arithmetic.cast(term, held.type)))
        sums.append(ir.Sum(held, ir.Array(f"out{at}", ArrayType(dtype if out is None else out, 0, True))))
    return tuple(sums)
