"""Lowers a function's statements to IR. Calls to other Python functions are inlined."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from towpath.errors import CompileError

from . import arithmetic, ir
from .builder import Builder
from .calls import Calls
from .expressions import Expressions, unsupported
from .frame import RESULT, Frame, assigned_names, meet
from .inputs import Inputs
from .source import source_of
from .teams import Iteration, TeamCalls
from .types import BOOL, INT
from .values import NONE, Row, Static, Typing, Unsupported, Value, describe, kind_of


@dataclass
class Pass:
    """One lowering of a kernel with all that it calls."""

    builder: Builder
    inputs: Inputs
    typings: list[Typing]
    frames: list[Frame] = field(default_factory=list)
    active: list[object] = field(default_factory=list)  # the code objects being inlined


@dataclass
class _Loop:
    break_label: int
    continue_label: int
    bound_at_breaks: list[frozenset[str] | None] = field(default_factory=list)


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
        self._problem: CompileError | None = None
        state.frames.append(self._frame)

    def lower(self, args: list[Value], keywords: dict[str, Value]) -> Value:
        frame, node = self._frame, self._frame.source.node
        if frame.function.value.__code__ in self._state.active:
            raise Unsupported("recursion is not supported in kernels. Use a loop.")
        arguments = self._match(args, keywords)
        self._state.active.append(frame.function.value.__code__)
        for name, value in arguments.items():
            if isinstance(value, Row) and value.ndim == 0:
                frame.zero_d_parameters.add(name)
            with self._noting_problems(node):
                value = self._builder.read_scalars(value) if name in frame.reassigned else value
                frame.write(name, value, by_reference=name not in frame.rebound)
        body = self._body(node.body)
        with self._noting_problems(node):
            if inspect.isgeneratorfunction(frame.function.value):
                raise Unsupported("a generator is not supported in kernels. Use a for loop.")
            if frame.bound is not None:
                if frame.has(RESULT) and frame.read(RESULT) != NONE:
                    raise Unsupported("some paths return a value and some do not. Return one on every path.")
                frame.write(RESULT, NONE)
        self._builder.emit(ir.Block(frame.return_label, body))
        self._state.active.pop()
        if self._problem:
            raise self._problem
        return frame.read(RESULT) if frame.has(RESULT) else NONE

    @contextmanager
    def _noting_problems(self, node: ast.AST) -> Iterator[None]:
        """Goes on after an error, as a later line may widen a variable to a type that cures it."""
        try:
            with self._expressions.at(node):
                yield
        except CompileError as problem:
            self._problem = self._problem or problem

    def _test(self, node: ast.expr) -> ir.Expr:
        with self._noting_problems(node):
            return self._expressions.test(node)
        return self._builder.temporary(BOOL)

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
                by_position = f"__defaults__[{at - function.value.__code__.co_argcount}]"
                where = f"__kwdefaults__[{name!r}]" if parameter.kind is parameter.KEYWORD_ONLY else by_position
                given[name] = self._state.inputs.bind(f"{function.input}.{where}", name)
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
                with self._noting_problems(node):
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
        place = expressions.value(target) if isinstance(target, ast.Name) else self._place(target)
        old = self._builder.read_scalars(place)
        new = expressions.operate_on_any(node.op, old, expressions.value(node.value))
        if isinstance(old, Row):
            self._locals.update(expressions.writable(old, ast.unparse(target)), new)
        elif isinstance(target, ast.Name):
            self._assign(target, new)
        elif isinstance(place, Row):
            self._locals.store(place, new)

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
            for each, item in zip(target.elts, items, strict=True):
                self._assign(each, item)
        else:
            value = self._builder.read_scalars(value)
            self._locals.store(self._place(target), value)

    def _place(self, target: ast.expr) -> Row:
        """The array element, or the row, that a target names."""
        owner = self._expressions.value(target.value) if isinstance(target, ast.Subscript) else None
        if not (isinstance(target, ast.Subscript) and isinstance(owner, Row)):
            raise Unsupported("a kernel can assign only to its variables and to array elements.")
        return self._expressions.element(self._expressions.writable(owner, ast.unparse(target.value)), target)

    def _Assert(self, node: ast.Assert) -> None:
        message = node.msg.value if isinstance(node.msg, ast.Constant) else None
        if node.msg is not None and not isinstance(message, str):
            raise Unsupported("the message of an assert in a kernel must be a plain string.")
        problem = str(message or "an assertion failed in a kernel").replace("{", "{{").replace("}", "}}")
        site = self._builder.site(ir.Site(AssertionError, problem, self._frame.source.where(node)))
        self._builder.emit(ir.If(arithmetic.negate(self._expressions.test(node.test)), (ir.Fault(site),)))

    def _Return(self, node: ast.Return) -> None:
        value = NONE if node.value is None else self._expressions.value(node.value)
        self._frame.write(RESULT, self._builder.read_scalars(value))
        self._leave(self._frame.return_label)

    def _Break(self, node: ast.Break) -> None:
        self._loops[-1].bound_at_breaks.append(self._frame.bound)
        self._leave(self._loops[-1].break_label)

    def _Continue(self, node: ast.Continue) -> None:
        self._leave(self._loops[-1].continue_label)

    def _leave(self, label: int) -> None:
        self._builder.emit(ir.Exit(label))
        self._frame.bound = None

    def _If(self, node: ast.If) -> None:
        frame = self._frame
        test = self._test(node.test)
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
        with self._builder.nested() as head:
            stops = arithmetic.negate(self._test(node.test))
            self._builder.emit(ir.If(stops, (ir.Exit(finished),)))
        endless = isinstance(stops, ir.Const) and not stops.value
        after = None if endless else self._frame.bound
        self._loop(node, after, lambda body: ir.Block(finished, (ir.Forever((*head, *body)),)))

    def _For(self, node: ast.For) -> None:
        if self._team.is_loop(node.iter):
            self._shared_loop(node)
            return
        counter = self._builder.temporary(INT)
        before = self._frame.bound
        start, stop, item = self._iteration(node, counter)
        with self._builder.nested() as head:
            self._assign(node.target, item())
        self._loop(node, before, lambda body: ir.For(counter, start, stop, (*head, *body)))

    def _shared_loop(self, node: ast.For) -> None:
        loop = _Loop(self._builder.label(), self._builder.label())
        with self._team.loop(node.iter) as (item, made):
            self._assign(node.target, item)
            self._loops.append(loop)
            body = self._body(node.body)
            self._loops.pop()
            self._builder.emit(ir.Block(loop.continue_label, body))
        if node.orelse or any(
            each in (ir.Exit(loop.break_label), ir.Exit(self._frame.return_label)) for each in ir.walk(body)
        ):
            raise Unsupported(
                "the threads share a loop over team.range, so it can have no break, return or else. Use continue."
            )
        self._builder.emit(*made)

    def _loop(
        self,
        node: ast.For | ast.While,
        after: frozenset[str] | None,
        build: Callable[[ir.Body], ir.Statement],
    ) -> None:
        loop = _Loop(self._builder.label(), self._builder.label())
        self._loops.append(loop)
        body = ir.Block(loop.continue_label, self._body(node.body))
        self._loops.pop()
        self._frame.bound = after
        self._builder.emit(ir.Block(loop.break_label, (build((body,)), *self._body(node.orelse))))
        self._frame.bound = meet(self._frame.bound, *loop.bound_at_breaks)

    def _iteration(self, node: ast.For, counter: ir.Var) -> Iteration:
        source = node.iter
        callee = self._expressions.value(source.func) if isinstance(source, ast.Call) else None
        if not (isinstance(source, ast.Call) and isinstance(callee, Static) and callee.value is range):
            sequence = self._expressions.value(source)
            if any(isinstance(each, ast.Name) and each.id in assigned_names(node)[1] for each in ast.walk(source)):
                sequence = self._builder.detached(sequence)  # The loop keeps the array that it began with.
            sequence = self._builder.hold(self._expressions.stored(sequence, node))
            length = self._expressions.length(sequence)
            assert isinstance(sequence, Row | tuple)
            if sequence == ():
                raise Unsupported("this tuple is empty, so its items have no type.")
            return arithmetic.integer(0), length, lambda: self._expressions.item(sequence, counter, node)
        return self._range(source, counter)

    def _range(self, source: ast.Call, counter: ir.Var) -> Iteration:
        zero, one = arithmetic.integer(0), arithmetic.integer(1)
        if source.keywords or not 1 <= len(source.args) <= 3:
            raise Unsupported("range takes one to three integers.")
        bounds = [self._bound(each) for each in source.args]
        start, stop, step = [zero, *bounds, one] if len(bounds) == 1 else [*bounds, one][:3]
        if step == one:
            return start, stop, lambda: counter
        site = ir.Site(ValueError, "range() arg 3 must not be zero", self._frame.source.where(source))
        if not (isinstance(step, ir.Const) and step.value):
            self._builder.emit(ir.If(arithmetic.negate(step), (ir.Fault(self._builder.site(site)),)))
        length = self._builder.hold_number(ir.Apply("range_length", (start, stop, step), INT))
        item = arithmetic.operator(np.add, start, arithmetic.operator(np.multiply, counter, step))
        return zero, length, lambda: item

    def _bound(self, node: ast.expr) -> ir.Expr:
        number = self._builder.whole_number(self._expressions.value(node), "a bound of range")
        return self._builder.hold_number(arithmetic.cast(number, INT))
