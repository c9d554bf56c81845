"""Looking for arrays in nested lists and tuples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from towpath.runtime.core.views import MOST_DIMENSIONS

_NUMBERS = {bool, int, float, complex}


def nested_instances(items: Sequence[Any], wanted: type) -> Iterator[Any]:
    """Every instance of `wanted` in nested lists and tuples. A long list of numbers takes no Python loop."""
    for _ in range(MOST_DIMENSIONS):
        kinds = set(map(type, items))
        if kinds <= _NUMBERS and wanted not in _NUMBERS:
            return
        if any(issubclass(kind, wanted) for kind in kinds):
            yield from (item for item in items if isinstance(item, wanted))
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            return
        rows = {id(item): item for item in items if isinstance(item, list | tuple)}
        items = list(itertools.chain.from_iterable(rows.values()))
