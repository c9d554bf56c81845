"""Runs a kernel as Python, on its own lines, for the debugger.

The function is rewritten only where kernels differ from Python: its arithmetic goes through `numbers`.
Of the compiler's work, only its inputs and the types of its sums are used.
"""

from __future__ import annotations

import ast
import functools
import itertools
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from towpath.compiler.frontend.expressions import OPERATORS
from towpath.compiler.frontend.frame import assigned_names
from towpath.compiler.frontend.lowering import Lowered
from towpath.compiler.frontend.source import compile_within, copied, source_of
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import convert
from towpath.compiler.ir.values import Row, Static, Typing, Value

from . import numbers
from .folds import running_totals
from .teams import InterpretedTeam

_SUPPORT = "<support>"  # which no variable of the user's can be called


def without_objects(lowered: Lowered) -> Lowered:
    """Drops the objects and closures of the call that was lowered, as they may hold arrays. Each launch has its own."""

    def strip(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(strip, value))
        return Static(None, value.input) if isinstance(value, Static) and value.input else value

    def stripped(typing: Typing) -> Typing:
        calls = {node: stripped(inner) for node, inner in typing.calls.items()}
        outside = {node: strip(value) for node, value in typing.outside.items()}
        return Typing(typing.number, totals=typing.totals, calls=calls, outside=outside)

    return lowered._replace(
        function=None, arguments=tuple(map(strip, lowered.arguments)), typing=stripped(lowered.typing)
    )


def interpret(lowered: Lowered, ranges: Sequence[range], values: Mapping[object, Any]) -> None:
    """`values` has a NumPy array for each of the kernel's arrays, a number for each scalar, and objects by name."""

    def resolve(value: Value) -> Any:
        if isinstance(value, tuple):
            return tuple(map(resolve, value))
        if isinstance(value, Static) and value.input:
            return values[value.input]
        if isinstance(value, Static | ir.Const):
            return value.value
        if isinstance(value, Row) and value.array.space == "table":
            return np.frombuffer(value.array.values, value.array.type.dtype).reshape(value.array.shape)
        return values[value.array if isinstance(value, Row) else value]

    run, args = _Rewriter(values["function"], lowered.typing, resolve).function, resolve(lowered.arguments)
    kernel, teams = lowered.kernel, lowered.teams
    results: list[Any] = []

    def run_iterations() -> None:
        for indexes in itertools.product(*ranges):
            result = run(InterpretedTeam(indexes, teams), *args) if teams else run(*indexes, *args)
            if kernel.folds:
                results.append(result if lowered.returns_tuple else (result,))

    with np.errstate(all="ignore"):
        try:
            run_iterations()
        except (IndexError, OverflowError, ValueError, ZeroDivisionError) as error:
            raise type(error)(f"{error}\n{_last_user_line(error)}").with_traceback(error.__traceback__) from None
        for fold in kernel.folds:
            first, combiner = kernel.outs.index(fold.outs[0]), lowered.combiners.get(fold.left[0].name)
            terms = [part[first : first + len(fold.outs)] for part in results]
            totals = running_totals(fold, terms, combiner and _Rewriter(*combiner, resolve).function)
            wanted = totals[-1:] if not kernel.scan else totals[1:] if kernel.scan == "inclusive" else totals[:-1]
            for position, total in enumerate(wanted):
                for out, value in zip(fold.outs, total, strict=True):
                    values[out][position if kernel.scan else ()] = convert(value, out.type.dtype)


def _last_user_line(error: Exception) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    frame = traceback.StackSummary.extract(found for found in frames if _SUPPORT in found[0].f_code.co_freevars)[-1]
    return f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n    {frame.line}'


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: FunctionType, typing: Typing, resolve: Callable[[Value], Any]) -> None:
        self._typing = typing
        self._resolve = resolve
        self._support: list[Callable[..., Any]] = []
        source = source_of(function)
        self._originals: dict[ast.AST, ast.AST] = {}
        node = copied(source.node, self._originals)
        self.generic_visit(node)
        parameters = (found.arg for found in ast.walk(node.args) if isinstance(found, ast.arg))
        node.body[:0] = [self._reading(name, node) for name in parameters if name in assigned_names(source.node)[0]]
        defaults = {name: resolve(value) for name, value in typing.outside.items() if isinstance(name, str)}
        by_position = tuple(defaults.get(parameter.arg) for parameter in (*node.args.posonlyargs, *node.args.args))
        code = _compile(node, source.file)
        closure = tuple(CellType(self._support) for _ in code.co_freevars)
        self.function = FunctionType(code, function.__globals__, None, by_position, closure)
        self.function.__kwdefaults__ = defaults

    def _through(self, helper: Callable[..., Any], place: ast.AST, *args: ast.expr) -> ast.Call:
        self._support.append(helper)
        found = ast.Subscript(ast.Name(_SUPPORT, ast.Load()), ast.Constant(len(self._support) - 1), ast.Load())
        return ast.copy_location(ast.Call(found, list(args), []), place)

    def _reading(self, name: str, place: ast.AST) -> ast.stmt:
        """A statement that reads a parameter as a number, if it is a 0-d array."""
        value = self._through(numbers.read_scalars, place, ast.copy_location(ast.Name(name, ast.Load()), place))
        return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), place)

    def _visit_input(self, node: ast.expr) -> ast.AST:
        """Globals and closures have the values that they had at the launch, also in a replay."""
        found = self._typing.outside.get(self._originals[node])
        if found is None:
            return self.generic_visit(node)
        value = self._resolve(found)
        return self._through(lambda: value, node)

    visit_Name = visit_Attribute = _visit_input

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        node.value = self._through(numbers.read_scalars, node.value, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return ast.copy_location(ast.Pass(), node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        target, operate = node.target, numbers.in_place(_operator(node.op, node.value))
        if isinstance(target, ast.Subscript):
            element = self._through(numbers.Element, target, self.visit(target.value), self.visit(target.slice))
            update = self._through(
                lambda place, value: place.store(operate(place.old, value)),
                node,
                element,
                self.visit(node.value),
            )
            return ast.copy_location(ast.Expr(update), node)
        name = getattr(target, "id", "_")
        value = self._through(operate, node, ast.Name(name, ast.Load()), self.visit(node.value))
        return ast.copy_location(ast.Assign([target], value), node)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.generic_visit(node)
        node.value = node.value and self._through(numbers.read_scalars, node.value, node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.value = self._through(numbers.Indexed, node.value, node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if isinstance(node.op, ast.MatMult):
            return self._through(np.matmul, node, self.visit(node.left), self.visit(node.right))
        operate = _operator(node.op, node.right)
        return self._through(operate, node, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            return node
        return self._through(numbers.operator(OPERATORS[type(node.op)]), node, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        for at, (op, right) in enumerate(zip(node.ops, node.comparators, strict=True)):
            if isinstance(op, ast.In | ast.NotIn):
                node.comparators[at] = self._through(numbers.ByValue, right, right)
            else:
                node.comparators[at] = self._through(numbers.plain, right, right)
        node.left = self._through(numbers.plain, node.left, node.left)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        typing = self._typing.calls.get(self._originals[node])
        negative = bool(node.args) and _is_negated(node.args[-1])
        self.generic_visit(node)
        rewriters: list[_Rewriter] = []
        kind = self._typing.totals.get(self._originals[node])

        def stand_in(callee: Any) -> Any:
            if isinstance(getattr(callee, "__self__", None), InterpretedTeam):
                return callee if kind is None else functools.partial(callee, result=kind)
            if typing is None:
                return numbers.negative_power if callee is pow and negative else numbers.function(callee)
            if not rewriters:
                rewriters.append(_Rewriter(getattr(callee, "kernel_function", callee), typing, self._resolve))
            return rewriters[0].function

        node.func = self._through(stand_in, node.func, node.func)
        return node


def _operator(op: ast.operator, right: ast.expr) -> Callable[..., Any]:
    negative = isinstance(op, ast.Pow) and _is_negated(right)
    return numbers.negative_power if negative else numbers.operator(OPERATORS.get(type(op)))


def _is_negated(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int) and node.value < 0
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def _compile(function: ast.FunctionDef, file: str) -> CodeType:
    name, function.name = function.name, "<kernel>"  # so that it shadows no global
    return compile_within(function, [_SUPPORT], file).replace(co_name=name, co_qualname=name)
