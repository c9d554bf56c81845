"""What happened when: slices of time on tracks, and arrows between them. Under the runtime's lock."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from typing import NamedTuple

from .places import Place

MOST_ENTRIES = 500_000


class Activity(NamedTuple):
    """What the slices of one row of the table have in common."""

    name: str
    kind: str
    caller: Place | None = None
    definition: Place | None = None  # of a kernel


@dataclass(slots=True, eq=False)
class Slice:
    track: Track
    activity: Activity
    start: float  # as `time.perf_counter` gives it
    seconds: float | None = 0.0  # None until a device has finished it
    size: int = 0  # the bytes of its operands
    number: int = 0  # of its submission
    detail: str = ""


@dataclass(slots=True)
class Arrow:
    cause: str
    source: Slice
    waiting: Track
    time: float
    target: Slice | None = None  # the operation of ours that a queue's wait holds up, if there is one


@dataclass(eq=False)
class Track:
    """A thread or a queue."""

    name: str
    is_queue: bool
    slices: list[Slice] = field(default_factory=list)
    arrivals: list[Arrow] = field(default_factory=list)  # waits that hold up its next slice
    submissions: list[tuple[int, Slice]] = field(default_factory=list)  # by number

    def submission(self, number: int) -> Slice | None:
        """The slice of the latest submission whose number is at most this."""
        at = bisect.bisect_right(self.submissions, number, key=lambda entry: entry[0])
        return self.submissions[at - 1][1] if at else None


class Timeline:
    """The slices and arrows of a profile. It keeps the first entries of a long run, and only counts the rest."""

    def __init__(self) -> None:
        self.tracks: dict[Track, None] = {}
        self.arrows: list[Arrow] = []
        self.left_out = 0
        self._room = MOST_ENTRIES

    def _make_room(self) -> bool:
        if self._room:
            self._room -= 1
            return True
        self.left_out += 1
        return False

    def add(self, new: Slice) -> bool:
        if kept := self._make_room():
            self.tracks[new.track] = None
            new.track.slices.append(new)
        return kept

    def add_submission(self, new: Slice) -> None:
        if self.add(new):
            track = new.track
            track.submissions.append((new.number, new))
            for arrow in track.arrivals:
                arrow.target = new
            track.arrivals.clear()

    def continue_submission(self, begun: Slice, number: int) -> None:
        """Gives a library call's slice the number of its closing submission too, so that waits for that find it."""
        if self._room:
            begun.track.submissions.append((number, begun))

    def connect(self, arrow: Arrow) -> None:
        if self._make_room():
            self.tracks[arrow.waiting] = None
            self.arrows.append(arrow)
            if arrow.waiting.is_queue:
                arrow.waiting.arrivals.append(arrow)
