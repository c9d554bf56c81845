"""The simulated driver's streams and events."""

from __future__ import annotations

import time

from .contexts import ContextCalls, Rejected, driver_call
from .schedule import Clock, merge, time_after


class StreamCalls(ContextCalls):
    def _reset(self) -> None:
        super()._reset()
        self._events: dict[int, Clock] = {}
        self._recorded_at: dict[int, float | None] = {}  # for timing events

    @driver_call
    def wait_for_device(self) -> None:
        context = self._context()
        for stream, clock in self._schedule.clocks.items():
            if self._owners.get(stream, context) == context:
                self._schedule.wait(clock)

    @driver_call
    def create_stream(self) -> int:
        stream = self._create()
        self._schedule.clocks[stream] = {}
        return stream

    @driver_call
    def destroy_stream(self, stream: int) -> None:
        self._destroy(stream)

    @driver_call
    def owner_of_stream(self, stream: int) -> tuple[int, int]:
        return self._ordinal(self._owner(stream)), self._owner(stream)

    @driver_call
    def wait_for_stream(self, stream: int) -> None:
        stream = self._stream(stream)
        self._schedule.wait(self._schedule.clocks[stream])

    @driver_call
    def stream_done(self, stream: int) -> bool:
        stream = self._stream(stream)
        return self._schedule.poll(self._schedule.clocks[stream])

    def note_started(self, stream: int, number: int) -> None:
        with self._lock:  # It is no call of a real driver's, so it is not counted and cannot fail.
            self._schedule.note_started(stream, number)

    @driver_call
    def create_event(self) -> int:
        return self._create()

    @driver_call
    def create_timing_event(self) -> int:
        event = self._create()
        self._recorded_at[event] = None
        return event

    @driver_call
    def seconds_between(self, first: int, second: int) -> float:
        self._context(first, second)
        return self._time_of(second) - self._time_of(first)

    def _time_of(self, event: int) -> float:
        recorded_at = self._recorded_at.get(event)
        if recorded_at is None or not self._schedule.reached(self._events[event]):
            raise Rejected("the event is not a timing event that has been recorded and reached")
        return time_after(self._events[event], recorded_at)

    @driver_call
    def destroy_event(self, event: int) -> None:
        self._destroy(event)
        self._events.pop(event, None)
        self._recorded_at.pop(event, None)

    @driver_call
    def record_event(self, event: int, stream: int) -> None:
        self._context(event)
        stream = self._stream(stream)
        self._events[event] = dict(self._schedule.clocks[stream])
        if event in self._recorded_at:
            self._recorded_at[event] = time.perf_counter()

    @driver_call
    def wait_for_event(self, event: int) -> None:
        self._context(event)
        self._schedule.wait(self._events.get(event, {}))

    @driver_call
    def event_done(self, event: int) -> bool:
        self._context(event)
        return self._schedule.poll(self._events.get(event, {}))

    @driver_call
    def order_after(self, stream: int, event: int) -> None:
        stream = self._stream(stream)
        self._owner(event)
        merge(self._schedule.clocks[stream], self._events.get(event, {}))
