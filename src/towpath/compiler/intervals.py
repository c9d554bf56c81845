"""Works out constant bounds for integers, and drops the checks and the signed divisions that these make needless."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from . import ir
from .types import INT, Scalar

Interval = tuple[int, int]  # both ends included
Known = dict[ir.Var, Interval]

_ANY = (-(2**63), 2**63 - 1)
_UINT32 = Scalar(np.dtype(np.uint32))
_DIVISIONS = ("floor_divide", "remainder", "fmod")


def simplified(body: ir.Body, constants: Mapping[ir.Var, int]) -> ir.Body:
    return _body(body, {variable: (value, value) for variable, value in constants.items()})


def _body(body: ir.Body, known: Known) -> ir.Body:
    return tuple(_statement(each, known) for each in body)


def _statement(statement: ir.Statement, known: Known) -> ir.Statement:
    if isinstance(statement, ir.Index):
        (value, (low, high)), (extent, (least, _)) = (
            _expr(each, known) for each in (statement.value, statement.extent)
        )
        if 0 <= low <= high < least:
            known[statement.target] = low, high
            return ir.Assign(statement.target, value)
        statement = replace(statement, value=value, extent=extent)
    elif isinstance(statement, ir.Assign):
        value, known[statement.target] = _expr(statement.value, known)
        return ir.Assign(statement.target, value)
    elif isinstance(statement, ir.Block) and ir.runs_to_its_end(statement):
        return replace(statement, body=_body(statement.body, known))
    on_entry = dict(known)
    for changed in ir.assigned((statement,)):
        known.pop(changed, None)
    inside = dict(known) if isinstance(statement, ir.For | ir.Forever) else on_entry
    if isinstance(statement, ir.For):
        (start, (first, latest)), (stop, (earliest, end)) = _expr(statement.start, known), _expr(statement.stop, known)
        inside[statement.counter] = first, max(first, end - 1)
        statement = replace(
            statement, start=start, stop=stop, narrow=min(first, earliest) >= -(2**31) and max(latest, end) < 2**31
        )
    return ir.map_bodies(statement, lambda body: _body(body, dict(inside)))


def _expr(expr: ir.Expr, known: Known) -> tuple[ir.Expr, Interval]:
    """The expression simplified, and its bounds. Only those of 64-bit signed integers are followed."""
    bounds = _ANY
    if isinstance(expr, ir.Apply):
        args, intervals = zip(*(_expr(each, known) for each in expr.args), strict=True)
        expr = replace(expr, args=args)
        if (
            expr.op == "cast"
            and expr.type.dtype == INT.dtype
            and args[0].type.is_integer
            and args[0].type.dtype.itemsize < 8
        ):
            limits = np.iinfo(args[0].type.dtype)
            bounds = int(limits.min), int(limits.max)
        elif all(each.type.dtype == INT.dtype for each in (expr, *args)):
            bounds = _bounds(expr.op, *intervals)
            if expr.op in _DIVISIONS and all(low >= 0 and high < 2**32 for low, high in intervals):
                narrow = ir.Apply(expr.op, tuple(ir.Apply("cast", (each,), _UINT32) for each in args), _UINT32)
                expr = ir.Apply("cast", (narrow,), expr.type)
    elif expr.type.dtype == INT.dtype:
        bounds = known.get(expr, _ANY) if isinstance(expr, ir.Var) else (expr.value, expr.value)
    if bounds[0] < _ANY[0] or bounds[1] > _ANY[1]:  # It may have wrapped.
        return expr, _ANY
    return (ir.Const(bounds[0], expr.type) if bounds[0] == bounds[1] else expr), bounds


def _bounds(op: str, a: Interval, b: Interval = _ANY, c: Interval = _ANY) -> Interval:
    if op == "cast":
        return a
    if op == "add":
        return a[0] + b[0], a[1] + b[1]
    if op == "subtract":
        return a[0] - b[1], a[1] - b[0]
    if op == "negative":
        return -a[1], -a[0]
    if op == "multiply" or (op == "floor_divide" and b[0] > 0):
        corners = [x * y if op == "multiply" else x // y for x in a for y in b]
        return min(corners), max(corners)
    if op in ("maximum", "first_unless_greater"):
        return max(a[0], b[0]), max(a[1], b[1])
    if op in ("minimum", "first_unless_less"):
        return min(a[0], b[0]), min(a[1], b[1])
    if b[0] > 0 and (op == "remainder" or (op == "fmod" and a[0] >= 0)):
        return 0, b[1] - 1
    if op == "range_length" and all(low == high for low, high in (a, b, c)) and c[0]:
        count = max(0, -((a[0] - b[0]) // c[0]))
        return count, count
    return _ANY
