"""Records what the runtime does, as a timeline and as totals."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.state import lock
from towpath.runtime.core.submitters import this_thread
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.submit import Operation

from .device_clock import Begun, DeviceClock
from .operations import activity_of, bytes_moved
from .places import caller
from .ranges import Ranges
from .tables import Tables
from .timeline import Activity, Arrow, Slice, Timeline, Track


class _Thread(threading.local):
    def __init__(self) -> None:
        self.track = Track(threading.current_thread().name, is_queue=False)
        self.accounted = 0.0  # seconds that are in a table already, which an enclosing wait must not count again
        self.mpi_call: Slice | None = None
        self.explanation = ""  # of where the fused kernel that is being submitted ends


class Tracer:
    """Implements `runtime.core.events.Tracer`. It keeps no buffer alive."""

    def __init__(self, splits_replays: bool) -> None:
        self.splits_replays = splits_replays
        self.timeline, self.tables = Timeline(), Tables()
        self.stopped = False
        self.thread = _Thread()
        self._ranges = Ranges()
        self._clocks: dict[Engine, DeviceClock] = {}
        self._queues: dict[Lane | str, Track] = {}
        self._library_work: dict[int, tuple[Slice, Begun]] = {}  # that has begun, by its id
        self._activities: dict[Activity, Activity] = {}

    def start(
        self, operation: Operation, lane: Lane, reads: Sequence[View], writes: Sequence[View], payload: Any
    ) -> None:
        now, engine, activity = perf_counter(), operation.engine, self._shared(activity_of(operation, payload))
        clock = self._clocks.get(engine) or self._clocks.setdefault(engine, DeviceClock(engine, self._finished))
        if activity.kind == "library" and payload.is_loose:
            return lane.stream.gpu.call(self._end_library_work, clock, lane, payload)
        size = bytes_moved(activity, operation, reads, writes)
        timed = Slice(self._queue(lane), activity, now, None, size, lane.number)
        timed.detail, self.thread.explanation = self.thread.explanation, ""
        if activity.kind == "replay":
            timed.detail = f"{operation.launches} kernels"
        self._ranges.push(activity.name)
        try:
            lane.stream.gpu.call(self._start_between_events, clock, operation, lane, payload, timed)
        finally:
            self._ranges.pop()
        self.timeline.add_submission(timed)
        self.tables.unfinished += 1
        if activity.kind not in ("marker", "library"):
            submitting = self._shared(activity._replace(name=f"submit {activity.name}", kind="submit"))
            self.timeline.add(Slice(self.thread.track, submitting, now, perf_counter() - now, 0, lane.number))

    def _start_between_events(
        self, clock: DeviceClock, operation: Operation, lane: Lane, payload: Any, timed: Slice
    ) -> None:
        """Starts an operation between two timing events. On an idle GPU, host time between them counts as its own."""
        kind, begun = timed.activity.kind, clock.begin(lane)
        try:
            operation.start(lane.stream, lane.number + this_thread.submitter.tag, payload)
        except BaseException:
            clock.abandon(begun)
            raise
        if kind == "library":
            self._library_work[id(payload)] = timed, begun
        else:
            clock.end(lane, begun, timed, kind == "marker")

    def _finished(self, timed: Slice) -> None:
        self.tables.unfinished -= 1
        if timed.activity.kind != "marker":
            self.tables.add_work(timed)

    def _end_library_work(self, clock: DeviceClock, lane: Lane, work: object) -> None:
        if found := self._library_work.pop(id(work), None):  # It may have begun before the profile.
            timed, begun = found
            clock.end(lane, begun, timed)
            self.timeline.continue_submission(timed, lane.number)

    def run(self, operation: Operation, reads: Sequence[View], writes: Sequence[View], run: Callable[[], Any]) -> Any:
        activity = activity_of(operation, None)
        size = bytes_moved(activity, operation, reads, writes)
        # What the host carries out for a GPU is a blocking copy, or the like.
        is_wait = operation.engine.target.is_gpu and not self.thread.mpi_call
        with self._timed(activity, is_wait, is_work=True) as timed:
            timed.size, timed.detail, self.thread.explanation = size, self.thread.explanation, ""
            return run()

    @contextmanager
    def span(self, kind: str, name: str, waits: bool = False) -> Iterator[None]:
        thread, enclosing_call = self.thread, self.thread.mpi_call
        with self._timed(Activity(name, kind, caller()), is_wait=waits or kind == "wait") as timed:
            try:
                if kind == "mpi":
                    thread.mpi_call = timed
                yield
            finally:
                thread.mpi_call = enclosing_call

    @contextmanager
    def _timed(self, activity: Activity, is_wait: bool, is_work: bool = False) -> Iterator[Slice]:
        thread, accounted = self.thread, self.thread.accounted
        self._ranges.push(activity.name)
        timed = Slice(thread.track, self._shared(activity), perf_counter())
        try:
            yield timed
        finally:
            timed.seconds = seconds = perf_counter() - timed.start
            self._ranges.pop()
            with lock:
                if not self.stopped:
                    self.timeline.add(timed)
                    if is_work:
                        self.tables.add_work(timed)
                    if is_wait:
                        self.tables.add_wait(activity.caller, activity.name, seconds - thread.accounted + accounted)
                    if activity.kind == "load":
                        self.tables.loading.add(seconds)
            if is_wait or activity.kind == "load":
                thread.accounted = accounted + seconds

    def queue_waits(self, waiting: Lane | str, lane: Lane, number: int, cause: object) -> None:
        now = perf_counter()
        self.timeline.connect(Arrow(str(cause), self._awaited(lane, number, now), self._queue(waiting), now))

    def host_waited(self, lane: Lane, number: int, cause: object, since: float) -> None:
        seconds, thread = perf_counter() - since, self.thread
        activity = self._shared(Activity(f"wait for {lane.name}", "wait", caller()))
        waited = Slice(thread.track, activity, since, seconds, number=number, detail=str(cause))
        thread.accounted += seconds
        with lock:
            if not self.stopped:
                self.tables.add_wait(activity.caller, lane.name, seconds)
                source = self._awaited(lane, number, since)
                self.timeline.add(waited)
                self.timeline.connect(Arrow(waited.detail, source, thread.track, since + seconds))

    def _awaited(self, lane: Lane, number: int, now: float) -> Slice:
        """The submission's slice, or else a marker for an arrow to start from."""
        track = self._queue(lane)
        found = track.submission(number)
        if found and (found.number == number or found.activity.kind == "library" or not lane.foreign):
            return found
        name = "another library's work" if lane.foreign else "work from before the profile"
        self.timeline.add(marker := Slice(track, self._shared(Activity(name, "marker")), now))
        return marker

    def _queue(self, lane: Lane | str) -> Track:
        if lane not in self._queues:
            self._queues[lane] = Track(lane if isinstance(lane, str) else lane.name, is_queue=True)
        return self._queues[lane]

    def _shared(self, activity: Activity) -> Activity:
        return self._activities.setdefault(activity, activity)

    def read(self) -> bool:
        """Takes the times of finished work, and says whether that is all. Under the lock."""
        finished = [clock.read() for clock in self._clocks.values()]  # every clock, even after one that is not done
        return all(finished)

    def close(self) -> None:
        """Releases the timing events. Call it under the runtime's lock."""
        for clock in self._clocks.values():
            clock.close()
        self._clocks.clear()
