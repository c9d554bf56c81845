"""Lowers a function's statements to IR. Calls to other Python functions are inlined."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import INT
from towpath.compiler.ir.values import (
    NONE,
    Kinds,
    MixedKind,
    Row,
    Static,
    TupleKind,
    Typing,
    Unsupported,
    Value,
    describe,
    join,
    kind_of,
    meet,
)
from towpath.errors import CompileError

from .calls import Calls
from .expressions import Expressions, unsupported
from .frame import Frame, assigned_names
from .inputs import Inputs, Path
from .local_arrays import is_array
from .source import source_of
from .teams import Iteration, TeamCalls


@dataclass
class Pass:
    """One lowering of a kernel with all that it calls.

    The types at the top of a loop depend on its body, so a kernel is lowered again until they have settled.
    """

    builder: Builder
    inputs: Inputs
    typings: list[Typing]
    active: list[object] = field(default_factory=list)  # the code objects being inlined
    settled: bool = True


@dataclass
class _Loop:
    break_label: int
    continue_label: int
    bound_at_breaks: list[Kinds | None] = field(default_factory=list)
    bound_at_continues: list[Kinds | None] = field(default_factory=list)


class Call:
    """One inlined call."""

    def __init__(self, state: Pass, function: Static, typing: Typing) -> None:
        self._state = state
        self._builder = state.builder
        self._frame = Frame(function, source_of(function.value), typing, state.builder)
        self._expressions = Expressions(self._frame, state.builder, state.inputs)
        self._locals = self._expressions.locals
        self._team = TeamCalls(self._frame, state.builder, self._expressions, self._range)
        calls = Calls(state.builder, state.inputs, self._expressions, self._team, self._inline)
        self._expressions.call = calls.lower
        self._loops: list[_Loop] = []

    def lower(self, args: list[Value], keywords: dict[str, Value]) -> Value:
        frame, node = self._frame, self._frame.source.node
        if frame.function.value.__code__ in self._state.active:
            raise Unsupported("recursion is not supported in kernels. Use a loop.")
        arguments = self._match(args, keywords)
        self._state.active.append(frame.function.value.__code__)
        with self._expressions.at(node):
            for name, value in arguments.items():
                if isinstance(value, Row) and value.ndim == 0:
                    frame.zero_d_parameters.add(name)
                value = self._builder.read_scalars(value) if name in frame.reassigned else value
                frame.write(name, value, by_reference=name not in frame.rebound)
            body = self._body(node.body)
            if inspect.isgeneratorfunction(frame.function.value):
                raise Unsupported("a generator is not supported in kernels. Use a for loop.")
            if frame.bound is not None and frame.result.kind not in (None, NONE):
                raise Unsupported("some paths return a value and some do not. Return one on every path.")
        self._builder.emit(ir.Block(frame.return_label, body))
        self._state.active.pop()
        return frame.result.value if frame.result.kind else NONE

    def _match(self, args: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
        """The value of each parameter, defaults included."""
        function = self._frame.function
        signature = inspect.signature(function.value, follow_wrapped=False)
        try:
            given: dict[str, Value] = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise Unsupported(f"{self._frame.source.name}{signature}: {error}.") from None
        for at, (name, parameter) in enumerate(signature.parameters.items()):
            if parameter.kind is parameter.VAR_KEYWORD:
                raise Unsupported(f"{self._frame.source.name} takes **{name}, which kernels do not support.")
            if parameter.kind is parameter.VAR_POSITIONAL:
                given.setdefault(name, ())
            elif name not in given:
                is_keyword = parameter.kind is parameter.KEYWORD_ONLY
                defaults = Path(str(function.input)).attribute("__kwdefaults__" if is_keyword else "__defaults__")
                key = name if is_keyword else at - function.value.__code__.co_argcount
                given[name] = self._state.inputs.bind(defaults.item(key), name)
                self._frame.typing.outside[name] = given[name]
        return given

    def _inline(self, node: ast.Call, callee: Static, args: list[Value], keywords: dict[str, Value]) -> Value:
        calls, typings = self._frame.typing.calls, self._state.typings
        if node not in calls:
            calls[node] = Typing(len(typings))
            typings.append(calls[node])
        try:
            return Call(self._state, callee, calls[node]).lower(args, keywords)
        except CompileError as error:
            raise CompileError(f"{error}\nCalled from:\n{self._frame.source.where(node)}") from None

    def _body(self, nodes: list[ast.stmt]) -> ir.Body:
        with self._builder.nested() as body:
            for node in nodes:
                if self._frame.bound is None:
                    break
                with self._expressions.at(node):
                    lower: Callable[[ast.stmt], None] | None = getattr(self, f"_{type(node).__name__}", None)
                    if lower is None:
                        raise unsupported(node)
                    lower(node)
        return tuple(body)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self._expressions.value(node.value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self._builder.detached(self._builder.read_scalars(self._expressions.value(node.value)))
        if len(node.targets) > 1:
            value = self._builder.sharing(self._builder.hold(value))
        elif isinstance(value, tuple):
            value = self._builder.hold(value)
        for target in node.targets:
            self._assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self._Assign(ast.Assign([node.target], node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target, expressions = node.target, self._expressions
        if isinstance(target, ast.Name) and target.id in self._frame.zero_d_parameters:
            raise Unsupported(f"'{target.id}' is a 0-d array. To change it, assign to {target.id}[()].")

        def in_place(old: Row, other: Value) -> Value:
            new = expressions.operate(node.op, old, other)
            self._locals.update(expressions.writable(old, ast.unparse(target)), new)
            return NONE

        def update(place: Value) -> Value:
            old, other = self._builder.read_scalars(place), expressions.value(node.value)
            if is_array(old):
                return mixed.by_type(self._builder, in_place, old, other)
            new = expressions.operate(node.op, old, other)
            if isinstance(target, ast.Name):
                self._assign(target, new)
            elif isinstance(place, Row):
                self._locals.store(place, new)
            return NONE

        if isinstance(target, ast.Name):
            update(expressions.value(target))
        else:
            self._at_place(target, update)

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._frame.write(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            items = self._locals.unpacked(value)
            if not isinstance(items, tuple) or len(items) != len(target.elts):
                found = f"an array of {len(items)}" if items is not value and isinstance(items, tuple) else None
                raise Unsupported(
                    f"{found or describe(kind_of(value))} cannot be unpacked into {len(target.elts)} names."
                )
            for element, item in zip(target.elts, items, strict=True):
                self._assign(element, item)
        else:
            self._at_place(target, self._store, self._builder.read_scalars(value))

    def _store(self, place: Row, value: Value) -> Value:
        self._locals.store(place, value)
        return NONE

    def _at_place(self, target: ast.expr, change: Callable[..., Value], *operands: Value) -> None:
        """Calls `change(view, *operands)`, where `view` is the element or subarray that `target` names."""
        expressions = self._expressions

        def on_owner(owner: Value, *others: Value) -> Value:
            if not (isinstance(target, ast.Subscript) and isinstance(owner, Row)):
                raise Unsupported("a kernel can assign only to its variables and to array elements.")
            return change(expressions.element(expressions.writable(owner, ast.unparse(target.value)), target), *others)

        owner = expressions.value(target.value) if isinstance(target, ast.Subscript) else NONE
        expressions.on_arrays(on_owner, owner, *operands)

    def _Assert(self, node: ast.Assert) -> None:
        message = node.msg.value if isinstance(node.msg, ast.Constant) else None
        if node.msg is not None and not isinstance(message, str):
            raise Unsupported("the message of an assert in a kernel must be a plain string.")
        problem = str(message or "an assertion failed in a kernel").replace("{", "{{").replace("}", "}}")
        site = self._builder.site(ir.Site(AssertionError, problem, self._frame.source.where(node)))
        self._builder.emit(ir.If(arithmetic.negate(self._expressions.test(node.test)), (ir.Fault(site),)))

    def _Return(self, node: ast.Return) -> None:
        self._frame.result.give(NONE if node.value is None else self._expressions.value(node.value))
        self._leave(self._frame.return_label)

    def _Break(self, node: ast.Break) -> None:
        self._loops[-1].bound_at_breaks.append(self._frame.bound)
        self._leave(self._loops[-1].break_label)

    def _Continue(self, node: ast.Continue) -> None:
        self._loops[-1].bound_at_continues.append(self._frame.bound)
        self._leave(self._loops[-1].continue_label)

    def _leave(self, label: int) -> None:
        self._builder.emit(ir.Exit(label))
        self._frame.bound = None

    def _If(self, node: ast.If) -> None:
        frame = self._frame
        test = self._expressions.test(node.test)
        if isinstance(test, ir.Const):
            self._builder.emit(*self._body(node.body if test.value else node.orelse))
            return
        before = frame.bound
        body = self._body(node.body)
        after_body, frame.bound = frame.bound, before
        orelse = self._body(node.orelse)
        frame.bound = meet(after_body, frame.bound)
        self._builder.emit(ir.If(test, body, orelse))

    def _While(self, node: ast.While) -> None:
        finished = self._builder.label()
        bound_at_ends: list[Kinds | None] = []

        def head() -> None:
            stops = arithmetic.negate(self._expressions.test(node.test))
            self._builder.emit(ir.If(stops, (ir.Exit(finished),)))
            if not isinstance(stops, ir.Const) or stops.value:
                bound_at_ends.append(self._frame.bound)

        with self._loop(node, finished) as loop:
            if node in self._frame.typing.peeled:
                self._builder.emit(*self._lower_iteration(node, loop, head))
            self._builder.emit(ir.Forever(self._lower_loop_body(node, loop, head)))
            self._frame.bound = meet(*bound_at_ends)

    def _For(self, node: ast.For) -> None:
        if self._team.is_loop(node.iter):
            self._shared_loop(node)
            return
        builder, frame, finished = self._builder, self._frame, self._builder.label()
        counter = builder.temporary(INT)
        start, stop, item = self._loop_range(node)
        is_empty = arithmetic.operator(np.greater_equal, start, stop)
        # A loop that is sure to run leaves its variables as its body does.
        bound_at_ends = [None if isinstance(is_empty, ir.Const) and not is_empty.value else frame.bound]
        with self._loop(node, finished) as loop:
            if node in frame.typing.peeled:
                builder.emit(ir.If(is_empty, (ir.Exit(finished),)))
                builder.emit(*self._lower_iteration(node, loop, lambda: self._assign(node.target, item(start))))
                bound_at_ends.append(frame.bound)
                start = _successor(start)
            body = self._lower_loop_body(node, loop, lambda: self._assign(node.target, item(counter)))
            builder.emit(ir.For(counter, start, stop, body))
            frame.bound = meet(*bound_at_ends, frame.bound)

    def _shared_loop(self, node: ast.For) -> None:
        loop = _Loop(self._builder.label(), self._builder.label())
        with self._team.loop(node.iter) as (item, made):
            self._assign(node.target, item)
            self._loops.append(loop)
            body = self._body(node.body)
            self._loops.pop()
            self._builder.emit(ir.Block(loop.continue_label, body))
        if node.orelse or any(
            statement in (ir.Exit(loop.break_label), ir.Exit(self._frame.return_label)) for statement in ir.walk(body)
        ):
            raise Unsupported(
                "the threads share a loop over team.range, so it can have no break, return or else. Use continue."
            )
        self._builder.emit(*made)

    @contextmanager
    def _loop(self, node: ast.For | ast.While, finished: int) -> Iterator[_Loop]:
        """Wraps the loop that the block emits with its `break` target and `else` clause. `finished` labels its end."""
        loop = _Loop(self._builder.label(), self._builder.label())
        self._loops.append(loop)
        with self._builder.nested() as rounds:
            yield loop
        self._loops.pop()
        if ir.Exit(finished) in ir.walk(tuple(rounds)):
            rounds = [ir.Block(finished, tuple(rounds))]
        self._builder.emit(ir.Block(loop.break_label, (*rounds, *self._body(node.orelse))))
        self._frame.bound = meet(self._frame.bound, *loop.bound_at_breaks)

    def _lower_iteration(self, node: ast.For | ast.While, loop: _Loop, head: Callable[[], None]) -> ir.Body:
        """Lowers one iteration of a loop, and leaves the names' types as the next iteration finds them."""
        loop.bound_at_continues.clear()
        with self._builder.nested() as body:
            head()
            self._builder.emit(ir.Block(loop.continue_label, self._body(node.body)))
        self._frame.bound = meet(self._frame.bound, *loop.bound_at_continues)
        return tuple(body)

    def _lower_loop_body(self, node: ast.For | ast.While, loop: _Loop, head: Callable[[], None]) -> ir.Body:
        """Lowers a loop's body for the types on entry and those from earlier iterations. May ask for another pass."""
        frame, typing, splits = self._frame, self._frame.typing, self._builder.splits
        if frame.bound is None:
            return ()
        carried = typing.carried.setdefault((node, node in typing.peeled), {})
        frame.bound = before = {name: join(kind, carried.get(name, kind)) for name, kind in frame.bound.items()}
        body = self._lower_iteration(node, loop, head)
        after = {name: (frame.bound or before)[name] for name in before}
        if grown := {name: kind for name, kind in after.items() if join(before[name], kind) != before[name]}:
            carried |= {name: join(carried.get(name, kind), kind) for name, kind in grown.items()}
            self._state.settled = False
        elif self._builder.splits > splits and node not in typing.peeled and _is_worth_peeling(body, before, after):
            typing.peeled.add(node)
            self._state.settled = False
        return body

    def _loop_range(self, node: ast.For) -> Iteration:
        source = node.iter
        callee = self._expressions.value(source.func) if isinstance(source, ast.Call) else None
        if not (isinstance(source, ast.Call) and isinstance(callee, Static) and callee.value is range):
            sequence = self._expressions.value(source)
            if any(isinstance(child, ast.Name) and child.id in assigned_names(node)[1] for child in ast.walk(source)):
                sequence = self._builder.detached(sequence)  # The loop keeps the array that it began with.
            sequence = self._builder.hold(self._expressions.stored(sequence))
            length = self._expressions.length(sequence)
            if sequence == ():
                raise Unsupported("this tuple is empty, so its items have no type.")
            return arithmetic.integer(0), length, functools.partial(self._expressions.item, sequence)
        return self._range(source)

    def _range(self, source: ast.Call) -> Iteration:
        zero, one = arithmetic.integer(0), arithmetic.integer(1)
        if source.keywords or not 1 <= len(source.args) <= 3:
            raise Unsupported("range takes one to three integers.")
        bounds = [self._bound(arg) for arg in source.args]
        start, stop, step = [zero, *bounds, one] if len(bounds) == 1 else [*bounds, one][:3]
        if step == one:
            return start, stop, lambda counter: counter
        site = ir.Site(ValueError, "range() arg 3 must not be zero", self._frame.source.where(source))
        length: ir.Expr = ir.Apply("range_length", (start, stop, step), INT)
        if not (isinstance(step, ir.Const) and step.value):
            self._builder.emit(ir.If(arithmetic.negate(step), (ir.Fault(self._builder.site(site)),)))
        elif isinstance(start, ir.Const) and isinstance(stop, ir.Const):
            length = arithmetic.integer(max(0, -((start.value - stop.value) // step.value)))

        def item(counter: ir.Expr) -> ir.Expr:
            return arithmetic.operator(np.add, start, arithmetic.operator(np.multiply, counter, step))

        return zero, self._builder.hold_number(length), item

    def _bound(self, node: ast.expr) -> ir.Expr:
        bound = mixed.whole_number(self._builder, self._expressions.value(node), "a bound of range")
        return self._builder.hold_number(bound)


def _successor(number: ir.Expr) -> ir.Expr:
    if isinstance(number, ir.Const):
        return arithmetic.integer(number.value + 1)
    return arithmetic.operator(np.add, number, arithmetic.integer(1))


def _is_worth_peeling(body: ir.Body, before: Kinds, after: Kinds) -> bool:
    """Whether later iterations have fewer possible types than the first. Only innermost loops are peeled."""
    narrowed = any(isinstance(kind, MixedKind | TupleKind) and after[name] != kind for name, kind in before.items())
    return narrowed and not any(isinstance(statement, ir.For | ir.Forever) for statement in ir.walk(body))
