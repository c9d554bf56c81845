"""Turns the timing events around a GPU's operations into times on the host's clock.

It works under the runtime's lock. `begin` and `end` need the GPU's context to be bound.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from towpath.runtime.core.lanes import Lane
from towpath.runtime.devices.engines import Engine

from .timeline import Slice
from .timing_events import timing_events

# The two clocks drift apart, and the driver gives a difference in 24 bits, so an anchor serves only for so long.
_ANCHOR_SECONDS = 0.1
_READ_TOGETHER = 16


@dataclass(slots=True)
class _Anchor:
    """An event whose time on the host's clock is known."""

    event: int
    time: float
    users: int = 1  # The clock is one, while this is its latest.
    reached: bool = False


class Begun(NamedTuple):
    anchor: _Anchor
    time: float
    event: int


class DeviceClock:
    def __init__(self, engine: Engine, finished: Callable[[Slice], None]) -> None:
        self._events, self._finished = timing_events(engine), finished
        self._in_flight: dict[Lane, deque[tuple[Slice, Begun, int]]] = {}
        self._free_from: dict[Lane, float] = {}
        self._anchor = self._events.gpu.call(self._new_anchor)
        self._events.readers.add(self)

    def _new_anchor(self) -> _Anchor:
        now = perf_counter()
        return _Anchor(self._events.record(self._events.idle_stream), now)

    def _release(self, anchor: _Anchor) -> None:
        anchor.users -= 1
        if not anchor.users:
            self._events.spare.append(anchor.event)

    def begin(self, lane: Lane) -> Begun:
        """Records an operation's start. It also reads and reuses finished work's events, to keep their number small."""
        queue = self._in_flight.setdefault(lane, deque())
        if not len(queue) % _READ_TOGETHER:
            while len(queue) >= 2 * _READ_TOGETHER and self._read_first(lane, _READ_TOGETHER):
                pass
        if perf_counter() - self._anchor.time > _ANCHOR_SECONDS:
            old, self._anchor = self._anchor, self._new_anchor()
            self._release(old)
        self._anchor.users += 1
        return Begun(self._anchor, perf_counter(), self._events.record(lane.stream.handle))

    def end(self, lane: Lane, begun: Begun, timed: Slice, is_instant: bool = False) -> None:
        event = begun.event if is_instant else self._events.record(lane.stream.handle)
        self._in_flight[lane].append((timed, begun, event))

    def abandon(self, begun: Begun) -> None:
        self._events.spare.append(begun.event)
        self._release(begun.anchor)

    def read(self) -> bool:
        return not self._events.usable or self._events.gpu.call(self._read_all)

    def _read_all(self) -> bool:
        for lane, queue in self._in_flight.items():
            while queue and self._read_first(lane, 1):
                pass
        return not any(self._in_flight.values())

    def _read_first(self, lane: Lane, count: int) -> bool:
        queue, events = self._in_flight[lane], self._events
        if not events.driver.event_done(queue[count - 1][2]):
            return False
        for _ in range(count):
            timed, begun, end = queue[0]
            anchor = begun.anchor
            anchor.reached = anchor.reached or events.driver.event_done(anchor.event)
            if not anchor.reached:
                return False
            since_anchor = events.driver.seconds_between(anchor.event, begun.event)
            seconds = events.driver.seconds_between(begun.event, end) if end != begun.event else 0.0
            queue.popleft()
            # No work starts before it is submitted, so if it seems to have, the anchor was reached late.
            anchor.time = max(anchor.time, begun.time - since_anchor)
            timed.start, timed.seconds = anchor.time + since_anchor, seconds
            if timed.activity.kind != "library":  # Other operations may come in the middle of that.
                timed.start = max(timed.start, self._free_from.get(lane, 0.0))
            self._free_from[lane] = timed.start + seconds
            if end != begun.event:
                events.spare.append(end)
            self.abandon(begun)
            self._finished(timed)
        return True

    def close(self) -> None:
        """Releases the events. Operations that have not been read get no time."""
        self._events.readers.discard(self)
        for queue in self._in_flight.values():
            while queue:
                _, begun, end = queue.popleft()
                if end != begun.event:
                    self._events.spare.append(end)
                self.abandon(begun)
        self._release(self._anchor)
