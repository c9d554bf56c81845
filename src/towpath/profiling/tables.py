"""A profile's totals, and their text. It is plain text, so no name can be taken for markup."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .places import Place
from .timeline import Slice

_MOST_ROWS = 20
_LONGEST_CODE = 60


@dataclass(slots=True)
class Total:
    count: int = 0
    seconds: float = 0.0
    size: int = 0

    def add(self, seconds: float, size: int = 0) -> None:
        self.count += 1
        self.seconds += seconds
        self.size += size


class Tables:
    def __init__(self) -> None:
        self.loading = Total()
        self.unfinished = 0  # operations that were started on a GPU, and whose times have not been read
        self._work: dict[tuple[Place | None, str, bool], Total] = defaultdict(Total)
        self._waits: dict[tuple[Place | None, str], Total] = defaultdict(Total)

    def add_work(self, timed: Slice) -> None:
        """Adds to the totals. A kernel has one row, and other work has a row for each line that submits it."""
        activity = timed.activity
        key = activity.definition or activity.caller, activity.name, timed.track.is_queue
        self._work[key].add(timed.seconds or 0.0, timed.size)

    def add_wait(self, place: Place | None, cause: str, seconds: float) -> None:
        self._waits[place, cause].add(max(seconds, 0.0))

    def lines(self) -> Iterator[str]:
        work = [
            [name, "gpu" if on_gpu else "host", f"{total.count:,}", *_times(total), _rate(total), _briefly(place)]
            for (place, name, on_gpu), total in sorted(self._work.items(), key=lambda row: -row[1].seconds)
        ]
        waits = [
            [_briefly(place), f"{total.count:,}", *_times(total), cause, _code(place)]
            for (place, cause), total in sorted(self._waits.items(), key=lambda row: -row[1].seconds)
        ]
        heads = ["Operation", "On", "Calls", "Time", "Each", "GB/s", "Source"]
        yield from _table(heads, "<<>>>><", work, "No operation ran.")
        heads = ["Host waited at", "Waits", "Time", "Each", "For", "Code"]
        yield from _table(heads, "<>>><<", waits, "No line made the host wait.")
        if self.loading.count:
            yield f"Kernels compiled or loaded: {self.loading.count:,}, in {duration(self.loading.seconds)}."
        if self.unfinished:
            yield f"Operations with no time, as they had not finished: {self.unfinished:,}."


def printable(text: str) -> str:
    """The text with newlines and terminal escape codes spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _times(total: Total) -> list[str]:
    return [duration(total.seconds), duration(total.seconds / total.count)]


def _rate(total: Total) -> str:
    if not (total.size and total.seconds > 0):
        return "-"
    rate = total.size / total.seconds / 1e9
    return f"{rate:,.1f}" if rate >= 1 else f"{rate:.3f}"


def _briefly(place: Place | None) -> str:
    return f"{os.path.basename(place.file)}:{place.line}" if place else "(no line of yours)"


def _code(place: Place | None) -> str:
    code = place.code() if place else ""
    return code if len(code) <= _LONGEST_CODE else f"{code[: _LONGEST_CODE - 3]}..."


def _table(heads: Sequence[str], alignments: str, rows: Sequence[Sequence[str]], if_empty: str) -> Iterator[str]:
    shown = [heads, *([printable(cell) for cell in row] for row in rows[:_MOST_ROWS])]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown if rows else ():
        cells = zip(row, alignments, widths, strict=True)
        yield "  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in cells).rstrip()
    if not rows:
        yield if_empty
    if len(rows) > _MOST_ROWS:
        yield f"... and {len(rows) - _MOST_ROWS:,} more, each of which took less time"
    yield ""
