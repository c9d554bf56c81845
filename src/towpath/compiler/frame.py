"""The variables of one inlined call."""

from __future__ import annotations

import ast

from .arithmetic import check_literal
from .builder import Builder
from .inputs import identifier
from .source import Source
from .values import (
    Kind,
    LocalKind,
    Row,
    RowKind,
    Static,
    Typing,
    Unsupported,
    Value,
    describe,
    join,
    kind_of,
    parts,
    scalars_in,
    variable,
)

RESULT = "the result"


class Frame:
    """A variable's kind is known only once all its assignments have been seen.

    So a kernel is lowered repeatedly, each time with the kinds that the last pass found, until they settle.
    """

    def __init__(self, function: Static, source: Source, typing: Typing, builder: Builder) -> None:
        self.function = function
        self.source = source
        self.typing = typing
        self.return_label = builder.label()
        self.reassigned, self.rebound = assigned_names(source.node)
        self.of_generator: dict[str, Value] = {}  # the variables of the generator being lowered, which hide others
        self.zero_d_parameters: set[str] = set()
        # The names that certainly have a value here. None where control cannot arrive.
        self.bound: frozenset[str] | None = frozenset()
        self.held_by_team: frozenset[str] = frozenset()  # inside a team's loop, the names from outside it
        self._builder = builder
        self._found: dict[object, Kind] = {}
        self._used: list[tuple[object, Kind]] = []

    def read(self, key: object) -> Value:
        kind = self.typing.kinds.get(key, self._found[key])
        if join(kind, self._found[key]) is None:
            kind = self._found[key]  # The last pass failed before it saw what this really is.
        self._used.append((key, kind))
        suffix = f"_{identifier(key)}" if isinstance(key, str) else ""
        return variable(f"v{self.typing.number}_{list(self._found).index(key)}{suffix}", kind)

    def write(self, key: object, value: Value, by_reference: bool = False) -> None:
        if key in self.held_by_team:
            raise Unsupported(
                f"'{key}' belongs to the whole team, so its threads cannot assign it in a loop over team.range.\n"
                "Use team.sum, team.min or team.max, an array, or a new name."
            )
        value = value if by_reference else self._builder.detached(value)
        kind = kind_of(value)
        earlier = self._found.get(key, kind)
        joined = join(earlier, kind)
        if joined is None:
            what = key if key is RESULT else f"'{key}'" if isinstance(key, str) else "this expression"
            first, second = describe(earlier), describe(kind)
            mixes_views = {type(earlier), type(kind)} == {RowKind, LocalKind}
            advice = "Apply .copy() to the view." if mixes_views else "Use a separate variable or branch for each."
            raise Unsupported(
                f"{what} is {first} in one place and {'another' if first == second else second} in another.\n"
                f"Only its numbers can vary. {advice}"
            )
        self._found[key] = joined
        if isinstance(key, str) and self.bound is not None:
            self.bound |= {key}
        target = self.read(key)
        self._builder.assign(target, value)
        for place, scalar in zip(scalars_in(target), scalars_in(value), strict=True):
            check_literal(scalar, place.type)
        for each in parts(target):
            if isinstance(each, Row) and isinstance(key, str) and key is not RESULT:
                self._builder.array_names.setdefault(each.array, key)

    def has(self, key: object) -> bool:
        return key in self._found

    def settle(self, only_widen: bool) -> bool:
        """Keeps the kinds for the next pass. True if this pass used them throughout."""
        if only_widen:
            for key, kind in self._found.items():
                self._found[key] = join(kind, self.typing.kinds.get(key, kind)) or kind
        self.typing.kinds = self._found
        return all(self._found[key] == kind for key, kind in self._used)


def assigned_names(code: ast.AST) -> tuple[set[str], set[str]]:
    """The names that are assigned, and those of them that are so by more than `+=` and its kin."""
    nodes = list(ast.walk(code))
    hidden = {name for each in nodes if isinstance(each, ast.comprehension) for name in ast.walk(each.target)}
    updated = {each.target for each in nodes if isinstance(each, ast.AugAssign)}
    names = [each for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)]
    names = [each for each in names if each not in hidden]
    return {each.id for each in names}, {each.id for each in names if each not in updated}


def meet(*paths: frozenset[str] | None) -> frozenset[str] | None:
    """The names that have a value where these paths join."""
    live = [each for each in paths if each is not None]
    return frozenset.intersection(*live) if live else None
