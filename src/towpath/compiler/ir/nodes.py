"""The typed IR that every kernel passes through.

Expressions are pure and cannot fail. Memory accesses, checks and control flow are statements.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeGuard, TypeVar, dataclass_transform

from .native import Native
from .types import INT, ArrayType, Scalar

_Node = TypeVar("_Node")
_WRITTEN = ("target", "counter")  # the fields of statements that hold a variable to assign


@dataclass_transform(frozen_default=True)
def immutable(cls: type[_Node]) -> type[_Node]:
    """A dataclass that only mypy keeps from changing. Checking at run time too would double its import time."""
    return dataclass(unsafe_hash=True)(cls)


@immutable
class Const:
    value: Any
    type: Scalar


@immutable
class Var:
    name: str
    type: Scalar


@immutable
class Apply:
    """An operation, named as NumPy names it, on operands that already have the types it works in."""

    op: str
    args: tuple[Expr, ...]
    type: Scalar


Expr = Const | Var | Apply
# These give their one operand, and mark it as the test of Python's min or max among numbers of several types.
RIVAL_TESTS = {"rival_is_less": "first_unless_less", "rival_is_greater": "first_unless_greater"}


# Where an array lives: passed by the caller, shared by a team, one per team thread, one per iteration, or a constant.
Space = Literal["argument", "scratch", "private", "local", "table"]


@immutable
class Array:
    name: str
    type: ArrayType
    space: Space = "argument"
    shape: tuple[int, ...] = ()  # empty for an argument, whose shape comes with each launch
    values: bytes = b""  # a table's contents
    label: str = ""  # as the user wrote it

    def extent(self, axis: int) -> Var | Const:
        return Var(f"{self.name}_n{axis}", INT) if self.space == "argument" else Const(self.shape[axis], INT)

    def stride(self, axis: int) -> Var | Const:
        """In elements."""
        if self.space == "argument":
            return Var(f"{self.name}_s{axis}", INT)
        return Const(math.prod(self.shape[axis + 1 :]), INT)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.type.dtype.itemsize


@immutable
class Records(Array):
    """An argument of a structured dtype. Only the front end sees it, as each field is an argument of its own."""

    fields: tuple[Array, ...] = ()

    def extent(self, axis: int) -> Var | Const:
        return self.fields[0].extent(axis)


@immutable
class Assign:
    target: Var
    value: Expr


@immutable
class Load:
    target: Var
    array: Array
    indexes: tuple[Expr, ...]
    site: int | None = None  # where iterations may race, for the simulator


@immutable
class Store:
    array: Array
    indexes: tuple[Expr, ...]
    value: Expr
    site: int | None = None


@immutable
class Atomic:
    """Changes an element indivisibly, and gives `target` its old value."""

    target: Var
    op: str
    array: Array
    indexes: tuple[Expr, ...]
    operands: tuple[Expr, ...]
    site: int | None = None


@immutable
class Prefix:
    """Gives `target` the running total of a shared loop's terms.

    It stands directly in the loop's body, whose first two statements say what an iteration with no term does.
    """

    target: Var
    combined: Apply  # of the total so far, which this updates, and the term
    exclusive: bool


@immutable
class Index:
    """Wraps a negative index, and faults at `site` if it is out of bounds. No site means no check."""

    target: Var
    value: Expr
    extent: Expr
    site: int | None


@immutable
class Fault:
    site: int
    value: Expr | None = None  # an integer for the site's message


@immutable
class If:
    test: Expr
    body: Body
    orelse: Body = ()


@immutable
class For:
    """Counts up in ones. The body assigns neither the counter nor anything that the bounds use."""

    counter: Var
    start: Expr
    stop: Expr
    body: Body
    shared: bool = False  # among the threads of a team, which all wait at its end
    gathers: tuple[Apply, ...] = ()  # reductions across the team afterwards, each into its first operand
    coordinates: tuple[tuple[Var, Expr], ...] = ()  # what the body splits the counter into, each below its size
    narrow: bool = False  # whether its bounds fit in 32 bits
    rolled: bool = False  # whether a GPU is not to unroll it


@immutable
class Forever:
    body: Body


@immutable
class Block:
    """A labelled block that `Exit` jumps out of. Break, continue and return are lowered to these."""

    label: int
    body: Body


@immutable
class Exit:
    label: int


@immutable
class Note:
    """Records a copy, change or read of a local array. `frontend.values.aliases` checks these and removes them."""

    event: Literal["copied", "changed", "read"]
    copy: object
    source: object = None  # what it was copied from, if Python would have one array for both
    where: str = ""


@immutable
class Define:
    """Gives a value to a name whose type may depend on the path taken. `mixed_slots` turns these into assignments."""

    name: str
    cases: tuple[tuple[Expr | None, Any], ...]  # a test, or None for "else", and the value if it is the first to hold
    shortcut: Expr | None = None  # the value converted to one dtype, worked out without the tests
    exact: bool = False  # whether that conversion changes no value


Statement = Assign | Load | Store | Atomic | Prefix | Index | Fault | If | For | Forever | Block | Exit | Note | Define
Body = tuple[Statement, ...]
Scan = Literal["inclusive", "exclusive"]


class Site(NamedTuple):
    """A place in the user's code that can fault."""

    error: type[Exception]
    problem: str  # a format string, with the fields `index` and `extent`
    where: str
    is_explicit: bool = False  # whether it is the user's own `assert` or `raise`

    def exception(self, index: int, extent: int) -> Exception:
        return self.error(f"{self.problem.format(index=index, extent=extent)}\n{self.where}")


class Use(NamedTuple):
    """A place in the user's code that reads or writes an element, and so can race."""

    verb: str
    array: str
    where: str


class Dimension(NamedTuple):
    """One range of a policy. The body sees `start + counter * step` for each counter below `length`."""

    counter: Var
    start: Var
    length: Var
    step: Var

    @classmethod
    def numbered(cls, axis: int) -> Dimension:
        return cls(*(Var(f"{part}{axis}", INT) for part in ("counter", "start", "length", "step")))


class Fold(NamedTuple):
    """Combines the values that `terms` have at the end of each iteration."""

    op: str  # or "custom"
    terms: tuple[Var, ...]
    identity: tuple[Expr, ...]
    left: tuple[Var, ...]
    right: tuple[Var, ...]
    combine: Body  # leaves in `left` the combination of `left` and, after it, `right`
    results: tuple[Expr, ...]  # in terms of `left`
    outs: tuple[Array, ...]  # 0-d for a reduction, 1-d for a scan
    takes_tuples: bool = False  # whether the user's function does


class Scratch(NamedTuple):
    """A row-major array that the threads of one team share."""

    array: Array
    offset: int  # in bytes, after the kernel's others

    @property
    def end(self) -> int:
        return self.offset + -(-self.array.nbytes // 16) * 16


@immutable
class Kernel:
    name: str
    dimensions: tuple[Dimension, ...]
    arrays: tuple[Array, ...]  # those of the folds come last
    scalars: tuple[Var, ...]
    body: Body
    folds: tuple[Fold, ...] = ()
    scan: Scan | None = None
    sites: tuple[Site | Use, ...] = ()
    team_size: int = 0  # if each iteration is a team's
    scratch: tuple[Scratch, ...] = ()
    aliased: bool = False  # whether an array that is written may overlap another
    fused: bool = False  # whether it is an array expression, whose loops are already in the best order
    fma: bool = False  # whether the C compiler may fuse a product with a sum, and so round once
    independent: bool = False  # whether its author promises that iterations share no element that is written
    native: Native | None = None
    origin: tuple[str, str, int] | None = None  # the name, file and line of its Python function

    @property
    def scratch_bytes(self) -> int:
        return self.scratch[-1].end if self.scratch else 0

    @cached_property
    def outs(self) -> tuple[Array, ...]:
        return tuple(out for fold in self.folds for out in fold.outs)

    @cached_property
    def ordered(self) -> bool:
        """Whether terms must be combined in the order of their iterations."""
        return self.scan is not None or any(fold.op == "custom" for fold in self.folds)

    @cached_property
    def reads(self) -> frozenset[Array]:
        return frozenset(statement.array for statement in walk(self.body) if isinstance(statement, Load | Atomic))

    @cached_property
    def writes(self) -> frozenset[Array]:
        return frozenset(
            [*(statement.array for statement in walk(self.body) if isinstance(statement, Store | Atomic)), *self.outs]
        )

    @cached_property
    def has_loops(self) -> bool:
        return any(isinstance(statement, For | Forever) for statement in walk(self.body))


def walk(body: Body) -> Iterator[Statement]:
    """Every statement, at any depth."""
    for statement in body:
        yield statement
        if isinstance(statement, If | For | Forever | Block):
            yield from walk(statement.body)
        if isinstance(statement, If):
            yield from walk(statement.orelse)


def arrays_in(body: Body, *spaces: Space) -> list[Array]:
    """The arrays of these spaces that a body uses, in order of appearance."""
    used = (statement.array for statement in walk(body) if isinstance(statement, Load | Store | Atomic))
    return list(dict.fromkeys(array for array in used if array.space in spaces))


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    """The statement with `change` applied to each body that it holds."""
    if isinstance(statement, If):
        return If(statement.test, change(statement.body), change(statement.orelse))
    if isinstance(statement, For | Forever | Block):
        return replace(statement, body=change(statement.body))
    return statement


def map_expressions(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    """The statement with `change` applied to each expression that it reads, at any depth."""

    def changed(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(changed, part))
        if isinstance(part, Expr):
            return change(part)
        return map_expressions(part, change) if isinstance(part, Statement) else part

    read = {name: changed(part) for name, part in vars(statement).items() if name not in _WRITTEN}
    return replace(statement, **read)


def nodes_read(body: Body) -> list[Expr]:
    """Every expression that a body reads, with all its parts."""
    found: list[Expr] = []

    def search(part: Any) -> None:
        if isinstance(part, Expr):
            found.extend(nodes(part))
        elif isinstance(part, tuple):
            for item in part:
                search(item)
        elif isinstance(part, Statement):
            search(tuple(field for name, field in vars(part).items() if name not in _WRITTEN))

    search(body)
    return found


def is_check(statement: Statement) -> TypeGuard[If]:
    """Whether all that the statement does is to fault if its test holds."""
    if not isinstance(statement, If) or statement.orelse or not statement.body:
        return False
    return isinstance(statement.body[-1], Fault) and all(map(is_check, statement.body[:-1]))


def branch(test: Expr, body: Body, orelse: Body = ()) -> If:
    """An `If`. One that only faults becomes a check, which later passes can move out of loops."""
    match body:
        case [If(Const(True), (Fault() as fault,), ())] if not orelse:
            return If(test, (fault,))
    return If(test, body, orelse)


def runs_to_its_end(block: Block) -> bool:
    return Exit(block.label) not in walk(block.body[:-1]) and not any(
        isinstance(statement, If | For | Forever | Block) for statement in block.body[-1:]
    )


def assigned(body: Body) -> list[Var]:
    """The variables that a body assigns, in order of appearance."""
    found = (
        statement.counter if isinstance(statement, For) else statement.target
        for statement in walk(body)
        if isinstance(statement, Assign | Load | Atomic | Prefix | Index | For)
    )
    return list(dict.fromkeys(found))


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    if isinstance(expr, Apply):
        return replace(expr, args=tuple(substitute(arg, values) for arg in expr.args))
    return values.get(expr, expr) if isinstance(expr, Var) else expr


def nodes(expr: Expr) -> Iterator[Expr]:
    """An expression and all its parts."""
    yield expr
    if isinstance(expr, Apply):
        for arg in expr.args:
            yield from nodes(arg)


def variables(expr: Expr) -> set[Var]:
    return {node for node in nodes(expr) if isinstance(node, Var)}
