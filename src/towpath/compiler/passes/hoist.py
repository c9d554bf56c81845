"""Moves checks out of loops.

An index that is affine in a loop's counter is in range throughout if it is at both ends. So a loop comes
in two versions: `bare`, without those checks, and `careful`, the original. One test before the loop chooses.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import EXACT_IN_FLOAT, integer, rounded_quotient
from towpath.compiler.ir.types import BOOL, INT

# Variables are replaced by their definitions, which must not grow without bound.
_LARGEST_DEFINITION = 64

Bounds = Mapping[ir.Var, tuple[ir.Expr, ir.Expr]]  # each counter's start and stop
Definitions = dict[ir.Var, ir.Expr]


class Versions(NamedTuple):
    invariants: ir.Body  # runs once, before the test
    in_range: ir.Expr
    bare: ir.Body
    careful: ir.Body


def split(kernel: ir.Kernel, bounds: Bounds) -> Versions:
    """The versions of a kernel's body, for iterations within `bounds`."""
    invariants: list[ir.Statement] = []

    def without_invariants(body: ir.Body) -> ir.Body:
        kept = []
        for statement in body:
            if isinstance(statement, ir.Load) and not statement.indexes and statement.array not in kernel.writes:
                invariants.append(statement)
            else:
                kept.append(ir.map_bodies(statement, without_invariants))
        return tuple(kept)

    careful = kernel.body if kernel.aliased else without_invariants(kernel.body)
    in_range, bare = _Hoister(careful, bounds).run()
    return Versions(tuple(invariants), in_range, _split_inner_loops(bare), careful)


def _split_inner_loops(body: ir.Body) -> ir.Body:
    # Careful versions are not split again, so the code grows by one copy for each level of nesting.
    def split_loop(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.For):
            bounds: Bounds = {
                statement.counter: (statement.start, statement.stop),
                **{coordinate: (integer(0), size) for coordinate, size in statement.coordinates},
            }
            in_range, bare = _Hoister(statement.body, bounds).run()
            if not isinstance(in_range, ir.Const):
                return ir.If(in_range, (replace(statement, body=_split_inner_loops(bare)),), (statement,))
        return ir.map_bodies(statement, _split_inner_loops)

    return tuple(split_loop(statement) for statement in body)


class _Hoister:
    def __init__(self, body: ir.Body, bounds: Bounds) -> None:
        self._body = body
        self._bounds = bounds
        self._varying = set(ir.assigned(body)) - set(bounds)
        self._tests: dict[ir.Expr, None] = {}

    def run(self) -> tuple[ir.Expr, ir.Body]:
        bare = self._rewrite(self._body, {})
        return (ir.Apply("all", tuple(self._tests), BOOL) if self._tests else ir.Const(True, BOOL)), bare

    def _rewrite(self, body: ir.Body, known: Definitions) -> ir.Body:
        """Drops the hoisted checks. `known` defines variables in terms of the counters and loop invariants."""
        kept = (statement for statement in body if not self._hoists(statement, known))
        return tuple(self._rewrite_one(statement, known) for statement in kept)

    def _hoists(self, statement: ir.Statement, known: Definitions) -> bool:
        """Moves a check into the test before the loop, if it is invariant or bounds an affine integer."""
        test = self._expand(statement.test, known) if ir.is_check(statement) else None
        if not isinstance(test, ir.Apply):
            return False
        if not self._counters(test):
            self._tests[ir.Apply("not", (test,), BOOL)] = None
            return True
        if test.op != "outside":
            return False
        value, lowest, highest = test.args
        span = ir.Apply("add", (ir.Apply("subtract", (highest, lowest), INT), integer(1)), INT)
        return self._tests_range(ir.Apply("subtract", (value, lowest), INT), span)

    def _rewrite_one(self, statement: ir.Statement, known: Definitions) -> ir.Statement:
        if isinstance(statement, ir.Index):
            statement = self._without_check(statement, known)
        if isinstance(statement, ir.Assign | ir.Store):
            statement = replace(statement, value=self._with_plain_quotients(statement.value, known))
        if isinstance(statement, ir.Assign):
            if statement.target not in self._bounds and (definition := self._expand(statement.value, known)):
                known[statement.target] = definition
                return statement
        elif isinstance(statement, ir.Block) and ir.runs_to_its_end(statement):
            return replace(statement, body=self._rewrite(statement.body, known))
        on_entry = dict(known)
        for changed in ir.assigned((statement,)):
            known.pop(changed, None)
        inside = known if isinstance(statement, ir.For | ir.Forever) else on_entry
        return ir.map_bodies(statement, lambda body: self._rewrite(body, dict(inside)))

    def _with_plain_quotients(self, expr: ir.Expr, known: Definitions) -> ir.Expr:
        """Turns exact int divisions into float ones, and tests before the loop that the operands are small enough."""
        if not isinstance(expr, ir.Apply) or expr.op in ("select", "all"):  # whose operands may have no value
            return expr
        args = tuple(self._with_plain_quotients(arg, known) for arg in expr.args)
        if expr.op == "quotient":
            operands = [found for arg in args if (found := self._expand(arg, known)) and self._has_ends(found)]
            if len(operands) == len(args):
                for operand in operands:
                    raised = ir.Apply("add", (operand, integer(EXACT_IN_FLOAT)), INT)
                    self._tests_range(raised, integer(2 * EXACT_IN_FLOAT))
                return rounded_quotient(*args)
        return replace(expr, args=args) if args != expr.args else expr

    def _without_check(self, check: ir.Index, known: Definitions) -> ir.Statement:
        value = check.value
        if isinstance(value, ir.Const) and value.value < 0:
            value = ir.Apply("add", (check.extent, value), INT)
        index, extent = self._expand(value, known), self._expand(check.extent, known)
        if index is None or extent is None or self._counters(extent) or not self._tests_range(index, extent):
            return check
        return ir.Assign(check.target, value)

    def _tests_range(self, index: ir.Expr, extent: ir.Expr) -> bool:
        """Adds the test that `index` stays in [0, extent), if its first and last values decide that. Says if it did."""
        if not self._has_ends(index):
            return False
        first: ir.Expr = index
        stride: ir.Expr = integer(0)
        count: ir.Expr = integer(1)
        for counter in self._counters(index):
            start, stop = self._bounds[counter]
            first = ir.substitute(index, {counter: start})
            at_one, at_zero = (ir.substitute(index, {counter: integer(at)}) for at in (1, 0))
            stride = ir.Apply("subtract", (at_one, at_zero), INT)
            count = ir.Apply("subtract", (stop, start), INT)
        self._tests[ir.Apply("in_range", (first, stride, count, extent), BOOL)] = None
        return True

    def _expand(self, expr: ir.Expr, known: Definitions) -> ir.Expr | None:
        if any(variable in self._varying and variable not in known for variable in ir.variables(expr)):
            return None
        expanded = ir.substitute(expr, known)
        return expanded if sum(1 for _ in ir.nodes(expanded)) <= _LARGEST_DEFINITION else None

    def _counters(self, expr: ir.Expr) -> set[ir.Var]:
        return {variable for variable in ir.variables(expr) if variable in self._bounds}

    def _has_ends(self, expr: ir.Expr) -> bool:
        """Whether it is affine in at most one counter, and so lies between its first value and its last."""
        return len(self._counters(expr)) <= 1 and self._is_affine(expr)

    def _is_affine(self, expr: ir.Expr) -> bool:
        if not isinstance(expr, ir.Apply) or not self._counters(expr):
            return True
        if expr.type.dtype != INT.dtype or expr.op not in ("add", "subtract", "negative", "multiply", "cast"):
            return False
        if expr.op == "multiply" and all(self._counters(arg) for arg in expr.args):
            return False
        return all(self._is_affine(arg) for arg in expr.args)
