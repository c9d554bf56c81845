"""Draws inside a recording. They read their key and their number from an array, which each replay sets and advances."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.runtime.core.scopes import within
from towpath.runtime.devices.engines import Engine

from ._stream import Draw


class RecordedDraws:
    """One generator's draws in one recording. It is that recording's `Companion`."""

    def __init__(self, reserve: Callable[[int], Draw]) -> None:
        """`reserve(count)` advances the generator by so many draws, and gives the first."""
        self._reserve, self._count = reserve, 0
        self._states: dict[Engine, Array] = {}  # the key, and the number of the block's first draw

    def reserve(self, count: int) -> Draw:
        self._count += count
        return Draw(0, self._count - count, self._state_on)

    def _state_on(self, engine: Engine) -> Array:
        if engine not in self._states:
            within(None, self._add_state, engine)  # Its values come from outside the recording, so its memory does too.
        return self._states[engine]

    def _add_state(self, engine: Engine) -> None:
        self._states[engine] = empty(2, np.int64, device=engine.device)

    def finish(self) -> None:
        for state in self._states.values():
            state[1:] += self._count

    def before_replays(self, times: int) -> None:
        first = self._reserve(times * self._count)
        for engine, state in self._states.items():
            if first.state_on is None:
                state[0], state[1] = first.key, first.number
            else:  # The replays are part of another recording.
                state[...] = first.state_on(engine)
                state[1:] += first.number
