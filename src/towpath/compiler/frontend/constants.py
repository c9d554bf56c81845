"""Works out the integers that are known when a kernel is compiled: shapes, slices' bounds and lists' lengths."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable

import numpy as np

from towpath.compiler.ir import arithmetic
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.mixed_slots import conversion
from towpath.compiler.ir.types import INT, wrap

from .inputs import Inputs

_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: a // b if b else 0,
    "left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "right_shift": lambda a, b: a >> b if b >= 0 else -(a < 0),
    "remainder": lambda a, b: a % b if b else 0,
    "power": lambda a, b: pow(a, b, 2**64) if b >= 0 else a**-b if abs(a) == 1 else 0,
    "negative": operator.neg,
    "absolute": abs,
    "first_unless_less": min,
    "first_unless_greater": max,
    "minimum": min,
    "maximum": max,
    "cast": int,
    "not": operator.not_,
    "select": lambda test, a, b: a if test else b,
    "range_length": lambda start, stop, step: max(0, -((start - stop) // step)) if step else 0,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    **{name: getattr(np, name) for name in arithmetic.COMPARISONS},
}
_Polynomial = Counter[tuple[ir.Expr, ...]]  # the coefficient of each product


class Constants:
    def __init__(self, builder: Builder, inputs: Inputs) -> None:
        self._builder, self._inputs = builder, inputs

    def are_known(self, *exprs: ir.Expr | None) -> bool:
        """Whether they follow from literals, integer inputs and shapes. Asking does not specialise the kernel."""
        return all(map(self._is_known, exprs))

    def _is_known(self, expr: ir.Expr | None) -> bool:
        if expr is None or expr.type.kind not in "biu":
            return False
        if isinstance(expr, ir.Apply):
            return expr.op in _OPERATIONS and self.are_known(*expr.args)
        return (
            isinstance(expr, ir.Const)
            or self._is_known(self._definition(expr))
            or self._inputs.current(expr) is not None
        )

    def _definition(self, variable: ir.Var) -> ir.Expr | None:
        definition = None if variable in self._builder.varying else self._builder.definitions.get(variable)
        if isinstance(definition, ir.Define):
            return conversion(definition, INT.dtype)
        return definition.value if definition else None

    def value(self, expr: ir.Expr) -> int:
        """The value of a known integer. The kernel is specialised on the inputs that it comes from."""
        if isinstance(expr, ir.Const):
            return int(expr.value)
        if isinstance(expr, ir.Apply):
            result = _OPERATIONS[expr.op](*map(self.value, expr.args))
            return int(bool(result)) if expr.type.kind == "b" else wrap(result, expr.type.dtype)
        if definition := self._definition(expr):
            self._builder.taken_as_constant.add(expr)
            return self.value(definition)
        return self._inputs.freeze(expr)


def whole(op: str, *args: ir.Expr | int) -> ir.Expr:
    """An operation on Python ints that cannot fault, worked out now if they are literals."""
    operands = tuple(arithmetic.integer(arg) if isinstance(arg, int) else arg for arg in args)
    literals = [operand.value for operand in operands if isinstance(operand, ir.Const)]
    if len(literals) == len(operands):
        return arithmetic.integer(wrap(_OPERATIONS[op](*literals), INT.dtype))
    return ir.Apply(op, operands, INT)


def difference(stop: ir.Expr, start: ir.Expr) -> ir.Expr:
    """`stop - start` with like terms cancelled, and as if no integer wrapped."""
    terms = _polynomial(stop)
    terms.subtract(_polynomial(start))
    products = (_folded("multiply", count, *factors) for factors, count in terms.items() if count)
    return _folded("add", 0, *products)


def _folded(op: str, first: int, *others: ir.Expr) -> ir.Expr:
    return functools.reduce(functools.partial(whole, op), others, whole("cast", first))


def _polynomial(expr: ir.Expr) -> _Polynomial:
    if isinstance(expr, ir.Const):
        return Counter({(): int(expr.value)})
    is_of_integers = isinstance(expr, ir.Apply) and all(arg.type.is_integer for arg in expr.args)
    if not (isinstance(expr, ir.Apply) and is_of_integers and expr.op in ("cast", "add", "subtract", "multiply")):
        return Counter({(arithmetic.cast(expr, INT),): 1})
    first, *others = map(_polynomial, expr.args)
    if expr.op != "multiply":
        (first.subtract if expr.op == "subtract" else first.update)(*others)
        return first
    product: _Polynomial = Counter()
    for left, left_count in first.items():
        for right, right_count in others[0].items():
            product[tuple(sorted((*left, *right), key=repr))] += left_count * right_count
    return product
