"""What a Python expression stands for while a kernel is being compiled."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from . import nodes as ir
from .types import C_NAMES, INT, UINT, ArrayType, DType, Scalar, fits, is_unsigned_literal


class Unsupported(Exception):
    """Code that cannot be compiled. It becomes a `CompileError` once its line is known."""


class Axis(NamedTuple):
    number: int  # in the whole array
    span: range | None = None  # if it is sliced


@dataclass(frozen=True)
class Row:
    """A view of an array: its remaining axes, and the fixed index along each other axis, in the array's order."""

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
        """Indexes the view along the axes from `axis` on. The positions must be in range."""
        axes, indexes = list(self.axes), list(self.indexes)
        for position in positions:
            number, span = axes.pop(axis)
            if span is not None:
                offset = ir.Apply("multiply", (position, ir.Const(span.step, INT)), INT)
                position = ir.Apply("add", (ir.Const(span.start, INT), offset), INT)
            indexes.insert(number - sum(remaining.number < number for remaining in axes), position)
        return Row(self.array, tuple(axes), tuple(indexes))


@dataclass(frozen=True)
class Local:
    """A small array held as one expression per element, in row-major order. Assigning it to a name copies it."""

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

    def __hash__(self) -> int:
        return id(self.value)


@dataclass(frozen=True)
class Mixed:
    """A number, or a local array, whose type depends on the path that the kernel has taken.

    It lives in several IR variables, of which only those that are read come to exist: see `mixed_slots`.
    """

    name: str
    members: tuple[Member, ...]

    @property
    def is_array(self) -> bool:
        return isinstance(self.members[0], LocalKind)

    @property
    def tag(self) -> ir.Var:
        """The variable that says which of its possible types the value has at run time."""
        return ir.Var(f"{self.name}_tag", INT)

    def own(self, member: Member) -> Value:
        """Its value, on the paths where it is this member."""
        return variable(self.name, member)

    def converted(self, dtype: DType) -> ir.Var:
        """Its value converted to a dtype, on every path."""
        return ir.Var(f"{self.name}_as_{C_NAMES[dtype]}", Scalar(dtype))


Value: TypeAlias = "ir.Expr | Row | Local | Static | Mixed | tuple[Value, ...]"
Number: TypeAlias = "ir.Expr | Mixed"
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


@dataclass(frozen=True)
class MixedKind:
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Conflict:
    """The kind of a name that paths leave with incompatible values, such as a number and a tuple. Reading it fails."""

    first: Kind
    second: Kind

    def error(self, what: str) -> Unsupported:
        first, second = describe(self.first), describe(self.second)
        mixes_views = {type(self.first), type(self.second)} == {RowKind, LocalKind}
        advice = "Apply .copy() to the view." if mixes_views else "Use a separate variable or branch for each."
        return Unsupported(
            f"{what} is {first} in one place and {'another' if first == second else second} in another.\n"
            f"Only its numbers can vary. {advice}"
        )


# An int literal that needs more than 64 signed bits is its own kind, so that no variable has to hold it.
Member: TypeAlias = "Scalar | ir.Const | LocalKind"
Kind: TypeAlias = "Member | RowKind | Static | TupleKind | MixedKind | Conflict"
Kinds: TypeAlias = "dict[str, Kind]"  # of the names that certainly have a value


@dataclass
class Typing:
    """The type information for one inlined call, kept for the next lowering pass and for the interpreter."""

    number: int
    carried: dict[object, Kinds] = field(default_factory=dict)  # what each loop's body leaves for its next round
    peeled: set[object] = field(default_factory=set)  # the loops whose first round is compiled on its own
    totals: dict[object, Kind] = field(default_factory=dict)  # of the team's sums and scans
    calls: dict[object, Typing] = field(default_factory=dict)
    outside: dict[object, Value] = field(default_factory=dict)  # the inputs that nodes and defaults stand for


class Field(NamedTuple):
    """A value in a `print` call, and how to format it."""

    kind: Kind
    conversion: int = ord("s")
    specification: str = ""


class Message(NamedTuple):
    """One `print` call."""

    pieces: tuple[str | Field, ...]
    words: int  # the length of its record in the log


def kind_of(value: Value) -> Kind:
    if isinstance(value, tuple):
        return TupleKind(tuple(map(kind_of, value)))
    if isinstance(value, Row):
        return RowKind(value.array, value.axes)
    if isinstance(value, Local):
        return LocalKind(value.type, value.shape)
    if isinstance(value, Mixed):
        return MixedKind(value.members)
    return value if isinstance(value, Static) or is_huge(value) else value.type


def is_huge(value: object) -> TypeGuard[ir.Const]:
    return isinstance(value, ir.Const) and value.type == INT and not fits(value.value, INT.dtype)


def is_unsigned(kind: Kind) -> bool:
    """Whether this is the kind of a Python int that needs a uint64."""
    return kind == UINT or (is_huge(kind) and is_unsigned_literal(kind.value))


def members_of(kind: Kind) -> tuple[Member, ...]:
    if isinstance(kind, MixedKind):
        return kind.members
    return (kind,) if isinstance(kind, Scalar | ir.Const | LocalKind) else ()


def join(first: Kind, second: Kind) -> Kind:
    """The kind of a value that has kind `first` on some paths and `second` on others."""
    if first == second or isinstance(first, Conflict):
        return first
    if isinstance(second, Conflict):
        return second
    if isinstance(first, TupleKind) and isinstance(second, TupleKind) and len(first.items) == len(second.items):
        items = tuple(map(join, first.items, second.items))
        if not any(isinstance(item, Conflict) for item in items):
            return TupleKind(items)
    if members_of(first) and members_of(second):
        members = {*members_of(first), *members_of(second)}
        if len({member.shape if isinstance(member, LocalKind) else () for member in members}) == 1:
            return MixedKind(tuple(sorted(members, key=repr)))
    return Conflict(first, second)


def meet(*paths: Kinds | None) -> Kinds | None:
    """The names that have a value where these paths join, with their kinds. None is a path that is never taken."""
    live = [path for path in paths if path is not None]
    if not live:
        return None
    names = [name for name in live[0] if all(name in path for path in live)]
    return {name: functools.reduce(join, (path[name] for path in live)) for name in names}


def variable(name: str, kind: Kind) -> Value:
    """The IR variables in which `name` keeps a value of this kind. Each type has separate variables."""
    assert not isinstance(kind, Conflict)
    if isinstance(kind, TupleKind):
        return tuple(variable(f"{name}_{at}", item) for at, item in enumerate(kind.items))
    if isinstance(kind, RowKind):
        given = range(kind.array.type.ndim - len(kind.axes))
        return Row(kind.array, kind.axes, tuple(ir.Var(f"{name}_{at}", INT) for at in given))
    if isinstance(kind, LocalKind):
        name = "_".join([name, C_NAMES[kind.type.dtype], *map(str, kind.shape)])
        return Row.whole(ir.Array(name, ArrayType(kind.type.dtype, len(kind.shape), True), "local", kind.shape))
    if isinstance(kind, MixedKind):
        return Mixed(name, kind.members)
    if isinstance(kind, Scalar):
        suffix = "uint" if kind == UINT else str(kind) if kind.weak else C_NAMES[kind.dtype]
        return ir.Var(f"{name}_{suffix}", kind)
    return kind


def scalars_in(value: Value) -> list[ir.Expr]:
    """The numbers that make up a value, in order."""
    if isinstance(value, tuple):
        return [scalar for item in value for scalar in scalars_in(item)]
    if isinstance(value, Row):
        return list(value.indexes)
    return [value] if isinstance(value, ir.Expr) else []


def parts(value: Value) -> list[ir.Expr | Row | Local | Static | Mixed]:
    """Flattens nested tuples into a list of values."""
    return [part for item in value for part in parts(item)] if isinstance(value, tuple) else [value]


def describe(kind: Kind) -> str:
    """A kind, for error messages."""
    if isinstance(kind, TupleKind):
        return f"a tuple of {len(kind.items)}"
    if isinstance(kind, RowKind):
        return f"a {len(kind.axes)}-d array"
    if isinstance(kind, Static):
        return "None" if kind.value is None else f"an object of type {type(kind.value).__name__}"
    members = members_of(kind)
    if isinstance(members[0], LocalKind):
        return f"a local array of shape {members[0].shape}"
    return f"a number ({' or '.join(dict.fromkeys(str(type_of_member(member)) for member in members))})"


def type_of_member(member: Member) -> Scalar:
    return member if isinstance(member, Scalar) else member.type
