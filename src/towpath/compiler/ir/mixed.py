"""Operations on values whose type depends on the path that the kernel has taken.

After `s = 0.0` and a loop of `s += x32[k]`, `s` is a Python float if the loop was empty, and else a float32. An
operation on it is lowered once for each type. Where those versions are the same code, as they are for the sum itself,
one is kept. Otherwise the kernel chooses between them as it runs.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from . import arithmetic
from . import nodes as ir
from .builder import Builder, Joined
from .checks import of_python_number
from .types import BOOL, FLOAT, INT, UINT, UINT64, Scalar, promote
from .values import (
    Local,
    Member,
    Mixed,
    MixedKind,
    Number,
    Row,
    Unsupported,
    Value,
    describe,
    is_huge,
    is_unsigned,
    join,
    kind_of,
    members_of,
    parts,
    type_of_member,
    variable,
)

_MOST_VERSIONS = 512


class _Version(NamedTuple):
    """An operation, lowered for one member of each of its mixed operands."""

    test: ir.Expr  # whether the operands are those members
    checks: ir.Body
    body: ir.Body
    result: Value


def by_type(builder: Builder, lower: Callable[..., Value], *operands: Value, arrays_only: bool = False) -> Value:
    """Calls `lower` once for each combination of the operands' possible types, and merges the results."""
    found = (part for part in parts(operands) if isinstance(part, Mixed) and (part.is_array or not arrays_only))
    mixed = list(dict.fromkeys(found))
    if not mixed:
        return lower(*operands)
    if math.prod(len(value.members) for value in mixed) > _MOST_VERSIONS:
        raise Unsupported(
            "the numbers here can have too many combinations of types, as each path gives them its own.\n"
            "Convert them first, with float(), int() or a NumPy type such as np.float32()."
        )
    choices = itertools.product(*(value.members for value in mixed))
    versions = [_lowered(builder, lower, operands, dict(zip(mixed, choice, strict=True))) for choice in choices]
    slots = {value.own(member): value for value in mixed for member in value.members if isinstance(member, Scalar)}
    share = functools.partial(_from_shared_slots, slots)
    _emit_checks(builder, versions, share)

    groups: dict[object, list[_Version]] = {}
    for version in versions:
        groups.setdefault(_key(_shared(version, share)[2:], ir.assigned(version.body)), []).append(version)
    builder.splits += len(groups) > 1
    if len(groups) == 1:
        builder.emit(*_shared(versions[0], share).body)
    elif any(version.body or not _only_numbers(version.result) for version in versions):
        return _branches(builder, versions)
    cases: list[tuple[ir.Expr, Value]] = []
    for group in groups.values():
        result = _shared(group[0], share).result if len(group) > 1 else group[0].result
        cases += [(version.test, _typed_like(result, version.result)) for version in group]
    return _selected(builder, cases)


def _lowered(
    builder: Builder, lower: Callable[..., Value], operands: Sequence[Value], choice: dict[Mixed, Member]
) -> _Version:
    def chosen(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(chosen, value))
        return _own(value, choice[value]) if isinstance(value, Mixed) and value in choice else value

    with builder.nested() as body:
        result = lower(*map(chosen, operands))
    checks = tuple(itertools.takewhile(ir.is_check, body))
    test = ir.Apply("all", tuple(builder.is_member(*pair) for pair in choice.items()), BOOL)
    return _Version(test, checks, tuple(body[len(checks) :]), result)


def _own(value: Mixed, member: Member) -> Value:
    # In `least = 10**30; least = min(least, x[k])`, no integer holds the literal, and it stands for a float.
    beside_floats = any(type_of_member(other).kind in "fc" for other in value.members)
    return arithmetic.cast(member, FLOAT) if is_huge(member) and beside_floats else value.own(member)


def _from_shared_slots(slots: dict[Value, Mixed], expr: ir.Expr) -> ir.Expr:
    """Makes an expression read each mixed operand's converted copy, which is valid for all of its types."""
    source = expr.args[0] if isinstance(expr, ir.Apply) and expr.op == "cast" else expr
    if isinstance(source, ir.Var) and source in slots:
        return arithmetic.cast(slots[source].converted(expr.type.dtype), expr.type)
    if isinstance(expr, ir.Apply):
        return replace(expr, args=tuple(_from_shared_slots(slots, arg) for arg in expr.args))
    return expr


def _shared(version: _Version, share: Callable[[ir.Expr], ir.Expr]) -> _Version:
    def shared(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(shared, value))
        if isinstance(value, Local):
            return replace(value, items=tuple(map(share, value.items)))
        return share(value) if isinstance(value, ir.Expr) else value

    body = tuple(ir.map_expressions(statement, share) for statement in version.body)
    return version._replace(body=body, result=shared(version.result))


def _key(code: Any, temporaries: Sequence[ir.Var] = ()) -> object:
    """A key that is equal for equivalent code, ignoring temporaries' names and Python-versus-NumPy types."""
    numbers = {temporary: at for at, temporary in enumerate(temporaries)}

    def key(part: Any) -> object:
        if isinstance(part, ir.Var):
            return numbers.get(part, part.name), part.type.dtype
        if isinstance(part, ir.Const):
            return repr(part.value), part.type.dtype  # 0.0 equals -0.0
        if isinstance(part, ir.Apply):
            is_no_op = part.op == "cast" and part.args[0].type.dtype == part.type.dtype
            return key(part.args[0]) if is_no_op else (part.op, key(part.args), part.type.dtype)
        if isinstance(part, ir.Statement | Local | Row):
            return type(part), *(key(field) for name, field in vars(part).items() if name != "site")
        return tuple(map(key, part)) if isinstance(part, tuple) else part

    return key(code)


def _any(tests: Iterable[ir.Expr]) -> ir.Expr:
    return functools.reduce(lambda first, second: ir.Apply("bitwise_or", (first, second), BOOL), tests)


def _emit_checks(builder: Builder, versions: Sequence[_Version], share: Callable[[ir.Expr], ir.Expr]) -> None:
    """Emits the versions' checks on their own, as the versions often differ in nothing else."""
    shared = [tuple(ir.map_expressions(check, share) for check in version.checks) for version in versions]
    errors = {
        tuple(builder.sites[fault.site] for fault in ir.walk(checks) if isinstance(fault, ir.Fault))
        for checks in shared
    }
    if len(errors) == len(set(map(_key, shared))) == 1:
        builder.emit(*shared[0])
        return
    for version in versions:
        for check in filter(ir.is_check, version.checks):
            builder.emit(ir.If(ir.Apply("all", (version.test, check.test), BOOL), check.body))


def _only_numbers(value: Value) -> bool:
    return all(isinstance(part, ir.Expr) for part in parts(value))


def _branches(builder: Builder, versions: Sequence[_Version]) -> Value:
    joined = Joined(builder)
    for version in versions:
        with builder.nested() as ending:
            joined.give(version.result)
        builder.emit(ir.If(version.test, (*version.body, *ending)))
    return joined.value


def _typed_like(value: Value, model: Value) -> Value:
    if isinstance(value, tuple) and isinstance(model, tuple):
        return tuple(map(_typed_like, value, model))
    if isinstance(value, ir.Expr) and isinstance(model, ir.Expr) and value.type != model.type:
        return arithmetic.cast(value, model.type)
    return value


def _selected(builder: Builder, cases: Sequence[tuple[ir.Expr, Any]]) -> Value:
    """The value of the one case whose test holds."""
    first: Value = cases[0][1]
    if isinstance(first, tuple):
        return tuple(_selected(builder, [(test, value[at]) for test, value in cases]) for at in range(len(first)))
    if not isinstance(first, ir.Expr):
        return first
    kind = functools.reduce(join, (kind_of(value) for _, value in cases))
    if not isinstance(kind, MixedKind):
        return builder.shortened(first_that_holds(cases))
    name = f"t{builder.label()}"
    builder.emit(ir.Define(name, tuple(cases)))
    return variable(name, kind)


def first_that_holds(cases: Sequence[tuple[ir.Expr | None, ir.Expr]]) -> ir.Expr:
    """Chooses among values of one type. The last is taken if no earlier test holds."""
    runs = [list(run) for _, run in itertools.groupby(cases, lambda case: _key(case[1]))]
    chosen = runs[-1][0][1]
    for run in reversed(runs[:-1]):
        chosen = ir.Apply("select", (_any(test for test, _ in run if test), run[0][1], chosen), chosen.type)
    return chosen


def converted(builder: Builder, value: Value, to: Scalar) -> ir.Expr:
    return builder.number(by_type(builder, lambda number: arithmetic.cast(builder.number(number), to), value))


def as_term(builder: Builder, value: Value, to: Scalar) -> ir.Expr:
    """Converts a term of a reduction. An unsigned int that would turn negative in an int64 faults."""

    def checked(number: ir.Expr) -> ir.Expr:
        if to.dtype == INT.dtype and is_unsigned(kind_of(number)):
            of_python_number(builder, arithmetic.cast(number, UINT), to.dtype)
        return arithmetic.cast(number, to)

    return builder.number(by_type(builder, checked, builder.any_number(value)))


def truth(builder: Builder, value: Value) -> ir.Expr:
    return converted(builder, value, BOOL)


def whole_number(builder: Builder, value: Value, purpose: str) -> ir.Expr:
    """An integer of any type, as a Python int."""
    number = builder.any_number(value)
    kinds = {type_of_member(member).kind for member in members_of(kind_of(number))}
    if kinds & {"f", "c"} or kinds == {"b"}:
        found = describe(kind_of(number)) if isinstance(number, Mixed) else f"a {number.type}"
        raise Unsupported(f"{purpose} must be an integer, but this is {found}.\nUse // or int().")

    def as_int(whole: ir.Expr) -> ir.Expr:
        if isinstance(whole, ir.Const) and whole.value >= 2**63:
            whole = arithmetic.cast(whole, UINT64)
        if whole.type.dtype == UINT64.dtype:
            # Beyond 2⁶³ it would turn negative, and count from the end.
            whole = ir.Apply("minimum", (arithmetic.cast(whole, UINT64), ir.Const(2**63 - 1, UINT64)), UINT64)
        return arithmetic.cast(whole, INT)

    return builder.number(by_type(builder, as_int, number))


def common_type(value: Value, ints_fit: Callable[[Scalar], bool] = lambda _: False) -> Scalar:
    """One type for a term of a sum. It is narrower than a Python int only if `ints_fit` says that those fit it."""
    types = [UINT if is_unsigned(member) else type_of_member(member) for member in members_of(kind_of(value))]
    common = functools.reduce(promote, types)
    if UINT in types and common.is_integer:
        may_be_negative = common.kind == "i" or (INT in types and UINT64 not in types and not ints_fit(UINT))
        return INT if may_be_negative else UINT
    too_narrow = INT in types and common.is_integer and common.dtype.itemsize < 8 and not ints_fit(common)
    return Scalar(INT.dtype) if too_narrow else common


def has_minus(exponent: ir.Expr) -> bool:
    """Whether an exponent is a negative literal or a negation, as in `2 ** -k`."""
    exponent = _uncast(exponent)
    if isinstance(exponent, ir.Const):
        return bool(exponent.value < 0)
    return isinstance(exponent, ir.Apply) and exponent.op == "negative"


def _uncast(expr: ir.Expr) -> ir.Expr:
    """Strips the casts between int64 and Python's int, which change no bits."""
    while isinstance(expr, ir.Apply) and expr.op == "cast" and expr.args[0].type.dtype == expr.type.dtype:
        expr = expr.args[0]
    return expr


def power_of_ints(builder: Builder, base: ir.Expr, exponent: ir.Expr) -> Number:
    """Python's `2 ** -k`: a float if the exponent is negative, and else an int."""
    written = _uncast(exponent)
    size = written.args[0] if isinstance(written, ir.Apply) else None
    if size is None or (isinstance(size, ir.Const) and size.value > 0):
        return arithmetic.operator(np.power, arithmetic.cast(base, FLOAT), exponent)
    base, exponent, name = builder.hold_number(base), builder.hold_number(exponent), f"t{builder.label()}"
    is_negative = arithmetic.call(np.less, exponent, arithmetic.integer(0))
    fraction = arithmetic.operator(np.power, arithmetic.cast(base, FLOAT), exponent)
    builder.emit(ir.Define(name, ((is_negative, fraction), (None, arithmetic.operator(np.power, base, exponent)))))
    return Mixed(name, members_of(join(FLOAT, INT)))


def extreme(builder: Builder, beats: np.ufunc, best: Number, rival: Number) -> Number:
    """Python's `min` or `max`: the earlier operand, with its own type, unless the later one beats it."""
    kind = join(kind_of(best), kind_of(rival))
    members = members_of(kind)
    types = [type_of_member(member) for member in members]
    if any(scalar.kind == "c" for scalar in types):
        raise Unsupported("complex numbers have no order. Compare their abs() or .real.")

    def in_one_type(to: Scalar) -> ir.Expr:
        held = INT if to.kind == "b" else to  # Generated code has no such function for bools.
        operands = converted(builder, best, held), converted(builder, rival, held)
        return arithmetic.cast(ir.Apply(f"first_unless_{beats.__name__}", operands, held), to)

    if not isinstance(kind, MixedKind):
        return best if is_huge(best) else in_one_type(types[0])
    best, rival = (builder.any_number(builder.hold(operand)) for operand in (best, rival))
    replaces = truth(builder, by_type(builder, functools.partial(arithmetic.operator, beats), rival, best))
    replaces = ir.Apply(f"rival_is_{beats.__name__}", (replaces,), BOOL)  # so that an update is seen to commute
    shortcut, exact = None, False
    if not any(map(is_huge, members)):
        if all(scalar.kind == "f" for scalar in types):
            common = functools.reduce(promote, types)
            # NumPy rounds a Python float to a float32 that it meets, so a float32 result is the same either way.
            shortcut, exact = in_one_type(common), all(scalar.dtype <= common.dtype for scalar in types)
            is_rounded = FLOAT in types and any(scalar.dtype < common.dtype for scalar in types)
            shortcut = None if is_rounded else shortcut
        elif all(np.can_cast(scalar.dtype, INT.dtype) for scalar in types):
            shortcut, exact = in_one_type(INT), True
    name = f"t{builder.label()}"
    builder.emit(ir.Define(name, ((replaces, rival), (None, best)), shortcut, exact))
    return Mixed(name, members)
