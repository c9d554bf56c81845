"""The counters, and the stream of events that `TOWPATH_DEBUG` prints."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from towpath.backends import settings

DEVICES, OPERATIONS, WAITS, SOURCE = 1, 2, 3, 4


class Event(NamedTuple):
    level: int
    kind: str
    text: str


@dataclass(slots=True)
class Totals:
    launches: int = 0
    compiles: int = 0
    queue_waits: int = 0
    host_waits: int = 0


totals = Totals()
# Hot paths test this list before they build an event.
listeners: list[Callable[[Event], None]] = []


def emit(level: int, kind: str, text: str) -> None:
    for listener in listeners:
        listener(Event(level, kind, text))


@dataclass(frozen=True)
class _Printer:
    level: int

    def __call__(self, event: Event) -> None:
        if event.level <= self.level:
            print(f"towpath: {event.kind}: {event.text}", file=sys.stderr)


def follow_environment() -> None:
    level = settings.whole_number("TOWPATH_DEBUG", default=0)
    others = [each for each in listeners if not isinstance(each, _Printer)]
    listeners[:] = [*others, _Printer(level)] if level else others
