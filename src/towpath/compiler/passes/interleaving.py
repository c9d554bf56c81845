"""Runs several iterations of a straight body side by side, a statement at a time.

A GPU spends two instructions on each constant of a function such as `exp`. Calls that stand together share them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from towpath.compiler.ir import nodes as ir


def is_straight(body: ir.Body) -> bool:
    return all(isinstance(each, ir.Assign | ir.Load | ir.Store) for each in body)


def interleaved(body: ir.Body, counter: ir.Var, counters: Sequence[ir.Expr]) -> ir.Body:
    """The body must be straight. Each copy has one of `counters` in place of `counter`."""
    own = ir.assigned(body)
    copies = [
        {counter: value, **{each: ir.Var(f"{each.name}_of{at}", each.type) for each in own}}
        for at, value in enumerate(counters)
    ]
    return tuple(_renamed(statement, names) for statement in body for names in copies)


def _renamed(statement: ir.Statement, names: dict[ir.Var, ir.Expr]) -> ir.Statement:
    parts = {name: getattr(statement, name) for name in ("target", "value", "indexes") if hasattr(statement, name)}
    changed = {
        name: tuple(ir.substitute(each, names) for each in part) if name == "indexes" else ir.substitute(part, names)
        for name, part in parts.items()
    }
    return replace(statement, **changed)  # type: ignore[arg-type]
