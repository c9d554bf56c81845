"""The `team` argument of a team kernel, as the compiler sees it."""

from __future__ import annotations

from typing import NamedTuple

from towpath.compiler.ir import arithmetic
from towpath.compiler.ir.values import Static, Unsupported, Value

FOLDS = ("sum", "min", "max")


class Method(NamedTuple):
    name: str


METHODS = {name: Static(Method(name)) for name in ("range", "scan", "scratch", "private", *FOLDS)}


class Team(NamedTuple):
    position: Value
    size: int

    def attribute(self, name: str) -> Value:
        known: dict[str, Value] = {"index": self.position, "size": arithmetic.integer(self.size), **METHODS}
        if name not in known:
            raise Unsupported(f"a team has no '{name}'. It has {', '.join(known)}.")
        return known[name]
