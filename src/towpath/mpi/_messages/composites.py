"""Requests that are made of other requests."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from towpath.mpi._core.library import Status
from towpath.mpi._core.spans import profiled

from .requests import NOTHING, Request, is_ready


class Several(Request):
    """Ends when all its parts have, and then calls `then`. Its status is the first part's, if `reports`."""

    _parts: Sequence[Request] = ()

    def __init__(self, parts: Sequence[Request], then: Callable[[], None] | None = None, reports: bool = False) -> None:
        super().__init__(NOTHING, then)
        self._parts, self._reports = parts, reports

    def _is_ready(self) -> bool:
        return all(map(is_ready, self._parts))

    def _complete(self, status: Status | None) -> None:
        Request.Waitall(self._parts, [status] if self._reports and status is not None else None)
        super()._complete(None if self._reports else status)

    def _retire(self) -> None:
        super()._retire()
        self._parts = ()


def failed(error: Exception) -> Request:
    """A request whose `Wait` raises."""

    def fail() -> None:
        raise error

    return Request(NOTHING, fail)


class Prequest(Several):
    """A persistent request. Each `Start` makes a non-blocking call, on what the arrays hold then."""

    def __init__(self, start: Callable[[], Request] | None = None, turn: int = 0) -> None:
        super().__init__((), reports=True)
        self._active, self._start, self._turn = False, start, turn

    def __bool__(self) -> bool:
        return self._start is not None

    @profiled
    def Start(self) -> None:
        if self._start is None:
            raise ValueError("This persistent request has been freed. Call Free after its last use.")
        if self._active:
            raise ValueError("This persistent request has been started already. Wait for it first.")
        self._parts = [self._start()]
        self._active, self._outcome = True, None

    @staticmethod
    def Startall(requests: Sequence[Prequest]) -> None:
        """Starts messages in the list's order, and then collectives in the order in which every rank created them."""
        for request in sorted(requests, key=lambda request: getattr(request, "_turn", 0)):
            request.Start()

    def Cancel(self) -> None:
        for part in self._parts:
            part.Cancel()

    def Free(self) -> None:
        for part in self._parts:
            part.Free()
        self._start = None
        super().Free()
