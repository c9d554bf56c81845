"""Named tuples and dataclasses: making them, and their fields, methods and operators."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType

import numpy as np

from towpath.compiler.frontend.inputs import Inputs, form_of, overridden
from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.values import (
    Compound,
    Form,
    Mixed,
    Static,
    Unsupported,
    Value,
    describe,
    kind_of,
    members_of,
    type_of_member,
)

from .containers import Containers
from .local_arrays import is_array
from .local_functions import item_of

Invoke = Callable[[ast.AST, Value, list[Value], dict[str, Value]], Value]  # calls a function, at this node

# What each operator's special method is called, without its underscores.
SPECIAL_NAMES: dict[type[ast.AST], str] = {
    **{op: op.__name__.lower() for op in (ast.Add, ast.Sub, ast.Mod, ast.Pow, ast.FloorDiv, ast.LShift, ast.RShift)},
    **{ast.Mult: "mul", ast.Div: "truediv", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or"},
    **{ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
}


def is_instance(value: Value) -> bool:
    """Whether it is a named tuple or a dataclass, made in the kernel or outside it."""
    if isinstance(value, Compound):
        return value.form.cls not in (list, dict, np.void)
    return isinstance(value, Static) and form_of(type(value.value)) is not None


class Classes:
    def __init__(self, builder: Builder, inputs: Inputs, containers: Containers, invoke: Invoke) -> None:
        self._builder, self._inputs, self._containers, self._invoke = builder, inputs, containers, invoke

    def new(self, cls: Static, form: Form, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        title, maker = form.cls.__name__, "__new__" if form.is_sequence else "__init__"
        self._check(form)
        function = self._inputs.attribute(cls, maker, title)
        if not (isinstance(function, Static) and isinstance(function.value, FunctionType)):
            raise Unsupported(f"{title} has no {maker} that takes its fields.")
        try:
            given = inspect.signature(function.value).bind(cls, *args, **keywords).arguments
        except TypeError as error:
            raise Unsupported(f"{title}({', '.join(form.names)}): {error}.") from None
        for field in () if form.is_sequence else dataclasses.fields(form.cls):
            if field.name not in given and (field.default is dataclasses.MISSING or not field.init):
                raise Unsupported(f"'{field.name}' of {title} has no plain default. In a kernel, pass it to {title}().")
        return self._made(
            form, [given[name] if name in given else self._inputs.default(function, name) for name in form.names]
        )

    def _check(self, form: Form) -> None:
        if name := overridden(form.cls, "__new__", "__init__", "__post_init__") or overridden(form.cls):
            raise Unsupported(f"{form.cls.__name__} defines {name}, so a kernel cannot make one.")

    def _made(self, form: Form, items: Sequence[Value]) -> Value:
        return self._builder.compound([self._builder.read_scalars(item) for item in items], form)

    def replaced(self, owner: Value, changes: Mapping[str, Value]) -> Value:
        """A named tuple's `_replace`, and `dataclasses.replace`."""
        if not (is_instance(owner) and isinstance(owner, Compound | Static)):
            raise Unsupported(f"a dataclass is needed here, but this is {describe(kind_of(owner))}.")
        form = form_of(self._inputs.class_of(owner).value)
        assert form is not None
        self._check(form)
        if unknown := set(changes) - set(form.names):
            raise Unsupported(f"{form.cls.__name__} has no field '{min(unknown)}'.")
        return self._made(form, [changes[name] if name in changes else self._field(owner, name) for name in form.names])

    def _field(self, owner: Compound | Static, name: str) -> Value:
        if isinstance(owner, Static):
            return self._inputs.attribute(owner, name, name)
        return self._containers.item(owner, arithmetic.integer(owner.form.names.index(name)))

    def attribute(self, owner: Compound, node: ast.Attribute) -> Value:
        if node.attr in owner.form.names:
            return self._field(owner, node.attr)
        cls = self._inputs.class_of(owner)
        defined = inspect.getattr_static(cls.value, node.attr, None)
        if isinstance(defined, property):
            return self._invoke(node, self._part(cls, node.attr, "fget"), [owner], {})
        if isinstance(defined, FunctionType):
            raise Unsupported(f"the method '{node.attr}' can only be called here. To pass it on, write a lambda.")
        if hasattr(defined, "__get__") and not isinstance(defined, staticmethod | classmethod):
            raise Unsupported(f"'{node.attr}' is a {type(defined).__name__}, which kernels cannot use.")
        return self._inputs.attribute(cls, node.attr, ast.unparse(node))

    def _part(self, cls: Static, name: str, part: str) -> Value:
        defined = self._inputs.defined_by(cls, name)
        assert isinstance(defined, Static)
        return self._inputs.attribute(defined, part, name)

    def method(self, owner: Value, name: str) -> Value | None:
        """The plain function that is the object's method of this name. None if it has none."""
        if not isinstance(owner, Compound | Static) or not (is_instance(owner) or name == "__call__"):
            return None
        cls = owner.form.cls if isinstance(owner, Compound) else type(owner.value)
        if not isinstance(inspect.getattr_static(cls, name, None), FunctionType):
            return None
        return self._inputs.defined_by(self._inputs.class_of(owner), name)

    def operated(self, node: ast.AST, op: ast.AST, *args: Value) -> Value | None:
        """The result of an operator that an operand's class defines. None if neither does."""
        name = SPECIAL_NAMES[type(op)]
        if function := self.method(args[0], f"__{name}__"):
            return self._invoke(node, function, list(args), {})
        if len(args) == 1 or not (function := self.method(args[1], f"__r{name}__")):
            return None
        left, right = args
        if isinstance(left, ir.Expr | Mixed) or is_array(left):
            is_numpys = is_array(left) or not all(type_of_member(member).weak for member in members_of(kind_of(left)))
            if is_array(left) or (is_numpys and issubclass(self._inputs.class_of(right).value, tuple)):  # type: ignore[arg-type]
                raise Unsupported(
                    f"NumPy would make an array of {describe(kind_of(right))} here, and not call its __r{name}__.\n"
                    "Swap the operands, or apply float() to the first."
                )
            left = mixed.by_type(self._builder, item_of, left)  # as NumPy hands it over
        return self._invoke(node, function, [right, left], {})
