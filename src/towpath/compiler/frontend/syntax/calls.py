"""Lowers calls: to built-in, math and NumPy functions, atomics, team methods and the user's functions."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from towpath.compiler.frontend import functions
from towpath.compiler.frontend.inputs import form_of, numpy_equivalent, wrapped_name
from towpath.compiler.frontend.routines import ON_LONG_VIEWS, routine_for
from towpath.compiler.frontend.team_argument import Method
from towpath.compiler.frontend.values import local_functions
from towpath.compiler.frontend.values.classes import is_instance
from towpath.compiler.frontend.values.local_arrays import is_array
from towpath.compiler.frontend.values.records import names_of
from towpath.compiler.intrinsics import atomics, rounding
from towpath.compiler.intrinsics.fma import fma
from towpath.compiler.ir import checks, mixed, unsigned
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import cast
from towpath.compiler.ir.types import BOOL, FLOAT, INT, UINT, Scalar
from towpath.compiler.ir.values import NONE, Compound, Mixed, Static, Unsupported, Value, describe, is_sequence, kind_of

from . import messages
from .atomic_calls import lower_atomic
from .comprehensions import FOLDS, Comprehensions, Scope
from .inner_functions import InnerFunction
from .iterables import ITERATORS
from .teams import TeamCalls

Inline = Callable[[ast.AST, Static, list[Value], dict[str, Value]], Value]

# The methods of arrays that are NumPy's function of the same name.
_AS_FUNCTIONS = "round clip searchsorted sum mean min max argmin argmax dot".split()


def _is_among(function: object, known: Any) -> bool:
    return any(function is one for one in known)


class Calls:
    def __init__(self, scope: Scope, comprehensions: Comprehensions, team: TeamCalls, inline: Inline) -> None:
        self._expressions = expressions = scope.expressions
        self._builder, self._locals, self._inputs = expressions.builder, expressions.locals, scope.frame.state.inputs
        self._comprehensions, self._team, self._inline = comprehensions, team, inline

    def lower(self, node: ast.Call) -> Value:
        expressions = self._expressions
        if not isinstance(node.func, ast.Attribute):
            return self._call(expressions.value(node.func), node)
        owner, name = expressions.value(node.func.value), node.func.attr
        if name == "copy" and names_of(owner) and not (node.args or node.keywords):
            return expressions.records.copy(owner)
        if name == "_replace" and is_instance(owner) and not node.args:
            return expressions.classes.replaced(owner, self._keywords(node))
        if isinstance(owner, Compound) and (function := expressions.classes.method(owner, name)):
            return self.invoke(node, function, [owner, *expressions.items(node.args)], self._keywords(node))
        if method := expressions.containers.method(owner, name):
            args = expressions.items(node.args)
            return method(*args, **self._matching(method, node, args, self._keywords(node)))
        if is_array(owner) or isinstance(owner, ir.Expr | Mixed):
            if name in ("conj", "conjugate") and not (node.args or node.keywords):
                return self._locals.operate(np.conjugate, owner)
            if name in _AS_FUNCTIONS and is_array(owner):
                args = [owner, *expressions.items(node.args)]
                return self.invoke(node, Static(getattr(np, name)), args, self._keywords(node))
            if name in local_functions.OF_SCALARS and not is_array(owner):
                return self._by_rule(
                    local_functions.OF_SCALARS[name], node, [owner, *expressions.items(node.args)], self._keywords(node)
                )
            if name in local_functions.METHODS and is_array(owner):
                args = [owner, *expressions.items(node.args)]
                return self._by_rule(local_functions.METHODS[name], node, args, self._keywords(node))
        return self._call(expressions.attribute(owner, node.func), node)

    def _call(self, callee: Value, node: ast.Call) -> Value:
        """Lowers the calls whose arguments are not all values, and leaves the others to `invoke`."""
        function, expressions = callee.value if isinstance(callee, Static) else None, self._expressions
        is_of_one = len(node.args) == 1 and not (node.keywords or isinstance(node.args[0], ast.Starred))
        if isinstance(function, Method):
            return self._team.call(function, node)
        if function is print:
            messages.lower_print(node, expressions.value, self._locals)
            return NONE
        if function is bool and is_of_one:
            return expressions.test(node.args[0])
        if _is_among(function, FOLDS):
            return self._comprehensions.fold(function, node, functools.partial(self._keywords, node))
        if _is_among(function, (tuple, list)) and is_of_one:
            return self.invoke(node, callee, [expressions.written_out(node.args[0])], {})
        return self.invoke(node, callee, expressions.items(node.args), self._keywords(node))

    def invoke(self, node: ast.AST, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        expressions = self._expressions
        if not isinstance(callee, Static):
            if call := expressions.classes.method(callee, "__call__"):
                return self.invoke(node, call, [callee, *args], keywords)
            raise Unsupported(f"{describe(kind_of(callee))} cannot be called.")
        function, title = callee.value, ast.unparse(getattr(node, "func", node))
        if (equivalent := numpy_equivalent(function) or routine_for(function)) is not None:
            return self.invoke(node, Static(equivalent), args, keywords)
        if (looping := routine_for(function, ON_LONG_VIEWS)) and any(map(self._locals.is_long, args)):
            if keywords or len(args) != looping.__code__.co_argcount:
                raise Unsupported(f"{title} takes no options for a view that is long or whose length varies.")
            return self._inline(node, Static(looping), args, {})
        if rule := local_functions.rule_for(function):
            return self._by_rule(rule, node, args, keywords)
        if _is_among(function, atomics.KINDS):
            return lower_atomic(expressions, function, node, args, keywords)
        if function is dataclasses.replace and len(args) == 1:
            return expressions.classes.replaced(args[0], keywords)
        if callee.input and isinstance(function, MethodType):
            plain, owner = (self._inputs.attribute(callee, name, title) for name in ("__func__", "__self__"))
            return self.invoke(node, plain, [owner, *args], keywords)
        if callee.input and (name := wrapped_name(function)):
            return self.invoke(node, self._inputs.attribute(callee, name, title), args, keywords)
        if isinstance(function, InnerFunction) or (_is_inlined(callee) and function is not fma):
            return self._inline(node, callee, args, keywords)
        if form := form_of(function):
            return expressions.classes.new(callee, form, args, keywords)
        if callee.input and not isinstance(function, type) and (call := expressions.classes.method(callee, "__call__")):
            return self.invoke(node, call, [callee, *args], keywords)
        return self._built_in(node, function, title, args, keywords)

    def _built_in(
        self, node: ast.AST, function: Any, title: str, args: list[Value], keywords: dict[str, Value]
    ) -> Value:
        builder, expressions = self._builder, self._expressions
        args = list(map(expressions.containers.opened, args))
        if _is_among(function, (round, np.round, np.around)):
            digits = [*args[1:], *(keywords.pop(name) for name in ("ndigits", "decimals") if name in keywords)]
            if len(digits) == 1 and digits[0] != NONE and not keywords:
                return self._rounded(node, args[0], digits[0], function is round)
            function, args = round if function is round else np.round, args[:1] if digits == [NONE] else args
        if _is_among(function, ITERATORS):
            raise Unsupported(
                f"{title}() has no value of its own in kernels.\n"
                "Write it directly in a for loop or a comprehension, or give it to tuple, list or sum."
            )
        if keywords:
            functions.rule_for(function, len(args))  # A function that kernels lack is the greater problem.
            raise Unsupported(f"{title} takes no keyword arguments in kernels.")
        if function is len and len(args) == 1:
            return expressions.length(args[0])
        if _is_among(function, (tuple, list)) and len(args) <= 1:
            if not is_sequence(items := self._locals.unpacked(args[0]) if args else ()):
                raise Unsupported("a tuple, a list or a small array is needed here.")
            held = builder.hold(tuple(items))
            return expressions.containers.new_list(held) if function is list and isinstance(held, tuple) else held
        if function is float and len(args) == 1 and isinstance(args[0], Static):
            return _float_from_text(self._locals.text(args[0]))
        if _is_among(function, (min, max)) and len(args) > 1:
            return self._comprehensions.extreme_of(function, args)
        if function is pow:
            if len(args) != 2:
                raise Unsupported(f"pow with {len(args)} arguments is not available in kernels.")
            return builder.shortened(self._locals.operate(np.power, *map(builder.read_scalars, args)))
        on_numbers = functools.partial(self._on_numbers, function)
        if local_functions.works_on_arrays(function):
            are_lists = function is not abs and any(map(is_sequence, args))
            args = [self._locals.converted(arg) if are_lists and is_sequence(arg) else arg for arg in args]
            return builder.shortened(self._locals.map(on_numbers, args))
        return builder.shortened(mixed.by_type(builder, on_numbers, *args))

    def _rounded(self, node: ast.AST, number: Value, digits: Value, is_pythons: bool) -> Value:
        count = self._builder.hold_number(mixed.whole_number(self._builder, digits, "the number of digits"))

        def rounded(x: ir.Expr) -> Value:
            x = x if is_pythons else cast(x, Scalar(x.type.dtype))
            if x.type in (BOOL, INT, FLOAT):
                routine: Any = rounding.of_float if x.type == FLOAT else rounding.of_int
            elif not x.type.weak and x.type.kind in "iuf":
                routine = rounding.of_numpy_integer if x.type.is_integer else rounding.of_numpy_number
            else:
                raise Unsupported(f"{describe(x.type)} cannot be rounded to a number of digits in kernels.")
            return self._inline(node, Static(routine), [x, count], {})

        return self._locals.map(rounded, [self._builder.any_number(number) if is_pythons else number])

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

    def _keywords(self, node: ast.Call) -> dict[str, Value]:
        if any(keyword.arg is None for keyword in node.keywords):
            raise Unsupported("** is not supported in kernels. Name each argument.")
        return {str(keyword.arg): self._expressions.value(keyword.value) for keyword in node.keywords}

    def _matching(
        self, function: Callable[..., Value], node: ast.AST, args: list[Any], keywords: dict[str, Value]
    ) -> dict[str, Value]:
        """The keywords, once it is known that the function takes them and these arguments."""
        try:
            inspect.signature(function).bind(*args, **keywords)
        except TypeError as error:
            title = ast.unparse(getattr(node, "func", node))
            raise Unsupported(f"{title} cannot be called like this in kernels: {error}.") from None
        return keywords

    def _by_rule(
        self, rule: local_functions.Rule, node: ast.AST, args: list[Value], keywords: dict[str, Value]
    ) -> Value:
        args = list(map(self._expressions.containers.opened, args))
        self._matching(rule, node, [self._locals, *args], keywords)
        return self._expressions.on_arrays(functools.partial(rule, self._locals, **keywords), *args)


def _is_inlined(callee: Static) -> bool:
    """Whether it is a Python function of the user's, or one of our routines or their helpers. NumPy's are not."""
    module = callee.value.__globals__.get("__name__", "") if isinstance(callee.value, FunctionType) else None
    return module is not None and (
        module.startswith("towpath.") if callee.input is None else not module.startswith("numpy.")
    )


def _float_from_text(text: str) -> ir.Const:
    try:
        return ir.Const(float(text), FLOAT)
    except ValueError:
        raise Unsupported(f'{text!r} does not spell a float, as "inf" and "nan" do.') from None
