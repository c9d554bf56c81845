"""Lowers Python expressions to IR."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder, Joined
from towpath.compiler.ir.types import BOOL, READ_ONLY, type_of
from towpath.compiler.ir.values import (
    NONE,
    Local,
    LocalKind,
    Mixed,
    Number,
    Row,
    Static,
    Unsupported,
    Value,
    describe,
    kind_of,
)
from towpath.errors import CompileError

from . import local_functions
from .frame import Frame
from .inputs import Inputs
from .local_arrays import LocalArrays, is_array
from .team_argument import Team

OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
    ast.Pow: np.power,
    ast.LShift: np.left_shift,
    ast.RShift: np.right_shift,
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.BitXor: np.bitwise_xor,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.invert,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_ADVICE: dict[type[ast.AST], str] = {
    ast.List: "a list is not supported in kernels. Use a tuple, or np.array([...]).",
    ast.Slice: "a slice of a tuple is not supported in kernels. Write out its items.",
    ast.ListComp: "a comprehension is not supported in kernels. Use a for loop.",
    ast.GeneratorExp: "a generator is not supported in kernels. Use a for loop.",
    ast.Lambda: "a function cannot be defined inside a kernel. Define it outside.",
    ast.FunctionDef: "a function cannot be defined inside a kernel. Define it outside.",
    ast.Global: "a kernel cannot assign a global. Write results to an array.",
    ast.MatMult: "@= is not supported in kernels. Write a = a @ b.",
    ast.JoinedStr: "an f-string is only for print in kernels.",
}


def unsupported(node: ast.AST) -> Unsupported:
    default = f"this {type(node).__name__} construct is not supported in kernels. See docs/kernels.md."
    return Unsupported(_ADVICE.get(type(node), default))


class Expressions:
    def __init__(self, frame: Frame, builder: Builder, inputs: Inputs) -> None:
        self._frame = frame
        self._builder = builder
        self._inputs = inputs
        self.locals = LocalArrays(builder, inputs)
        self.call: Callable[[ast.Call], Value]  # set by the caller, as `Calls` and this class use each other

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Attaches the node's source line to errors that are raised in the block and have none yet."""
        source, outer = self._frame.source, self._builder.where
        self._builder.where = functools.partial(source.where, node)
        try:
            yield
        except Unsupported as problem:
            raise CompileError(f"{source.name}: {problem}\n{source.where(node)}") from None
        finally:
            self._builder.where = outer

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            lower: Callable[[ast.expr], Value] | None = getattr(self, f"_{type(node).__name__}", None)
            if lower is None:
                raise unsupported(node)
            value = lower(node)
            self._builder.saw_arrays |= isinstance(value, Row)
            return value

    def number(self, node: ast.expr) -> Number:
        with self.at(node):
            return self._builder.any_number(self.value(node))

    def test(self, node: ast.expr) -> ir.Expr:
        """Lowers a condition to a bool. The operands of `and` and `or` then need not keep their types."""
        if isinstance(node, ast.BoolOp):
            return self._builder.number(self._either(node, self.test))
        if isinstance(node, ast.IfExp):
            return self._builder.number(self._choice(node, self.test))
        return mixed.truth(self._builder, self.number(node))

    def operate(self, op: ast.AST, *args: Value) -> Value:
        """Applies a Python operator to numbers or small arrays."""
        if type(op) not in OPERATORS:
            raise unsupported(op)
        return self.locals.operate(OPERATORS[type(op)], *args)

    def on_arrays(self, lower: Callable[..., Value], *operands: Value) -> Value:
        """`lower(*operands)`, for each dtype that a local array among them may have."""
        return mixed.by_type(self._builder, lower, *operands, arrays_only=True)

    def element(self, row: Row, node: ast.Subscript) -> Row:
        """`row` with the node's indexes applied."""
        keys = list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
        name = ast.unparse(node.value)
        if not any(isinstance(key, ast.Slice) for key in keys):
            return self.indexed(row, self.value(node.slice), name, node)
        given: list[ast.Slice | Value] = []
        for key in keys:
            given += [key] if isinstance(key, ast.Slice) else self.items([key])
        return self._indexed(row, given, name, node)

    def writable(self, row: Row, name: str) -> Row:
        if not row.array.type.writable:
            advice = "A NumPy global is a constant table. Pass a Towpath array to write to."
            raise Unsupported(f"'{name}' is read-only.\n{advice if row.array.space == 'table' else READ_ONLY}")
        return row

    def stored(self, value: Value) -> Value:
        """Puts a small array in a temporary variable, so that it can be indexed. Other values are unchanged."""
        return self._builder.bind(f"t{self._builder.label()}", value) if isinstance(value, Local) else value

    def indexed(self, row: Row, index: Value, name: str, node: ast.AST) -> Row:
        return self._indexed(row, index if isinstance(index, tuple) else (index,), name, node)

    def _indexed(self, row: Row, keys: Sequence[ast.Slice | Value], name: str, node: ast.AST) -> Row:
        if len(keys) > row.ndim:
            raise Unsupported(f"'{name}' has {row.ndim} dimensions, but is given {len(keys)} indexes.")
        where, kept = self._frame.source.where(node), 0
        for axis, key in enumerate(keys):
            if isinstance(key, ast.Slice):
                bounds = [self.value(bound) if bound else NONE for bound in (key.lower, key.upper, key.step)]
                row = row if bounds == [NONE] * 3 else self.locals.sliced(row, kept, bounds)
                kept += 1
            else:
                position = mixed.whole_number(self._builder, key, "an index")
                position = self._builder.index(position, row.shape[kept], f"axis {axis} of '{name}'", where)
                row = row.at(position, axis=kept)
        return row

    def item(self, sequence: Value, position: ir.Expr) -> Value:
        """The item at a position that is known to be in range."""
        if not isinstance(sequence, tuple):
            return self.on_arrays(lambda row: self._builder.read_scalars(row.at(position)), sequence)
        joined = Joined(self._builder)
        for at, item in enumerate(sequence):
            with self._builder.nested() as body:
                joined.give(item)
            chosen = arithmetic.operator(np.equal, position, arithmetic.integer(at))
            self._builder.emit(*([ir.If(chosen, tuple(body))] if at else body))
        return joined.value

    def length(self, value: Value) -> ir.Expr:
        if isinstance(value, tuple):
            return arithmetic.integer(len(value))
        if isinstance(value, Local):
            return arithmetic.integer(value.shape[0])
        if isinstance(value, Mixed) and isinstance(member := value.members[0], LocalKind):
            return arithmetic.integer(member.shape[0])
        if isinstance(value, Row) and value.ndim:
            return value.shape[0]
        raise Unsupported(f"an array or a tuple is needed here, but this is {describe(kind_of(value))}.")

    def _Constant(self, node: ast.Constant) -> Value:
        if scalar := type_of(node.value):
            return ir.Const(node.value, scalar)
        if node.value is None:
            return NONE
        raise Unsupported(f"{node.value!r} is not a number, and kernels work with numbers.")

    def _Name(self, node: ast.Name) -> Value:
        frame = self._frame
        if node.id in frame.of_generator:
            return frame.of_generator[node.id]
        if node.id in (frame.bound or ()):
            return frame.read(node.id)
        if node.id in frame.reassigned:
            raise Unsupported(
                f"'{node.id}' may have no value yet. Give it one before the branch or loop that assigns it."
            )
        return frame.typing.outside.setdefault(node, self._inputs.outer_name(frame.function, node.id))

    def _Tuple(self, node: ast.Tuple) -> Value:
        return tuple(self.items(node.elts))

    def items(self, nodes: list[ast.expr]) -> list[Value]:
        items: list[Value] = []
        for node in nodes:
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            if not isinstance(node, ast.Starred):
                items.append(value)
            elif isinstance(value := self.locals.unpacked(value), tuple):
                items += value
            else:
                raise Unsupported("only a tuple or a small array can be unpacked with *.")
        return items

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return arithmetic.negate(self.test(node.operand))
        return self.operate(node.op, self._operand(node.operand))

    def _operand(self, node: ast.expr) -> Value:
        return self._builder.read_scalars(self.value(node))

    def _BinOp(self, node: ast.BinOp) -> Value:
        left, right = self._operand(node.left), self._operand(node.right)
        if isinstance(node.op, ast.MatMult):
            return self.on_arrays(functools.partial(local_functions.matmul, self.locals), left, right)
        return self._builder.shortened(self.operate(node.op, left, right))

    def _branch(self, test: ir.Expr, *sides: Callable[[], Value]) -> Value:
        """The first side if the test holds, else the second. The other is not evaluated."""
        if isinstance(test, ir.Const):
            return self._builder.read_scalars(sides[0 if test.value else 1]())
        bodies, joined = [], Joined(self._builder)
        for side in sides:
            with self._builder.nested() as body:
                joined.give(side())
            bodies.append(tuple(body))
        self._builder.emit(ir.If(test, *bodies))
        return joined.value

    def _IfExp(self, node: ast.IfExp) -> Value:
        return self._choice(node, self.value)

    def _choice(self, node: ast.IfExp, lower: Callable[[ast.expr], Value]) -> Value:
        sides = (functools.partial(lower, side) for side in (node.body, node.orelse))
        return self._branch(self.test(node.test), *sides)

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        return self._either(node, self.number)

    def _either(self, node: ast.BoolOp, lower: Callable[[ast.expr], Number], start: int = 0) -> Value:
        first = self._builder.hold(lower(node.values[start]))
        if start == len(node.values) - 1:
            return first
        is_true = mixed.truth(self._builder, first)
        goes_on = is_true if isinstance(node.op, ast.And) else arithmetic.negate(is_true)
        return self._branch(goes_on, lambda: self._either(node, lower, start + 1), lambda: first)

    def _Compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, at: int) -> Value:
            right = self._builder.hold(self.value(node.comparators[at]))
            holds = self._compare(node.ops[at], left, right)
            if at == len(node.ops) - 1:
                return holds
            return self._branch(mixed.truth(self._builder, holds), lambda: chain(right, at + 1), lambda: holds)

        return chain(self.value(node.left), 0)

    def _compare(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(op, ast.Is | ast.IsNot):
            missing = [isinstance(side, Static) and side.value is None for side in (left, right)]
            if not any(missing):
                raise Unsupported("'is' compares only with None in kernels. Use ==.")
            return ir.Const(all(missing) == isinstance(op, ast.Is), BOOL)
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, tuple):
                raise Unsupported("'in' looks only in tuples in kernels.")
            wanted = self._builder.hold(self._builder.any_number(left))
            found: ir.Expr = ir.Const(False, BOOL)
            for item in right:
                same = self.operate(ast.Eq(), wanted, self._builder.any_number(item))
                found = arithmetic.operator(np.bitwise_or, found, mixed.truth(self._builder, same))
            return found if isinstance(op, ast.In) else arithmetic.negate(found)
        return self.operate(op, left, right)

    def _Subscript(self, node: ast.Subscript) -> Value:
        owner = self.stored(self.value(node.value))
        if is_array(owner) or isinstance(owner, Row):
            return self.on_arrays(lambda row: self._builder.read_scalars(self.element(row, node)), owner)
        length = self.length(owner)
        assert isinstance(owner, tuple)
        index = mixed.whole_number(self._builder, self.value(node.slice), "an index")
        name = ast.unparse(node.value)
        if isinstance(index, ir.Const) or not owner:
            if not (isinstance(index, ir.Const) and -len(owner) <= index.value < len(owner)):
                raise Unsupported(f"this index is out of range: '{name}' has {len(owner)} items.")
            return owner[int(index.value)]
        return self.item(owner, self._builder.index(index, length, f"'{name}'", self._frame.source.where(node)))

    def _Attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.value(node.value), node)

    def attribute(self, owner: Value, node: ast.Attribute) -> Value:
        if isinstance(owner, Mixed):
            return mixed.by_type(self._builder, lambda member: self.attribute(member, node), owner)
        owner = self.stored(owner)
        if isinstance(owner, Static) and isinstance(owner.value, Team):
            return owner.value.attribute(node.attr)
        if isinstance(owner, Static):
            found = self._inputs.attribute(owner, node.attr, ast.unparse(node))
            return self._frame.typing.outside.setdefault(node, found)
        if isinstance(owner, Row):
            size: ir.Expr = arithmetic.integer(1)
            for extent in owner.shape:
                size = arithmetic.operator(np.multiply, size, extent)
            known: dict[str, Value] = {
                "shape": owner.shape,
                "ndim": arithmetic.integer(owner.ndim),
                "size": size,
                "dtype": Static(owner.array.type.dtype),
                "T": replace(owner, axes=owner.axes[::-1]),
            }
            if node.attr in known:
                return known[node.attr]
            if owner.array.space in ("local", "table") and owner.ndim and node.attr in ("real", "imag"):
                return self.locals.part(owner, node.attr)
        if node.attr in ("real", "imag"):
            return arithmetic.part(node.attr, self._builder.number(owner))
        raise Unsupported(f"{describe(kind_of(owner))} has no attribute '{node.attr}' in kernels.")

    def _Call(self, node: ast.Call) -> Value:
        return self.call(node)
