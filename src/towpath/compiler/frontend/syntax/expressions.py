"""Lowers Python expressions to IR."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from towpath.compiler.frontend.frame import Frame
from towpath.compiler.frontend.inputs import fixed
from towpath.compiler.frontend.source import FunctionNode
from towpath.compiler.frontend.team_argument import Team
from towpath.compiler.frontend.values.classes import Classes, Invoke, is_instance
from towpath.compiler.frontend.values.containers import Containers, is_constant, is_dictionary
from towpath.compiler.frontend.values.local_arrays import LocalArrays, is_array
from towpath.compiler.frontend.values.records import Records, is_field, names_of
from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Joined
from towpath.compiler.ir.types import BOOL, READ_ONLY
from towpath.compiler.ir.values import (
    NEW_AXIS,
    NONE,
    Axis,
    Compound,
    Local,
    LocalKind,
    Mixed,
    Number,
    Row,
    Static,
    Unsupported,
    Value,
    describe,
    is_list,
    is_sequence,
    kind_of,
)
from towpath.errors import CompileError

from .inner_functions import InnerFunction
from .refusals import unsupported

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
_ELLIPSIS = Static(...)


class Expressions:
    # These are set by the caller, as the classes that they belong to use this one.
    call: Callable[[ast.Call], Value]
    invoke: Invoke
    written_out: Callable[[ast.expr], Value]
    in_range: Callable[[Value, ast.expr], ir.Expr | None]

    def __init__(self, frame: Frame) -> None:
        self._frame, self._inputs = frame, frame.state.inputs
        self.builder = frame.state.builder
        self.locals = LocalArrays(self.builder, self._inputs)
        self.containers = Containers(frame, self.locals)
        self.records = Records(self.locals, self.containers)
        self.classes = Classes(self.builder, self._inputs, self.containers, lambda *call: self.invoke(*call))

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Attaches the node's source line to errors that are raised in the block and have none yet."""
        source, outer = self._frame.source, self.builder.where
        self.builder.where = functools.partial(source.where, node)
        try:
            yield
        except Unsupported as problem:
            raise CompileError(f"{source.name}: {problem}\n{source.where(node)}") from None
        finally:
            self.builder.where = outer

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            lower: Callable[[ast.expr], Value] | None = getattr(self, f"_{type(node).__name__}", None)
            if lower is None:
                raise unsupported(node)
            value = lower(node)
            self.builder.saw_arrays |= isinstance(value, Row)
            if isinstance(value, tuple):
                self.builder.note_read(value)
            return value

    def number(self, node: ast.expr) -> Number:
        with self.at(node):
            return self.builder.any_number(self.value(node))

    def test(self, node: ast.expr) -> ir.Expr:
        """Lowers a condition to a bool. The operands of `and` and `or` then need not keep their types."""
        if isinstance(node, ast.BoolOp):
            return self.builder.number(self._either(node, self.test))
        if isinstance(node, ast.IfExp):
            return self.builder.number(self._choice(node, self.test))
        with self.at(node):
            return self.truth(self.value(node))

    def truth(self, value: Value) -> ir.Expr:
        if isinstance(value, Static) and is_constant(value):
            return ir.Const(bool(self._inputs.constant(value)), BOOL)
        if is_sequence(items := self.containers.iterated(value)):
            return ir.Const(len(items) > 0, BOOL)
        return mixed.truth(self.builder, self.builder.any_number(value))

    def operate(self, op: ast.AST, *args: Value) -> Value:
        """Applies a Python operator to numbers or small arrays."""
        return self.locals.operate(OPERATORS[type(op)], *args)

    def binary(self, node: ast.AST, op: ast.operator, left: Value, right: Value) -> Value:
        """Applies a Python operator to any two values."""
        if (defined := self.classes.operated(node, op, left, right)) is not None:
            return defined
        if isinstance(op, ast.MatMult):
            return self.invoke(node, Static(np.matmul), [left, right], {})
        if isinstance(op, ast.Add) and is_sequence(left) and is_sequence(right):
            return self.containers.joined(left, right)
        sequence, times = (left, right) if is_sequence(left) else (right, left)
        if isinstance(op, ast.Mult) and is_sequence(sequence) and not is_array(times):
            return self.containers.repeated(sequence, times)
        return self.operate(op, left, right)

    def on_arrays(self, lower: Callable[..., Value], *operands: Value) -> Value:
        """`lower(*operands)`, for each dtype that a local array among them may have."""
        return mixed.by_type(self.builder, lower, *operands, arrays_only=True)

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
        return self.builder.bind(f"t{self.builder.label()}", value) if isinstance(value, Local) else value

    def indexed(self, row: Row, index: Value, name: str, node: ast.AST) -> Row:
        if names_of(row) and isinstance(index, Static) and isinstance(index.value, str):
            field = self.records.field(row, self.locals.text(index))
            assert isinstance(field, Row)
            return field
        index = self.containers.opened(index)
        return self._indexed(row, index if is_sequence(index) and not is_list(index) else (index,), name, node)

    def _indexed(self, row: Row, keys: Sequence[ast.Slice | Value], name: str, node: ast.AST) -> Row:
        counted = sum(key not in (NONE, _ELLIPSIS) for key in keys)
        if counted > row.ndim or keys.count(_ELLIPSIS) > 1:
            raise Unsupported(f"'{name}' has {row.ndim} dimensions, but is given {len(keys)} indexes.")
        where, kept, axis, skipped = self._frame.source.where(node), 0, 0, row.ndim - counted
        for key in keys:
            if key == NONE:
                row = replace(row, axes=(*row.axes[:kept], Axis(NEW_AXIS, range(1)), *row.axes[kept:]))
                kept += 1
            elif key == _ELLIPSIS:
                kept, axis = kept + skipped, axis + skipped
            elif isinstance(key, ast.Slice):
                bounds = self._bounds(key)
                row = row if bounds == [NONE] * 3 else self.locals.slices.sliced(row, kept, bounds)
                kept, axis = kept + 1, axis + 1
            elif is_array(key) or is_list(key):
                raise Unsupported("a list or an array cannot be an index in kernels. Use tuple(k), or a comprehension.")
            else:
                position = mixed.whole_number(self.builder, key, "an index")
                position = self.builder.index(position, row.shape[kept], f"axis {axis} of '{name}'", where)
                row, axis = row.at(position, axis=kept), axis + 1
        if _ELLIPSIS in keys and not row.ndim and isinstance(getattr(node, "ctx", None), ast.Load):
            raise Unsupported("this '...' would give a 0-d view. In kernels, leave it out to get the element.")
        return row

    def _bounds(self, key: ast.Slice) -> list[Value]:
        return [self.value(bound) if bound else NONE for bound in (key.lower, key.upper, key.step)]

    def item(self, sequence: Value, position: ir.Expr) -> Value:
        """The item at a position that is known to be in range."""
        if isinstance(sequence, tuple):
            if not sequence:
                raise Unsupported("this tuple is empty, so its items have no type.")
            return self.containers.item(sequence, position)
        return self.on_arrays(lambda row: self.builder.read_scalars(row.at(position)), sequence)

    def length(self, value: Value) -> ir.Expr:
        if is_sequence(items := self.containers.iterated(value)):
            return arithmetic.integer(len(items))
        if isinstance(value, Local):
            return arithmetic.integer(value.shape[0])
        if isinstance(value, Mixed) and isinstance(member := value.members[0], LocalKind):
            return arithmetic.integer(member.shape[0])
        if isinstance(value, Row) and value.ndim:
            return value.shape[0]
        raise Unsupported(f"an array or a tuple is needed here, but this is {describe(kind_of(value))}.")

    def _Constant(self, node: ast.Constant) -> Value:
        if isinstance(node.value, bytes):
            raise Unsupported("bytes are not supported in kernels. Use a string, or a NumPy table.")
        return fixed(node.value)

    def _Name(self, node: ast.Name) -> Value:
        return self._frame.look_up(node.id)

    def _List(self, node: ast.List) -> Value:
        return self.containers.new_list(self.items(node.elts))

    def _ListComp(self, node: ast.ListComp) -> Value:
        items = self.written_out(node)
        assert isinstance(items, tuple)
        return self.containers.new_list(items)

    def _Dict(self, node: ast.Dict) -> Value:
        keys = [key for key in node.keys if key]
        if len(keys) < len(node.keys):
            raise Unsupported("'**' in a dictionary is not supported in kernels. Write out its items.")
        return self.containers.new_dictionary(self.items(keys), self.items(node.values))

    def inner_function(self, node: FunctionNode) -> Value:
        def kept(default: ast.expr) -> Value:
            return self.builder.hold(self.builder.detached(self.value(default)))

        return Static(InnerFunction(node, self._frame, kept))

    _Lambda = inner_function

    def _Tuple(self, node: ast.Tuple) -> Value:
        return tuple(self.items(node.elts))

    def items(self, nodes: list[ast.expr]) -> list[Value]:
        items: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.value(node))
            elif is_sequence(value := self.locals.unpacked(self.written_out(node.value))):
                items += value
            else:
                raise Unsupported("only a tuple, a list or a small array can be unpacked with *.")
        return items

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return arithmetic.negate(self.test(node.operand))
        operand = self._operand(node.operand)
        defined = self.classes.operated(node, node.op, operand)
        return self.operate(node.op, operand) if defined is None else defined

    def _operand(self, node: ast.expr) -> Value:
        return self.builder.read_scalars(self.value(node))

    def _BinOp(self, node: ast.BinOp) -> Value:
        left, right = self._operand(node.left), self._operand(node.right)
        return self.builder.shortened(self.binary(node, node.op, left, right))

    def _branch(self, test: ir.Expr, *sides: Callable[[], Value]) -> Value:
        """The first side if the test holds, else the second. The other is not evaluated."""
        if isinstance(test, ir.Const):
            return self.builder.read_scalars(sides[0 if test.value else 1]())
        bodies, joined = [], Joined(self.builder)
        for side in sides:
            with self.builder.nested() as body:
                joined.give(side())
            bodies.append(tuple(body))
        self.builder.emit(ir.If(test, *bodies))
        return joined.value

    def _IfExp(self, node: ast.IfExp) -> Value:
        return self._choice(node, self.value)

    def _choice(self, node: ast.IfExp, lower: Callable[[ast.expr], Value]) -> Value:
        sides = (functools.partial(lower, side) for side in (node.body, node.orelse))
        return self._branch(self.test(node.test), *sides)

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        return self._either(node, self.number)

    def _either(self, node: ast.BoolOp, lower: Callable[[ast.expr], Number], start: int = 0) -> Value:
        first = self.builder.hold(lower(node.values[start]))
        if start == len(node.values) - 1:
            return first
        is_true = mixed.truth(self.builder, first)
        goes_on = is_true if isinstance(node.op, ast.And) else arithmetic.negate(is_true)
        return self._branch(goes_on, lambda: self._either(node, lower, start + 1), lambda: first)

    def _Compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, at: int) -> Value:
            op, is_last = node.ops[at], at == len(node.ops) - 1
            if isinstance(op, ast.In | ast.NotIn) and is_last and (found := self.in_range(left, node.comparators[at])):
                return found if isinstance(op, ast.In) else arithmetic.negate(found)
            right = self.builder.hold(self.value(node.comparators[at]))
            holds = self._compare(op, left, right)
            if is_last:
                return holds
            return self._branch(mixed.truth(self.builder, holds), lambda: chain(right, at + 1), lambda: holds)

        return chain(self.value(node.left), 0)

    def _compare(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(op, ast.Is | ast.IsNot):
            constants = [side for side in (left, right) if isinstance(side, Static) and not isinstance(side.value, str)]
            if any(side.value is None for side in constants):
                holds = all(isinstance(side, Static) and side.value is None for side in (left, right))
            elif len(constants) == 2 and all(map(is_constant, constants)):
                holds = self._inputs.constant(constants[0]) is self._inputs.constant(constants[1])
            else:
                raise Unsupported("'is' compares only with None, types and enumerations in kernels. Use ==.")
            return ir.Const(holds == isinstance(op, ast.Is), BOOL)
        if isinstance(op, ast.In | ast.NotIn):
            found = self.containers.contains(right, left)
            return found if isinstance(op, ast.In) else arithmetic.negate(found)
        are_numbers = not any(isinstance(side, tuple | Static) for side in (left, right))
        if isinstance(op, ast.Eq | ast.NotEq) and not (are_numbers or is_array(left) or is_array(right)):
            same = self.builder.number(self.containers.equal(left, right))
            return same if isinstance(op, ast.Eq) else arithmetic.negate(same)
        return self.operate(op, left, right)

    def _Subscript(self, node: ast.Subscript) -> Value:
        owner = self.containers.opened(self.stored(self.value(node.value)))
        if is_array(owner) or isinstance(owner, Row):
            return self.on_arrays(lambda row: self.builder.read_scalars(self.element(row, node)), owner)
        if names_of(owner):
            return self.records.field(owner, self.locals.text(self.value(node.slice)))
        if is_dictionary(owner):
            return self.containers.look_up(owner, self.value(node.slice))
        self.length(owner)
        assert isinstance(owner, tuple)
        if not isinstance(node.slice, ast.Slice):
            return self.containers.item(owner, self.position(owner, node))
        if (cut := self.locals.slices.known(self._bounds(node.slice))) is None:
            raise Unsupported("the bounds of a slice of a list or a tuple must be known at the launch. Use an array.")
        items = [self.containers.item(owner, arithmetic.integer(at)) for at in range(len(owner))[cut]]
        return self.containers.new_list(items) if is_list(owner) else tuple(items)

    def position(self, owner: tuple[Value, ...], node: ast.Subscript) -> ir.Expr:
        """The node's index into a tuple or a list, wrapped and checked."""
        index, name = mixed.whole_number(self.builder, self.value(node.slice), "an index"), ast.unparse(node.value)
        if isinstance(index, ir.Const) or not owner:
            if not (isinstance(index, ir.Const) and -len(owner) <= index.value < len(owner)):
                raise Unsupported(f"this index is out of range: '{name}' has {len(owner)} items.")
            return arithmetic.integer(index.value % len(owner))
        return self.builder.index(index, arithmetic.integer(len(owner)), f"'{name}'", self._frame.source.where(node))

    def _Attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.value(node.value), node)

    def attribute(self, owner: Value, node: ast.Attribute) -> Value:
        if isinstance(owner, Mixed):
            return mixed.by_type(self.builder, lambda member: self.attribute(member, node), owner)
        owner = self.stored(owner)
        if is_field(owner, node.attr):
            return self.builder.read_scalars(self.records.field(owner, node.attr))
        if isinstance(owner, Static) and isinstance(owner.value, Team):
            return owner.value.attribute(node.attr)
        if isinstance(owner, Static):
            return self._inputs.attribute(owner, node.attr, ast.unparse(node))
        if isinstance(owner, Compound) and is_instance(owner):
            return self.classes.attribute(owner, node)
        if isinstance(owner, ir.Expr) and not owner.type.weak and node.attr == "dtype":
            return Static(owner.type.dtype)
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
            if is_array(owner) and node.attr in ("real", "imag"):
                return self.locals.part(owner, node.attr)
        if node.attr in ("real", "imag"):
            return arithmetic.part(node.attr, self.builder.number(owner))
        raise Unsupported(f"{describe(kind_of(owner))} has no attribute '{node.attr}' in kernels.")

    def _Call(self, node: ast.Call) -> Value:
        return self.call(node)
