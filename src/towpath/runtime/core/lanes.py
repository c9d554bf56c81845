"""A lane is the inside of a GPU queue: a stream whose submissions are numbered."""

from __future__ import annotations

import bisect
import sys
from collections import deque
from operator import itemgetter
from time import perf_counter
from typing import TYPE_CHECKING, Any

from towpath.backends.gpu.device import Stream
from towpath.compiler.ir.types import DType
from towpath.errors import DeviceError

from . import events, fault_delivery
from .buffers import LaneState
from .fault_delivery import Failure, Suspects, is_overdue_here, overdue
from .state import lock

if TYPE_CHECKING:
    from .views import View

_MOST_MARKS = 256
_LOOKS_FOR_A_SUM = 500  # about 40 µs, with the GIL held


class Lane(LaneState):
    stream: Stream
    suspect: list[Suspects]

    __slots__ = (
        *("_joining_event", "_marks", "closed", "failures", "followers", "foreign"),
        *("lent_to", "name", "_last_awaited", "_paces"),
    )

    def __init__(self, stream: Stream, name: str, foreign: bool = False) -> None:
        super().__init__(stream)
        self.name = name
        self.foreign = foreign  # another library's stream, or the default one
        self.lent_to: list[int] = []  # the threads that are in a foreign block on it
        self.closed = ""  # why it cannot be used
        self._marks: deque[tuple[int, int]] = deque()  # a submission's number, and an event behind it
        self.followers: set[Lane] = set()  # the lanes that have waited for this one
        self.failures: list[Failure] = []  # the faults that their own threads have yet to get
        self._joining_event: int | None = None
        self._last_awaited = 0  # the latest submission whose sums the host has watched for
        self._paces: deque[tuple[int, int]] = deque(maxlen=2)  # like `_marks`, which are reused too soon for this
        self.next_pace = stream.gpu.driver.pace or sys.maxsize

    def record_event(self) -> None:
        """Records an event behind the latest submission. Under the lock."""
        marks = self._marks
        if not marks or marks[-1][0] < self.number:
            # An event is only ever moved further down its own stream, which is safe for whoever waits for it.
            reusable = marks and (len(marks) >= _MOST_MARKS or marks[0][0] <= self.completed)
            marks.append((self.number, self.stream.record(marks.popleft()[1] if reusable else None)))

    def catch_up(self) -> int:
        """Gives a number to whatever others have put on the stream so far. Under the lock."""
        self.number += 1
        try:
            self.record_event()
        except DeviceError:
            self.number -= 1  # The stream may be gone, and later waits must not go looking for it.
            raise
        return self.number

    def end(self) -> int:
        """The number to wait for, to have waited for everything on the stream."""
        with lock:
            self.number += self.handed_out and not self.closed
            return self.number

    def _first_mark(self, number: int) -> tuple[int, int | None]:
        """The earliest point that can be waited for, from this submission on. No event means the stream's end."""
        marks = self._marks
        if not marks or marks[-1][0] < number:
            return self.number, None
        return marks[bisect.bisect_left(marks, number, key=itemgetter(0))]

    def follow(self, other: Lane, number: int, cause: object) -> None:
        """Makes the device wait for another lane's submission. Under the lock."""
        if number <= other.completed or number <= self.follows.get(other, 0):
            return
        marks = other._marks
        if not marks or marks[-1][0] < number:
            other.record_event()
        reached, event = marks[-1] if marks[-1][0] == number else other._first_mark(number)
        assert event is not None
        self.stream.follow(event)
        other.followers.add(self)
        self.follows[other] = reached
        events.totals.queue_waits += 1
        if events.listeners:
            events.emit(events.WAITS, "wait", f"{self.name} waits for {other.name} #{number}, because of {cause}")
            if tracer := events.tracer:
                tracer.queue_waits(self, other, number, cause)

    def hand_to(self, stream: int) -> None:
        """Makes a stream that has no lane wait for all that is on this one. Under the lock."""
        self.catch_up()
        self.stream.make_wait(stream, self._marks[-1][1])
        events.totals.queue_waits += 1
        events.emit(events.WAITS, "wait", f"stream {stream:#x} waits for {self.name}, because of an export")
        if tracer := events.tracer:
            tracer.queue_waits(f"{self.name.split()[0]} stream {stream:#x}", self, self.number, "an export")

    def take_from(self, stream: int) -> None:
        """Makes this lane wait for all that is on a stream that has no lane. Under the lock."""
        self._joining_event = Stream(self.stream.gpu, stream).record(self._joining_event)
        self.stream.follow(self._joining_event)
        events.totals.queue_waits += 1
        events.emit(events.WAITS, "wait", f"{self.name} waits for stream {stream:#x}, because of shared memory")

    def wait(self, number: int, cause: object, raising: bool = True, for_anyone: bool = False) -> None:
        """Makes the host wait for a submission, and raises the first fault that this covers and that is this thread's.

        A wait `for_anyone` also raises other threads' faults, if nobody has had them yet.
        """
        with lock:
            if number <= self.completed:
                return
            if self.closed:
                raise DeviceError(self.closed)
            reached, event = self._first_mark(number)
            self._count_host_wait(number, cause)
        since = perf_counter()
        try:
            self.stream.wait(event)
        finally:
            if tracer := events.tracer:
                tracer.host_waited(self, number, cause, since)
        with lock:
            self._finished(reached, raising, for_anyone)

    def keep_pace(self) -> None:
        """Marks the end of a stretch of submissions, and waits outside the lock for the stretch before it.

        Like a driver whose queue is full, it counts no wait and raises no kernel's fault.
        """
        with lock:
            if self.closed or self.number < self.next_pace:
                return
            paces = self._paces
            paces.append((self.number, self.stream.record(paces[0][1] if len(paces) == 2 else None)))
            self.next_pace = self.number + (self.stream.gpu.driver.pace or 0)
            number, event = paces[0]
            if len(paces) < 2 or number <= self.completed or self.stream.done(event):
                return
        with events.span("wait", f"room in {self.name}"):
            self.stream.wait(event)

    def await_sum(self, number: int, term: int, dtype: DType, view: View) -> Any:
        """Watches the mailbox for a moment, which is quicker than asking the driver. None means `wait` instead."""
        self.stream.flush()
        mailbox, since = self.stream.mailbox, perf_counter() if events.tracer else 0.0
        value = mailbox.result(number, term, dtype, _LOOKS_FOR_A_SUM if number > self.completed else 0)
        if value is None:
            return None
        with lock:
            if self.closed or self.covered_failures(number):
                return None
            if (overdue and is_overdue_here()) or (self.suspect and self.is_suspect(number)):
                return None
            if number > self.completed and number != self._last_awaited:  # All its sums take only one wait.
                self.completed = number - 1  # The kernel itself may still be writing its arrays.
                self._last_awaited = number
                self.stream.gpu.driver.note_started(self.stream.handle, number)
                self._count_host_wait(number, view)
                if since and (tracer := events.tracer):
                    tracer.host_waited(self, number, view, since)
        return value

    def is_suspect(self, number: int) -> bool:
        return any(number in suspects.numbers for suspects in self.suspect)

    def _count_host_wait(self, number: int, cause: object) -> None:
        events.totals.host_waits += 1
        if events.listeners:
            events.emit(events.WAITS, "wait", f"the host waits for {self.name} #{number}, because of {cause}")

    def poll(self, number: int) -> bool:
        """Whether a submission has finished."""
        with lock:
            if number <= self.completed or self.closed:
                return number <= self.completed
            reached, event = self._first_mark(number)
            if done := self.stream.done(event):
                self._finished(reached, raising=False)
            return done

    def _finished(self, number: int, raising: bool, for_anyone: bool = False) -> None:
        covered = self.covered_failures(number)
        error = fault_delivery.take(covered, for_anyone) if covered and raising else None
        # Until its own thread has had a fault, the work stays unfinished in our books, so that its wait raises.
        if not (covered and self.covered_failures(number)):
            self.completed = max(self.completed, number)
        if error:
            try:
                raise error
            finally:
                del error  # A cycle through the traceback would keep the callers' arrays alive.

    def covered_failures(self, number: int) -> list[Failure]:
        """Those of this lane up to a submission, and of the work that it waited for, causes first. Under the lock."""
        if not (self.follows or self.failures or self.stream.mailbox.has_faults()):
            return []
        reach, unvisited = {self: number}, [self]
        while unvisited:
            for other, needed in unvisited.pop().follows.items():
                if needed > max(reach.get(other, 0), other.completed):
                    reach[other] = needed
                    unvisited.append(other)
        covered = []
        for lane, limit in reversed(reach.items()):
            if lane.stream.mailbox.has_faults():
                lane.failures += [Failure(lane, fault) for fault in lane.stream.mailbox.take_faults()]
            covered += [failure for failure in lane.failures if failure.number <= limit]
        return covered
