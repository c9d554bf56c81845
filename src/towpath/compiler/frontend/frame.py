"""The variables of one inlined call, and what all the calls of a kernel share."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from towpath.compiler.ir import arithmetic
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder, Joined
from towpath.compiler.ir.types import BOOL
from towpath.compiler.ir.values import (
    Compound,
    Conflict,
    Kind,
    Kinds,
    Local,
    Mixed,
    Row,
    Static,
    Typing,
    Unset,
    Unsupported,
    Value,
    kind_of,
    meet,
    parts,
    variable,
)

from .inputs import Inputs, identifier
from .source import FunctionNode, Source

Comprehension = ast.GeneratorExp | ast.ListComp


class Findings:
    """What each pass over a kernel leaves for the next. Loops are known by their node and `Pass.path`."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.numbers = numbers or itertools.count()
        self.numbered: dict[object, int] = {}  # each path's number
        self.carried: dict[object, Kinds] = {}  # what each loop's body leaves for its next round
        self.peeled: set[object] = set()  # the loops whose first round is compiled on its own
        self.varying: set[ir.Var] = set()  # variables that look constant until they are assigned again
        self.array_terms: dict[object, Local] = {}  # a neutral term, for each `sum` of small arrays


class Pass:
    """One lowering of a kernel with all that it calls.

    The types at the top of a loop depend on its body, so a kernel is lowered again until they have settled.
    """

    def __init__(self, builder: Builder, inputs: Inputs, findings: Findings) -> None:
        self.builder, self.inputs, self.findings = builder, inputs, findings
        self.path: tuple[object, ...] = ()  # the calls and the unrolled iterations that lead to the code being lowered
        self.active: list[object] = []  # the functions being inlined
        self.settled = True

    @contextmanager
    def within(self, *step: object) -> Iterator[None]:
        outer, self.path = self.path, (*self.path, step)
        try:
            yield
        finally:
            self.path = outer

    def number(self) -> int:
        """Tells the current path from all others, and is the same in each pass."""
        if self.path not in self.findings.numbered:
            self.findings.numbered[self.path] = next(self.findings.numbers)
        return self.findings.numbered[self.path]


class Place(NamedTuple):
    """Where a container is kept: a variable, and the positions that lead from its value to the container."""

    frame: Frame
    name: str
    positions: tuple[ir.Expr, ...] = ()


class Frame:
    """Maps Python names to IR variables. As in Python, a name has the type of its latest assignment."""

    def __init__(
        self,
        state: Pass,
        function: Static,
        source: Source,
        typing: Typing,
        scope: ast.AST | None = None,
        parent: Frame | None = None,
    ) -> None:
        """`scope` is an inner function or a comprehension that stands in `parent`. Both have its `function`."""
        self.state, self.function, self.source, self.typing, self.parent = state, function, source, typing, parent
        self.scope = scope or source.node
        self.return_label = state.builder.label()
        self.result = Joined(state.builder, "the result")
        self.reassigned, self.rebound = assigned_names(self.scope)
        self.of_generator: dict[str, Value] = {}  # the variables of the team's generator, which hide others
        self.outer_generator = parent.of_generator if parent else {}  # those of the one that this scope stands in
        self.constants: dict[str, Value] = {}  # names whose values need no variable
        self.zero_d_parameters: set[str] = set()
        self.written: set[str] = set()  # the names that have been given a new value
        # The names that have a value here. None where control cannot arrive. It is replaced, never changed.
        self.bound: Kinds | None = {}
        self.team_variables: frozenset[str] = frozenset()  # inside a team's loop, the names from outside it
        self._builder, self._number = state.builder, state.number()
        self._storage: dict[str, str] = {}  # the stem of each name's IR variables
        self._flags: dict[str, ir.Var] = {}  # whether each name that may be unset has a value

    def stem(self, name: str) -> str:
        return self._storage.setdefault(name, f"v{self._number}_{len(self._storage)}_{identifier(name)}")

    def look_up(self, name: str) -> Value:
        """The value of a variable, of one of an enclosing function, or of a global."""
        return self.of_generator[name] if name in self.of_generator else self._outside_generator(name)

    def _outside_generator(self, name: str) -> Value:
        if name in self.constants:
            return self.constants[name]
        if name in (self.bound or ()):
            return self.read(name)
        if name in self.reassigned:
            raise _no_value(name)
        if name in self.outer_generator:
            return self.outer_generator[name]
        if self.parent:
            return self.parent._outside_generator(name)
        return self.state.inputs.outer_name(self.function, name)

    def read(self, name: str) -> Value:
        assert self.bound is not None
        if isinstance(self.bound[name], Unset):
            problem = f"'{name}' has no value, as its loop did not run.\nGive it one before the loop."
            self._builder.fault_if(arithmetic.negate(self.is_set(name)), UnboundLocalError, problem)
        return self.if_set(name)

    def kind(self, name: str) -> Kind:
        """The name's kind, on the paths where it has a value."""
        assert self.bound is not None
        kind: Kind | None = self.bound[name]
        kind = kind.known if isinstance(kind, Unset) else kind
        if kind is None:
            raise _no_value(name)
        if isinstance(kind, Conflict):
            raise kind.error(f"'{name}'")
        return kind

    def if_set(self, name: str) -> Value:
        """The name's value, on the paths where it has one."""
        value = variable(self.stem(name), self.kind(name))
        if isinstance(value, Compound):
            value.place = Place(self, name)
        return value

    def unset(self, name: str) -> None:
        """Lets a name be read where only some paths have assigned it. The kernel then checks as it runs."""
        flag = self._flags.setdefault(name, self._builder.temporary(BOOL))
        self._builder.emit(ir.Assign(flag, ir.Const(False, BOOL)))
        self.retype(name, Unset())

    def is_set(self, name: str) -> ir.Expr:
        assert self.bound is not None
        kind = self.bound[name]
        return self._flags[name] if isinstance(kind, Unset) and kind.known else ir.Const(kind != Unset(), BOOL)

    def write(self, name: str, value: Value, by_reference: bool = False) -> None:
        """Assigns a name. `by_reference` lets a parameter that is never rebound alias the caller's local array."""
        self.constants.pop(name, None)
        self.written.add(name)
        self.retype(name, kind_of(value if by_reference else (value := self._builder.detached(value))))
        if name in self._flags:
            self._builder.emit(ir.Assign(self._flags[name], ir.Const(True, BOOL)))
        if by_reference and isinstance(value, Mixed) and value.is_array:
            self._storage[name] = value.name
            return
        for part in parts(self._builder.bind(self.stem(name), value)):
            if isinstance(part, Row):
                self._builder.array_names.setdefault(part.array, name)
        self._builder.array_names[self.stem(name)] = name

    def retype(self, name: str, kind: Kind) -> None:
        assert self.bound is not None
        if name in self.team_variables:
            raise Unsupported(
                f"'{name}' belongs to the whole team, so its threads cannot assign it in a loop over team.range.\n"
                "Use team.sum, team.min or team.max, an array, or a new name."
            )
        self.bound = {**self.bound, name: kind}

    def branch(self, test: ir.Expr, body: Callable[[], None], orelse: Callable[[], None]) -> None:
        """Emits an `if`, whose sides these functions emit. If the test is a literal, only one is lowered."""
        if isinstance(test, ir.Const):
            return (body if test.value else orelse)()
        before = self.bound
        with self._builder.nested() as if_true:
            body()
        after_body, self.bound = self.bound, before
        with self._builder.nested() as if_false:
            orelse()
        self.bound = meet(after_body, self.bound)
        self._builder.emit(ir.branch(test, tuple(if_true), tuple(if_false)))


def _no_value(name: str) -> Unsupported:
    return Unsupported(f"'{name}' may have no value yet. Give it one before the branch or loop that assigns it.")


def own_nodes(code: ast.AST) -> Iterator[ast.AST]:
    """The nodes within some code, but not within its inner functions and comprehensions."""
    pending = list(ast.iter_child_nodes(code))
    while pending:
        yield (node := pending.pop())
        pending += () if isinstance(node, FunctionNode | Comprehension) else ast.iter_child_nodes(node)


@functools.lru_cache(maxsize=1024)
def assigned_names(code: ast.AST) -> tuple[set[str], set[str]]:
    """The names that are assigned at all, and those assigned other than by operators such as `+=`."""
    nodes = [] if isinstance(code, Comprehension) else list(own_nodes(code))
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    names = [node for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return {name.id for name in names} | defined, {name.id for name in names if name not in updated} | defined


def names_in(code: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}


@functools.lru_cache(maxsize=1024)
def read_after_their_loops(function: ast.AST) -> list[str]:
    """The variables of `for` loops that are also read outside those loops."""
    loops = [node for node in own_nodes(function) if isinstance(node, ast.For)]
    reads = {node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    inside: set[ast.AST] = set()
    for node in ast.walk(function):
        names = {name for clause in getattr(node, "generators", ()) for name in names_in(clause.target)}
        inside |= {child for child in ast.walk(node) if getattr(child, "id", None) in names} if names else set()
    for loop in loops:
        names = names_in(loop.target)
        inside |= {node for line in loop.body for node in ast.walk(line) if getattr(node, "id", None) in names}
    return sorted({name for loop in loops for name in names_in(loop.target)} & {node.id for node in reads - inside})
