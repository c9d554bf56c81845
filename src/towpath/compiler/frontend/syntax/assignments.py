"""Lowers assignments: to names, to arrays' elements, to lists' items and to dataclasses' fields."""

from __future__ import annotations

import ast
from collections.abc import Callable

from towpath.compiler.frontend.frame import Frame
from towpath.compiler.frontend.values.classes import SPECIAL_NAMES, is_instance
from towpath.compiler.frontend.values.local_arrays import is_array
from towpath.compiler.frontend.values.records import is_field, names_of
from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.values import NONE, Compound, Row, Unsupported, Value, describe, is_list, is_sequence, kind_of

from .expressions import Expressions


class Assignments:
    def __init__(self, frame: Frame, expressions: Expressions) -> None:
        self._frame, self._expressions, self._builder = frame, expressions, expressions.builder
        self._locals, self._containers = expressions.locals, expressions.containers
        self._records = expressions.records

    def assign(self, target: ast.expr, value: Value, keeps_literals: bool = False) -> None:
        """With `keeps_literals`, a name that is given a literal stands for it, and has no variable."""
        if isinstance(target, ast.Name) and keeps_literals and isinstance(value, ir.Const):
            self._frame.constants[target.id] = value
        elif isinstance(target, ast.Name):
            self._frame.write(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for element, item in zip(target.elts, self._shares(target.elts, value), strict=True):
                self.assign(element.value if isinstance(element, ast.Starred) else element, item, keeps_literals)
        else:
            value, (owner, position) = self._builder.read_scalars(value), self._owner(target)
            if isinstance(owner, Compound) and position:
                self._containers.store(owner, position, value)
            elif (name := self._field_named(owner, target)) is not None:
                self._records.store_field(owner, name, value)
            else:
                self._at_element(owner, target, self._records.store, value)

    def _shares(self, targets: list[ast.expr], value: Value) -> list[Value]:
        """What each target of an unpacking gets."""
        items = self._locals.unpacked(self._containers.iterated(value))
        star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if not is_sequence(items) or (len(items) != len(targets) if star is None else len(items) < len(targets) - 1):
            found = f"an array of {len(items)}" if is_array(value) and isinstance(items, tuple) else None
            raise Unsupported(f"{found or describe(kind_of(value))} cannot be unpacked into {len(targets)} names.")
        if star is None:
            return list(items)
        end = len(items) - (len(targets) - star - 1)
        return [*items[:star], self._containers.new_list(items[star:end]), *items[end:]]

    def _owner(self, target: ast.expr) -> tuple[Value, ir.Expr | None]:
        """What has the element, item or field that `target` names. For a container, also its position."""
        assert isinstance(target, ast.Subscript | ast.Attribute)
        owner = self._expressions.value(target.value)
        if isinstance(owner, Compound) and isinstance(target, ast.Attribute) and is_instance(owner):
            if target.attr not in owner.form.names:
                raise Unsupported(f"{owner.form.cls.__name__} has no field '{target.attr}'.")
            return owner, arithmetic.integer(owner.form.names.index(target.attr))
        if isinstance(owner, Compound) and isinstance(target, ast.Subscript) and is_list(owner):
            if isinstance(target.slice, ast.Slice):
                raise Unsupported("a kernel cannot assign to a slice of a list. Assign to its items.")
            return owner, self._expressions.position(owner, target)
        return owner, None

    def _field_named(self, owner: Value, target: ast.expr) -> str | None:
        """The field, if the target is `record.field`, or `copy["field"]`. A view's brackets are like any index."""
        if isinstance(target, ast.Attribute) and is_field(owner, target.attr):
            if isinstance(owner, Row):
                self._expressions.writable(owner, ast.unparse(target.value))
            return target.attr
        if isinstance(target, ast.Subscript) and isinstance(owner, Compound) and names_of(owner):
            return self._locals.text(self._expressions.value(target.slice))
        return None

    def _at_element(self, owner: Value, target: ast.expr, change: Callable[..., Value], *operands: Value) -> None:
        """Calls `change(view, *operands)`, where `view` is the element or subarray that `target` names."""
        expressions = self._expressions

        def on_owner(owner: Value, *others: Value) -> Value:
            if not (isinstance(target, ast.Subscript) and isinstance(owner, Row)):
                raise Unsupported(
                    "a kernel can assign only to its variables, to array elements, and to its own lists and "
                    f"dataclasses. This changes {describe(kind_of(owner))}."
                )
            return change(expressions.element(expressions.writable(owner, ast.unparse(target.value)), target), *others)

        expressions.on_arrays(on_owner, owner, *operands)

    def update(self, node: ast.AugAssign) -> None:
        """`+=` and its kin."""
        target, expressions = node.target, self._expressions
        if isinstance(target, ast.Name):
            if target.id in self._frame.zero_d_parameters:
                raise Unsupported(f"'{target.id}' is a 0-d array. To change it, assign to {target.id}[()].")
            self._updated(node, expressions.value(target), lambda new: self.assign(target, new))
            return
        owner, position = self._owner(target)
        if isinstance(owner, Compound) and position:
            old = self._containers.item(owner, position)
            self._updated(node, old, lambda new: self._containers.store(owner, position, new))
        elif (name := self._field_named(owner, target)) is not None:
            self._updated(
                node, self._records.field(owner, name), lambda new: self._records.store_field(owner, name, new)
            )
        elif isinstance(target, ast.Attribute) and is_array(old := expressions.attribute(owner, target)):
            self._updated(node, old, lambda new: None)
        else:
            self._at_element(
                owner, target, lambda row: self._updated(node, row, lambda new: self._records.store(row, new))
            )

    def _updated(self, node: ast.AugAssign, place: Value, keep: Callable[[Value], object]) -> Value:
        """Changes an array or a list in place, and passes any other result to `keep`."""
        expressions = self._expressions

        def in_place(old: Row, other: Value) -> Value:
            new = expressions.binary(node, node.op, old, other)
            self._locals.update(expressions.writable(old, ast.unparse(node.target)), new)
            return NONE

        old, other = self._builder.read_scalars(place), expressions.value(node.value)
        if is_array(old):
            return mixed.by_type(self._builder, in_place, old, other)
        if isinstance(old, Compound) and is_list(old):
            if not (isinstance(node.op, ast.Add) and is_sequence(other)):
                raise Unsupported("a list's only update in kernels is += with a list or a tuple. Use np.array.")
            return self._containers.extend(old, other)
        if function := expressions.classes.method(old, f"__i{SPECIAL_NAMES[type(node.op)]}__"):
            keep(self._builder.hold(expressions.invoke(node, function, [old, other], {})))
        else:
            new = expressions.binary(node, node.op, old, self._builder.read_scalars(other))
            keep(self._builder.hold(self._builder.detached(new)) if isinstance(new, tuple) else new)
        return NONE
