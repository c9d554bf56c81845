"""The counters, the stream of events that `TOWPATH_DEBUG` prints, and what a profile is told besides."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from towpath.support import settings

from .buffers import Totals

if TYPE_CHECKING:
    from towpath.runtime.submission.submit import Operation

    from .lanes import Lane
    from .views import View

DEVICES, OPERATIONS, WAITS, SOURCE = 1, 2, 3, 4


class Event(NamedTuple):
    level: int
    kind: str
    text: str


class Tracer(Protocol):
    """Times what the runtime does. It is a listener too, so hot paths need no second test."""

    splits_replays: bool  # whether a replay is to submit its operations one by one

    def start(
        self, operation: Operation, lane: Lane, reads: Sequence[View], writes: Sequence[View], payload: Any
    ) -> None:
        """Starts the lane's latest submission, which has been ordered. Under the lock."""

    def run(self, operation: Operation, reads: Sequence[View], writes: Sequence[View], run: Callable[[], Any]) -> Any:
        """Calls `run`, which carries an operation out on the host, once its operands are claimed."""

    def queue_waits(self, waiting: Lane | str, lane: Lane, number: int, cause: object) -> None:
        """A lane, or a stream with this name, has been made to wait for a submission. Under the lock."""

    def host_waited(self, lane: Lane, number: int, cause: object, since: float) -> None:
        """`since` is from `time.perf_counter`."""

    def span(self, kind: str, name: str, waits: bool = False) -> AbstractContextManager[object]:
        """Times anything else that this thread does. With `waits`, or the kind "wait", the host counts as waiting."""


totals = Totals()
# Hot paths test this list before they build an event.
listeners: list[Callable[[Event], None]] = []
tracer: Tracer | None = None
_UNTIMED = nullcontext()


def span(kind: str, name: str, waits: bool = False) -> AbstractContextManager[object]:
    return tracer.span(kind, name, waits) if tracer else _UNTIMED


def emit(level: int, kind: str, text: str) -> None:
    for listener in tuple(listeners):  # Another thread may be ending a profile.
        listener(Event(level, kind, text))


class _Printer:
    def __init__(self, level: int) -> None:
        self.level = level

    def __call__(self, event: Event) -> None:
        if event.level <= self.level:
            print(f"towpath: {event.kind}: {event.text}", file=sys.stderr)


def follow_environment() -> None:
    level = settings.whole_number("TOWPATH_DEBUG", default=0)
    for listener in tuple(listeners):
        if isinstance(listener, _Printer):
            listeners.remove(listener)
    if level:
        listeners.append(_Printer(level))
