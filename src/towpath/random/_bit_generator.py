"""A generator's state: its key, its count of draws, and the seed sequence from which it spawns."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.runtime.submission.queues import current_recording, refuse_in_recording
from towpath.runtime.submission.recordings.recording import companion_of
from towpath.support.locks import library_lock

from ._recorded import RecordedDraws
from ._stream import Draw

_NAME = "towpath.random.Philox"
_counting = library_lock()


class Philox:
    """What `Generator.bit_generator` is. Its stream is not that of NumPy's class of this name."""

    __module__ = "towpath.random"  # Pickles name it.

    def __init__(self, seed: Any = None) -> None:
        if isinstance(seed, np.random.Generator | np.random.BitGenerator | np.random.RandomState):
            raise TypeError("Towpath cannot continue one of NumPy's streams. Give an integer as the seed.")
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed.tolist() if isinstance(seed, Array) else seed)
        self._start(int(seed.generate_state(1, np.uint64).view(np.int64)[0]), 0, seed)

    def _start(self, key: int, draws: int, seed_seq: np.random.SeedSequence) -> None:
        refuse_in_recording("Creating, copying, seeding or restoring a random generator")
        with _counting:
            self._key, self._draws, self.seed_seq = key, draws, seed_seq

    def __getstate__(self) -> tuple[Any, ...]:
        return self._key, self._draws, self.seed_seq.state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        key, draws, *sequence = state  # Release 1 kept no seed sequence.
        self._start(key, draws, np.random.SeedSequence(**sequence[0] if sequence else {"entropy": key % 2**64}))

    @property
    def state(self) -> dict[str, Any]:
        """The place in the stream, which JSON can hold. Assign it to go back there."""
        refuse_in_recording("Reading a random generator's state")
        return {"bit_generator": _NAME, "state": {"key": self._key, "draws": self._draws}}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        try:
            key, draws = (operator.index(state["state"][name]) for name in ("key", "draws"))
            is_ours = state["bit_generator"] == _NAME and -(2**63) <= key < 2**63 and 0 <= draws < 2**62
        except (TypeError, LookupError):
            is_ours = False
        if not is_ours:
            raise ValueError("This is not the state of a Towpath generator. Give what its bit_generator.state gave.")
        self._start(key, draws, self.seed_seq)

    def spawn(self, n_children: int) -> list[Philox]:
        if operator.index(n_children) < 0:
            raise ValueError(f"n_children is {n_children}, but cannot be negative.")
        with _counting:
            sequences = self.seed_seq.spawn(n_children)
        return [type(self)(sequence) for sequence in sequences]

    def next_draw(self) -> Draw:
        return self._reserve(1)

    def _reserve(self, count: int) -> Draw:
        """Advances by so many draws, and gives the first."""
        if recording := current_recording():
            draws: RecordedDraws = companion_of(recording, self, lambda: RecordedDraws(self._reserve))
            return draws.reserve(count)
        with _counting:
            self._draws += count
            return Draw(self._key, self._draws - count)
