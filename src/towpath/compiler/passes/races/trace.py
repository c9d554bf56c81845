"""Executes a kernel symbolically, and records each access to memory that iterations can share."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import BOOL, INT, Scalar

from .terms import Term, Terms, uncast


class Loop(NamedTuple):
    counters: tuple[Term, ...]
    shared: bool  # among a team's threads
    first_term: int  # the number of the first term made in it. Earlier terms do not change in it.


@dataclass(eq=False)
class Access:
    position: int  # of its statement, in the order of `ir.walk`
    statement: ir.Load | ir.Store | ir.Atomic
    indexes: tuple[Term, ...]
    value: Term  # that is loaded or stored
    guards: tuple[Term, ...]  # It happens exactly when all of these hold.
    loops: tuple[Loop, ...]

    @property
    def array(self) -> ir.Array:
        return self.statement.array

    @property
    def writes(self) -> bool:
        return not isinstance(self.statement, ir.Load)

    @property
    def shared_loop(self) -> Loop | None:
        return next((loop for loop in self.loops if loop.shared), None)


class Definition(NamedTuple):
    """An assignment. An element of a local array with constant indexes counts as a variable."""

    position: int
    target: str
    value: ir.Expr | None  # None for a load from other memory


class _Path(NamedTuple):
    values: dict[str, Term]  # of variables, and the contents of arrays
    guards: tuple[Term, ...]


_CELL = "__at"  # between a local array's name and the indexes of an element


class Trace:
    def __init__(self, kernel: ir.Kernel, from_zero: Sequence[bool]) -> None:
        """Traces the kernel. `from_zero` says which of the policy's ranges always start at 0."""
        self.kernel, self.terms = kernel, Terms()
        self.accesses: list[Access] = []
        self.definitions: dict[Term, list[Definition]] = {}
        self.term_of: dict[tuple[int, int], Term] = {}  # by a statement's position and the id of an expression in it
        self.observed: list[Term] = []  # what matters to the kernel, apart from what its accesses use
        self.range_checks: dict[Term, int] = {}  # the fault site of each integer that must fit a narrower dtype
        self._positions, self._position = itertools.count(), 0
        self._loops: tuple[Loop, ...] = ()
        self._exits: dict[int, list[_Path]] = {}
        self._block_depths: dict[int, int] = {}  # how many loops are around each block
        self._coordinates: set[str] = set()  # of shared loops, which are counters however they are worked out
        self._contents = self.terms.fresh("const")  # of any array, before the kernel

        extents = [array.extent(axis) for array in kernel.arrays for axis in range(array.type.ndim)]
        ranges = [part for dimension in kernel.dimensions for part in dimension[1:]]
        self.given = {
            variable.name: self.terms.shared("given", (), variable.type.dtype, variable.name)
            for variable in (*kernel.scalars, *extents, *ranges)
            if isinstance(variable, ir.Var)
        }
        self.extents = {self.given[extent.name] for extent in extents if isinstance(extent, ir.Var)}
        self.lengths = [self.given[dimension.length.name] for dimension in kernel.dimensions]
        self.steps = {self.given[dimension.step.name] for dimension in kernel.dimensions}
        self.counters = tuple(self.terms.fresh("counter", [length]) for length in self.lengths)
        values = dict(self.given)
        for dimension, counter, is_zero in zip(kernel.dimensions, self.counters, from_zero, strict=True):
            values[dimension.counter.name] = counter
            if is_zero:
                values[dimension.start.name] = self.terms.integer(0)
        stored = (access.array for access in ir.walk(kernel.body) if isinstance(access, ir.Store | ir.Atomic))
        values |= {_memory(array): self._contents for array in stored}
        if end := self._body(kernel.body, _Path(values, ())):
            self.observed += [self._term(term, end) for fold in kernel.folds for term in fold.terms]

    def counters_of(self, access: Access) -> list[Term]:
        """The counters of the loops around an access, outermost first."""
        return [*self.counters, *(counter for loop in access.loops for counter in loop.counters)]

    def deciding(self, access: Access) -> list[Term]:
        """The terms that decide an access's indexes and whether it happens."""
        return [*access.indexes, *access.guards, *self.counters_of(access)]

    def is_known(self, access: Access, term: Term) -> bool:
        """Whether a term can be worked out at each pass through the access, before the launch."""
        return term.known and term.sources.issubset(self.counters_of(access))

    def _term(self, expr: ir.Expr, path: _Path) -> Term:
        if isinstance(expr, ir.Var):
            term = path.values.get(expr.name) or self.terms.fresh("opaque", (), expr.type.dtype)
        elif isinstance(expr, ir.Const):
            term = self.terms.shared("const", (), expr.type.dtype, expr.value)
        else:
            term = self.terms.apply(expr.op, tuple([self._term(arg, path) for arg in expr.args]), expr.type.dtype)
        self.term_of[self._position, id(expr)] = term
        return term

    def _define(self, target: str, value: ir.Expr | None, term: Term, path: _Path) -> None:
        path.values[target] = term
        self.definitions.setdefault(term, []).append(Definition(self._position, target, value))

    def _body(self, body: ir.Body, path: _Path | None) -> _Path | None:
        """Traces a body, and returns the state at its end, or None if control cannot reach that."""
        for statement in body:
            if path is None:
                self._skip((statement,))
            else:
                self._position = next(self._positions)
                path = self._statement(statement, path)
        return path

    def _skip(self, body: ir.Body) -> None:
        for _ in ir.walk(body):
            next(self._positions)

    def _statement(self, statement: ir.Statement, path: _Path) -> _Path | None:
        match statement:
            case ir.Assign(target, value):
                if target.name not in self._coordinates:
                    self._define(target.name, value, self._term(value, path), path)
            case ir.Index(target, value, extent):
                path.values[target.name] = self.terms.apply("wrap", (self._term(value, path), self._term(extent, path)))
            case ir.Load() | ir.Store() | ir.Atomic():
                self._access(statement, path)
            case ir.Prefix(target, combined):
                total = self.terms.fresh("opaque", [self._term(combined, path)], target.type.dtype)
                path.values.update({target.name: total, _total_of(combined): total})
            case ir.If(test, (ir.Fault(site),), ()):
                self._skip(statement.body)
                if getattr(self.kernel.sites[site], "is_explicit", False):
                    self.observed += (self._term(test, path), *path.guards)
                elif isinstance(test, ir.Apply) and test.op == "outside":
                    self.range_checks[uncast(self._term(test.args[0], path))] = site
            case ir.If(test, body, orelse):
                holds = self._term(test, path)
                sides = [
                    self._body(side, _Path(dict(path.values), (*path.guards, guard)))
                    for side, guard in ((body, holds), (orelse, self.terms.negated(holds)))
                ]
                return self._joined([side for side in sides if side])
            case ir.For() | ir.Forever():
                return self._loop(statement, path)
            case ir.Block(label, body):
                self._exits[label], self._block_depths[label] = [], len(self._loops)
                end = self._body(body, path)
                joined = self._joined([*self._exits.pop(label), *([end] if end else [])])
                return joined if joined is None or _is_left_early((statement,)) else _Path(joined.values, path.guards)
            case ir.Exit(label):
                self._exits[label].append(path)
                if self._block_depths[label] < len(self._loops):
                    self.observed += path.guards
                return None
        return path

    def _access(self, statement: ir.Load | ir.Store | ir.Atomic, path: _Path) -> None:
        array, values, terms = statement.array, path.values, self.terms
        indexes = tuple([self._term(index, path) for index in statement.indexes])
        memory, dtype = _memory(array), array.type.dtype
        contents = values.get(memory, self._contents)
        is_cell = array.space == "local" and all(index.op == "const" for index in indexes)
        cell = f"{array.name}{_CELL}{'_'.join(str(index.value) for index in indexes)}" if is_cell else ""
        if isinstance(statement, ir.Load):
            if cell in values:
                element = ir.Var(cell, Scalar(dtype))
                self._define(statement.target.name, element, self._term(element, path), path)
                return
            if array.space == "private":  # Each thread has its own.
                contents = terms.fresh("opaque", [contents])
            value = terms.shared("load", (contents, *indexes), dtype, array.name)
            self._define(statement.target.name, None, value, path)
        else:
            if isinstance(statement, ir.Store):
                value = self._term(statement.value, path)
            else:
                operands = [self._term(operand, path) for operand in statement.operands]
                value = values[statement.target.name] = terms.fresh("opaque", operands, dtype, "atomic")
            is_own = array.space in ("local", "private")
            values[memory] = terms.fresh("opaque", (contents, value, *indexes, *path.guards) if is_own else ())
            if is_cell and isinstance(statement, ir.Store):
                self._define(cell, statement.value, value, path)
            elif array.space == "local":
                for name in _cells(array, values):
                    del values[name]
        if statement.site is not None:
            guards = tuple([part for guard in path.guards for part in terms.conjuncts(guard)])
            self.accesses.append(Access(self._position, statement, indexes, value, guards, self._loops))

    def _loop(self, loop: ir.For | ir.Forever, path: _Path) -> _Path | None:
        terms, values, outer = self.terms, path.values, self._loops
        first_term = len(terms.numbered)
        counters, counted = self._counters(loop, path) if isinstance(loop, ir.For) else ((), {})
        written = {access.array for access in ir.walk(loop.body) if isinstance(access, ir.Store | ir.Atomic)}
        changed = {variable.name: variable.type.dtype for variable in ir.assigned(loop.body)}
        changed |= {name: values[name].dtype for array in written for name in _cells(array, values)}
        changed |= {_memory(array): INT.dtype for array in written}
        merges = {
            name: terms.fresh("merge", [values.get(name) or terms.fresh("opaque")], dtype)
            for name, dtype in changed.items()
        }
        values |= merges
        # Which passes happen in a loop that can be left early is not followed.
        is_cut_short = isinstance(loop, ir.Forever) or _is_left_early(loop.body)
        guards = (*path.guards, terms.fresh("opaque", (), BOOL.dtype)) if is_cut_short else path.guards
        self._loops = (*outer, Loop(counters, isinstance(loop, ir.For) and loop.shared, first_term))
        end = self._body(loop.body, _Path(values | counted, guards))
        self._loops = outer
        for name, merge in merges.items():
            if end:
                merge.args += (end.values.get(name) or end.values[f"[{name.rpartition(_CELL)[0]}]"],)
            merge.controls = tuple(counter.args[0] for counter in counters)
        if isinstance(loop, ir.Forever):
            return None
        for total in map(_total_of, loop.gathers):
            values[total] = terms.fresh("opaque", [values[total]], values[total].dtype)
        values[loop.counter.name] = terms.fresh("opaque", counters)
        return _Path(values, guards)

    def _counters(self, loop: ir.For, path: _Path) -> tuple[tuple[Term, ...], dict[str, Term]]:
        """The loop's counters, and the variables that stand for them."""
        terms = self.terms
        start, stop = self._term(loop.start, path), self._term(loop.stop, path)
        self.observed += (start, stop)
        if loop.coordinates:
            counted = {name.name: terms.fresh("counter", [self._term(size, path)]) for name, size in loop.coordinates}
            self._coordinates |= set(counted)
            return tuple(counted.values()), {**counted, loop.counter.name: terms.fresh("opaque", counted.values())}
        counter = terms.fresh("counter", [terms.apply("subtract", (stop, start))])
        return (counter,), {loop.counter.name: terms.apply("add", (start, counter))}

    def _joined(self, paths: list[_Path]) -> _Path | None:
        joined = paths.pop() if paths else None
        while joined and paths:
            joined = self._either(paths.pop(), joined)
        return joined

    def _either(self, first: _Path, second: _Path) -> _Path:
        terms = self.terms
        common = len(list(itertools.takewhile(bool, map(operator.is_, first.guards, second.guards))))
        own, other = first.guards[common:], second.guards[common:]
        is_branch = len(own) == len(other) == 1 and terms.negated(own[0]) is other[0]
        values = first.values | second.values
        for name in [name for name, term in values.items() if first.values.get(name) is not second.values.get(name)]:
            left, right = first.values.get(name), second.values.get(name)
            if left and right and is_branch:
                test, sides = (other[0], (right, left)) if own[0].op == "not" else (own[0], (left, right))
                values[name] = terms.shared("select", (test, *sides), left.dtype)
            elif left and right:
                values[name] = merge = terms.fresh("merge", (left, right), left.dtype)
                merge.controls = (*own, *other)
            elif _CELL in name and not name.startswith("["):
                del values[name]
        if is_branch or not (own and other):
            return _Path(values, first.guards[:common])
        ways = tuple(terms.shared("all", guards, BOOL.dtype) for guards in (own, other))
        return _Path(values, (*first.guards[:common], terms.shared("any", ways, BOOL.dtype)))


def _memory(array: ir.Array) -> str:
    return f"[{array.name}]"


def _cells(array: ir.Array, values: dict[str, Term]) -> list[str]:
    return [name for name in values if name.startswith(array.name + _CELL)] if array.space == "local" else []


def _total_of(combined: ir.Apply) -> str:
    total = combined.args[0]
    assert isinstance(total, ir.Var)
    return total.name


def _is_left_early(body: ir.Body) -> bool:
    statements = list(ir.walk(body))
    inner = {block.label for block in statements if isinstance(block, ir.Block)}
    return any(isinstance(jump, ir.Exit) and jump.label not in inner for jump in statements)
