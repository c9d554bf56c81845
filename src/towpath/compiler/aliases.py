"""Each variable keeps its own copy of a local array, where Python shares one. This refuses code that could tell."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from towpath.errors import CompileError


class Aliases:
    def __init__(self) -> None:
        self.changed: dict[object, str] = {}  # the arrays that are changed in place, and where
        self._leaders: dict[object, object] = {}

    def join(self, first: object, second: object) -> None:
        """Notes that Python may have one array for both."""
        first, second = self._leader(first), self._leader(second)
        if first != second:
            self._leaders[second] = first

    def _leader(self, array: object) -> object:
        while array in self._leaders:
            array = self._leaders[array]
        return array

    def check(self, function: str, names: Mapping[object, str]) -> None:
        """`names` has the arrays of one function's variables."""
        for changed, other in itertools.permutations(names, 2):
            if changed in self.changed and self._leader(changed) == self._leader(other):
                both = dict.fromkeys(f"'{names[each]}'" for each in (changed, other))
                raise CompileError(
                    f"{function}: the local array in {' and '.join(both)} has two names, and is changed in place.\n"
                    f"Apply .copy() where it gets the second, or change it through one name only.\n"
                    f"{self.changed[changed]}"
                )
