"""Runs several iterations of a straight body side by side, a statement at a time.

A GPU spends two instructions on each constant of a function such as `exp`. Calls that stand together share them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from towpath.compiler.ir import nodes as ir


def is_straight(body: ir.Body) -> bool:
    return all(isinstance(statement, ir.Assign | ir.Load | ir.Store) for statement in body)


def interleaved(body: ir.Body, counter: ir.Var, counters: Sequence[ir.Expr]) -> ir.Body:
    """Interleaves copies of a branch-free body. Each copy has one of `counters` in place of `counter`."""
    own = ir.assigned(body)
    copies = [
        {counter: value, **{variable: ir.Var(f"{variable.name}_of{at}", variable.type) for variable in own}}
        for at, value in enumerate(counters)
    ]
    return tuple(_renamed(statement, names) for statement in body for names in copies)


def _renamed(statement: ir.Statement, names: dict[ir.Var, ir.Expr]) -> ir.Statement:
    renamed = ir.map_expressions(statement, lambda expr: ir.substitute(expr, names))
    if isinstance(renamed, ir.Assign | ir.Load) and isinstance(target := names[renamed.target], ir.Var):
        return replace(renamed, target=target)
    return renamed
