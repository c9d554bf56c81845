"""Collects the statements of one kernel."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeGuard

from . import nodes as ir
from .arithmetic import cast, integer
from .types import BOOL, INT, Scalar
from .values import (
    Compound,
    Conflict,
    Form,
    Kind,
    Local,
    Member,
    Message,
    Mixed,
    Number,
    Row,
    Static,
    Unsupported,
    Value,
    describe,
    is_records,
    join,
    kind_of,
    mapped,
    parts,
    scalars_in,
    variable,
)

_LARGEST_EXPRESSION = 64
_LONGEST_FILL = 64  # More equal elements than this are stored by a loop, which compiles sooner.


def positions(shape: tuple[int, ...]) -> list[tuple[ir.Expr, ...]]:
    """The indexes of each element, in row-major order."""
    return [tuple(map(integer, indexes)) for indexes in itertools.product(*map(range, shape))]


def _as_int(define: ir.Define) -> ir.Var:
    """The variable that holds a defined value as an int64, which is how shapes read it."""
    return Mixed(define.name, ()).converted(INT.dtype)


def _is_unread(value: Value) -> TypeGuard[Row]:
    return isinstance(value, Row) and value.ndim == 0 and not is_records(value)


class Builder:
    def __init__(self, check: bool, team_size: int = 0) -> None:
        self.statements: list[ir.Statement] = []
        self.sites: list[ir.Site | ir.Use] = []
        self.messages: list[Message] = []
        self.array_names: dict[object, str] = {}  # the variable that each local array belongs to
        self.where: Callable[[], str] = str  # describes the line that is being lowered
        self.as_numbers: Callable[[Static], Value] = lambda value: value  # `Inputs.as_numbers`
        self.scratch: list[ir.Scratch] = []
        self.definitions: dict[ir.Var, ir.Assign | ir.Define | None] = {}  # None for a variable with several
        self.taken_as_constant: set[ir.Var] = set()
        self.varying: set[ir.Var] = set()  # those that an earlier pass found to have several definitions
        self.private_bytes = 0
        self.in_team_loop = False
        self.made_in_team_loop: set[ir.Array] = set()
        self.saw_arrays = False
        self.check, self.team_size = check, team_size
        self.splits = 0  # how many operations have needed different code for the types of a mixed value
        self._tags: dict[Member, ir.Const] = {}
        self._numbers = itertools.count()

    @property
    def scratch_bytes(self) -> int:
        return self.scratch[-1].end if self.scratch else 0

    def emit(self, *statements: ir.Statement) -> None:
        self.statements += statements
        for statement in statements:
            if isinstance(statement, ir.Assign | ir.Define):
                target = statement.target if isinstance(statement, ir.Assign) else _as_int(statement)
                if self.definitions.setdefault(target, statement) is not statement:
                    self.definitions[target] = None

    @contextmanager
    def nested(self) -> Iterator[list[ir.Statement]]:
        """Collects the statements emitted inside the block, apart from the others."""
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    def label(self) -> int:
        return next(self._numbers)

    def tag_of(self, member: Member) -> ir.Const:
        return self._tags.setdefault(member, integer(len(self._tags)))

    def is_member(self, value: Mixed, member: Member) -> ir.Expr:
        return ir.Apply("equal", (value.tag, self.tag_of(member)), BOOL)

    def temporary(self, scalar: Scalar) -> ir.Var:
        return ir.Var(f"t{next(self._numbers)}", scalar)

    def site(self, site: ir.Site | ir.Use) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def fault_if(self, test: ir.Expr, error: type[Exception], problem: str, value: ir.Expr | None = None) -> None:
        """Faults on the current line. `value` is the integer for the `{index}` in `problem`."""
        if not isinstance(test, ir.Const) or test.value:
            fault = ir.Fault(self.site(ir.Site(error, problem, self.where())), value and cast(value, INT))
            self.emit(ir.If(cast(test, BOOL), (fault,)))

    def use(self, array: ir.Array, verb: str) -> int | None:
        """Checks that the array may be used here. Returns a site for race reports, if the array can be shared."""
        if array.space == "private" and not self.in_team_loop:
            raise Unsupported("each thread has its own team.private array. Use it inside a loop over team.range.")
        if array.space not in ("argument", "scratch"):
            return None
        return self.site(ir.Use(verb, array.label, self.where()))

    def load(self, array: ir.Array, indexes: Sequence[ir.Expr]) -> ir.Var:
        target = self.temporary(Scalar(array.type.dtype))
        self.emit(ir.Load(target, array, tuple(indexes), self.use(array, "reads")))
        return target

    def store(self, array: ir.Array, indexes: Sequence[ir.Expr], value: ir.Expr) -> None:
        """Changes an element in place."""
        if array.space == "local":
            if self.in_team_loop and array not in self.made_in_team_loop:
                raise Unsupported(
                    "this local array belongs to the whole team, so its threads cannot change it in a loop over "
                    "team.range.\nUse team.sum, team.scratch or team.private."
                )
            self.emit(ir.Note("changed", array, where=self.where()))
        self.emit(ir.Store(array, tuple(indexes), cast(value, Scalar(array.type.dtype)), self.use(array, "writes")))

    def load_all(self, row: Row, shape: tuple[int, ...]) -> Local:
        return Local(shape, tuple(self.load(row.array, row.at(*indexes).indexes) for indexes in positions(shape)))

    def sharing(self, value: Value, source: object = None) -> Value:
        """Marks the value's small arrays as aliases of `source`, or of each other, for the check in `aliases`."""
        if isinstance(value, tuple):
            return mapped(lambda item: self.sharing(item, source), value)
        if isinstance(value, Local) and value.identity is None:
            value = replace(value, identity=object())
            self.emit(ir.Note("copied", value.identity, source))
        return value

    def compound(self, items: Sequence[Value], form: Form, source: object = None, name: str = "") -> Compound:
        """A new container, or a new copy of the one whose identity is `source`."""
        made = Compound(items, form, name or object())
        if made.identity is not None:
            self.emit(ir.Note("copied", made.identity, source))
        return made

    def note_read(self, value: Value) -> None:
        if isinstance(value, Local | Compound) and value.identity is not None:
            self.emit(ir.Note("read", value.identity))
        for item in value if isinstance(value, tuple) else ():
            if isinstance(item, tuple):
                self.note_read(item)

    def detached(self, value: Value) -> Value:
        """Replaces views of local arrays by their elements, so that reassigning the variable cannot change them."""
        if isinstance(value, tuple):
            return mapped(self.detached, value)
        if isinstance(value, Row) and value.array.space == "local":
            shape = tuple(extent.value for extent in value.shape if isinstance(extent, ir.Const))
            if len(shape) < value.ndim or 0 in shape:
                raise Unsupported("this slice of a local array is empty or its length varies. Loop over it directly.")
            return self.sharing(self.load_all(value, shape), value.array)
        return value

    def assign(self, target: Value, value: Value) -> None:
        """Assigns each number in `value` to its variable in `target`, converted to that variable's type."""
        for place, scalar in zip(scalars_in(target), scalars_in(value), strict=True):
            assert isinstance(place, ir.Var)
            self.emit(ir.Assign(place, cast(scalar, place.type)))

    def bind(self, name: str, value: Value) -> Value:
        """Stores a value in the IR variables of `name` for the value's type, and returns those variables."""
        if isinstance(value, tuple):
            items = tuple(self.bind(f"{name}_{at}", item) for at, item in enumerate(value))
            return self.compound(items, value.form, value.identity, name) if isinstance(value, Compound) else items
        kind = kind_of(value)
        target = variable(name, kind)
        if isinstance(value, Mixed) and value.name != name:
            for member in value.members if value.is_array else ():
                with self.nested() as copying:
                    self.bind(name, self.detached(value.own(member)))
                self.emit(ir.If(self.is_member(value, member), tuple(copying)))
            self.emit(ir.Define(name, ((None, value),)))
        elif isinstance(value, Local):
            assert isinstance(target, Row)
            self._keep(target.array, value)
            self.emit(ir.Define(name, ((None, value),)))
        elif isinstance(value, ir.Expr):
            if isinstance(target, ir.Var):
                self.emit(ir.Assign(target, value))
            self.emit(ir.Define(name, ((None, target),)))
        else:
            self.assign(target, value)
        return target

    def _keep(self, array: ir.Array, local: Local) -> None:
        element = Scalar(array.type.dtype)
        self.emit(ir.Note("copied", array, local.identity))
        self.made_in_team_loop.add(array)
        if len(local.items) > _LONGEST_FILL and all(item is local.items[0] for item in local.items):
            counters = tuple(self.temporary(INT) for _ in local.shape)
            fill: ir.Statement = ir.Store(array, counters, cast(local.items[0], element))
            for counter, size in reversed(list(zip(counters, local.shape, strict=True))):
                fill = ir.For(counter, integer(0), integer(size), (fill,))
            self.emit(fill)
        else:
            pairs = zip(positions(local.shape), local.items, strict=True)
            self.emit(*(ir.Store(array, indexes, cast(item, element)) for indexes, item in pairs))

    def hold(self, value: Value) -> Value:
        """Copies a value to temporaries, so that it is computed once and later assignments do not change it."""
        if isinstance(value, tuple):
            items = tuple(map(self.hold, value))
            return self.compound(items, value.form, value.identity) if isinstance(value, Compound) else items
        if isinstance(value, ir.Const):
            return value
        if isinstance(value, Local):
            return replace(value, items=tuple(map(self.hold_number, value.items)))
        if isinstance(value, ir.Expr):
            self.assign(held := self.temporary(value.type), value)
            return held
        return self.bind(f"t{self.label()}", value)

    def hold_number(self, value: Value) -> ir.Expr:
        return self.number(self.hold(self.number(value)))

    def shortened(self, value: Value) -> Value:
        """Puts a large expression in a temporary, so that those built on it neither nest deeply nor repeat it."""
        if isinstance(value, tuple):
            return mapped(self.shortened, value)
        large = isinstance(value, ir.Apply) and sum(1 for _ in ir.nodes(value)) > _LARGEST_EXPRESSION
        return self.hold(value) if large else value

    def read_scalars(self, value: Value) -> Value:
        """The value, with each 0-d array in it read as a number, and each record of numbers as its fields."""
        if isinstance(value, tuple):
            read = mapped(self.read_scalars, value)
            return value if all(map(operator.is_, parts(read), parts(value))) else read
        if isinstance(value, Static):
            return self.as_numbers(value)
        if _is_unread(value):
            return self.load(value.array, value.indexes)
        return value

    def any_number(self, value: Value) -> Number:
        value = self.read_scalars(value)
        if not (isinstance(value, ir.Expr) or (isinstance(value, Mixed) and not value.is_array)):
            hint = " Index it to get one element." if isinstance(value, Row | Local | Mixed) else ""
            hint = " Take one of its fields." if is_records(value) else hint
            raise Unsupported(f"a number is needed here, but this is {describe(kind_of(value))}.{hint}")
        return value

    def number(self, value: Value) -> ir.Expr:
        """The value as a number with a single type. Raises for anything else."""
        number = self.any_number(value)
        if isinstance(number, Mixed):
            raise Unsupported(f"one type is needed here, but this is {describe(kind_of(number))}. Convert it first.")
        return number

    def index(self, position: ir.Expr, extent: ir.Expr, what: str, where: str) -> ir.Var:
        """An index from 0 to `extent`, wrapped and checked."""
        what = what.replace("{", "{{").replace("}", "}}")
        problem = f"index {{index}} is out of bounds for {what} with size {{extent}}"
        site = self.site(ir.Site(IndexError, problem, where)) if self.check else None
        target = self.temporary(INT)
        self.emit(ir.Index(target, position, extent, site))
        return target


class Joined:
    """Merges the values of several control-flow paths, like a phi node. Each path keeps its own type."""

    def __init__(self, builder: Builder, what: str = "this expression") -> None:
        self.kind: Kind | None = None
        self._builder, self._what, self._name = builder, what, f"t{builder.label()}"

    def give(self, value: Value) -> None:
        value = self._builder.detached(self._builder.read_scalars(value))
        self.kind = join(self.kind or kind_of(value), kind_of(value))
        if isinstance(self.kind, Conflict):
            raise self.kind.error(self._what)
        self._builder.bind(self._name, value)

    @property
    def value(self) -> Value:
        assert self.kind is not None
        return variable(self._name, self.kind)
