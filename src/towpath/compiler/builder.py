"""Collects the statements of one kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from . import ir
from .arithmetic import cast, integer
from .types import INT, UINT64, Scalar
from .values import Local, Row, Unsupported, Value, describe, kind_of, parts, scalars_in, variable

if TYPE_CHECKING:
    from .messages import Message

_LARGEST_EXPRESSION = 64
_LONGEST_FILL = 64  # More equal elements than this are stored by a loop, which compiles sooner.


def positions(shape: tuple[int, ...]) -> list[tuple[ir.Expr, ...]]:
    """The indexes of each element, in row-major order."""
    return [tuple(map(integer, each)) for each in itertools.product(*map(range, shape))]


class Builder:
    def __init__(self, check: bool, team_size: int = 0) -> None:
        self.statements: list[ir.Statement] = []
        self.sites: list[ir.Site | ir.Use] = []
        self.messages: list[Message] = []
        self.array_names: dict[object, str] = {}  # the variable that each local array belongs to
        self.where: Callable[[], str] = str  # describes the line that is being lowered
        self.scratch: list[ir.Scratch] = []
        self.definitions: dict[ir.Var, ir.Assign | None] = {}  # None for a variable with several
        self.taken_as_constant: set[ir.Var] = set()
        self.private_bytes = 0
        self.in_team_loop = False
        self.made_in_team_loop: set[ir.Array] = set()
        self.saw_arrays = False
        self.check, self.team_size = check, team_size
        self._numbers = itertools.count()

    @property
    def scratch_bytes(self) -> int:
        return self.scratch[-1].end if self.scratch else 0

    def emit(self, *statements: ir.Statement) -> None:
        self.statements += statements
        for each in statements:
            if isinstance(each, ir.Assign) and self.definitions.setdefault(each.target, each) is not each:
                self.definitions[each.target] = None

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

    def temporary(self, scalar: Scalar) -> ir.Var:
        return ir.Var(f"t{next(self._numbers)}", scalar)

    def site(self, site: ir.Site | ir.Use) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def use(self, array: ir.Array, verb: str) -> int | None:
        """Checks that the array may be used here. Gives the use a site, if it can race."""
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
        return Local(shape, tuple(self.load(row.array, row.at(*each).indexes) for each in positions(shape)))

    def sharing(self, value: Value, source: object = None) -> Value:
        """The value, with its small arrays marked as ones that Python has in `source` too, or will have twice."""
        if isinstance(value, tuple):
            return tuple(self.sharing(each, source) for each in value)
        if isinstance(value, Local) and value.identity is None:
            value = replace(value, identity=object())
            self.emit(ir.Note("copied", value.identity, source))
        return value

    def note_read(self, local: Local) -> None:
        if local.identity is not None:
            self.emit(ir.Note("read", local.identity))

    def detached(self, value: Value) -> Value:
        """The value, with each variable's local array in it read out, as the variable may be given another."""
        if isinstance(value, tuple):
            return tuple(self.detached(each) for each in value)
        if isinstance(value, Row) and value.array.space == "local":
            shape = tuple(each.value for each in value.shape if isinstance(each, ir.Const))
            return self.sharing(self.load_all(value, shape), value.array)
        return value

    def assign(self, target: Value, value: Value) -> None:
        for place, scalar in zip(scalars_in(target), scalars_in(value), strict=True):
            assert isinstance(place, ir.Var)
            if scalar.type.kind == "c" and place.type.kind != "c":
                continue  # The variable is about to be widened, and the function lowered again.
            self.emit(ir.Assign(place, cast(scalar, place.type)))
        for row, local in zip(parts(target), parts(value), strict=True):
            if isinstance(row, Row) and isinstance(local, Local):
                self._keep(row.array, local)

    def _keep(self, array: ir.Array, local: Local) -> None:
        element = Scalar(array.type.dtype)
        self.emit(ir.Note("copied", array, local.identity))
        self.made_in_team_loop.add(array)
        if local.type.kind == "c" and element.kind != "c":
            return  # As for a number, it is about to be widened.
        if len(local.items) > _LONGEST_FILL and all(each is local.items[0] for each in local.items):
            counters = tuple(self.temporary(INT) for _ in local.shape)
            fill: ir.Statement = ir.Store(array, counters, cast(local.items[0], element))
            for counter, size in reversed(list(zip(counters, local.shape, strict=True))):
                fill = ir.For(counter, integer(0), integer(size), (fill,))
            self.emit(fill)
        else:
            pairs = zip(positions(local.shape), local.items, strict=True)
            self.emit(*(ir.Store(array, indexes, cast(item, element)) for indexes, item in pairs))

    def hold(self, value: Value) -> Value:
        """The value as it is now, safe from later assignments and worked out once."""
        if isinstance(value, tuple):
            return tuple(self.hold(each) for each in value)
        if isinstance(value, ir.Const):
            return value
        if isinstance(value, Local):
            return replace(value, items=tuple(map(self.hold_number, value.items)))
        held = variable(f"t{next(self._numbers)}", kind_of(value))
        self.assign(held, value)
        return held

    def hold_number(self, value: Value) -> ir.Expr:
        return self.number(self.hold(self.number(value)))

    def shortened(self, value: Value) -> Value:
        """Holds large expressions, so that those built on them neither nest deeply nor repeat them."""
        if isinstance(value, tuple):
            return tuple(self.shortened(each) for each in value)
        large = isinstance(value, ir.Apply) and sum(1 for _ in ir.nodes(value)) > _LARGEST_EXPRESSION
        return self.hold(value) if large else value

    def read_scalars(self, value: Value) -> Value:
        """The value, with each 0-d array in it read as a number."""
        if isinstance(value, tuple):
            return tuple(self.read_scalars(each) for each in value)
        if isinstance(value, Row) and value.ndim == 0:
            return self.load(value.array, value.indexes)
        return value

    def number(self, value: Value) -> ir.Expr:
        value = self.read_scalars(value)
        if not isinstance(value, ir.Expr):
            hint = " Index it to get one element." if isinstance(value, Row | Local) else ""
            raise Unsupported(f"a number is needed here, but this is {describe(kind_of(value))}.{hint}")
        return value

    def whole_number(self, value: Value, purpose: str) -> ir.Expr:
        number = self.number(value)
        if not number.type.is_integer:
            raise Unsupported(
                f"{purpose} must be an integer, but this is a {number.type}.\n"
                "Use // or int(). A variable has one type, which holds all that it is given."
            )
        return number

    def index(self, value: Value, extent: ir.Expr, what: str, where: str) -> ir.Var:
        """An index from 0 to `extent`, wrapped and checked."""
        number = self.whole_number(value, "an index")
        if isinstance(number, ir.Const) and number.value >= 2**63:
            number = cast(number, UINT64)
        if number.type == UINT64:
            # Beyond 2⁶³ it would turn negative, and count from the end.
            number = ir.Apply("minimum", (number, ir.Const(2**63 - 1, UINT64)), UINT64)
        what = what.replace("{", "{{").replace("}", "}}")
        problem = f"index {{index}} is out of bounds for {what} with size {{extent}}"
        site = self.site(ir.Site(IndexError, problem, where)) if self.check else None
        target = self.temporary(INT)
        self.emit(ir.Index(target, cast(number, INT), extent, site))
        return target
