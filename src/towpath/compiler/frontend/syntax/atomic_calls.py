"""Lowers calls of `atomic_add` and its kin."""

from __future__ import annotations

import ast
from types import FunctionType

from towpath.compiler.frontend.values.local_arrays import is_array
from towpath.compiler.intrinsics import atomics
from towpath.compiler.ir import mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import positions
from towpath.compiler.ir.types import Scalar
from towpath.compiler.ir.values import Row, Unsupported, Value, is_sequence

from .expressions import Expressions

# Their operand may become the element, so it must fit. For the others, wrapping it changes nothing.
STORING_ATOMICS = (atomics.atomic_min, atomics.atomic_max, atomics.atomic_exchange)


def lower_atomic(
    expressions: Expressions, function: FunctionType, node: ast.AST, args: list[Value], keywords: dict[str, Value]
) -> Value:
    builder, arrays, name, kinds = expressions.builder, expressions.locals, function.__name__, atomics.KINDS[function]
    if keywords or len(args) != function.__code__.co_argcount or not isinstance(args[0], Row):
        raise Unsupported(f"the call is {name}({', '.join(function.__code__.co_varnames)}).")
    array = args[0].array
    label, element = ast.unparse(node.args[0]) if isinstance(node, ast.Call) else array.label, Scalar(array.type.dtype)
    if element.kind not in kinds or element.dtype.itemsize < 4:
        numbers = "integers and floats" if "f" in kinds else "integers"
        raise Unsupported(f"{name} works on arrays of 32-bit and 64-bit {numbers}, and this holds {element}.")
    if array.space in ("local", "private"):
        raise Unsupported(f"'{label}' belongs to one thread, so it needs no atomics. Assign to it.")

    def converted(operand: Value) -> ir.Expr:
        if function in STORING_ATOMICS:
            return arrays.element(operand, element.dtype)
        return mixed.converted(builder, operand, element)

    def changed(place: Row, *operands: ir.Expr) -> ir.Expr:
        old, site = builder.temporary(element), builder.use(array, "atomically changes")
        builder.emit(ir.Atomic(old, name.removeprefix("atomic_"), array, place.indexes, operands, site))
        return old

    place = expressions.indexed(expressions.writable(args[0], label), args[1], label, node)
    if not place.ndim:
        return changed(place, *map(converted, args[2:]))

    def spread(operand: Value) -> tuple[ir.Expr, ...]:
        if is_sequence(operand):
            operand = arrays.converted(operand, element.dtype)
        items = arrays.map(converted, [operand]) if is_array(operand) else builder.hold(converted(operand))
        return arrays.broadcast(items, shape)

    place, shape = arrays.whole(place)
    columns = zip(positions(shape), *map(spread, args[2:]), strict=True)
    return arrays.made_of(shape, [changed(place.at(*indexes), *operands) for indexes, *operands in columns])
