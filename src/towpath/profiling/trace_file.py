"""The file of a timeline. Each rank adds its part when it is ready, so none uses MPI or waits for another's work."""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from towpath.support.mpi_launcher import launched_job, launched_rank, launched_ranks
from towpath.support.outputs import atomic_file, explained

from .timeline import Timeline
from .trace_events import process_of, trace_events

# One event a line, between these, so that parts can be copied without parsing them.
_BEFORE_HEADER, _AFTER_HEADER, _END = b'{"otherData":', b',"traceEvents":[\n', b"\n]}\n"
# Perfetto drops negative times, and the first rank to write need not have been the first to start.
_ROOM_FOR_EARLIER_RANKS = 7 * 24 * 3600
_LOADED = time.time()
_encode = json.JSONEncoder(separators=(",", ":")).encode


def write_trace(path: str, timeline: Timeline, began: float) -> None:
    """Writes the timeline, or adds this rank's part to the file. `began` is from `time.perf_counter`."""
    if launched_ranks() == 1:
        return _write(path, {}, trace_events(timeline, 0, "towpath", began), ())
    rank, to_wall_clock = launched_rank(), time.time() - time.perf_counter()
    with explained(path), _locked(path) as old:
        origin, written = _parts_of_this_job(old)
        if written.pop(rank, _LOADED) < _LOADED:  # Another process had this rank, so the launcher reuses jobs' names.
            written = dict(filter(lambda part: part[1] >= _LOADED, written.items()))
        if not written:
            origin = int(began + to_wall_clock) - _ROOM_FOR_EARLIER_RANKS
        others = tuple(b'{"pid":%d,' % process_of(other) for other in written)
        kept = (line.rstrip(b",\n") for line in old if line.startswith(others))
        header = {"job": launched_job(), "origin": origin, "written": {**written, rank: time.time()}}
        _write(path, header, trace_events(timeline, rank, f"rank {rank}", origin - to_wall_clock), kept)


def ranks_written(path: str) -> int:
    with suppress(OSError), open(path, "rb") as file:
        return len(_parts_of_this_job(file)[1])
    return 0


def _write(path: str, header: dict[str, Any], events: Iterable[dict[str, Any]], kept: Iterable[bytes]) -> None:
    with atomic_file(path) as file:
        file.write(_BEFORE_HEADER + _encode(header).encode() + _AFTER_HEADER)
        for at, line in enumerate(itertools.chain(kept, (_encode(event).encode() for event in events))):
            file.write(b",\n" + line if at else line)
        file.write(_END)


def _parts_of_this_job(file: IO[bytes]) -> tuple[int, dict[int, float]]:
    """Reads the header: the trace's time 0, and when each rank wrote its part, both by the system clock."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):  # The file may hold anything.
        header = json.loads(file.readline(1 << 20).removeprefix(_BEFORE_HEADER).removesuffix(_AFTER_HEADER))
        if header["job"] == launched_job():
            return int(header["origin"]), {int(rank): float(when) for rank, when in header["written"].items()}
    return 0, {}


@contextmanager
def _locked(path: str) -> Iterator[IO[bytes]]:
    """Opens the file under an exclusive lock, which the system releases if its holder dies."""
    while True:
        with open(path, "a+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                raise ValueError(
                    f"{path}: ranks take turns at the file, which cannot be locked here ({error.strerror}). "
                    "Use another file system."
                ) from None
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):  # The last holder may have replaced it.
                file.seek(0)
                yield file
                return
