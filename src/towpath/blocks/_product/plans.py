"""Keeps what a product worked out from its patterns, for later products of the same patterns with other values.

A plan goes when any of those patterns does, when newer ones need its room, and when its device is short of memory.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import NamedTuple

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.blocks._storage.pattern import Pattern
from towpath.runtime.devices.engines import Engine
from towpath.runtime.memory import caches

from .lists import Lists

_MOST_PLANS = 8
_SHARE_OF_MEMORY = 1 / 32


class Plan(NamedTuple):
    result: Pattern | int  # or its place among the operands' patterns, which the plan must not keep alive
    lists: Lists
    left_unit: Array
    right_unit: Array

    @property
    def nbytes(self) -> int:
        arrays = [self.lists.tasks, self.lists.pairs, self.lists.depths, self.left_unit, self.right_unit]
        if isinstance(self.result, Pattern):
            arrays += [self.result.start, self.result.row, self.result.column, self.result.offset]
        return sum(array.nbytes for array in arrays)


class _Kept(NamedTuple):
    plan: Plan
    nbytes: int
    engine: Engine
    watchers: list[weakref.ref[Pattern]]


# The latest is last. Finalisers and other threads change this, so every use of it is one atomic step.
_kept: dict[Hashable, _Kept] = {}


def find(patterns: list[Pattern], options: Hashable) -> Plan | None:
    key = *map(id, patterns), options
    if (kept := _kept.pop(key, None)) is None:
        return None
    _kept[key] = kept
    return kept.plan


def keep(patterns: list[Pattern], options: Hashable, plan: Plan) -> None:
    key, engine, nbytes = (*map(id, patterns), options), view_of(plan.left_unit).engine, plan.nbytes
    room, count = _SHARE_OF_MEMORY * engine.usable_memory(), 0
    if nbytes > room:
        return
    drop = _kept.pop  # The module's globals may be gone when the last patterns die.
    _kept[key] = _Kept(plan, nbytes, engine, [weakref.ref(pattern, lambda _: drop(key, None)) for pattern in patterns])
    for other, kept in reversed(_kept.copy().items()):
        if kept.engine is engine:
            room, count = room - kept.nbytes, count + 1
            if room < 0 or count > _MOST_PLANS:
                drop(other, None)


@caches.register
def forget(engine: Engine | None = None) -> None:
    """Drops the plans on one device, or on all."""
    for key, kept in _kept.copy().items():
        if engine in (None, kept.engine):
            _kept.pop(key, None)
