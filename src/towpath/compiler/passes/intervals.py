"""Works out constant bounds for integers, and drops the checks and the signed divisions that these make needless."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import EXACT_IN_FLOAT, rounded_quotient
from towpath.compiler.ir.types import INT, Scalar

Interval = tuple[int, int]  # both ends included
Known = dict[ir.Var, Interval]

_ANY = (-(2**63), 2**63 - 1)
_UINT32 = Scalar(np.dtype(np.uint32))
_DIVISIONS = ("floor_divide", "remainder", "fmod")


def simplified(body: ir.Body, constants: Mapping[ir.Var, int], given: Collection[ir.Var] = ()) -> ir.Body:
    """Simplifies a body by its integers' bounds. `given` are variables that already have a value on entry."""
    always = of_literals(body, given) | {variable: (value, value) for variable, value in constants.items()}
    return _body(body, dict(always), always)


def of_literals(body: ir.Body, given: Collection[ir.Var] = ()) -> Known:
    """The bounds of the integer variables that are only ever given literals, directly or through other variables."""
    sources: dict[ir.Var, list[ir.Expr]] = {}
    for statement in ir.walk(body):
        if isinstance(statement, ir.Assign) and statement.target.type.dtype == INT.dtype:
            sources.setdefault(statement.target, []).append(statement.value)

    def bounds(variable: ir.Var) -> Interval | None:
        pending, seen, literals = list(sources[variable]), {variable}, []
        while pending:
            source = pending.pop()
            if isinstance(source, ir.Const):
                literals.append(source.value)
            elif isinstance(source, ir.Apply) and source.op == "select":
                pending += source.args[1:]
            elif not isinstance(source, ir.Var) or source not in sources or source in given:
                return None
            elif source not in seen:
                seen.add(source)
                pending += sources[source]
        return (min(literals), max(literals)) if literals else None

    return {variable: found for variable in sources if variable not in given and (found := bounds(variable))}


def _body(body: ir.Body, known: Known, always: Known) -> ir.Body:
    needed = (statement for statement in body if not (ir.is_check(statement) and _is_false(statement.test, known)))
    return tuple(_statement(statement, known, always) for statement in needed)


def _is_false(test: ir.Expr, known: Known) -> bool:
    if not isinstance(test, ir.Apply):
        return False
    if test.op in ("all", "cast"):
        return any(_is_false(arg, known) for arg in test.args)
    if not all(arg.type.dtype == INT.dtype for arg in test.args):
        return False
    (low, high), *limits = (_expr(arg, known)[1] for arg in test.args)
    if test.op == "outside":
        return limits[0][0] <= low and high <= limits[1][1]
    if test.op == "equal":
        return high < limits[0][0] or limits[0][1] < low
    return test.op == "less" and low >= limits[0][1]


def _statement(statement: ir.Statement, known: Known, always: Known) -> ir.Statement:
    if isinstance(statement, ir.Index):
        (value, (low, high)), (extent, (least, _)) = (
            _expr(part, known) for part in (statement.value, statement.extent)
        )
        if 0 <= low <= high and (high < least or statement.site is None):
            known[statement.target] = low, high
            return ir.Assign(statement.target, value)
        statement = replace(statement, value=value, extent=extent)
    elif isinstance(statement, ir.Assign):
        value, known[statement.target] = _expr(statement.value, known)
        return ir.Assign(statement.target, value)
    elif isinstance(statement, ir.Block) and ir.runs_to_its_end(statement):
        return replace(statement, body=_body(statement.body, known, always))
    on_entry = dict(known)
    for changed in ir.assigned((statement,)):
        known[changed] = always.get(changed, _ANY)
    inside = dict(known) if isinstance(statement, ir.For | ir.Forever) else on_entry
    if isinstance(statement, ir.For):
        (start, (first, latest)), (stop, (earliest, end)) = _expr(statement.start, known), _expr(statement.stop, known)
        inside[statement.counter] = first, max(first, end - 1)
        statement = replace(
            statement, start=start, stop=stop, narrow=min(first, earliest) >= -(2**31) and max(latest, end) < 2**31
        )
    return ir.map_bodies(statement, lambda body: _body(body, dict(inside), always))


def _expr(expr: ir.Expr, known: Known) -> tuple[ir.Expr, Interval]:
    """The expression simplified, and its bounds. Only those of 64-bit signed integers are followed."""
    bounds = _ANY
    if isinstance(expr, ir.Apply):
        args, intervals = zip(*(_expr(arg, known) for arg in expr.args), strict=True)
        expr = replace(expr, args=args)
        if (
            expr.op == "cast"
            and expr.type.dtype == INT.dtype
            and args[0].type.is_integer
            and args[0].type.dtype.itemsize < 8
        ):
            limits = np.iinfo(args[0].type.dtype)
            bounds = int(limits.min), int(limits.max)
        elif expr.op == "cast" and expr.type.dtype == INT.dtype and args[0].type.kind == "b":
            bounds = 0, 1
        elif expr.op == "select" and expr.type.dtype == INT.dtype:
            bounds = min(low for low, _ in intervals[1:]), max(high for _, high in intervals[1:])
        elif expr.op == "quotient" and all(max(-low, high) <= EXACT_IN_FLOAT for low, high in intervals):
            expr = rounded_quotient(*args)
        elif all(arg.type.dtype == INT.dtype for arg in (expr, *args)):
            bounds = _bounds(expr.op, *intervals)
            if expr.op in _DIVISIONS and all(low >= 0 and high < 2**32 for low, high in intervals):
                narrow = ir.Apply(expr.op, tuple(ir.Apply("cast", (arg,), _UINT32) for arg in args), _UINT32)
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
    if op == "bitwise_and" and (a[0] >= 0 or b[0] >= 0):
        return 0, min(high for low, high in (a, b) if low >= 0)
    if op == "right_shift" and b[0] >= 0:
        return min(a[0] >> min(b[0], 63), 0), max(a[1] >> min(b[0], 63), 0)
    if b[0] > 0 and (op == "remainder" or (op == "fmod" and a[0] >= 0)):
        return 0, b[1] - 1
    if op == "range_length" and all(low == high for low, high in (a, b, c)) and c[0]:
        count = max(0, -((a[0] - b[0]) // c[0]))
        return count, count
    return _ANY
