"""Keeps a CPU loop fit for SIMD when it has checks on values, which cannot be made before the loop.

The loop is run in two passes. The trial works out every value, sets aside what it would store, and notes whether any
check failed. If none did, the second pass makes the stores. Otherwise nothing has changed yet, and the careful loop
runs instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import EXACT_IN_FLOAT, call, cast, integer, negate, operator, rounded_quotient
from towpath.compiler.ir.types import BOOL, FLOAT, INT, ArrayType, Scalar

FAILED = ir.Var("failed", Scalar(np.dtype(np.int32)))

_MOST_STORES = 16  # Each takes up to 16 KiB of the stack.
_INNER_PIECE = 256  # rounds of a loop within the kernel that share a trial
_FEWEST_ROUNDS = 32  # A shorter loop gains nothing from SIMD.
_QUICKLY_CONVERTED = 2.0**51  # see tp_small_to_int in numbers.h


class Passes(NamedTuple):
    trial: ir.Body  # sets `FAILED`
    commit: ir.Body
    pending: tuple[ir.Array, ...]  # for each store, the values that the trial sets aside


def is_straight(body: ir.Body) -> bool:
    obstacle = ir.Index | ir.For | ir.Forever | ir.Atomic | ir.Prefix
    return not any(isinstance(statement, obstacle) for statement in ir.walk(body))


def passes(body: ir.Body, position: ir.Expr, new_array: Callable[[int, ArrayType], ir.Array]) -> Passes | None:
    """Splits a straight body of independent iterations into its two passes. `position` numbers them from 0.

    Gives None if the body needs no trial, or reads what it has stored.
    """
    stores: list[ir.Store] = []
    for statement in ir.walk(body):
        if isinstance(statement, ir.Load) and any(store.array == statement.array for store in stores):
            return None
        if isinstance(statement, ir.Store) and statement.array.space == "argument":
            stores.append(statement)
    if not is_needed(body) or len(stores) > _MOST_STORES:
        return None
    pending = {id(store): new_array(at, ArrayType(store.array.type.dtype, 1, True)) for at, store in enumerate(stores)}

    def rewritten(body: ir.Body, in_trial: bool) -> Iterator[ir.Statement]:
        for statement in body:
            failure_tests: list[ir.Expr] = []
            if ir.is_check(statement):
                failure_tests.append(_simpler(_for_ordinary_values(statement.test, failure_tests)))
                kept: ir.Body = ()
            elif isinstance(statement, ir.Fault):
                failure_tests, kept = [ir.Const(True, BOOL)], ()
            elif isinstance(statement, ir.Store) and id(statement) in pending and in_trial:
                kept = (
                    ir.Store(pending[id(statement)], (position,), _for_ordinary_values(statement.value, failure_tests)),
                )
            elif isinstance(statement, ir.Store) and id(statement) in pending:
                # The C compiler then drops what only led to the value.
                value = ir.Var(f"{pending[id(statement)].name}_value", statement.value.type)
                kept = (ir.Load(value, pending[id(statement)], (position,)), replace(statement, value=value))
            elif isinstance(statement, ir.If | ir.Block):
                if isinstance(statement, ir.If):
                    statement = replace(statement, test=_for_ordinary_values(statement.test, failure_tests))
                kept = (ir.map_bodies(statement, lambda inner: tuple(rewritten(inner, in_trial))),)
            elif isinstance(statement, ir.Assign):
                kept = (replace(statement, value=_for_ordinary_values(statement.value, failure_tests)),)
            else:
                kept = (statement,)
            for failure_test in dict.fromkeys(failure_tests) if in_trial else ():
                yield ir.Assign(FAILED, call(np.bitwise_or, FAILED, cast(failure_test, FAILED.type)))
            yield from kept

    commit = tuple(rewritten(body, in_trial=False)) if stores else ()
    return Passes(tuple(rewritten(body, in_trial=True)), commit, tuple(pending.values()))


def in_inner_loops(body: ir.Body) -> ir.Body:
    """The body with a trial in each loop that fills arrays. No array that it writes may overlap another."""
    numbers = itertools.count()

    def rewritten(body: ir.Body) -> ir.Body:
        return tuple(
            _in_pieces(statement, f"loop{next(numbers)}")
            if isinstance(statement, ir.For) and _only_fills(statement)
            else ir.map_bodies(statement, rewritten)
            for statement in body
        )

    return rewritten(body)


def _only_fills(loop: ir.For) -> bool:
    """Whether the loop stores in arguments that it does not read, runs to its end, and keeps no running total."""
    if loop.coordinates or not is_straight(loop.body) or ir.arrays_in(loop.body, "private"):
        return False
    statements = list(ir.walk(loop.body))
    written = {store.array for store in statements if isinstance(store, ir.Store)}
    labels = {block.label for block in statements if isinstance(block, ir.Block)}
    if not written or any(array.space != "argument" for array in written):
        return False
    unassigned = set(ir.assigned(loop.body))
    for statement in statements:
        if isinstance(statement, ir.Exit) and statement.label not in labels:
            return False
        if isinstance(statement, ir.Load) and statement.array in written:
            return False
        if isinstance(statement, ir.Assign | ir.Load):
            if unassigned.intersection(ir.nodes_read((statement,))):
                return False
            unassigned.discard(statement.target)
    return True


def _in_pieces(loop: ir.For, name: str) -> ir.Statement:
    piece, first, last = (ir.Var(f"{name}_{part}", INT) for part in ("piece", "first", "last"))

    def new_array(at: int, array_type: ArrayType) -> ir.Array:
        return ir.Array(f"{name}_pending{at}", array_type, "local", (_INNER_PIECE,))

    def over_piece(body: ir.Body) -> ir.For:
        return ir.For(loop.counter, first, last, body)

    rounds = ir.Apply("range_length", (loop.start, loop.stop, integer(1)), INT)
    is_short = isinstance(loop.stop, ir.Const) and 0 <= loop.stop.value < _FEWEST_ROUNDS
    if is_short or not (found := passes(loop.body, operator(np.subtract, loop.counter, first), new_array)):
        return loop
    # A branch may assign a variable that a later round reads, so each pass starts from the same values.
    saved = {variable: ir.Var(f"{name}_{variable.name}", variable.type) for variable in ir.assigned(loop.body)}
    left = operator(np.subtract, loop.stop, first)
    one_piece: ir.Body = (
        ir.Assign(first, operator(np.add, loop.start, operator(np.multiply, piece, integer(_INNER_PIECE)))),
        ir.Assign(last, operator(np.add, first, ir.Apply("minimum", (left, integer(_INNER_PIECE)), INT))),
        *(ir.Assign(copy, variable) for variable, copy in saved.items()),
        ir.Assign(FAILED, ir.Const(0, FAILED.type)),
        over_piece(found.trial),
        *(ir.Assign(variable, copy) for variable, copy in saved.items()),
        ir.If(FAILED, (over_piece(loop.body),), (over_piece(found.commit),)),
    )
    pieces = operator(np.floor_divide, operator(np.add, rounds, integer(_INNER_PIECE - 1)), integer(_INNER_PIECE))
    is_long = call(np.greater_equal, rounds, integer(_FEWEST_ROUNDS))
    return ir.If(is_long, (ir.For(piece, integer(0), pieces, one_piece),), (loop,))


def is_needed(body: ir.Body) -> bool:
    """Whether the body has branches that are seldom taken, and that rule out SIMD."""
    return any(isinstance(statement, ir.Fault) for statement in ir.walk(body)) or any(
        isinstance(node, ir.Apply) and node.op == "quotient" for node in ir.nodes_read(body)
    )


def _for_ordinary_values(expr: ir.Expr, failure_tests: list[ir.Expr]) -> ir.Expr:
    """Simplifies an expression for numbers of ordinary size. Adds the tests for other numbers to `failure_tests`."""
    if not isinstance(expr, ir.Apply):
        return expr
    if expr.op == "select":  # Only the side that is chosen need have a value.
        return replace(expr, args=(_for_ordinary_values(expr.args[0], failure_tests), *expr.args[1:]))
    if expr.op == "all":
        return expr
    args = tuple(_for_ordinary_values(arg, failure_tests) for arg in expr.args)
    if expr.op == "quotient":
        limits = integer(-EXACT_IN_FLOAT), integer(EXACT_IN_FLOAT)
        failure_tests += [ir.Apply("outside", (arg, *limits), BOOL) for arg in args]
        return rounded_quotient(*args)
    if expr.op == "cast" and args[0].type.kind == "f" and expr.type.dtype == INT.dtype:
        failure_tests.append(_at_least(args[0], _QUICKLY_CONVERTED))
        return ir.Apply("small_to_int", (cast(args[0], FLOAT),), expr.type)
    return replace(expr, args=args)


def _simpler(test: ir.Expr) -> ir.Expr:
    """A cheaper test that is true whenever `test` is. For a float, its conversion makes that test anyway."""
    match test:
        case ir.Apply("beyond", (number, ir.Const(least), ir.Const(end))) if least <= -end:
            return _at_least(number, min(end, _QUICKLY_CONVERTED))
    return test


def _at_least(number: ir.Expr, size: float) -> ir.Expr:
    """Tests whether a number's magnitude is at least `size`, or the number is NaN."""
    return negate(call(np.less, call(np.fabs, number), ir.Const(size, number.type)))
