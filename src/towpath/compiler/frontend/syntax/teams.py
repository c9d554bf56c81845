"""Lowers the methods of a team: range, scan, sum, min, max, scratch and private."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from towpath.compiler.frontend.frame import Frame
from towpath.compiler.frontend.reducers import UFUNCS, identity_of
from towpath.compiler.frontend.team_argument import FOLDS, METHODS, Method
from towpath.compiler.frontend.values.local_arrays import check_size, is_array
from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder, positions
from towpath.compiler.ir.types import BOOL, INT, ArrayType, Scalar, running_dtype, sum_dtype
from towpath.compiler.ir.values import Local, Mixed, Number, Row, Static, Unsupported, Value, describe, kind_of

from .expressions import Expressions
from .iterables import Iteration

_MOST_BYTES = 1 << 20  # A CPU thread keeps a team's arrays on its stack. A GPU has less, and says so itself.
_SCAN_FORM = "for k, total in team.scan(term for k in team.range(...))"


class _Total(NamedTuple):
    """A running total of the threads' terms."""

    result: Scalar
    total: ir.Var
    term: ir.Var
    combined: ir.Apply
    identity: ir.Expr


class TeamCalls:
    def __init__(
        self,
        frame: Frame,
        builder: Builder,
        expressions: Expressions,
        range_of: Callable[[ast.Call], Iteration],
    ) -> None:
        self._frame, self._builder, self._expressions, self._range_of = frame, builder, expressions, range_of
        self._locals = expressions.locals

    def is_loop(self, node: ast.expr) -> bool:
        return self._calls(node, "range") or self._calls(node, "scan")

    def _calls(self, node: ast.expr, method: str) -> bool:
        function = node.func if isinstance(node, ast.Call) else None
        named = isinstance(function, ast.Attribute) and function.attr == method
        return named and function is not None and self._expressions.value(function) == METHODS[method]

    def loop(self, call: ast.expr) -> AbstractContextManager[tuple[Value, list[ir.Statement]]]:
        """Makes the block's statements the body of a shared loop. Yields its item, and a list that gets the loop."""
        assert isinstance(call, ast.Call)
        return self._scan(call) if self._calls(call, "scan") else self._shared(call)

    @contextmanager
    def _shared(self, call: ast.Call) -> Iterator[tuple[Value, list[ir.Statement]]]:
        builder, frame = self._builder, self._frame
        if builder.in_team_loop:
            raise Unsupported("a team's loops cannot be nested. Use range for the inner one, or team.range((m, n)).")
        counter, before = builder.temporary(INT), frame.bound
        coordinates: list[tuple[ir.Var, ir.Expr]] = []
        start, stop, item, *_ = self._iteration(call, coordinates)
        made: list[ir.Statement] = []
        builder.in_team_loop, frame.team_variables = True, frozenset(before or ())
        builder.made_in_team_loop.clear()
        try:
            with builder.nested() as body:
                yield item(counter), made
        finally:
            builder.in_team_loop, frame.team_variables, frame.bound = False, frozenset(), before
        made.append(ir.For(counter, start, stop, tuple(body), shared=True, coordinates=tuple(coordinates)))

    def _iteration(self, call: ast.Call, coordinates: list[tuple[ir.Var, ir.Expr]]) -> Iteration:
        builder, zero = self._builder, arithmetic.integer(0)
        if len(call.args) != 1 or call.keywords:
            return self._range_of(call)
        given = self._expressions.value(call.args[0])
        sizes = [
            builder.hold_number(mixed.whole_number(builder, size, "a size of team.range"))
            for size in (given if isinstance(given, tuple) else (given,))
        ]
        count: ir.Expr = arithmetic.integer(1)
        for size in sizes:
            count = ir.Apply("multiply", (count, ir.Apply("maximum", (size, zero), INT)), INT)

        def item(counter: ir.Expr) -> Value:
            if not isinstance(given, tuple):
                return counter
            rest = counter
            for axis, size in reversed(list(enumerate(sizes))):
                coordinates.insert(0, (coordinate := builder.temporary(INT), size))
                builder.assign(coordinate, ir.Apply("fmod", (rest, size), INT) if axis else rest)
                rest = builder.hold_number(arithmetic.operator(np.floor_divide, rest, size)) if axis else rest
            return tuple(coordinate for coordinate, _ in coordinates)

        return Iteration(zero, builder.hold_number(count), item)

    def call(self, method: Method, node: ast.Call) -> Value:
        if method.name == "range":
            raise Unsupported("team.range is for a for loop, or for team.sum, team.min, team.max or team.scan.")
        if method.name == "scan":
            raise Unsupported(f"team.scan is for a for loop: {_SCAN_FORM}")
        return self._fold(method.name, node) if method.name in FOLDS else self._storage(method.name, node)

    def _generator(self, node: ast.Call, form: str, keywords: Collection[str] = ()) -> ast.GeneratorExp:
        terms = (
            node.args[0] if len(node.args) == 1 and all(keyword.arg in keywords for keyword in node.keywords) else None
        )
        if not (
            isinstance(terms, ast.GeneratorExp)
            and len(terms.generators) == 1
            and self._calls(terms.generators[0].iter, "range")
        ):
            raise Unsupported(f"the call is {form}, with an optional if.")
        return terms

    def _term(self, terms: ast.GeneratorExp, item: Value, skip: int) -> Value:
        """Lowers a generator's element, with a jump out of the block `skip` if one of its conditions is false."""
        (source,), frame = terms.generators, self._frame
        names = source.target.elts if isinstance(source.target, ast.Tuple) else [source.target]
        values = item if isinstance(source.target, ast.Tuple) else (item,)
        named = [name.id for name in names if isinstance(name, ast.Name)]
        if not (isinstance(values, tuple) and len(values) == len(named) == len(names)):
            raise Unsupported(f"{describe(kind_of(item))} cannot be assigned to '{ast.unparse(source.target)}'.")
        frame.of_generator = dict(zip(named, values, strict=True))
        try:
            for test in source.ifs:
                self._builder.emit(ir.If(arithmetic.negate(self._expressions.test(test)), (ir.Exit(skip),)))
            return self._expressions.value(terms.elt)
        finally:
            frame.of_generator = {}

    def _total(self, op: str, term: Number) -> _Total:
        common = mixed.common_type(term)
        if common.kind == "c" and op in ("min", "max"):
            raise Unsupported("complex numbers have no order. Use their abs() or .real.")
        grows = op in ("sum", "prod")
        result = Scalar(sum_dtype(common) if grows else common.dtype, common.weak)
        held = Scalar(running_dtype(result.dtype) if grows else result.dtype)
        total, other = self._builder.temporary(held), self._builder.temporary(held)
        combined = arithmetic.call(UFUNCS[op], total, other)
        assert isinstance(combined, ir.Apply)
        self._builder.emit(ir.Assign(other, mixed.as_term(self._builder, term, held)))
        return _Total(result, total, other, combined, arithmetic.cast(identity_of(op, held), held))

    def _fold(self, op: str, node: ast.Call) -> Value:
        terms = self._generator(node, f"team.{op}(term for k in team.range(...))")
        builder, skip = self._builder, self._builder.label()
        with self.loop(terms.generators[0].iter) as (item, made):
            with builder.nested() as body:
                term = self._term(terms, item, skip)
                if isinstance(term, Mixed) and term.is_array:
                    widened = functools.partial(self._locals.converted, dtype=mixed.common_type(term).dtype)
                    term = mixed.by_type(builder, widened, term)
                vector = self._locals.read(term) if is_array(term) else None
                numbers = vector.items if vector else [builder.any_number(term)]
                totals = [self._total(op, number) for number in numbers]
                builder.emit(*(ir.Assign(total.total, total.combined) for total in totals))
            builder.emit(ir.Block(skip, tuple(body)))
        (loop,) = made
        assert isinstance(loop, ir.For)
        builder.emit(*(ir.Assign(total.total, total.identity) for total in totals))
        builder.emit(replace(loop, gathers=tuple(total.combined for total in totals)))
        results = tuple(arithmetic.cast(total.total, total.result) for total in totals)
        result = Local(vector.shape, results) if vector else results[0]
        self._frame.typing.totals[node] = kind_of(result)
        return builder.hold(result)

    @contextmanager
    def _scan(self, node: ast.Call) -> Iterator[tuple[Value, list[ir.Statement]]]:
        terms = self._generator(node, _SCAN_FORM, ("op", "exclusive"))
        options = {keyword.arg: getattr(keyword.value, "value", None) for keyword in node.keywords}
        op, exclusive = options.get("op", "sum"), options.get("exclusive", False)
        if op not in ("prod", *FOLDS) or not isinstance(exclusive, bool):
            raise Unsupported(
                'team.scan takes op="sum", "prod", "min" or "max" and exclusive=True or False, as literals.'
            )
        builder, skip = self._builder, self._builder.label()
        with self.loop(terms.generators[0].iter) as (item, made):
            item, counts = builder.hold(item), builder.temporary(BOOL)
            with builder.nested() as head:
                total = self._total(op, builder.any_number(self._term(terms, item, skip)))
                builder.emit(ir.Assign(counts, ir.Const(True, BOOL)))
            so_far = builder.temporary(total.total.type)
            with builder.nested() as tail:
                self._frame.typing.totals[node] = total.result
                yield (item, arithmetic.cast(so_far, total.result)), made
            builder.statements[:0] = [ir.Assign(counts, ir.Const(False, BOOL)), ir.Assign(total.term, total.identity)]
            builder.emit(ir.Block(skip, tuple(head)), ir.Prefix(so_far, total.combined, exclusive))
            builder.emit(ir.If(counts, tuple(tail)))
        made.insert(0, ir.Assign(total.total, total.identity))

    def _storage(self, method: str, node: ast.Call) -> Value:
        given = dict(zip(("shape", "dtype"), node.args, strict=False)) | {
            keyword.arg: keyword.value for keyword in node.keywords
        }
        if (
            "shape" not in given
            or not set(given) <= {"shape", "dtype"}
            or len(given) != len(node.args) + len(node.keywords)
        ):
            raise Unsupported(f"the call is team.{method}(shape, dtype).")
        builder = self._builder
        if builder.in_team_loop:
            raise Unsupported(f"the whole team asks for team.{method}. Do so outside the loop over team.range.")
        shape = self._locals.known_shape(self._expressions.value(given["shape"]))
        dtype = self._locals.known_dtype(self._expressions.value(given["dtype"]) if "dtype" in given else Static(float))
        name = f"{method}{self._frame.state.number()}_{node.lineno}_{node.col_offset}"
        array = ir.Array(name, ArrayType(dtype, len(shape), True), "scratch", shape, label=f"team.{method}")
        if method == "scratch":
            builder.scratch.append(ir.Scratch(array, builder.scratch_bytes))
        else:
            array = self._private(replace(array, space="private", shape=check_size(shape)))
        if (size := builder.private_bytes + builder.scratch_bytes) > _MOST_BYTES:
            raise Unsupported(
                f"a team's scratch and private arrays would be {size:,} bytes, and the limit is {_MOST_BYTES:,}."
            )
        return Row.whole(array)

    def _private(self, array: ir.Array) -> ir.Array:
        builder = self._builder
        zero = arithmetic.cast(arithmetic.integer(0), Scalar(array.type.dtype))
        clearing = tuple(ir.Store(array, indexes, zero) for indexes in positions(array.shape))
        threads = arithmetic.integer(builder.team_size)
        builder.emit(ir.For(builder.temporary(INT), arithmetic.integer(0), threads, clearing, shared=True))
        builder.private_bytes += array.nbytes * builder.team_size
        return array
