"""What a Python expression stands for while a kernel is being compiled."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from . import ir
from .types import INT, ArrayType, Scalar, promote


class Unsupported(Exception):
    """Code that cannot be compiled. It becomes a `CompileError` once its line is known."""


class Axis(NamedTuple):
    number: int  # in the whole array
    span: range | None = None  # if it is sliced


@dataclass(frozen=True)
class Row:
    """A view of an array: the axes that remain, and the index along each of the others, in the array's order."""

    array: ir.Array
    axes: tuple[Axis, ...]
    indexes: tuple[ir.Expr, ...]

    @classmethod
    def whole(cls, array: ir.Array) -> Row:
        return cls(array, tuple(map(Axis, range(array.type.ndim))), ())

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[ir.Const | ir.Var, ...]:
        return tuple(
            self.array.extent(number) if span is None else ir.Const(len(span), INT) for number, span in self.axes
        )

    def at(self, *positions: ir.Expr, axis: int = 0) -> Row:
        """With positions, which are in range, along the axes from `axis` on."""
        axes, indexes = list(self.axes), list(self.indexes)
        for position in positions:
            number, span = axes.pop(axis)
            if span is not None:
                offset = ir.Apply("multiply", (position, ir.Const(span.step, INT)), INT)
                position = ir.Apply("add", (ir.Const(span.start, INT), offset), INT)
            indexes.insert(number - sum(each.number < number for each in axes), position)
        return Row(self.array, tuple(axes), tuple(indexes))


@dataclass(frozen=True)
class Local:
    """The elements of a small array, in row-major order. A variable that is given one keeps them in its own array."""

    shape: tuple[int, ...]
    items: tuple[ir.Expr, ...]
    identity: object = None  # names this copy to `aliases`, if Python may have the same array elsewhere

    @property
    def type(self) -> Scalar:
        return self.items[0].type


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object that exists only at compile time: a function, a module, a dtype, None."""

    value: Any
    input: str | None = None  # its name among the kernel's inputs, if it has to be found at each launch

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.value is other.value and self.input == other.input


Value: TypeAlias = "ir.Expr | Row | Local | Static | tuple[Value, ...]"
NONE = Static(None)


@dataclass(frozen=True)
class RowKind:
    array: ir.Array
    axes: tuple[Axis, ...]


@dataclass(frozen=True)
class LocalKind:
    type: Scalar
    shape: tuple[int, ...]


@dataclass(frozen=True)
class TupleKind:
    items: tuple[Kind, ...]


Kind: TypeAlias = "Scalar | RowKind | LocalKind | Static | TupleKind"


@dataclass
class Typing:
    """The one kind of each variable in one call of a function.

    Variables are keyed by name, and the results of expressions that join several values by their node.
    """

    number: int
    kinds: dict[object, Kind] = field(default_factory=dict)
    calls: dict[object, Typing] = field(default_factory=dict)
    outside: dict[object, Value] = field(default_factory=dict)  # the inputs that nodes and defaults stand for


def kind_of(value: Value) -> Kind:
    if isinstance(value, tuple):
        return TupleKind(tuple(kind_of(each) for each in value))
    if isinstance(value, Row):
        return RowKind(value.array, value.axes)
    if isinstance(value, Local):
        return LocalKind(value.type, value.shape)
    return value if isinstance(value, Static) else value.type


def join(first: Kind, second: Kind) -> Kind | None:
    """The kind of a variable that is given both, or None if there is none."""
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        return promote(first, second)
    if isinstance(first, LocalKind) and isinstance(second, LocalKind) and first.shape == second.shape:
        return LocalKind(promote(first.type, second.type), first.shape)
    if isinstance(first, TupleKind) and isinstance(second, TupleKind):
        items = [join(a, b) for a, b in zip(first.items, second.items, strict=False)]
        joined = tuple(each for each in items if each is not None)
        return TupleKind(joined) if len(joined) == len(first.items) == len(second.items) else None
    return first if first == second else None


def variable(name: str, kind: Kind) -> Value:
    """The IR variables that hold a value of this kind."""
    if isinstance(kind, TupleKind):
        return tuple(variable(f"{name}_{at}", each) for at, each in enumerate(kind.items))
    if isinstance(kind, RowKind):
        given = range(kind.array.type.ndim - len(kind.axes))
        return Row(kind.array, kind.axes, tuple(ir.Var(f"{name}_{at}", INT) for at in given))
    if isinstance(kind, LocalKind):
        return Row.whole(ir.Array(name, ArrayType(kind.type.dtype, len(kind.shape), True), "local", kind.shape))
    return kind if isinstance(kind, Static) else ir.Var(name, kind)


def scalars_in(value: Value) -> list[ir.Expr]:
    """The numbers that make up a value, in order."""
    if isinstance(value, tuple):
        return [scalar for each in value for scalar in scalars_in(each)]
    if isinstance(value, Row):
        return list(value.indexes)
    return [] if isinstance(value, Static | Local) else [value]


def parts(value: Value) -> list[ir.Expr | Row | Local | Static]:
    """What a value holds, with its tuples taken apart."""
    return [part for each in value for part in parts(each)] if isinstance(value, tuple) else [value]


def describe(kind: Kind) -> str:
    """A kind, for error messages."""
    if isinstance(kind, TupleKind):
        return f"a tuple of {len(kind.items)}"
    if isinstance(kind, RowKind):
        return f"a {len(kind.axes)}-d array"
    if isinstance(kind, LocalKind):
        return f"a local array of shape {kind.shape}"
    if isinstance(kind, Static):
        return "None" if kind.value is None else f"an object of type {type(kind.value).__name__}"
    return f"a number ({kind})"
