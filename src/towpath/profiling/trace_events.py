"""A timeline as events of the Chrome trace format, which Perfetto opens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .timeline import Activity, Arrow, Slice, Timeline, Track

Event = dict[str, Any]

_SHORTEST = 4  # nanoseconds, which leaves room inside a slice for the end of an arrow
_CLEARLY_LATER = 2e-7  # seconds


def process_of(rank: int) -> int:
    return rank + 1  # Perfetto takes process 0 for the idle task.


def trace_events(timeline: Timeline, rank: int, title: str, origin: float) -> Iterator[Event]:
    """The timeline's events, each with "pid" as its first key. `origin` is time 0, by `time.perf_counter`."""
    process = process_of(rank)
    tracks = sorted(timeline.tracks, key=_position)
    threads = {track: process * 10_000 + at for at, track in enumerate(tracks)}
    slices = {track: list(track.slices) for track in tracks}
    arrows = []
    causes: dict[Slice, list[str]] = {}
    for arrow in timeline.arrows:
        # Perfetto turns an arrow round if its target starts first. A thread's wait may, and two clocks differ a little.
        target = arrow.target
        if target is None or target.start < arrow.source.start + _CLEARLY_LATER:
            slices[arrow.waiting].append(target := _end_of_wait(arrow))
        causes.setdefault(target, []).append(arrow.cause)
        arrows.append((arrow.cause, arrow.source, target))

    def event(phase: str, name: str, track: Track | None = None, **fields: Any) -> Event:
        return {"pid": process, "tid": threads[track] if track else process, "ph": phase, "name": name, **fields}

    yield event("M", "process_name", args={"name": title})
    yield event("M", "process_sort_index", args={"sort_index": rank})
    extents: dict[Slice, list[int]] = {}
    for at, track in enumerate(tracks):
        yield event("M", "thread_name", track, args={"name": track.name})
        yield event("M", "thread_sort_index", track, args={"sort_index": at})
        for timed, extent in _nested(slices[track], origin):
            extents[timed] = start, end = extent
            details = _details(timed, causes.get(timed, []))
            name, kind = timed.activity.name, timed.activity.kind
            yield event("X", name, track, cat=kind, ts=start / 1000, dur=(end - start) / 1000, args=details)
    for at, (cause, source, target) in enumerate(arrows):
        if source in extents and target in extents:
            leaves, arrives = extents[source][0] + 1, extents[target][0] + 2  # An end belongs to the slice around it.
            common = {"cat": "wait", "id": (rank << 32) + at + 1}
            yield event("s", cause, source.track, ts=leaves / 1000, **common)
            yield event("f", cause, target.track, ts=arrives / 1000, bp="e", **common)


def _position(track: Track) -> tuple[bool, int, str]:
    """Threads, then queues, with queue 9 before queue 10."""
    return track.is_queue, len(track.name) if track.is_queue else 0, track.name


def _end_of_wait(arrow: Arrow) -> Slice:
    source, waiting = arrow.source, arrow.waiting
    held_up = (source.seconds or 0.0) if waiting.is_queue else 0.0
    ready = source.start + max(held_up, _CLEARLY_LATER)
    return Slice(waiting, Activity("end of wait", "marker"), max(arrow.time, ready))


def _nested(slices: list[Slice], origin: float) -> list[tuple[Slice, list[int]]]:
    """The finished slices, with their starts and ends in nanoseconds. On a track, two may nest but not cross."""
    laid_out = [
        (timed, [round((timed.start - origin) * 1e9), round((timed.start + timed.seconds - origin) * 1e9)])
        for timed in slices
        if timed.seconds is not None
    ]
    laid_out.sort(key=lambda entry: (entry[1][0], entry[0].number if entry[0].track.is_queue else -entry[1][1]))
    enclosing: list[list[int]] = []
    free_from = 0
    for _, extent in laid_out:
        start = max(extent[0], free_from)
        # What begins within a few nanoseconds of another's end follows it, and only rounding says otherwise.
        while enclosing and enclosing[-1][1] <= start + _SHORTEST:
            start = max(start, enclosing.pop()[1])
        free_from = start + _SHORTEST
        extent[:] = start, max(extent[1], free_from)
        for outer in enclosing:
            outer[1] = max(outer[1], extent[1])
        enclosing.append(extent)
    return laid_out


def _details(timed: Slice, causes: list[str]) -> dict[str, Any]:
    activity = timed.activity
    details = {
        "defined at": activity.definition and str(activity.definition),
        "called from": activity.caller and str(activity.caller),
        "code": activity.caller and activity.caller.code(),
        "submission": timed.number,
        "bytes": timed.size,
        "GB/s": timed.seconds and round(timed.size / timed.seconds / 1e9, 3),
        "waited for": "; ".join(causes),
        "detail": timed.detail,
    }
    return {name: value for name, value in details.items() if value}
