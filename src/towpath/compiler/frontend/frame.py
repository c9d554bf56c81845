"""The variables of one inlined call."""

from __future__ import annotations

import ast

from towpath.compiler.ir.builder import Builder, Joined
from towpath.compiler.ir.values import (
    Conflict,
    Kinds,
    Mixed,
    Row,
    Static,
    Typing,
    Unsupported,
    Value,
    kind_of,
    parts,
    variable,
)

from .inputs import identifier
from .source import Source


class Frame:
    """Maps Python names to IR variables. As in Python, a name has the type of its latest assignment."""

    def __init__(self, function: Static, source: Source, typing: Typing, builder: Builder) -> None:
        self.function = function
        self.source = source
        self.typing = typing
        self.return_label = builder.label()
        self.result = Joined(builder, "the result")
        self.reassigned, self.rebound = assigned_names(source.node)
        self.of_generator: dict[str, Value] = {}  # the variables of the generator being lowered, which hide others
        self.zero_d_parameters: set[str] = set()
        # The names that certainly have a value here. None where control cannot arrive. It is replaced, never changed.
        self.bound: Kinds | None = {}
        self.team_variables: frozenset[str] = frozenset()  # inside a team's loop, the names from outside it
        self._builder = builder
        self._storage: dict[str, str] = {}  # the stem of each name's IR variables

    def read(self, name: str) -> Value:
        assert self.bound is not None
        kind = self.bound[name]
        if isinstance(kind, Conflict):
            raise kind.error(f"'{name}'")
        return variable(self._storage[name], kind)

    def write(self, name: str, value: Value, by_reference: bool = False) -> None:
        """Assigns a name. `by_reference` lets a parameter that is never rebound alias the caller's local array."""
        assert self.bound is not None
        if name in self.team_variables:
            raise Unsupported(
                f"'{name}' belongs to the whole team, so its threads cannot assign it in a loop over team.range.\n"
                "Use team.sum, team.min or team.max, an array, or a new name."
            )
        if by_reference and isinstance(value, Mixed) and value.is_array:
            self._storage[name] = value.name
        else:
            value = value if by_reference else self._builder.detached(value)
            stem = f"v{self.typing.number}_{len(self._storage)}_{identifier(name)}"
            for part in parts(self._builder.bind(self._storage.setdefault(name, stem), value)):
                if isinstance(part, Row):
                    self._builder.array_names.setdefault(part.array, name)
        self.bound = {**self.bound, name: kind_of(value)}


def assigned_names(code: ast.AST) -> tuple[set[str], set[str]]:
    """The names that are assigned at all, and those assigned other than by operators such as `+=`."""
    nodes = list(ast.walk(code))
    hidden = {name for node in nodes if isinstance(node, ast.comprehension) for name in ast.walk(node.target)}
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    names = [node for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)]
    names = [name for name in names if name not in hidden]
    return {name.id for name in names}, {name.id for name in names if name not in updated}
