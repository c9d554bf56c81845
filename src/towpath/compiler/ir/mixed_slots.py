"""Gives mixed values their IR variables, once it is known which of those are read.

A mixed value may have a tag, a slot for each of its types, and a slot for its conversion to each dtype. Most need one
conversion and nothing else, so their code is that of a plain variable.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from . import nodes as ir
from .arithmetic import cast, integer
from .builder import Builder
from .mixed import first_that_holds
from .types import C_NAMES, DType, Scalar
from .values import Member, Mixed, Unsupported, Value, kind_of, members_of, variable


def expanded(builder: Builder, also_read: Iterable[ir.Var] = ()) -> ir.Body:
    """The builder's statements, with assignments in place of each `Define`."""
    body = tuple(builder.statements)
    defines = [statement for statement in ir.walk(body) if isinstance(statement, ir.Define)]
    read = {*also_read, *(node for node in ir.nodes_read(_replaced(body, {})) if isinstance(node, ir.Var))}
    assignments: dict[int, dict[ir.Var, ir.Expr]] = {id(define): {} for define in defines}
    fresh = set(read)
    while fresh:
        stems = {slot.name[:at] for slot in fresh for at, letter in enumerate(slot.name) if letter == "_"}
        found = set()
        for define in (define for define in defines if define.name in stems):
            for slot, value in _slots(builder, define, fresh):
                assignments[id(define)][slot] = value
                found |= ir.variables(value)
        fresh = found - read
        read |= fresh
    return _replaced(body, assignments)


def _replaced(body: ir.Body, assignments: dict[int, dict[ir.Var, ir.Expr]]) -> ir.Body:
    statements: list[ir.Statement] = []
    for statement in body:
        if isinstance(statement, ir.Define):
            slots = assignments.get(id(statement), {})
            statements += [ir.Assign(slot, slots[slot]) for slot in sorted(slots, key=lambda slot: slot.name)]
        else:
            statements.append(ir.map_bodies(statement, lambda inner: _replaced(inner, assignments)))
    return tuple(statements)


def _slots(builder: Builder, define: ir.Define, wanted: set[ir.Var]) -> Iterator[tuple[ir.Var, ir.Expr]]:
    """The value of each wanted slot that `define` gives."""
    members = tuple(dict.fromkeys(member for _, value in define.cases for member in members_of(kind_of(value))))
    target = Mixed(define.name, members)
    if target.tag in wanted:
        yield target.tag, first_that_holds([(test, _tag(builder, value)) for test, value in define.cases])
    for member in members:
        slot = variable(define.name, member)
        if isinstance(slot, ir.Var) and slot in wanted and (value := _own(define, member)) != slot:
            yield slot, value
    for dtype in C_NAMES if not target.is_array else ():
        if (slot := target.converted(dtype)) in wanted and (converted := conversion(define, dtype)):
            yield slot, converted


def _tag(builder: Builder, value: Value) -> ir.Expr:
    return value.tag if isinstance(value, Mixed) else builder.tag_of(members_of(kind_of(value))[0])


def _own(define: ir.Define, member: Member) -> ir.Expr:
    assert isinstance(member, Scalar)
    cases: list[tuple[ir.Expr | None, Any]] = [
        (test, value.own(member) if isinstance(value, Mixed) else value)
        for test, value in define.cases
        if member in members_of(kind_of(value))
    ]
    if isinstance(cases[-1][1], ir.Apply) and cases[-1][0] is not None:
        # On the other paths its operands have no value, and C forbids using them.
        cases.append((None, cast(integer(0), member)))
    return first_that_holds(cases)


def conversion(define: ir.Define, dtype: DType) -> ir.Expr | None:
    """The value that `define` gives, converted to a dtype."""
    if define.shortcut and (define.exact or define.shortcut.type.dtype == dtype):
        return cast(define.shortcut, Scalar(dtype))
    cases = []
    for test, value in define.cases:
        # Code that reads the slot never has a value that cannot be converted, or it would have been refused.
        with contextlib.suppress(Unsupported):
            cases.append((test, value.converted(dtype) if isinstance(value, Mixed) else cast(value, Scalar(dtype))))
    return first_that_holds(cases) if cases else None
