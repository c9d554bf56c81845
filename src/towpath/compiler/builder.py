"""Collects the statements of one kernel."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from . import ir
from .arithmetic import cast
from .types import INT, UINT64, Scalar
from .values import Row, Unsupported, Value, describe, kind_of, scalars_in, variable

_LARGEST_EXPRESSION = 64


class Builder:
    def __init__(self, check: bool) -> None:
        self.statements: list[ir.Statement] = []
        self.sites: list[ir.Site] = []
        self.scratch: list[ir.Scratch] = []
        self.definitions: dict[ir.Var, ir.Assign | None] = {}  # None for a variable with several
        self.taken_as_constant: set[ir.Var] = set()
        self.in_team_loop = False
        self.saw_arrays = False
        self.check = check
        self._numbers = itertools.count()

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

    def site(self, site: ir.Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def assign(self, target: Value, value: Value) -> None:
        for place, scalar in zip(scalars_in(target), scalars_in(value), strict=True):
            assert isinstance(place, ir.Var)
            if scalar.type.kind == "c" and place.type.kind != "c":
                continue  # The variable is about to be widened, and the function lowered again.
            self.emit(ir.Assign(place, cast(scalar, place.type)))

    def hold(self, value: Value) -> Value:
        """The value as it is now, safe from later assignments and worked out once."""
        if isinstance(value, tuple):
            return tuple(self.hold(each) for each in value)
        if isinstance(value, ir.Const):
            return value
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
            target = self.temporary(Scalar(value.array.type.dtype))
            self.emit(ir.Load(target, value.array, value.indexes))
            return target
        return value

    def number(self, value: Value) -> ir.Expr:
        value = self.read_scalars(value)
        if not isinstance(value, ir.Expr):
            hint = " Index it to get one element." if isinstance(value, Row) else ""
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
