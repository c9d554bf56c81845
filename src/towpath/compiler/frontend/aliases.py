"""Each variable keeps its own copy of a local array, where Python shares one. This refuses code that could tell."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from towpath.compiler.ir import nodes as ir
from towpath.errors import CompileError


class _Facts(NamedTuple):
    """What may hold at one point in a kernel."""

    shared: frozenset[tuple[object, object]] = frozenset()  # copies of one Python array, each pair both ways round
    stale: frozenset[tuple[object, str]] = frozenset()  # a copy that has missed a change, and where that is

    def others(self, copy: object) -> list[object]:
        return [other for each, other in self.shared if each == copy]

    def missed(self, copy: object) -> list[str]:
        return [where for each, where in self.stale if each == copy]


def _either(first: _Facts, second: _Facts) -> _Facts:
    return _Facts(first.shared | second.shared, first.stale | second.stale)


def checked(body: ir.Body, kernel: str, names: Mapping[object, str]) -> ir.Body:
    """The body without its notes. `names` has the variable that each array belongs to."""
    if any(isinstance(each, ir.Note) and each.event == "changed" for each in ir.walk(body)):
        _Flow(kernel, names).through(body, _Facts())
    return _without_notes(body)


def _without_notes(body: ir.Body) -> ir.Body:
    return tuple(ir.map_bodies(each, _without_notes) for each in body if not isinstance(each, ir.Note))


class _Flow:
    def __init__(self, kernel: str, names: Mapping[object, str]) -> None:
        self._kernel, self._names = kernel, names
        self._at_exits: dict[int, _Facts] = {}
        self._at_loops: dict[int, _Facts] = {}  # kept, or nested loops would take exponential time

    def through(self, body: ir.Body, facts: _Facts) -> _Facts:
        for each in body:
            facts = self._after(each, facts)
        return facts

    def _after(self, statement: ir.Statement, facts: _Facts) -> _Facts:
        match statement:
            case ir.Load(_, copy) | ir.Note("read", copy):
                if missed := facts.missed(copy):
                    name = f"'{self._names[copy]}'" if copy in self._names else "a local array"
                    raise CompileError(
                        f"{self._kernel}: {name} is read after it is changed here under another name.\n"
                        f"Apply .copy() where it gets its second name or view, or use one name only.\n{min(missed)}"
                    )
            case ir.Note("copied", copy, source):
                others = {source, *facts.others(source)} - {copy, None}
                shared = {pair for pair in facts.shared if copy not in pair}
                shared |= {pair for other in others for pair in ((copy, other), (other, copy))}
                stale = {each for each in facts.stale if each[0] != copy} | {(copy, at) for at in facts.missed(source)}
                return _Facts(frozenset(shared), frozenset(stale))
            case ir.Note("changed", copy, _, where):
                others = set(facts.others(copy))
                if any(isinstance(each, ir.Array) and each.space == "table" for each in others):
                    raise CompileError(f"{self._kernel}: this changes a constant table. Apply .copy() first.\n{where}")
                return facts._replace(stale=facts.stale | {(each, where) for each in others})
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
