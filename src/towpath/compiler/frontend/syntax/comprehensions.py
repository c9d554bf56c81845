"""Lowers list comprehensions, which are written out, and `sum`, `min`, `max`, `any` and `all`, which are loops."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.frontend.frame import Comprehension, Frame
from towpath.compiler.frontend.values.local_arrays import is_array
from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import BOOL
from towpath.compiler.ir.values import NONE, Local, Row, Unsupported, Value, is_sequence

from .assignments import Assignments
from .expressions import Expressions
from .iterables import Iterables, Iteration
from .loops import Loops

FOLDS = (sum, math.prod, min, max, any, all)
_OPTIONS = {sum: {"start"}, math.prod: {"start"}, min: {"key", "default"}, max: {"key", "default"}}
_NO_NAMES = ast.GeneratorExp(ast.Constant(None), [])  # the scope of a fold over anything but a generator
_RESULT, _KEY = "the result so far", "its key"

Visit = Callable[[Value], None]


class Scope(NamedTuple):
    """A frame, and what lowers code in it."""

    frame: Frame
    expressions: Expressions
    assignments: Assignments
    iterables: Iterables
    loops: Loops


class Comprehensions:
    def __init__(self, outer: Scope, enter: Callable[[ast.AST], Scope]) -> None:
        """`enter` makes the scope of a comprehension, whose variables are its own."""
        self._outer, self._enter, self._state = outer, enter, outer.frame.state
        self._builder, self._locals = outer.expressions.builder, outer.expressions.locals

    def written_out(self, node: ast.expr) -> Value:
        """The tuple of the items of a comprehension, a generator or an iterator. Of anything else, its value."""
        builder, items = self._builder, list[Value]()

        def keep(item: Value) -> None:
            items.append(builder.hold(builder.detached(builder.read_scalars(item))))

        if isinstance(node, Comprehension):
            with self._state.within(node):
                scope = self._enter(node)
                self._write_out(scope, node.generators, lambda: keep(scope.expressions.value(node.elt)))
        elif self._outer.iterables.iterator(node):
            iteration = self._outer.iterables.of(node)
            for counter in self._outer.iterables.counters(iteration, f"'{ast.unparse(node)}'"):
                keep(iteration.item(counter))
        else:
            return self._outer.expressions.containers.iterated(self._outer.expressions.value(node))
        return tuple(items)

    def _write_out(self, scope: Scope, clauses: Sequence[ast.comprehension], take: Callable[[], None]) -> None:
        if not clauses:
            return take()
        iteration = scope.iterables.of(clauses[0].iter)
        for at, counter in enumerate(scope.iterables.counters(iteration, "a comprehension")):
            with self._state.within(clauses[0], at):
                scope.assignments.assign(clauses[0].target, iteration.item(counter), keeps_literals=True)
                if all(self._holds(scope.expressions.test(test)) for test in clauses[0].ifs):
                    self._write_out(scope, clauses[1:], take)

    def _holds(self, test: ir.Expr) -> bool:
        if not self._locals.constants.are_known(test):
            raise Unsupported(
                "the 'if' of this comprehension depends on the data, so the list's length would vary.\n"
                "Use a for loop, or give the comprehension directly to sum, min, max, any or all."
            )
        return bool(self._locals.constants.value(test))

    def fold(self, function: Any, node: ast.Call, keywords: Callable[[], dict[str, Value]]) -> Value:
        """A call of one of `FOLDS`. `keywords` evaluates its keywords, which Python does after its other arguments."""
        args, outer = node.args, self._outer.expressions
        has_start = function is sum and len(args) == 2 and not isinstance(args[1], ast.Starred)
        args = args[:1] if has_start else args
        is_extreme, is_spread = (
            function in (min, max),
            len(args) > 1 or any(isinstance(arg, ast.Starred) for arg in args),
        )
        names = {keyword.arg for keyword in node.keywords if keyword.arg}
        if not args or (is_spread and not is_extreme) or not names <= _OPTIONS.get(function, set()):
            raise Unsupported(f"{function.__name__} cannot be called like this.")
        source: ast.expr | Value = args[0]
        if is_spread:
            source = items[0] if len(items := outer.items(args)) == 1 else tuple(items)
        elif not (isinstance(source, Comprehension) or self._outer.iterables.iterator(args[0])):
            source = outer.containers.iterated(outer.value(args[0]))
        options = ({"start": outer.value(node.args[1])} if has_start else {}) | keywords()
        start = options.get("start", arithmetic.integer(function is not sum))
        if not isinstance(source, ast.AST) and not (isinstance(source, Row) and not self._locals.is_small(source)):
            if not is_sequence(source := self._locals.unpacked(source)):
                raise Unsupported("a generator, an array, a list or a tuple is needed here.")
            if function in (sum, math.prod):
                return functools.reduce(functools.partial(self._step, outer, function, node), source, start)
            if is_extreme and source and not options and not any(isinstance(item, tuple) for item in source):
                return self.extreme_of(function, source)
        with self._state.within(node):
            scope = self._enter(source if isinstance(source, Comprehension) else _NO_NAMES)
            each = functools.partial(self._each, scope, node, source)
            if is_extreme:
                return self._best(scope, function, node, options, each)
            if function in (any, all):
                return self._search(scope, function is any, not isinstance(source, ast.ListComp), each)
            return self._total(scope, function, node, start, each)

    def _total(self, scope: Scope, function: Any, node: ast.AST, start: Value, each: Callable[[Visit], None]) -> Value:
        """No variable holds first a number and then an array, so a total of arrays starts as an array."""
        frame, neutrals, key = scope.frame, self._state.findings.array_terms, self._state.path
        step = functools.partial(self._step, scope.expressions, function, node)
        had_neutral, start = key in neutrals, self._builder.read_scalars(start)

        def visit(term: Value) -> None:
            total = frame.read(_RESULT)
            if isinstance(term, Row | Local) and is_array(term) and not (had_neutral or is_array(total)):
                like = self._locals.read(term)
                neutral = arithmetic.cast(arithmetic.integer(function is not sum), like.type)
                neutrals[key], self._state.settled = Local(like.shape, (neutral,) * len(like.items)), False
            else:
                frame.write(_RESULT, step(total, term))

        frame.write(_RESULT, step(start, neutrals[key]) if had_neutral else start)
        each(visit)
        return step(start, neutrals[key]) if key in neutrals and not had_neutral else frame.read(_RESULT)

    def _step(self, expressions: Expressions, function: Any, node: ast.AST, total: Value, term: Value) -> Value:
        op = ast.Add() if function is sum else ast.Mult()
        return self._builder.hold(expressions.binary(node, op, *map(self._builder.read_scalars, (total, term))))

    def extreme_of(self, function: Any, numbers: Sequence[Value]) -> Value:
        """Python's `min` or `max`."""
        builder, beats = self._builder, np.less if function is min else np.greater
        best, *rivals = map(builder.any_number, numbers)
        for rival in rivals:
            best = builder.any_number(builder.shortened(mixed.extreme(builder, beats, best, rival)))
        return best

    def _best(
        self, scope: Scope, function: Any, node: ast.AST, options: Mapping[str, Value], each: Callable[[Visit], None]
    ) -> Value:
        builder, frame, key = self._builder, scope.frame, options.get("key", NONE)
        names = (_RESULT,) if key == NONE else (_RESULT, _KEY)

        def visit(term: Value) -> None:
            term = builder.hold(builder.detached(builder.read_scalars(term)))
            rank = term if key == NONE else scope.expressions.invoke(node, key, [term], {})
            if is_array(rank) or isinstance(rank, tuple):
                raise Unsupported(f"{function.__name__} compares only numbers in kernels. Give it a key=.")
            rank, has_rival = builder.hold(builder.any_number(rank)), frame.is_set(_RESULT)

            def take() -> None:
                for name, value in zip(names, (term, rank), strict=False):
                    frame.write(name, value)

            def compare() -> None:
                if key == NONE:
                    return frame.write(_RESULT, self.extreme_of(function, (frame.if_set(_RESULT), rank)))
                wins = self._locals.operate(np.less if function is min else np.greater, rank, frame.if_set(_KEY))
                frame.branch(mixed.truth(builder, wins), take, lambda: None)

            frame.branch(has_rival, compare, take)

        for name in names:
            frame.unset(name)
        each(visit)
        if "default" in options:
            frame.branch(frame.is_set(_RESULT), lambda: None, lambda: frame.write(_RESULT, options["default"]))
        else:
            problem = f"{function.__name__}() is given no items.\nPass default=."
            if (is_set := frame.is_set(_RESULT)) == ir.Const(False, BOOL):
                raise Unsupported(problem)
            builder.fault_if(arithmetic.negate(is_set), ValueError, problem)
        return frame.if_set(_RESULT)

    def _search(self, scope: Scope, wanted: bool, stops: bool, each: Callable[[Visit], None]) -> Value:
        """`any` looks for a true item and `all` for a false one."""
        builder, done, result = self._builder, self._builder.label(), self._builder.temporary(BOOL)

        def visit(term: Value) -> None:
            holds = scope.expressions.truth(term)
            found: ir.Body = (ir.Assign(result, ir.Const(wanted, BOOL)), *([ir.Exit(done)] if stops else []))
            builder.emit(ir.If(holds if wanted else arithmetic.negate(holds), found))
            builder.definitions[result] = None

        builder.emit(ir.Assign(result, ir.Const(not wanted, BOOL)))
        with builder.nested() as body:
            each(visit)
        builder.emit(ir.Block(done, tuple(body)))
        return result

    def _each(self, scope: Scope, node: ast.AST, source: ast.expr | Value, visit: Visit) -> None:
        """Emits a loop that visits each item."""
        if isinstance(source, Comprehension):
            return self._nest(scope, source.generators, lambda: visit(scope.expressions.value(source.elt)))
        iteration = scope.iterables.of(source) if isinstance(source, ast.AST) else scope.iterables.of_value(source)
        self._loop(scope, node, iteration, visit, lambda: None)

    def _nest(self, scope: Scope, clauses: Sequence[ast.comprehension], take: Callable[[], None]) -> None:
        if not clauses:
            return take()

        def body() -> None:
            for condition in clauses[0].ifs:
                if (test := scope.expressions.test(condition)) == ir.Const(False, BOOL):
                    return
                scope.loops.continue_unless(test)
            self._nest(scope, clauses[1:], take)

        assign = functools.partial(scope.assignments.assign, clauses[0].target)
        self._loop(scope, clauses[0], scope.iterables.of(clauses[0].iter), assign, body)

    def _loop(self, scope: Scope, node: ast.AST, iteration: Iteration, take: Visit, body: Callable[[], None]) -> None:
        counters = scope.iterables.counters(iteration, "a loop over unlike items") if iteration.is_uneven else None
        scope.loops.over(node, iteration, counters, take, body, lambda: None)
