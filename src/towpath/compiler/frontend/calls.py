"""Lowers calls: to built-in, math and NumPy functions, atomics, team methods and the user's functions."""

from __future__ import annotations

import ast
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from towpath.compiler.intrinsics import atomics
from towpath.compiler.intrinsics.fma import fma
from towpath.compiler.ir import checks, mixed, unsigned
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import FLOAT, UINT, Scalar
from towpath.compiler.ir.values import NONE, Row, Static, Unsupported, Value, describe, kind_of

from . import functions, local_functions, messages
from .expressions import Expressions
from .inputs import Inputs, numpy_equivalent
from .local_arrays import is_array
from .team_argument import Method
from .teams import TeamCalls

Inline = Callable[[ast.Call, Static, list[Value], dict[str, Value]], Value]
# Their operand may become the element, so it must fit. For the others, wrapping it changes nothing.
STORING_ATOMICS = (atomics.atomic_min, atomics.atomic_max, atomics.atomic_exchange)


class Calls:
    def __init__(
        self, builder: Builder, inputs: Inputs, expressions: Expressions, team: TeamCalls, inline: Inline
    ) -> None:
        self._builder, self._inputs, self._expressions = builder, inputs, expressions
        self._team, self._inline, self._locals = team, inline, expressions.locals

    def lower(self, node: ast.Call) -> Value:
        if not isinstance(node.func, ast.Attribute):
            return self._call(self._expressions.value(node.func), node)
        owner, name = self._expressions.value(node.func.value), node.func.attr
        if name in ("conj", "conjugate") and not (node.args or node.keywords):
            return self._locals.operate(np.conjugate, owner)
        if is_array(owner) and name in local_functions.METHODS:
            return self._by_rule(local_functions.METHODS[name], [owner, *self._expressions.items(node.args)], node)
        return self._call(self._expressions.attribute(owner, node.func), node)

    def _call(self, callee: Value, node: ast.Call) -> Value:
        if not isinstance(callee, Static):
            raise Unsupported(f"{describe(kind_of(callee))} cannot be called.")
        function, expressions = callee.value, self._expressions
        if (equivalent := numpy_equivalent(function)) is not None:
            return self._call(Static(equivalent), node)
        if isinstance(function, Method):
            return self._team.call(function, node)
        if function is print:
            messages.lower_print(node, expressions.value, self._locals)
            return NONE
        if function is bool and len(node.args) == 1 and not (node.keywords or isinstance(node.args[0], ast.Starred)):
            return expressions.test(node.args[0])
        if function is float and not node.keywords and (parsed := _float_from_text(node.args)):
            return parsed
        args = expressions.items([_lists_as_tuples(arg) for arg in node.args] if function is np.array else node.args)
        if rule := local_functions.rule_for(function):
            return self._by_rule(rule, args, node)
        if any(function is known for known in atomics.KINDS):
            return self._atomic(function, args, node)
        if callee.input and hasattr(function, "kernel_function"):
            callee = self._inputs.attribute(callee, "kernel_function", ast.unparse(node.func))
        if (
            isinstance(callee, Static)
            and isinstance(callee.value, FunctionType)
            and callee.input
            and function is not fma
        ):
            return self._inline(node, callee, args, self._keywords(node))
        if node.keywords:
            raise Unsupported(f"{ast.unparse(node.func)} takes no keyword arguments in kernels.")
        if function is len and len(args) == 1:
            return expressions.length(args[0])
        if function is min or function is max:
            return self._extreme(function, local_functions.items_of(self._locals, args[0]) if len(args) == 1 else args)
        if function is pow:
            if len(args) != 2:
                raise Unsupported(f"pow with {len(args)} arguments is not available in kernels.")
            return self._builder.shortened(self._locals.operate(np.power, *map(self._builder.read_scalars, args)))
        on_numbers = functools.partial(self._on_numbers, function)
        if local_functions.works_on_arrays(function):
            return self._builder.shortened(self._locals.map(on_numbers, args))
        return self._builder.shortened(mixed.by_type(self._builder, on_numbers, *args))

    def _on_numbers(self, function: Any, *args: Value) -> Value:
        if function is divmod and len(args) == 2:
            numbers = list(map(self._builder.number, args))
            return self._locals.operate(np.floor_divide, *numbers), self._locals.operate(np.remainder, *numbers)
        rule = functions.rule_for(function, len(args))
        numbers = list(map(self._builder.number, args))
        if any(number.type == UINT for number in numbers[function is np.where :]):
            if function is abs:
                return numbers[0]
            if function in (np.where, np.clip, np.round, math.gcd, fma):
                raise unsigned.needs_dtype(function.__name__)
        result = rule(*numbers)
        checks.of_call(self._builder, function, numbers)
        return result

    def _extreme(self, function: Callable[..., Value], args: Sequence[Value]) -> Value:
        if not args:
            raise Unsupported(f"{function.__name__} needs at least one number.")
        builder, beats = self._builder, np.less if function is min else np.greater
        best, *rivals = map(builder.any_number, args)
        for rival in rivals:
            best = builder.any_number(builder.shortened(mixed.extreme(builder, beats, best, rival)))
        return best

    def _keywords(self, node: ast.Call) -> dict[str, Value]:
        if any(keyword.arg is None for keyword in node.keywords):
            raise Unsupported("** is not supported in kernels. Name each argument.")
        return {str(keyword.arg): self._expressions.value(keyword.value) for keyword in node.keywords}

    def _by_rule(self, rule: local_functions.Rule, args: list[Value], node: ast.Call) -> Value:
        keywords = self._keywords(node)
        try:
            inspect.signature(rule).bind(self._locals, *args, **keywords)
        except TypeError as error:
            raise Unsupported(f"{ast.unparse(node.func)} cannot be called like this in kernels: {error}.") from None
        return self._expressions.on_arrays(functools.partial(rule, self._locals, **keywords), *args)

    def _atomic(self, function: FunctionType, args: list[Value], node: ast.Call) -> Value:
        name, kinds = function.__name__, atomics.KINDS[function]
        if node.keywords or len(args) != function.__code__.co_argcount or not isinstance(args[0], Row):
            raise Unsupported(f"the call is {name}({', '.join(function.__code__.co_varnames)}).")
        array, label = args[0].array, ast.unparse(node.args[0])
        element = Scalar(array.type.dtype)
        if element.kind not in kinds or element.dtype.itemsize < 4:
            numbers = "integers and floats" if "f" in kinds else "integers"
            raise Unsupported(f"{name} works on arrays of 32-bit and 64-bit {numbers}, and this holds {element}.")
        if array.space in ("local", "private"):
            raise Unsupported(f"'{label}' belongs to one thread, so it needs no atomics. Assign to it.")
        place = self._expressions.indexed(self._expressions.writable(args[0], label), args[1], label, node)
        if place.ndim:
            raise Unsupported(f"'{label}' has {args[0].ndim} dimensions. Give an index for each.")
        if function in STORING_ATOMICS:
            operands: tuple[ir.Expr, ...] = (self._locals.element(args[2], element.dtype),)
        else:
            operands = tuple(mixed.converted(self._builder, operand, element) for operand in args[2:])
        old, site = self._builder.temporary(element), self._builder.use(array, "atomically changes")
        self._builder.emit(ir.Atomic(old, name.removeprefix("atomic_"), array, place.indexes, operands, site))
        return old


def _float_from_text(args: Sequence[ast.expr]) -> ir.Const | None:
    """The value of a call such as `float("inf")`. None if the argument is not a string literal."""
    match args:
        case [ast.Constant(str(text))]:
            try:
                return ir.Const(float(text), FLOAT)
            except ValueError:
                raise Unsupported(f'{text!r} does not spell a float, as "inf" and "nan" do.') from None
    return None


def _lists_as_tuples(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.List | ast.Tuple):
        return ast.copy_location(ast.Tuple([_lists_as_tuples(element) for element in node.elts], ast.Load()), node)
    return node
