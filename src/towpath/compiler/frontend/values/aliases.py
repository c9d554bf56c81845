"""Refuses kernels that rely on two names sharing a local array or a list, as compiled code gives each a copy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.values import OUTSIDE
from towpath.errors import CompileError


class _Facts(NamedTuple):
    """Which copies may alias, and which may be out of date, at one point in a kernel."""

    shared: frozenset[tuple[object, object]] = frozenset()  # copies of one Python array, each pair both ways round
    stale: frozenset[tuple[object, str]] = frozenset()  # a copy that has missed a change, and where that is

    def others(self, copy: object) -> list[object]:
        return [other for owner, other in self.shared if owner == copy]

    def missed(self, copy: object) -> list[str]:
        return [where for owner, where in self.stale if owner == copy]


def _either(first: _Facts, second: _Facts) -> _Facts:
    return _Facts(first.shared | second.shared, first.stale | second.stale)


def checked(builder: Builder, kernel: str) -> ir.Body:
    """Checks the builder's `Note` statements, and gives the others."""
    body = tuple(builder.statements)
    notes = [statement for statement in ir.walk(body) if isinstance(statement, ir.Note)]
    if any(note.event == "changed" or _is_shared([note.source]) for note in notes):
        _Flow(kernel, builder).through(body, _Facts())
    return _without_notes(body)


def _is_shared(copies: Iterable[object]) -> bool:
    return any(isinstance(copy, ir.Array) and copy.space in ("argument", "scratch", "private") for copy in copies)


def _without_notes(body: ir.Body) -> ir.Body:
    return tuple(ir.map_bodies(statement, _without_notes) for statement in body if not isinstance(statement, ir.Note))


class _Flow:
    def __init__(self, kernel: str, builder: Builder) -> None:
        self._kernel, self._names, self._sites = kernel, builder.array_names, builder.sites
        self._at_exits: dict[int, _Facts] = {}
        self._at_loops: dict[int, _Facts] = {}  # kept, or nested loops would take exponential time

    def through(self, body: ir.Body, facts: _Facts) -> _Facts:
        for statement in body:
            facts = self._after(statement, facts)
        return facts

    def _after(self, statement: ir.Statement, facts: _Facts) -> _Facts:
        match statement:
            case ir.Load(_, copy) | ir.Note("read", copy):
                if missed := facts.missed(copy):
                    name = f"'{self._names[copy]}'" if copy in self._names else "a local array or list"
                    raise CompileError(
                        f"{self._kernel}: {name} is read after it is changed here under another name.\n"
                        f"Apply .copy() where it gets its second name or view, or use one name only.\n{min(missed)}"
                    )
            case ir.Note("copied", copy, source):
                others = {source, *facts.others(source)} - {copy, None}
                shared = {pair for pair in facts.shared if copy not in pair}
                shared |= {pair for other in others for pair in ((copy, other), (other, copy))}
                stale = {entry for entry in facts.stale if entry[0] != copy} | {
                    (copy, at) for at in facts.missed(source)
                }
                return _Facts(frozenset(shared), frozenset(stale))
            case ir.Note("changed", copy, _, where):
                others = set(facts.others(copy))
                if any(isinstance(other, ir.Array) and other.space == "table" for other in others):
                    raise CompileError(f"{self._kernel}: this changes a constant table. Apply .copy() first.\n{where}")
                if OUTSIDE in others or _is_shared(others):
                    what = (
                        "a list from outside the kernel"
                        if OUTSIDE in others
                        else "an argument through a reshaped or converted view"
                    )
                    raise CompileError(f"{self._kernel}: this changes {what}. Apply .copy() first.\n{where}")
                return facts._replace(stale=facts.stale | {(other, where) for other in others})
            case ir.Store(array) | ir.Atomic(array=array) if array.space != "local":
                where = "" if statement.site is None else self._sites[statement.site].where
                return facts._replace(stale=facts.stale | {(other, where) for other in facts.others(array)})
            case ir.If(_, body, orelse):
                return _either(self.through(body, facts), self.through(orelse, facts))
            case ir.For() | ir.Forever():
                facts = _either(facts, self._at_loops.get(id(statement), facts))
                while (wider := _either(facts, self.through(statement.body, facts))) != facts:
                    facts = wider
                self._at_loops[id(statement)] = facts
            case ir.Block(label, body):
                return _either(self.through(body, facts), self._at_exits.pop(label, _Facts()))
            case ir.Exit(label):
                self._at_exits[label] = _either(facts, self._at_exits.get(label, facts))
                return _Facts()
        return facts
