"""Requests, with mpi4py's methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from towpath.mpi._core import progress
from towpath.mpi._core.context import ContextBinding, in_context
from towpath.mpi._core.library import BYTE, MPI, Status
from towpath.mpi._core.spans import is_outermost, profiled, timed
from towpath.mpi._data.memory import Data
from towpath.runtime.core import events
from towpath.runtime.core.views import View
from towpath.runtime.submission.queues import refuse_in_recording

from .ipc import KeepAlive


class Posted:
    """MPI's own requests, and the memory that must outlive them."""

    def __init__(self, requests: list[MPI.Request], memory: Data | None = None, also_kept: object = None) -> None:
        self.requests, self._kept = requests, (memory, also_kept)
        if memory is not None or also_kept is not None:
            progress.in_flight.add(self)
        if isinstance(memory, View) and memory.engine.target.is_gpu:  # `finalize` would free it under MPI.
            self._keep_alive = KeepAlive(memory.engine, memory.buffer)
            self._binding = ContextBinding(memory.engine, outlasts_finalize=True)

    def try_finish(self) -> bool:
        return not self.requests or bool(in_context(MPI.Request.Testall, self.requests))

    def finish(self) -> None:
        for request in self.requests:
            progress.wait(request)


NOTHING = Posted([])


def fill_status(status: Status | None, found: Status, size: int | None = None) -> None:
    """Copies a status into the program's, if it gave one, perhaps with another size in bytes."""
    if status is not None:
        status.source, status.tag, status.error = found.source, found.tag, MPI.SUCCESS
        status.Set_elements(BYTE, found.Get_elements(BYTE) if size is None else size)
        status.Set_cancelled(found.Is_cancelled())


class Request:
    """What a non-blocking call returns. A receive writes its array at `Wait`, or at the `Test` that succeeds.

    `Request()` is a null request, like one that has been waited for.
    """

    _posted = NOTHING  # for `__del__`, if a subclass fails before it has posted anything
    _outcome: Status | None = None  # if `Get_status` has completed it

    def __init__(self, posted: Posted | None = None, then: Callable[[], None] | None = None) -> None:
        self._posted, self._then = posted or NOTHING, then
        self._active = posted is not None

    def __bool__(self) -> bool:
        return self._active

    def __eq__(self, other: object) -> bool:
        return self is other or (not self and isinstance(other, Request | MPI.Request) and not other)

    __hash__ = object.__hash__

    def __del__(self) -> None:
        self.Free()

    def Free(self) -> None:
        """Drops the request. A send still arrives, and a receive discards its message."""
        if self._posted.requests:
            progress.tasks[self._posted] = None
        self._retire()

    def Cancel(self) -> None:
        """Tries to cancel a receive. Wait for it afterwards: the status says whether it was cancelled."""

    def _abandon(self) -> None:
        """Drops a message that may never be matched. Nothing waits for it, even at exit, so its memory is leaked."""
        self.Cancel()
        progress.leak(self._posted)
        self._retire()

    def _retire(self) -> None:
        self._active, self._posted, self._then = False, NOTHING, None

    def _is_ready(self) -> bool:
        return self._posted.try_finish()

    def _complete(self, status: Status | None) -> None:
        self._posted.finish()
        if self._then:
            self._then()
        if status is not None:
            MPI.Request().Wait(status)  # which empties it

    def Wait(self, status: Status | None = None) -> bool:
        if events.tracer and is_outermost():
            return timed("Wait", Request.Wait, self, status)
        refuse_in_recording("Waiting for a message")
        if not self._active:
            return MPI.Request().Wait(status)
        try:
            self._complete(status) if self._outcome is None else fill_status(status, self._outcome)
        finally:
            # After Ctrl-C it can be waited for again.
            if self._is_ready():
                self._retire()
        return True

    def Test(self, status: Status | None = None) -> bool:
        if events.tracer and is_outermost():
            return timed("Test", Request.Test, self, status)
        progress.advance()
        return is_ready(self) and self.Wait(status)

    @profiled
    def Get_status(self, status: Status | None = None) -> bool:
        """Like `Test`, but the request stays active."""
        if not self._active:
            return self.Wait(status)
        progress.advance()
        if self._outcome is None:
            if not self._is_ready():
                return False
            self._complete(outcome := Status())
            self._outcome = outcome
        fill_status(status, self._outcome)
        return True

    get_status = Get_status

    def wait(self, status: Status | None = None) -> Any:
        self.Wait(status)

    def test(self, status: Status | None = None) -> tuple[bool, Any]:
        progress.advance()
        return (True, self.wait(status)) if is_ready(self) else (False, None)

    def cancel(self) -> None:
        self.Cancel()

    def free(self) -> None:
        self.Free()

    @staticmethod
    def Waitall(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> bool:
        """Waits for all the requests. If one fails, the others are still completed before its error is raised."""
        if events.tracer and is_outermost():
            return timed("Waitall", Request.Waitall, requests, statuses)
        if statuses is not None:
            statuses.extend(Status() for _ in range(len(requests) - len(statuses)))
        errors = []
        for at, request in enumerate(requests):
            status = None if statuses is None else statuses[at]
            try:
                if isinstance(request, Request):
                    request.Wait(status)
                else:
                    progress.wait(request, status)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return True

    @staticmethod
    def Testall(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> bool:
        if events.tracer and is_outermost():
            return timed("Testall", Request.Testall, requests, statuses)
        progress.advance()
        return all(map(is_ready, requests)) and Request.Waitall(requests, statuses)

    @staticmethod
    def Waitany(requests: Sequence[Request | MPI.Request], status: Status | None = None) -> int:
        """Waits for one request, and returns its index, or `MPI.UNDEFINED` if none was active."""
        if events.tracer and is_outermost():
            return timed("Waitany", Request.Waitany, requests, status)
        _until_one_is_ready(requests)
        return Request.Testany(requests, status)[0]

    @staticmethod
    def Testany(requests: Sequence[Request | MPI.Request], status: Status | None = None) -> tuple[int, bool]:
        if events.tracer and is_outermost():
            return timed("Testany", Request.Testany, requests, status)
        progress.advance()
        for at in _ready_among(requests):
            return at, Request.Waitall([requests[at]], None if status is None else [status])
        return MPI.UNDEFINED, _none_active(requests, status)

    @staticmethod
    def Waitsome(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> list[int] | None:
        """Waits for at least one request. Returns the completed ones' indexes, or None if none was active."""
        if events.tracer and is_outermost():
            return timed("Waitsome", Request.Waitsome, requests, statuses)
        _until_one_is_ready(requests)
        return Request.Testsome(requests, statuses)

    @staticmethod
    def Testsome(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> list[int] | None:
        if events.tracer and is_outermost():
            return timed("Testsome", Request.Testsome, requests, statuses)
        if _none_active(requests):
            return None
        progress.advance()
        ready = list(_ready_among(requests))
        Request.Waitall([requests[at] for at in ready], statuses)
        return ready

    # The lower-case forms also return the Python objects that were received.

    @staticmethod
    def waitall(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> list[Any]:
        if statuses is not None:
            statuses.extend(Status() for _ in range(len(requests) - len(statuses)))
        progress.until(lambda: all(map(is_ready, requests)))
        return [in_context(request.wait, statuses[at] if statuses else None) for at, request in enumerate(requests)]

    @staticmethod
    def testall(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> tuple[bool, Any]:
        progress.advance()
        return (True, Request.waitall(requests, statuses)) if all(map(is_ready, requests)) else (False, None)

    @staticmethod
    def waitany(requests: Sequence[Request | MPI.Request], status: Status | None = None) -> tuple[int, Any]:
        _until_one_is_ready(requests)
        return Request.testany(requests, status)[::2]

    @staticmethod
    def testany(requests: Sequence[Request | MPI.Request], status: Status | None = None) -> tuple[int, bool, Any]:
        progress.advance()
        for at in _ready_among(requests):
            return at, True, in_context(requests[at].wait, status)
        return MPI.UNDEFINED, _none_active(requests, status), None

    @staticmethod
    def waitsome(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> tuple[Any, Any]:
        _until_one_is_ready(requests)
        return Request.testsome(requests, statuses)

    @staticmethod
    def testsome(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> tuple[Any, Any]:
        if _none_active(requests):
            return None, None
        progress.advance()
        ready = list(_ready_among(requests))
        return ready, Request.waitall([requests[at] for at in ready], statuses)


def _is_active(request: Request | MPI.Request) -> bool:
    return request._active if isinstance(request, Request) else bool(request)


def _none_active(requests: Sequence[Request | MPI.Request], status: Status | None = None) -> bool:
    """If so, it also empties the status."""
    return not any(map(_is_active, requests)) and MPI.Request().Wait(status)


def _ready_among(requests: Sequence[Request | MPI.Request]) -> Iterator[int]:
    return (at for at, request in enumerate(requests) if _is_active(request) and is_ready(request))


def _until_one_is_ready(requests: Sequence[Request | MPI.Request]) -> None:
    progress.until(lambda: _none_active(requests) or next(_ready_among(requests), None) is not None)


def is_ready(request: Any) -> bool:
    if isinstance(request, Request):
        return not request._active or request._is_ready()
    return not request or bool(in_context(request.Get_status))
