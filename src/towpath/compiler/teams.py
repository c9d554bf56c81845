"""Lowers what a kernel asks of its team."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from . import arithmetic, ir
from .builder import Builder
from .frame import Frame
from .inputs import Inputs
from .reducers import UFUNCS, identity_of
from .types import C_NAMES, INT, SUPPORTED, ArrayType, Scalar, sum_dtype
from .values import Row, Static, Unsupported, Value

if TYPE_CHECKING:
    from .expressions import Expressions

FOLDS = ("sum", "min", "max")
_MOST_SCRATCH_BYTES = 1 << 20  # A CPU thread keeps it on its stack. A GPU has less, and says so itself.
_ON_CONSTANTS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: a // b if b else 0,
    "left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "cast": int,
}


class Method(NamedTuple):
    name: str


_METHODS = {name: Static(Method(name)) for name in ("range", "scratch", *FOLDS)}
RANGE = _METHODS["range"]


class Team(NamedTuple):
    """The kernel's first argument."""

    place: Value
    size: int

    def attribute(self, name: str) -> Value:
        known: dict[str, Value] = {"index": self.place, "size": arithmetic.integer(self.size), **_METHODS}
        if name not in known:
            raise Unsupported(f"a team has no '{name}'. It has {', '.join(known)}.")
        return known[name]


Iteration = tuple[ir.Expr, ir.Expr, Callable[[], Value]]  # a counter's bounds, and the item that it stands for


class TeamCalls:
    def __init__(
        self,
        frame: Frame,
        builder: Builder,
        inputs: Inputs,
        expressions: Expressions,
        assign: Callable[[ast.expr, Value], None],
        range_of: Callable[[ast.Call, ir.Var], Iteration],
    ) -> None:
        self._frame, self._builder, self._inputs, self._expressions = frame, builder, inputs, expressions
        self._assign, self._range_of = assign, range_of

    def is_range(self, node: ast.expr) -> bool:
        is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "range"
        return is_method and isinstance(node, ast.Call) and self._expressions.value(node.func) == RANGE

    @contextmanager
    def loop(self, target: ast.expr, call: ast.expr) -> Iterator[list[ir.For]]:
        """Makes what the block emits the body of a shared loop, which the list holds afterwards."""
        builder, frame = self._builder, self._frame
        assert isinstance(call, ast.Call)
        if builder.in_team_loop:
            raise Unsupported("a team's loops cannot be nested. Use range for the inner one, or team.range((m, n)).")
        counter, before = builder.temporary(INT), frame.bound
        start, stop, item = self._iteration(call, counter)
        made: list[ir.For] = []
        builder.in_team_loop, frame.held_by_team = True, before or frozenset()
        try:
            with builder.nested() as body:
                self._assign(target, item())
                yield made
        finally:
            builder.in_team_loop, frame.held_by_team, frame.bound = False, frozenset(), before
        made.append(ir.For(counter, start, stop, tuple(body), shared=True))

    def _iteration(self, call: ast.Call, counter: ir.Var) -> Iteration:
        zero = arithmetic.integer(0)
        if len(call.args) != 1 or call.keywords:
            return self._range_of(call, counter)
        given = self._expressions.value(call.args[0])
        sizes = [
            self._builder.hold_number(arithmetic.cast(self._builder.whole_number(each, "a size of team.range"), INT))
            for each in (given if isinstance(given, tuple) else (given,))
        ]
        count: ir.Expr = arithmetic.integer(1)
        for size in sizes:
            count = ir.Apply("multiply", (count, ir.Apply("maximum", (size, zero), INT)), INT)

        def item() -> Value:
            rest: ir.Expr = counter
            coordinates: list[ir.Expr] = []
            for size in reversed(sizes[1:]):
                coordinates.insert(0, self._builder.hold_number(ir.Apply("fmod", (rest, size), INT)))
                rest = self._builder.hold_number(arithmetic.operator(np.floor_divide, rest, size))
            return (rest, *coordinates) if isinstance(given, tuple) else rest

        return zero, self._builder.hold_number(count), item

    def call(self, method: Method, node: ast.Call) -> Value:
        if method.name == "range":
            raise Unsupported("team.range is for a for loop, or for team.sum, team.min or team.max.")
        return self._scratch(node) if method.name == "scratch" else self._fold(method.name, node)

    def _fold(self, op: str, node: ast.Call) -> Value:
        terms = node.args[0] if len(node.args) == 1 and not node.keywords else None
        if not (
            isinstance(terms, ast.GeneratorExp)
            and len(terms.generators) == 1
            and self.is_range(terms.generators[0].iter)
        ):
            raise Unsupported(f"the call is team.{op}(term for k in team.range(...)), with an optional if.")
        builder, (source,), skip = self._builder, terms.generators, self._builder.label()
        with self.loop(source.target, source.iter) as made:
            with builder.nested() as body:
                for test in source.ifs:
                    builder.emit(ir.If(arithmetic.negate(self._expressions.test(test)), (ir.Exit(skip),)))
                term = self._expressions.number(terms.elt)
                if term.type.kind == "c" and op != "sum":
                    raise Unsupported("complex numbers have no order. Use their abs() or .real.")
                result = Scalar(sum_dtype(term.type) if op == "sum" else term.type.dtype, term.type.weak)
                # One thread may add all the terms in turn, which single precision cannot bear.
                widened = op == "sum" and result.kind in "fc"
                held = Scalar(np.promote_types(result.dtype, np.float64) if widened else result.dtype)
                total, other = builder.temporary(held), builder.temporary(held)
                combined = arithmetic.call(UFUNCS[op], total, other)
                assert isinstance(combined, ir.Apply)
                builder.emit(ir.Assign(other, arithmetic.cast(term, held)), ir.Assign(total, combined))
            builder.emit(ir.Block(skip, tuple(body)))
        (loop,) = made
        builder.emit(ir.Assign(total, arithmetic.cast(identity_of(op, held), held)), replace(loop, gathers=combined))
        self._frame.write(node, arithmetic.cast(total, result))
        return self._frame.read(node)

    def _scratch(self, node: ast.Call) -> Value:
        given = dict(zip(("shape", "dtype"), node.args, strict=False)) | {
            each.arg: each.value for each in node.keywords
        }
        if (
            "shape" not in given
            or not set(given) <= {"shape", "dtype"}
            or len(given) != len(node.args) + len(node.keywords)
        ):
            raise Unsupported("the call is team.scratch(shape, dtype).")
        if self._builder.in_team_loop:
            raise Unsupported("scratch belongs to the whole team. Ask for it outside the loop over team.range.")
        sizes = self._expressions.value(given["shape"])
        shape = tuple(
            self._constant(self._builder.whole_number(each, "a size of scratch"))
            for each in (sizes if isinstance(sizes, tuple) else (sizes,))
        )
        kind = self._expressions.value(given["dtype"]) if "dtype" in given else Static(float)
        if not (
            isinstance(kind, Static) and isinstance(kind.value, type | np.dtype) and np.dtype(kind.value) in C_NAMES
        ):
            raise Unsupported(f"scratch needs a dtype such as np.float32 or x.dtype. It holds {SUPPORTED}.")
        if min(shape, default=0) < 0:
            raise Unsupported(f"{shape} is not a shape.")
        known: Sequence[ir.Scratch] = self._builder.scratch
        array = ir.Array(
            f"scratch{self._frame.typing.number}_{node.lineno}_{node.col_offset}",
            ArrayType(np.dtype(kind.value), len(shape), True),
        )
        self._builder.scratch.append(scratch := ir.Scratch(array, shape, known[-1].end if known else 0))
        if scratch.end > _MOST_SCRATCH_BYTES:
            raise Unsupported(
                f"a team's scratch would be {scratch.end:,} bytes, and the limit is {_MOST_SCRATCH_BYTES:,}."
            )
        return Row(array)

    def _constant(self, expr: ir.Expr) -> int:
        if isinstance(expr, ir.Const):
            return int(expr.value)
        if isinstance(expr, ir.Apply) and expr.op in _ON_CONSTANTS and all(each.type.is_integer for each in expr.args):
            return _ON_CONSTANTS[expr.op](*map(self._constant, expr.args))
        if isinstance(expr, ir.Var):
            if definition := self._builder.definitions.get(expr):
                self._builder.taken_as_constant.add(expr)
                return self._constant(definition.value)
            if (value := self._inputs.freeze(expr)) is not None:
                return value
        raise Unsupported(VARYING_SCRATCH)


VARYING_SCRATCH = (
    "the shape of scratch must be known at the launch.\n"
    "Work it out from literals, integer arguments, globals and team.size, and assign its variables once."
)
