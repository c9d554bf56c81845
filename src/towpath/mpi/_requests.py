"""Requests, with mpi4py's methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from towpath.runtime.queues import refuse_in_recording

from . import _progress
from ._library import MPI, Status
from ._memory import Data, in_context


class Posted:
    """MPI's own requests, and the memory that must outlive them."""

    def __init__(self, requests: list[MPI.Request], memory: Data | None = None, *also_kept: Data) -> None:
        self.requests, self.memory, self._also_kept = requests, memory, also_kept

    def attempt(self) -> bool:
        return bool(in_context(self.memory, MPI.Request.Testall, self.requests))

    def finish(self) -> None:
        for request in self.requests:
            _progress.wait(request, self.memory)


class Request:
    """What a non-blocking call returns. A receive writes its array at `Wait`, or at the `Test` that succeeds."""

    def __init__(self, posted: Posted | None = None, then: Callable[[], None] | None = None) -> None:
        self._posted, self._then = posted or Posted([]), then
        self._active = True

    def __bool__(self) -> bool:
        return self._active

    def __del__(self) -> None:
        if self._active and self._posted.requests:
            _progress.chores[self._posted] = None

    def _is_ready(self) -> bool:
        return self._posted.attempt()

    def _complete(self, status: Status | None) -> None:
        self._posted.finish()
        if self._then:
            self._then()
        MPI.Request().Wait(status)  # which empties it

    def Wait(self, status: Status | None = None) -> bool:
        refuse_in_recording("Waiting for a message")
        if not self._active:
            return MPI.Request().Wait(status)
        try:
            self._complete(status)
        finally:
            # After Ctrl-C it can be waited for again.
            if self._is_ready():
                self._active, self._posted, self._then = False, Posted([]), None
        return True

    def Test(self, status: Status | None = None) -> bool:
        _progress.advance()
        return self._is_ready() and self.Wait(status)

    wait, test = Wait, Test

    @staticmethod
    def Waitall(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> bool:
        if statuses is not None:
            statuses.extend(Status() for _ in range(len(requests) - len(statuses)))
        for at, request in enumerate(requests):
            status = None if statuses is None else statuses[at]
            if isinstance(request, Request):
                request.Wait(status)
            else:
                _progress.wait(request, status=status)
        return True

    @staticmethod
    def Testall(requests: Sequence[Request | MPI.Request], statuses: list[Status] | None = None) -> bool:
        _progress.advance()
        return all(map(_is_ready, requests)) and Request.Waitall(requests, statuses)

    @staticmethod
    def Waitany(requests: Sequence[Request | MPI.Request], status: Status | None = None) -> int:
        """The index of the one that it completed, or `MPI.UNDEFINED` if none was active."""
        _progress.until(lambda: not any(requests) or any(each and _is_ready(each) for each in requests))
        return Request.Testany(requests, status)[0]

    @staticmethod
    def Testany(requests: Sequence[Request | MPI.Request], status: Status | None = None) -> tuple[int, bool]:
        _progress.advance()
        for at, request in enumerate(requests):
            if request and _is_ready(request):
                return at, request.Wait(status)
        return MPI.UNDEFINED, not any(requests)


def _is_ready(request: Any) -> bool:
    return bool(request._is_ready() if isinstance(request, Request) else request.Get_status())
