"""Simulated streams. Work is held back until someone waits, then runs in a seeded legal order."""

from __future__ import annotations

import random
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from towpath.backends.gpu.workspace import NUMBER_MASK


class Position(int):
    """An operation's place in its stream."""

    finished_at = 0.0  # when it would have ended without the simulator's delay. Timing events report these times.


Clock = dict[int, Position]  # for each stream, how many of its operations come before

_MOST_HELD_BACK = 1024  # operations on one stream
_NUMBERS_KEPT = 2 * _MOST_HELD_BACK
_CHANCE_OF_UNREQUIRED_WORK = 0.25


@dataclass(slots=True)
class Work:
    name: str
    stream: int
    position: Position
    after: Clock
    run: Callable[[Work], None]
    submitted_at: float


def time_after(clock: Clock, submitted_at: float) -> float:
    """The start time of work that was submitted at this time, and had to wait for all that the clock covers."""
    return max([submitted_at, *(position.finished_at for position in clock.values())])


def merge(into: Clock, other: Clock) -> None:
    for stream, position in other.items():
        if position > into.get(stream, 0):
            into[stream] = position


class Schedule:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.clocks: dict[int, Clock] = {}  # what each stream's next operation comes after
        self._host: Clock = {}  # what the host has seen finish
        self._finished: Clock = {}
        self._held: dict[int, deque[Work]] = {}
        # Each stream's launches by their submissions' numbers, and what they come after.
        self._numbered: dict[int, deque[tuple[int, Clock]]] = defaultdict(lambda: deque(maxlen=_NUMBERS_KEPT))

    def enqueue(self, stream: int, name: str, run: Callable[[Work], None]) -> None:
        clock = self.clocks[stream]
        merge(clock, self._host)
        position = Position(clock.get(stream, 0) + 1)
        held = self._held.get(stream) or self._held.setdefault(stream, deque())
        held.append(Work(name, stream, position, clock.copy(), run, time.perf_counter()))
        clock[stream] = position
        if len(held) > _MOST_HELD_BACK:
            self._run_up_to({stream: Position(position - _MOST_HELD_BACK // 2)})

    def number_latest(self, stream: int, number: int) -> None:
        """Notes the submission's number for the operation that was just enqueued."""
        self._numbered[stream].append((number & NUMBER_MASK, self._held[stream][-1].after))

    def note_started(self, stream: int, number: int) -> None:
        """Orders the host after all that this submission waited for, as the host has seen it running."""
        numbered = self._numbered.get(stream)
        while numbered and numbered[0][0] < number:
            numbered.popleft()
        # If it is too old to be listed, the oldest that is stands for it. That one has run too.
        if numbered and self.reached(numbered[0][1]):
            merge(self._host, numbered[0][1])

    def wait(self, clock: Clock) -> None:
        self._run_up_to(clock)
        merge(self._host, clock)
        while self._held and self.random.random() < _CHANCE_OF_UNREQUIRED_WORK and (ready := self._ready()):
            self._run_one(ready)

    def poll(self, clock: Clock) -> bool:
        """Whether the clock has been reached. It first runs a little work, so that a polling loop ends."""
        for _ in range(self.random.randrange(3)):
            if ready := self._ready():
                self._run_one(ready)
        if done := self.reached(clock):
            merge(self._host, clock)
        return done

    def is_past(self, stream: int, position: int) -> bool:
        """Whether everything that has yet to run is ordered after this operation."""
        clocks = [self._host, *(held[0].after for held in self._held.values() if held)]
        return all(clock.get(stream, 0) >= position for clock in clocks)

    def reached(self, clock: Clock) -> bool:
        return all(self._finished.get(stream, 0) >= position for stream, position in clock.items())

    def _ready(self) -> list[Work]:
        return [held[0] for held in self._held.values() if held and self.reached(held[0].after)]

    def _run_up_to(self, clock: Clock) -> None:
        while not self.reached(clock):
            ready = self._ready()
            required = [work for work in ready if work.position <= clock.get(work.stream, 0)]
            unrequired_too = len(ready) > 1 and self.random.random() < _CHANCE_OF_UNREQUIRED_WORK
            self._run_one(ready if unrequired_too or not required else required)

    def _run_one(self, choices: list[Work]) -> None:
        work = self.random.choice(choices)
        try:
            began = time.perf_counter()
            work.run(work)
            work.position.finished_at = time_after(work.after, work.submitted_at) + time.perf_counter() - began
        finally:
            self._finished[work.stream] = work.position
            self._held[work.stream].popleft()
            if not self._held[work.stream]:
                del self._held[work.stream]
