"""What a Python expression stands for while a kernel is being compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from . import nodes as ir
from .types import C_NAMES, INT, UINT, ArrayType, DType, Scalar, fits, is_unsigned_literal


class Unsupported(Exception):
    """Code that cannot be compiled. It becomes a `CompileError` once its line is known."""


NEW_AXIS = -1  # the number of an axis that an index of None has added


class Axis(NamedTuple):
    number: int  # in the whole array
    span: range | None = None  # if it is sliced
    # For a slice whose bounds vary: what is added to the span's positions. If its length varies too, then that length,
    # and the offset and length that it would have if it were not cut short at the array's ends.
    window: tuple[Any, ...] = ()

    @property
    def has_varying_length(self) -> bool:
        return len(self.window) > 1


@ir.immutable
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
        return tuple(map(self._extent, self.axes))

    def _extent(self, axis: Axis) -> ir.Const | ir.Var:
        if axis.has_varying_length:
            return axis.window[1]  # type: ignore[no-any-return]
        return self.array.extent(axis.number) if axis.span is None else ir.Const(len(axis.span), INT)

    def at(self, *positions: ir.Expr, axis: int = 0) -> Row:
        """Indexes the view along the axes from `axis` on. The positions must be in range."""
        axes, indexes = list(self.axes), list(self.indexes)
        for position in positions:
            number, span, window = axes.pop(axis)
            if span is not None:
                offset = ir.Apply("multiply", (position, ir.Const(span.step, INT)), INT)
                position = ir.Apply("add", (ir.Const(span.start, INT), offset), INT)
            if window:
                position = ir.Apply("add", (window[0], position), INT)
            if number != NEW_AXIS:
                indexes.insert(number - sum(NEW_AXIS < remaining.number < number for remaining in axes), position)
        return Row(self.array, tuple(axes), tuple(indexes))


@ir.immutable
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


@ir.immutable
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


class Form(NamedTuple):
    """What sort of container a `Compound` is."""

    cls: type  # list, dict, a named tuple, a dataclass, or np.void for a copy of a record
    names: tuple[Any, ...] = ()  # the keys or fields

    @property
    def is_sequence(self) -> bool:
        return issubclass(self.cls, list | tuple)

    @property
    def is_mutable(self) -> bool:
        options = getattr(self.cls, "__dataclass_params__", None)
        return self.cls in (list, np.void) or (options is not None and not options.frozen)


class Compound(tuple["Value", ...]):
    """A list, dictionary, named tuple or dataclass, held as the tuple of its items. Assigning it copies it."""

    form: Form
    identity: object  # names this copy to `aliases`, if it is mutable
    place: Any = None  # the variable and the positions that it was just read from, through which it can be changed

    def __new__(cls, items: Iterable[Value], form: Form, identity: object = None) -> Compound:
        made = super().__new__(cls, items)
        made.form, made.identity = form, identity if form.is_mutable else None
        return made


LIST = Form(list)
OUTSIDE = "<outside>"  # the identity of a list that is an input, and so cannot be changed


def mapped(change: Callable[[Value], Value], items: tuple[Value, ...]) -> tuple[Value, ...]:
    """The same tuple or container, with `change` applied to its items."""
    changed = tuple(map(change, items))
    return Compound(changed, items.form, items.identity) if isinstance(items, Compound) else changed


def is_sequence(value: Value) -> TypeGuard[tuple[Value, ...]]:
    """Whether it is a tuple, named tuple or list."""
    return value.form.is_sequence if isinstance(value, Compound) else isinstance(value, tuple)


def is_records(value: Value) -> bool:
    """Whether it is a view of an array of a structured dtype, or of one record."""
    return isinstance(value, Row) and isinstance(value.array, ir.Records)


def is_list(value: Value) -> bool:
    return isinstance(value, Compound) and value.form == LIST


Value: TypeAlias = "ir.Expr | Row | Local | Static | Mixed | tuple[Value, ...]"
Number: TypeAlias = "ir.Expr | Mixed"
NONE = Static(None)


@ir.immutable
class RowKind:
    array: ir.Array
    axes: tuple[Axis, ...]


@ir.immutable
class LocalKind:
    type: Scalar
    shape: tuple[int, ...]


@ir.immutable
class TupleKind:
    items: tuple[Kind, ...]
    form: Form | None = None


@ir.immutable
class Unset:
    """The kind of a name that has no value on some paths, and on the others one of kind `known`."""

    known: Kind | None = None


@ir.immutable
class MixedKind:
    members: tuple[Member, ...]


@ir.immutable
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
Kind: TypeAlias = "Member | RowKind | Static | TupleKind | MixedKind | Conflict | Unset"
Kinds: TypeAlias = "dict[str, Kind]"  # of the names that certainly have a value


@dataclass
class Typing:
    """What the interpreter needs to know about the types in one call."""

    totals: dict[object, Kind] = field(default_factory=dict)  # of the team's sums and scans
    calls: dict[object, Typing] = field(default_factory=dict)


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
        return TupleKind(tuple(map(kind_of, value)), value.form if isinstance(value, Compound) else None)
    if isinstance(value, Row):
        return RowKind(value.array, tuple(axis._replace(window=(None,) * len(axis.window)) for axis in value.axes))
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
    if isinstance(first, Unset) or isinstance(second, Unset):
        known = (kind.known if isinstance(kind, Unset) else kind for kind in (first, second))
        return Unset(functools.reduce(join, [kind for kind in known if kind is not None]))
    if isinstance(first, TupleKind) and isinstance(second, TupleKind) and len(first.items) == len(second.items):
        items = tuple(map(join, first.items, second.items))
        if first.form == second.form and not any(isinstance(item, Conflict) for item in items):
            return TupleKind(items, first.form)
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
    assert not isinstance(kind, Conflict | Unset)
    if isinstance(kind, TupleKind):
        items = tuple(variable(f"{name}_{at}", item) for at, item in enumerate(kind.items))
        return Compound(items, kind.form, name) if kind.form else items
    if isinstance(kind, RowKind):
        given = range(kind.array.type.ndim - sum(axis.number != NEW_AXIS for axis in kind.axes))
        axes = tuple(
            axis._replace(window=tuple(ir.Var(f"{name}_w{axis.number}_{at}", INT) for at in range(len(axis.window))))
            for axis in kind.axes
        )
        return Row(kind.array, axes, tuple(ir.Var(f"{name}_{at}", INT) for at in given))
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
        return [*value.indexes, *(part for axis in value.axes for part in axis.window)]
    return [value] if isinstance(value, ir.Expr) else []


def parts(value: Value) -> list[ir.Expr | Row | Local | Static | Mixed]:
    """Flattens nested tuples into a list of values."""
    return [part for item in value for part in parts(item)] if isinstance(value, tuple) else [value]


def describe(kind: Kind) -> str:
    """A kind, for error messages."""
    if isinstance(kind, TupleKind):
        name = "tuple" if not kind.form else "record" if kind.form.cls is np.void else kind.form.cls.__name__
        return f"a {name} of {len(kind.items)}" if name in ("tuple", "list", "dict") else f"a {name}"
    if isinstance(kind, RowKind) and isinstance(kind.array, ir.Records):
        return "an array of records" if kind.axes else "a record"
    if isinstance(kind, RowKind):
        return f"a {len(kind.axes)}-d array"
    if isinstance(kind, Static):
        if isinstance(kind.value, str):
            return f"the string {kind.value!r}"
        if kind.value is None:
            return "None"
        return getattr(type(kind.value), "described_as", f"an object of type {type(kind.value).__name__}")
    members = members_of(kind)
    if isinstance(members[0], LocalKind):
        return f"a local array of shape {members[0].shape}"
    return f"a number ({' or '.join(dict.fromkeys(str(type_of_member(member)) for member in members))})"


def type_of_member(member: Member) -> Scalar:
    return member if isinstance(member, Scalar) else member.type
