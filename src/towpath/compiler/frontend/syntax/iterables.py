"""What a loop can run over: ranges, arrays, containers, and `enumerate`, `zip` and their kin."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.frontend.constants import whole
from towpath.compiler.frontend.frame import names_in
from towpath.compiler.frontend.inputs import numpy_equivalent
from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import integer
from towpath.compiler.ir.types import INT
from towpath.compiler.ir.values import Conflict, Static, Unsupported, Value, is_sequence, join, kind_of

from .expressions import Expressions

MOST_UNROLLED = 1024
ITERATORS = (range, enumerate, zip, reversed, np.ndindex, itertools.product)


class Iteration(NamedTuple):
    """A counter's bounds, and the item that each of its values stands for."""

    start: ir.Expr
    stop: ir.Expr
    item: Callable[[ir.Expr], Value]
    is_uneven: bool = False  # whether no one variable can hold its items, so that a loop must be unrolled
    factors: tuple[Iteration, ...] = ()  # if it is their product, which can run as nested loops

    def from_zero(self) -> Iteration:
        if self.start == integer(0):
            return self
        length = whole("range_length", self.start, self.stop, 1)
        return Iteration(integer(0), length, lambda counter: self.item(whole("add", self.start, counter)))


class Iterables:
    def __init__(self, expressions: Expressions) -> None:
        self._expressions, self._builder = expressions, expressions.builder
        self._constants = expressions.locals.constants

    def iterator(self, node: ast.expr) -> Any:
        """The one of `ITERATORS` that the node calls, or None."""
        name = node.func if isinstance(node, ast.Call) else None
        while isinstance(name, ast.Attribute):
            name = name.value
        if not (isinstance(node, ast.Call) and isinstance(name, ast.Name)):
            return None
        owner = self._expressions.value(name)
        if not (isinstance(owner, Static) and (name is node.func or isinstance(owner.value, type(np)))):
            return None
        callee = self._expressions.value(node.func)
        function = numpy_equivalent(callee.value) or callee.value if isinstance(callee, Static) else None
        return next((known for known in ITERATORS if known is function), None)

    def of(self, node: ast.expr, rebound: Collection[str] = ()) -> Iteration:
        """`rebound` are the names that the loop assigns."""
        iterator = self.iterator(node)
        if iterator is None or not isinstance(node, ast.Call):
            value = self._expressions.value(node)
            # The loop keeps the array that it began with.
            return self.of_value(value if names_in(node).isdisjoint(rebound) else self._builder.detached(value))
        if iterator is range:
            return self.range(node)
        options = {keyword.arg: keyword.value for keyword in node.keywords}
        if iterator is np.ndindex and not options:
            return self._indexes(self._expressions.items(node.args))
        if iterator is enumerate and len(node.args) == 2:
            options["start"] = node.args[1]
        sources = [
            source.from_zero()
            for arg in (node.args[:1] if iterator is enumerate else node.args)
            for source in self._arguments(arg, rebound)
        ]
        if iterator is enumerate and len(sources) == 1 and set(options) <= {"start"}:
            return self._enumerate(sources[0], self._bound(options["start"]) if options else integer(0))
        if iterator is reversed and len(sources) == 1 and not options:
            (source,), last = sources, self._builder.hold_number(whole("subtract", sources[0].stop, 1))
            return source._replace(item=lambda counter: source.item(whole("subtract", last, counter)), factors=())
        if iterator is zip and sources and set(options) <= {"strict"}:
            return self._zip(sources, self._expressions.test(options["strict"]) if options else integer(0))
        if iterator is itertools.product and set(options) <= {"repeat"}:
            (repeat,) = self._expressions.locals.known_shape(self._bound(options["repeat"]) if options else integer(1))
            return self._product(sources * repeat)
        raise Unsupported(f"{ast.unparse(node.func)} cannot be called like this.")

    def _arguments(self, node: ast.expr, rebound: Collection[str]) -> list[Iteration]:
        if isinstance(node, ast.Starred):
            return list(map(self.of_value, self._expressions.items([node])))
        return [self.of(node, rebound)]

    def of_value(self, value: Value) -> Iteration:
        expressions = self._expressions
        sequence = expressions.stored(expressions.containers.iterated(value))
        has_objects = isinstance(sequence, tuple) and all(isinstance(item, Static) for item in sequence)
        sequence = self._builder.hold(self._builder.read_scalars(sequence) if has_objects else sequence)
        kinds = list(map(kind_of, sequence)) if is_sequence(sequence) else None
        is_uneven = kinds is not None and (not kinds or isinstance(functools.reduce(join, kinds), Conflict))
        return Iteration(integer(0), expressions.length(sequence), functools.partial(self._item, sequence), is_uneven)

    def _item(self, sequence: Value, position: ir.Expr) -> Value:
        self._builder.note_read(sequence)
        return self._expressions.item(sequence, position)

    def range(self, source: ast.Call) -> Iteration:
        zero, one = integer(0), integer(1)
        given = (value for arg in source.args for value in self._expressions.items([arg]))
        bounds = [self._held(value, "a bound of range") for value in given]
        if source.keywords or not 1 <= len(bounds) <= 3:
            raise Unsupported("range takes one to three integers.")
        start, stop, step = [zero, *bounds, one] if len(bounds) == 1 else [*bounds, one][:3]
        if step == one:
            return Iteration(start, stop, lambda counter: counter)
        self._builder.fault_if(arithmetic.negate(step), ValueError, "range() arg 3 must not be zero")
        length = self._builder.hold_number(whole("range_length", start, stop, step))
        return Iteration(zero, length, lambda counter: whole("add", start, whole("multiply", counter, step)))

    def in_range(self, number: Value, node: ast.expr) -> ir.Expr | None:
        """`number in range(...)`. None if the node is no such range."""
        if not (isinstance(node, ast.Call) and self.iterator(node) is range):
            return None
        if len(node.args) > 2 or any(isinstance(arg, ast.Starred) for arg in node.args):
            raise Unsupported("'in' takes a range with no step in kernels. Test the remainder as well.")
        position, (start, stop, *_) = self._held(number, "what is looked for in a range"), self.range(node)
        tests = arithmetic.operator(np.less_equal, start, position), arithmetic.operator(np.less, position, stop)
        return arithmetic.operator(np.bitwise_and, *tests)

    def _bound(self, node: ast.expr) -> ir.Expr:
        return self._held(self._expressions.value(node), f"'{ast.unparse(node)}'")

    def _held(self, value: Value, purpose: str) -> ir.Expr:
        return self._builder.hold_number(mixed.whole_number(self._builder, value, purpose))

    def _enumerate(self, source: Iteration, first: ir.Expr) -> Iteration:
        return source._replace(item=lambda counter: (whole("add", first, counter), source.item(counter)), factors=())

    def _zip(self, sources: Sequence[Iteration], strict: ir.Expr) -> Iteration:
        builder, lengths = self._builder, [source.stop for source in sources]
        shortest, longest = (
            builder.hold_number(
                functools.reduce(functools.partial(whole, op), [whole("maximum", n, 0) for n in lengths])
            )
            for op in ("minimum", "maximum")
        )
        is_strict = not isinstance(strict, ir.Const) or bool(strict.value)

        def item(counter: ir.Expr) -> Value:
            if is_strict:
                is_beyond = arithmetic.call(np.greater_equal, counter, shortest)
                builder.fault_if(is_beyond, ValueError, "the arguments of a strict zip have different lengths.")
                counter = whole("minimum", counter, whole("maximum", whole("subtract", shortest, 1), 0))
            return tuple(source.item(counter) for source in sources)

        stop = (
            longest
            if isinstance(strict, ir.Const)
            else builder.hold_number(arithmetic.select(strict, longest, shortest, INT))
        )
        return Iteration(integer(0), stop if is_strict else shortest, item, any(source.is_uneven for source in sources))

    def _indexes(self, args: Sequence[Value]) -> Iteration:
        shape = args[0] if len(args) == 1 and is_sequence(args[0]) else args
        sizes = [self._held(size, "a size of np.ndindex") for size in shape]
        for size in sizes:
            is_negative = arithmetic.call(np.less, size, integer(0))
            self._builder.fault_if(is_negative, ValueError, "np.ndindex is given the negative size {index}.", size)
        return self._product([Iteration(integer(0), size, lambda counter: counter) for size in sizes])

    def _product(self, factors: Sequence[Iteration]) -> Iteration:
        sizes = [self._builder.hold_number(whole("maximum", factor.stop, 0)) for factor in factors]
        count = functools.reduce(functools.partial(whole, "multiply"), sizes, whole("cast", 1))

        def item(counter: ir.Expr) -> Value:
            positions: list[ir.Expr] = []
            for size in reversed(sizes):
                positions.insert(0, self._builder.hold_number(whole("remainder", counter, size)))
                counter = self._builder.hold_number(whole("floor_divide", counter, size))
            return tuple(factor.item(position) for factor, position in zip(factors, positions, strict=True))

        is_uneven = any(factor.is_uneven for factor in factors)
        return Iteration(integer(0), self._builder.hold_number(count), item, is_uneven, tuple(factors))

    def counters(self, iteration: Iteration, what: str) -> list[ir.Expr]:
        """Each value of the counter, for writing the loop out. `what` names the construct that needs this."""
        iteration_length = whole("range_length", iteration.start, iteration.stop, 1)
        if not self._constants.are_known(iteration.start, iteration_length):
            raise Unsupported(
                f"the length of {what} must be known at the launch, and this one's varies.\n"
                "Work it out from literals, integer arguments and shapes, or use a for loop and an array."
            )
        first, count = map(self._constants.value, (iteration.start, iteration_length))
        if count > MOST_UNROLLED:
            raise Unsupported(f"{what} has at most {MOST_UNROLLED:,} items in kernels, and this has {count:,}.")
        return [integer(first + at) for at in range(count)]
