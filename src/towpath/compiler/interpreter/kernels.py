"""Runs a kernel as Python, on its own lines, for the debugger.

The function is rewritten only where kernels differ from Python: its arithmetic goes through `numbers`.
Of the compiler's work, only its inputs and the types of its sums are used.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from towpath.compiler.frontend.frame import assigned_names
from towpath.compiler.frontend.inputs import wrapped_name
from towpath.compiler.frontend.lowering import Lowered
from towpath.compiler.frontend.source import compile_within, copied, source_of
from towpath.compiler.frontend.syntax.expressions import OPERATORS
from towpath.compiler.frontend.values.classes import SPECIAL_NAMES
from towpath.compiler.ir.types import convert
from towpath.compiler.ir.values import Typing

from . import numbers
from .folds import running_totals
from .objects import Objects
from .teams import InterpretedTeam

_SUPPORT = "<support>"  # which no variable of the user's can be called


def interpret(lowered: Lowered, ranges: Sequence[range], values: Mapping[object, Any]) -> None:
    """`values` has a NumPy array for each of the kernel's arrays, a number for each scalar, and objects by name."""
    objects = Objects(lowered, values)
    run = _Rewriter(values["function"], lowered.typing, objects).function
    args = objects.resolve(lowered.arguments)
    kernel, teams = lowered.kernel, lowered.teams
    results: list[Any] = []

    def run_iterations() -> None:
        for indexes in itertools.product(*ranges):
            result = run(InterpretedTeam(indexes, teams), *args) if teams else run(*indexes, *args)
            if kernel.folds:
                results.append(tuple(result) if lowered.returns_tuple else (result,))

    with np.errstate(all="ignore"):
        try:
            run_iterations()
        except (IndexError, OverflowError, ValueError, ZeroDivisionError) as error:
            raise type(error)(f"{error}\n{_last_user_line(error)}").with_traceback(error.__traceback__) from None
        for fold in kernel.folds:
            first, combiner = kernel.outs.index(fold.outs[0]), lowered.combiners.get(fold.left[0].name)
            terms = [part[first : first + len(fold.outs)] for part in results]
            totals = running_totals(fold, terms, combiner and _Rewriter(values[combiner], Typing(), objects).function)
            wanted = totals[-1:] if not kernel.scan else totals[1:] if kernel.scan == "inclusive" else totals[:-1]
            for position, total in enumerate(wanted):
                for out, value in zip(fold.outs, total, strict=True):
                    values[out][position if kernel.scan else ()] = convert(value, out.type.dtype)


def _last_user_line(error: Exception) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    frame = traceback.StackSummary.extract(found for found in frames if _SUPPORT in found[0].f_code.co_freevars)[-1]
    return f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n    {frame.line}'


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: FunctionType, typing: Typing, objects: Objects) -> None:
        self._typing, self._objects = typing, objects
        self._support: list[Callable[..., Any]] = []
        self._callees: dict[tuple[ast.AST, object], FunctionType] = {}
        source = source_of(function)
        self._originals: dict[ast.AST, ast.AST] = {}
        node = self.visit(copied(source.node, self._originals))
        defaults = objects.members(function, "default")
        by_position = tuple(defaults.get(parameter.arg) for parameter in (*node.args.posonlyargs, *node.args.args))
        code = _compile(node, source.file)
        closure = tuple(CellType(self._support) for _ in code.co_freevars)
        # Globals and closures have the values that they had at the launch, also in a replay.
        outside = function.__globals__ | objects.members(function, "global")
        self.function = FunctionType(code, outside, None, by_position, closure)
        self.function.__kwdefaults__ = defaults

    def _rewritten(self, callee: Any, node: ast.AST) -> Callable[..., Any] | None:
        """The interpreter's version of a function that was inlined at this node. None for any other."""
        if isinstance(callee, MethodType):
            function = self._rewritten(callee.__func__, node)
            return function and functools.partial(function, self._objects.attribute(callee, "__self__"))
        if name := wrapped_name(callee):
            return self._rewritten(self._objects.attribute(callee, name), node)
        if not self._objects.is_inlined(callee):
            return self._method(callee, "__call__", node)
        if (node, callee) not in self._callees:
            typing = self._typing.calls.get(self._originals[node], Typing())
            self._callees[node, callee] = _Rewriter(callee, typing, self._objects).function
        return self._callees[node, callee]

    def _method(self, owner: Any, name: str, node: ast.AST) -> Callable[..., Any] | None:
        """A method or a property's function, bound to its object, if it was inlined."""
        defined = getattr(type(owner), name, None)
        defined = defined.fget if isinstance(defined, property) else defined
        function = self._rewritten(defined, node) if self._objects.is_inlined(defined) else None
        return function and functools.partial(function, owner)

    def _operator(self, node: ast.BinOp | ast.AugAssign | ast.UnaryOp, right: ast.expr) -> Callable[..., Any]:
        name, plain = SPECIAL_NAMES[type(node.op)], _operator(node.op, right)
        plain = numbers.in_place(plain) if isinstance(node, ast.AugAssign) else plain
        prefixes = ("i", "") if isinstance(node, ast.AugAssign) else ("",)

        def operate(first: Any, *others: Any) -> Any:
            for prefix in prefixes:
                if method := self._method(first, f"__{prefix}{name}__", node):
                    return method(*others)
            if others and (method := self._method(others[0], f"__r{name}__", node)):
                return method(first.item() if isinstance(first, np.generic) else first)
            return plain(first, *others)

        return operate

    def _through(self, helper: Callable[..., Any], place: ast.AST, *args: ast.expr) -> ast.Call:
        self._support.append(helper)
        found = ast.Subscript(ast.Name(_SUPPORT, ast.Load()), ast.Constant(len(self._support) - 1), ast.Load())
        return ast.copy_location(ast.Call(found, list(args), []), place)

    def _reading(self, name: str, place: ast.AST) -> ast.stmt:
        """A statement that reads a parameter as a number, if it is a 0-d array."""
        value = self._through(numbers.read_scalars, place, ast.copy_location(ast.Name(name, ast.Load()), place))
        return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), place)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        assigned = assigned_names(self._originals[node])[0]
        parameters = [found.arg for found in ast.iter_child_nodes(node.args) if isinstance(found, ast.arg)]
        self.generic_visit(node)
        node.body[:0] = [self._reading(name, node) for name in parameters if name in assigned]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        def read(owner: Any) -> Any:
            is_property = isinstance(getattr(type(owner), node.attr, None), property)
            if is_property and (getter := self._method(owner, node.attr, node)):
                return getter()
            return self._objects.attribute(owner, node.attr)

        self.generic_visit(node)
        return self._through(read, node, node.value) if isinstance(node.ctx, ast.Load) else node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        node.value = self._through(numbers.read_scalars, node.value, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return ast.copy_location(ast.Pass(), node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        target, operate = node.target, self._operator(node, node.value)
        if isinstance(target, ast.Subscript | ast.Attribute):
            if isinstance(target, ast.Subscript):
                element = self._through(numbers.Element, target, self.visit(target.value), self.visit(target.slice))
            else:
                field = functools.partial(numbers.Field, self._objects.attribute, target.attr)
                element = self._through(field, target, self.visit(target.value))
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
        operate = self._operator(node, node.right)
        return self._through(operate, node, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            return node
        return self._through(self._operator(node, node.operand), node, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        for at, (op, right) in enumerate(zip(node.ops, node.comparators, strict=True)):
            if isinstance(op, ast.In | ast.NotIn):
                node.comparators[at] = self._through(numbers.by_value, right, right)
            else:
                node.comparators[at] = self._through(numbers.plain, right, right)
        node.left = self._through(numbers.plain, node.left, node.left)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        negative = bool(node.args) and _is_negated(node.args[-1])
        self.generic_visit(node)
        kind = self._typing.totals.get(self._originals[node])

        def stand_in(callee: Any) -> Any:
            if isinstance(getattr(callee, "__self__", None), InterpretedTeam):
                return callee if kind is None else functools.partial(callee, result=kind)
            if callee is sum or callee is math.prod:
                step = ast.BinOp(node, ast.Add() if callee is sum else ast.Mult(), node)
                self._originals[step], operate = self._originals[node], self._operator(step, node)
                return lambda items, start=int(callee is not sum): functools.reduce(operate, items, start)
            if callee is min or callee is max:
                return lambda *args, key=None, **others: numbers.function(callee)(
                    *args, key=key and stand_in(key), **others
                )
            if callee is pow and negative:
                return numbers.negative_power
            return self._rewritten(callee, node) or numbers.function(callee)

        node.func = self._through(stand_in, node.func, node.func)
        return node


def _operator(op: ast.AST, right: ast.expr) -> Callable[..., Any]:
    if isinstance(op, ast.MatMult):
        return np.matmul
    negative = isinstance(op, ast.Pow) and _is_negated(right)
    return numbers.negative_power if negative else numbers.operator(OPERATORS[type(op)])


def _is_negated(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int) and node.value < 0
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def _compile(function: ast.FunctionDef, file: str) -> CodeType:
    name, function.name = function.name, "<kernel>"  # so that it shadows no global
    return compile_within(function, [_SUPPORT], file).replace(co_name=name, co_qualname=name)
