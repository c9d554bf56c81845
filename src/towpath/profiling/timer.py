"""A timer for benchmarks."""

from __future__ import annotations

import time
from typing import NoReturn

from towpath.errors import DeviceError
from towpath.runtime.core.claims import wait_for_lane
from towpath.runtime.core.deferred import submit_pending
from towpath.runtime.core.devices import Device
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.state import lock
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine, current_lane, refuse_in_recording

from .timing_events import poll, timing_events


class Timer:
    """`with tp.Timer() as timer:` times a block's work on a device, by default the current one.

    Neither end of the block waits. `timer.seconds` does.
    """

    def __init__(self, device: str | Device | None = None) -> None:
        self._engine = current_engine(device)
        self._interval: _HostInterval | _DeviceInterval | None = None
        self._finished = False

    def __enter__(self) -> Timer:
        refuse_in_recording("tp.Timer")
        if self._interval:
            raise RuntimeError("A timer times one block. Call tp.Timer() again for another.")
        self._engine.check_open()
        self._submit_expressions()
        self._interval = _DeviceInterval(self._engine) if self._engine.target.is_gpu else _HostInterval()
        return self

    def __exit__(self, exception: object, *details: object) -> None:
        if self._interval and exception is None:
            self._submit_expressions()
            self._interval.stop()
            self._finished = True

    def _submit_expressions(self) -> None:
        """Submits pending expressions, so that each is timed on the side of the block's edge where it was written."""
        submit_pending(lambda work: work.engine is self._engine and work.is_unrecorded())

    def __reduce__(self) -> NoReturn:
        raise TypeError("A timer cannot be copied or pickled. Keep timer.seconds instead.")

    @property
    def seconds(self) -> float:
        """From when the device could start on the block's work until it had finished it, on whichever queues."""
        if not (self._interval and self._finished):
            raise RuntimeError("The timer's block has not finished, or ended in an error. Read seconds after it.")
        return self._interval.seconds()


class _HostInterval:
    def __init__(self) -> None:
        self._start = self._end = time.perf_counter()

    def stop(self) -> None:
        self._end = time.perf_counter()

    def seconds(self) -> float:
        return self._end - self._start


class _DeviceInterval:
    def __init__(self, engine: Engine) -> None:
        self._held: list[int] = []
        self._engine, self._lane = engine, current_lane(engine)
        self._before: dict[Lane, tuple[int, int]] = {}  # each lane's number, and an event behind that
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._numbers: dict[Lane, int] = {}
        self._seconds: float | None = None
        with lock:
            engine.check_open()
            self._events = timing_events(engine)
            self._events.gpu.call(self._record_starts)

    def _record_starts(self) -> None:
        self._entry = self._record(self._events.idle_stream)  # for queues that the block creates
        # Which queues the block will use is not known yet. The likeliest one's events go closest to its work.
        for lane in sorted(self._engine.lanes, key=lambda other: other is self._lane):
            is_alive = lane is self._lane or not lane.foreign  # Another library may have destroyed its stream.
            self._before[lane] = lane.number, self._record(lane.stream.handle) if is_alive else self._entry

    def __del__(self) -> None:
        self._release_events()

    def _release_events(self) -> None:
        held, self._held = getattr(self, "_held", []), []
        if held:
            self._events.spare.extend(held)

    def _record(self, stream: int) -> int:
        self._held.append(event := self._events.record(stream))
        return event

    def stop(self) -> None:
        with lock:
            if self._engine.closed:
                raise DeviceError(
                    "tp.Timer: its device was closed inside the block, by tp.finalize() or a fork.\n"
                    "End the block before that."
                )
            self._events.gpu.call(self._record_ends)
            for lane in self._numbers:
                lane.record_event()  # so that reading the time does not wait for later work
            self._events.readers.add(self)

    def _record_ends(self) -> None:
        assert self._lane is not None
        for lane in dict.fromkeys([self._lane, *self._engine.lanes]):
            number, start = self._before.get(lane, (0, self._entry))
            is_used = lane.number > number and (lane.adopted or not lane.foreign)
            if is_used or (lane is self._lane and lane.handed_out):  # Others may have added work by its handle.
                self._end(lane, start)
        if not self._ends:
            self._end(self._lane, self._before[self._lane][1])

    def _end(self, lane: Lane, start: int) -> None:
        self._ends.append(self._record(lane.stream.handle))
        self._starts.append(start)
        self._numbers[lane] = lane.number

    def read(self) -> bool:
        return self._seconds is not None or not self._events.usable or self._events.gpu.call(self._read)

    def _read(self) -> bool:
        driver, first = self._events.driver, self._starts[0]
        if not all(map(driver.event_done, (*self._ends, *self._starts))):
            return False
        start = min(driver.seconds_between(first, event) for event in self._starts)
        self._seconds = max(driver.seconds_between(first, event) for event in self._ends) - start
        self._release_events()
        return True

    def seconds(self) -> float:
        if self._seconds is None and not self._engine.closed:
            for lane, number in self._numbers.items():
                wait_for_lane(self._engine, lane, number, "Timer.seconds")
        poll(self.read)
        if self._seconds is None:
            raise DeviceError(self._engine.closed)
        return self._seconds
