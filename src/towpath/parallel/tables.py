"""A table is a NumPy array that a kernel reads as a constant. One whose values change is passed at each launch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.creation import asarray
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_recording, within

_MOST_KEPT = 8  # copies of one table, for programs that go back and forth between a few sets of values

# For each table of a launcher: where the kernel finds it, its dtype and its shape; and its bytes, unless passed.
Contents = Mapping[tuple[object, ...], bytes | None]


def changing(tables: Contents, earlier: Iterable[Contents]) -> set[tuple[object, ...]]:
    """The tables to pass at each launch: those that differ in an earlier launcher, or all after a second change."""
    changed, passed = set(), set()
    for contents in earlier:
        passed |= {table for table in tables if contents.get(table, b"") is None}
        changed |= {table for table, values in tables.items() if contents.get(table, values) != values}
    return set(tables) if passed and changed - passed else changed


class Copies:
    """Device copies of one table, by value. A copy never changes, so queued or recorded launches keep theirs."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._views: dict[bytes, View] = {}

    def of(self, table: np.ndarray[Any, Any]) -> View:
        values = table.tobytes()
        if current_recording():
            # The recording holds its own copy, which is filled once and not at each replay.
            made: list[View] = []
            within(None, lambda: made.append(self._new(table)))
            return made[0]
        if (view := self._views.get(values)) is None:
            view = self._new(table)
            self._views = dict([*list(self._views.items())[1 - _MOST_KEPT :], (values, view)])
        return view

    def _new(self, table: np.ndarray[Any, Any]) -> View:
        self._engine.check_open()
        return view_of(asarray(np.ascontiguousarray(table), device=self._engine.device, copy=True))
