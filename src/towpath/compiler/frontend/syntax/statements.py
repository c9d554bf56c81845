"""Lowers a function's statements to IR. Calls to other Python functions are inlined."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Sequence

from towpath.compiler.frontend.frame import Frame, Pass, assigned_names, own_nodes, read_after_their_loops
from towpath.compiler.frontend.source import source_of
from towpath.compiler.ir import arithmetic
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.values import NONE, Compound, Kinds, Row, Static, Typing, Unset, Unsupported, Value, meet
from towpath.errors import CompileError

from . import raising
from .assignments import Assignments
from .calls import Calls
from .comprehensions import Comprehensions, Scope
from .expressions import Expressions
from .inner_functions import InnerFunction
from .iterables import Iterables
from .loops import Loops
from .refusals import unsupported
from .teams import TeamCalls


class Call:
    """One inlined call."""

    def __init__(self, state: Pass, frame: Frame) -> None:
        self._state, self._builder, self._frame = state, state.builder, frame
        self._expressions = expressions = Expressions(frame)
        self._assignments = Assignments(frame, expressions)
        self._iterables, self._loops = Iterables(expressions), Loops(frame)
        self._scope = Scope(frame, expressions, self._assignments, self._iterables, self._loops)
        self._team = TeamCalls(frame, state.builder, expressions, self._iterables.range)
        comprehensions = Comprehensions(self._scope, self._enter)
        calls = Calls(self._scope, comprehensions, self._team, self._inline)
        expressions.call, expressions.invoke = calls.lower, calls.invoke
        expressions.written_out, expressions.in_range = comprehensions.written_out, self._iterables.in_range
        self._bound_at_returns: list[Kinds | None] = []
        self._copied: list[tuple[Compound, str]] = []  # the caller's mutable containers, and their parameters

    def _enter(self, scope: ast.AST) -> Scope:
        outer = self._frame
        return Call(self._state, Frame(self._state, outer.function, outer.source, outer.typing, scope, outer))._scope

    def lower(self, args: list[Value], keywords: dict[str, Value], inner: InnerFunction | None = None) -> Value:
        frame, node, is_ours = self._frame, self._frame.scope, self._frame.function.input is None
        assert isinstance(node, ast.FunctionDef | ast.Lambda)
        if node in self._state.active:
            raise Unsupported("recursion is not supported in kernels. Use a loop.")
        arguments = self._match(args, keywords, inner)
        self._state.active.append(node)
        self._state.inputs.note_inlined(frame.function)
        with self._expressions.at(node):
            for name, value in arguments.items():
                if isinstance(value, Row) and value.ndim == 0:
                    frame.zero_d_parameters.add(name)
                if is_ours and isinstance(value, ir.Const) and name not in frame.reassigned:
                    frame.constants[name] = value
                    continue
                value = self._builder.read_scalars(value) if name in frame.reassigned else value
                is_copied = isinstance(value, Compound) and _can_change(value)
                self._copied += [(value, name)] if isinstance(value, Compound) and is_copied else []
                frame.write(name, value, by_reference=not is_copied and name not in frame.rebound)
            frame.written.clear()
            for name in read_after_their_loops(node):
                if name not in arguments:
                    frame.unset(name)
            lines = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node)]
            with self._builder.nested() as body:
                self._body(lines)
            if any(isinstance(child, ast.Yield | ast.YieldFrom) for child in own_nodes(node)):
                raise Unsupported("a generator function is not supported in kernels. Use a for loop.")
            if frame.bound is not None and frame.result.kind not in (None, NONE):
                raise Unsupported("some paths return a value and some do not. Return one on every path.")
        self._builder.emit(ir.Block(frame.return_label, tuple(body)))
        self._state.active.pop()
        frame.bound = meet(frame.bound, *self._bound_at_returns)
        if self._copied and not any(
            isinstance(note, ir.Note) and note.event == "changed" for note in ir.walk(tuple(body))
        ):
            self._copied.clear()
        return frame.result.value if frame.result.kind else raising.NO_RESULT if frame.bound is None else NONE

    def _match(self, args: list[Value], keywords: dict[str, Value], inner: InnerFunction | None) -> dict[str, Value]:
        """The value of each parameter, defaults included."""
        function, title = self._frame.function, self._frame.source.name
        signature = inner.signature if inner else inspect.signature(function.value, follow_wrapped=False)
        try:
            given: dict[str, Value] = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise Unsupported(f"{title}({', '.join(signature.parameters)}): {error}.") from None
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                raise Unsupported(f"{title} takes **{name}, which kernels do not support.")
            if parameter.kind is parameter.VAR_POSITIONAL:
                given.setdefault(name, ())
            elif name not in given:
                given[name] = parameter.default if inner else self._state.inputs.default(function, name)
        return given

    def _inline(self, node: ast.AST, callee: Static, args: list[Value], keywords: dict[str, Value]) -> Value:
        state, caller = self._state, self._frame
        inner = callee.value if isinstance(callee.value, InnerFunction) else None
        with state.within(node, inner.node if inner else callee.value.__code__):
            if inner:
                frame = inner.new_frame()
            else:
                source = source_of(callee.value)
                source = source if callee.input else source._replace(caller=caller.source.where(node))
                frame = Frame(state, callee, source, caller.typing.calls.setdefault(node, Typing()))
            try:
                result = (call := Call(state, frame)).lower(args, keywords, inner)
            except CompileError as error:
                if frame.source.caller:
                    raise
                raise CompileError(f"{error}\nCalled from:\n{caller.source.where(node)}") from None
        for given, name in call._copied:
            if given.place and frame.bound is not None and name not in frame.written:
                self._expressions.containers.copy_back(given.place, frame.read(name))
        return result

    def _body(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            if self._frame.bound is None:
                break
            with self._expressions.at(node):
                lower: Callable[[ast.stmt], None] | None = getattr(self, f"_{type(node).__name__}", None)
                if lower is None:
                    raise unsupported(node)
                lower(node)

    def _parts(self, node: ast.If | ast.For | ast.While) -> list[Callable[[], None]]:
        return [functools.partial(self._body, lines) for lines in (node.body, node.orelse)]

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant) and self._expressions.value(node.value) == raising.NO_RESULT:
            self._frame.bound = None

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Unsupported("a function that is defined inside a kernel cannot have a decorator.")
        self._frame.write(node.name, self._expressions.inner_function(node))

    def _Assign(self, node: ast.Assign) -> None:
        unpacks = all(isinstance(target, ast.Tuple | ast.List) for target in node.targets)
        value = (self._expressions.written_out if unpacks else self._expressions.value)(node.value)
        if not (isinstance(value, Static) and _are_assigned_once(node.targets, self._frame.scope)):
            value = self._builder.detached(self._builder.read_scalars(value))
        if len(node.targets) > 1:
            value = self._builder.sharing(self._builder.hold(value))
        elif isinstance(value, tuple):
            value = self._builder.hold(value)
        for target in node.targets:
            self._assignments.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self._Assign(ast.Assign([node.target], node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        self._assignments.update(node)

    def _Assert(self, node: ast.Assert) -> None:
        fails = arithmetic.negate(self._expressions.test(node.test))
        with self._builder.nested() as body:
            raising.lower_fault(AssertionError, node.msg, "an assertion failed in a kernel", self._expressions)
        self._builder.emit(ir.branch(fails, tuple(body)))

    def _Raise(self, node: ast.Raise) -> None:
        raising.lower_raise(node, self._expressions)
        self._frame.bound = None

    def _Return(self, node: ast.Return) -> None:
        result = NONE if node.value is None else self._expressions.value(node.value)
        if result != raising.NO_RESULT:
            self._frame.result.give(result)
            self._builder.emit(ir.Exit(self._frame.return_label))
            self._bound_at_returns.append(self._frame.bound)
        self._frame.bound = None

    def _Break(self, node: ast.Break) -> None:
        self._loops.leave(continues=False)

    def _Continue(self, node: ast.Continue) -> None:
        self._loops.leave(continues=True)

    def _If(self, node: ast.If) -> None:
        self._frame.branch(self._expressions.test(node.test), *self._parts(node))

    def _While(self, node: ast.While) -> None:
        self._loops.repeat(node, functools.partial(self._expressions.test, node.test), *self._parts(node))

    def _For(self, node: ast.For) -> None:
        if self._team.is_loop(node.iter):
            self._shared_loop(node)
            return
        rebound, counters = assigned_names(node)[1], None
        iteration = self._iterables.of(node.iter, rebound)
        if _appended_to(node).intersection(self._frame.bound or ()) - rebound:
            counters = self._iterables.counters(iteration, "a loop that appends to a list")
        elif iteration.is_uneven:
            counters = self._iterables.counters(iteration, "a loop over unlike items")
        take = functools.partial(self._assignments.assign, node.target)
        self._loops.over(node, iteration, counters, take, *self._parts(node))

    def _shared_loop(self, node: ast.For) -> None:
        builder, frame = self._builder, self._frame
        # Each thread leaves its own value in these, so the team has none.
        lost = [name for name in sorted(assigned_names(node)[0]) if isinstance((frame.bound or {}).get(name), Unset)]
        frame.bound = {name: kind for name, kind in (frame.bound or {}).items() if name not in lost}
        with self._team.loop(node.iter) as (item, made):
            self._assignments.assign(node.target, item)
            with self._loops.entered() as loop, builder.nested() as body:
                self._body(node.body)
            builder.emit(ir.Block(loop.continue_label, tuple(body)))
        exits = ir.Exit(loop.break_label), ir.Exit(frame.return_label)
        if node.orelse or any(statement in exits for statement in ir.walk(tuple(body))):
            raise Unsupported(
                "the threads share a loop over team.range, so it can have no break, return or else. Use continue."
            )
        builder.emit(*made)
        for name in lost:
            frame.unset(name)


def _are_assigned_once(targets: list[ast.expr], scope: ast.AST) -> bool:
    """If so, an object need not be taken apart to share their variables with another value."""
    stores = (node for node in own_nodes(scope) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    names = [node.arg for node in own_nodes(scope) if isinstance(node, ast.arg)] + [node.id for node in stores]
    return all(isinstance(target, ast.Name) and names.count(target.id) == 1 for target in targets)


def _can_change(value: Value) -> bool:
    is_mutable = isinstance(value, Compound) and value.form.is_mutable
    return is_mutable or (isinstance(value, tuple) and any(map(_can_change, value)))


@functools.lru_cache(maxsize=1024)
def _appended_to(loop: ast.For) -> frozenset[str]:
    owners = (node.value for node in own_nodes(loop) if isinstance(node, ast.Attribute) and node.attr == "append")
    return frozenset(owner.id for owner in owners if isinstance(owner, ast.Name))
