"""Turns a Python function and its arguments into a typed kernel."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.ir import arithmetic
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.mixed_slots import expanded
from towpath.compiler.ir.native import Native
from towpath.compiler.ir.types import ArrayType
from towpath.compiler.ir.values import Kind, Message, Static, TupleKind, Typing, Unsupported, Value, kind_of, scalars_in
from towpath.compiler.passes import intervals
from towpath.errors import CompileError

from .frame import Findings, Frame, Pass
from .inputs import Inputs, Members, Path, identifier
from .reducers import Folds, Reduction
from .source import source_of, too_deep
from .syntax.messages import LOG, POSITION
from .syntax.statements import Call
from .team_argument import Team
from .values import aliases


class Teams(NamedTuple):
    size: int
    in_a_grid: bool  # whether a team's index is a tuple


class Lowered(NamedTuple):
    kernel: ir.Kernel
    inputs: Inputs
    arguments: tuple[Value, ...]
    members: Members
    typing: Typing
    result: Kind
    combiners: dict[str, str]  # the input that is each custom fold's function, by its first variable
    teams: Teams | None
    messages: tuple[Message, ...]  # what it can print

    @property
    def returns_tuple(self) -> bool:
        return isinstance(self.result, TupleKind)


def lower(
    function: FunctionType,
    args: tuple[Any, ...],
    unit_steps: Sequence[bool],
    reduction: Reduction | None,
    check: bool,
    array_type: Callable[[Any], ArrayType | None],
    teams: Teams | None = None,
) -> Lowered:
    """Compiles a function to IR. `unit_steps` says which ranges step by 1, and `array_type` recognises arrays."""
    source, team_size = source_of(function), teams.size if teams else 0
    dimensions = tuple(ir.Dimension.numbered(axis) for axis in range(len(unit_steps)))
    indexes: list[Value] = [_index(dimension, unit) for dimension, unit in zip(dimensions, unit_steps, strict=True)]
    if teams:
        indexes = [Static(Team(tuple(indexes) if teams.in_a_grid else indexes[0], teams.size))]
    inputs = Inputs(function, args, array_type)
    inputs.objects["ops"] = reduction.ops if reduction else ()
    findings, typing = Findings(), Typing()
    try:
        names = _argument_names(function, len(indexes), len(args))
        values = [*indexes, *(inputs.bind(Path("args").item(at), name) for at, name in enumerate(names))]
    except Unsupported as problem:
        raise TypeError(f"{source.name}: {problem}") from None
    combiners: dict[str, str] = {}

    def combine(at: int, left: Value, right: Value) -> tuple[Builder, Value]:
        combiner = inputs.bind(Path("ops").item(at).attribute("combine"), "the Reducer's function")
        assert isinstance(combiner, Static)
        first = scalars_in(left)[0]
        assert isinstance(first, ir.Var)
        combiners[first.name] = str(combiner.input)
        return _lower_until_settled(combiner, Typing(), [left, right], inputs, Findings(findings.numbers))

    try:
        builder, result = _lower_until_settled(
            Static(function, "function"), typing, values, inputs, findings, check, team_size
        )
        folds = (
            Folds(builder, reduction, arithmetic.row_major_position(dimensions), combine).of(result)
            if reduction
            else ()
        )
        scan = reduction.scan if reduction else None
        body = expanded(builder)
        if scan and any(
            isinstance(statement, ir.Store | ir.Atomic) and statement.array.space == "argument"
            for statement in ir.walk(body)
        ):
            raise Unsupported(
                "a scan's kernel may run twice, so it cannot write arrays or print. Do that in a parallel_for."
            )
        if builder.messages:
            body = (ir.Assign(POSITION, arithmetic.row_major_position(dimensions)), *body)
        for entry, size in inputs.packed_rows():
            assert isinstance(entry.parameter, ir.Array)
            stride = entry.parameter.stride(entry.parameter.type.ndim - 2)
            assert isinstance(stride, ir.Var)
            body = (ir.Assign(stride, arithmetic.integer(size)), *body)  # which hides the argument
        body = intervals.simplified(body, inputs.frozen)
    except RecursionError:
        raise too_deep(source.name) from None
    except Unsupported as problem:
        raise CompileError(f"{source.name}: {problem}\n{source.where(source.node)}") from None
    parameters = [entry.parameter for entry in inputs.found]
    kernel = ir.Kernel(
        name=identifier(source.name),
        dimensions=dimensions,
        arrays=(
            *(parameter for parameter in parameters if isinstance(parameter, ir.Array)),
            *([LOG] if builder.messages else []),
            *(out for fold in folds for out in fold.outs),
        ),
        scalars=tuple(parameter for parameter in parameters if isinstance(parameter, ir.Var)),
        body=body,
        folds=folds,
        scan=scan,
        team_size=team_size,
        scratch=tuple(builder.scratch),
        sites=tuple(builder.sites),
        origin=(source.name, source.file, source.node.lineno),
        native=next((arg for arg in args if isinstance(arg, Native)), None),
    )
    given, messages = tuple(values[len(indexes) :]), tuple(builder.messages)
    return Lowered(kernel, inputs, given, inputs.members, typing, kind_of(result), combiners, teams, messages)


def _lower_until_settled(
    function: Static,
    typing: Typing,
    values: list[Value],
    inputs: Inputs,
    findings: Findings,
    check: bool = True,
    team_size: int = 0,
) -> tuple[Builder, Value]:
    while True:
        builder = Builder(check, team_size)
        builder.varying, builder.as_numbers = findings.varying, inputs.as_numbers
        state, source = Pass(builder, inputs, findings), source_of(function.value)
        result = Call(state, Frame(state, function, source, typing)).lower(list(values), {})
        mistaken = {variable for variable in builder.taken_as_constant if not builder.definitions[variable]}
        findings.varying |= mistaken
        if state.settled and not mistaken:
            builder.statements = list(aliases.checked(builder, source.name))
            return builder, result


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
