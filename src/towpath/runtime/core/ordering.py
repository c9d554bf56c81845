"""Decides every wait. A read follows the last write of its bytes; a write follows that and the reads since.

Everything here runs under the lock.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import cython
from cython import Py_ssize_t as i64

from . import foreign_uses
from .fault_delivery import note_input
from .submitters import SEVERAL, this_thread

if not cython.compiled:
    from .buffers import FEW_STAMPS, LaneState, MemoryBlock, Stamp
    from .views import View

_number = attrgetter("number")


@cython.cfunc
@cython.exceptval(check=False)
def _conflicts(stamp: Stamp, start: i64, stop: i64, writes: bool) -> bool:
    return (writes or stamp.writes) and stamp.start < stop and start < stamp.stop


def conflicts(view: View, writes: bool) -> list[Stamp]:
    return [stamp for stamp in view.block.stamps if _conflicts(stamp, view.start, view.stop, writes)]


def order_on_device(lane: LaneState, submitter: Any, view: View, writes: bool) -> None:
    """Makes the lane wait for what this use must follow, and stamps the view with the lane's latest submission."""
    block: MemoryBlock = view.block
    # On an adopted stream, the library's own work may follow ours and write what we only read.
    writes = writes or lane.adopted
    if block.shared or view.buffer.origin is not None:
        foreign_uses.follow_sharers(lane, view)
    covered: list[Stamp] | None = None
    stamp: Stamp
    for stamp in block.stamps:
        is_own: bool = stamp.lane is lane and stamp.submitter is submitter
        if not is_own and _conflicts(stamp, view.start, view.stop, writes) and _matters(stamp, lane, view, writes):
            covered = _follow_others(lane, submitter, view, writes)
            break
    stamp = stamp_for(block, lane, view.start, view.stop, writes)
    stamp.submitter, stamp.buffer_number = submitter, view.buffer.number
    if writes:
        block.last_writer, block.last_write = lane, lane.number
        block.write_count += 1
    if covered is not None:  # Only now, so that Ctrl-C cannot leave the bytes with no stamp.
        for stamp in covered:
            block.stamps.remove(stamp)


@cython.cfunc
def _matters(other: Stamp, lane: LaneState, view: View, writes: bool) -> bool:
    """Whether `_follow_others` has anything to do for a conflicting stamp of another lane or thread."""
    is_finished: bool = other.number <= other.lane.completed
    if other.writes and other.submitter is not this_thread.submitter and (not is_finished or other.lane.suspect):
        return True
    if other.lane is lane:
        return False
    if other.lane.adopted or (writes and view.start <= other.start and other.stop <= view.stop):
        return True
    return not is_finished and other.number > lane.follows.get(other.lane, 0)


@cython.cfunc
def _follow_others(lane: Any, submitter: Any, view: View, writes: bool) -> list[Stamp]:
    """Returns the stamps that this write makes needless, since whoever follows it follows them too."""
    covered: list[Stamp] = []
    other: Stamp
    # The latest first, since waiting for that covers the same lane's others.
    for other in sorted(conflicts(view, writes), key=_number, reverse=True):
        if other.submitter is not submitter:
            note_input(submitter, other, view)
        if other.lane is not lane:
            lane.follow(other.lane, _latest(other), view)
            if writes and view.start <= other.start and other.stop <= view.stop:
                covered.append(other)
    return covered


@cython.cfunc
def _latest(stamp: Stamp) -> i64:
    lane: Any = stamp.lane
    number: i64 = lane.catch_up() if stamp.lane.adopted and not lane.closed else stamp.number
    return number


def stamp_for(block: MemoryBlock, lane: LaneState, start: i64, stop: i64, writes: bool) -> Stamp:
    """Stamps these bytes with the lane's latest submission. Stamps stay few, as each use goes through them all."""
    count: i64 = 0
    oldest: Stamp | None = None
    second: Stamp | None = None
    stamp: Stamp
    for stamp in block.stamps:
        if stamp.lane is lane and stamp.writes == writes:
            if stamp.start == start and stamp.stop == stop:
                stamp.number = lane.number
                return stamp
            count += 1
            if oldest is None or stamp.number < oldest.number:
                oldest, second = stamp, oldest
            elif second is None or stamp.number < second.number:
                second = stamp
    if oldest is not None and second is not None and count >= FEW_STAMPS:
        if _is_needless(oldest):
            stamp = oldest
            if count > FEW_STAMPS and _is_needless(second):
                block.stamps.remove(second)
        else:
            stamp = oldest if _merges(oldest, second, count >= block.most_stamps) else _new_stamp(block, lane, writes)
    else:
        stamp = _new_stamp(block, lane, writes)
    stamp.start, stamp.stop, stamp.number, stamp.submitter = start, stop, lane.number, None
    return stamp


@cython.cfunc
def _new_stamp(block: MemoryBlock, lane: LaneState, writes: bool) -> Stamp:
    stamp: Stamp = Stamp.__new__(Stamp)
    stamp.lane, stamp.writes = lane, writes
    block.stamps.append(stamp)
    return stamp


@cython.cfunc
@cython.exceptval(check=False)
def _merges(oldest: Stamp, second: Stamp, must: bool) -> bool:
    """Has the second stamp stand for both, if they touch or it `must`."""
    if (oldest.stop < second.start or second.stop < oldest.start) and not must:
        return False
    second.start, second.stop = min(oldest.start, second.start), max(oldest.stop, second.stop)
    if second.submitter is not oldest.submitter:
        second.submitter = SEVERAL
    return True


@cython.cfunc
def _is_needless(stamp: Stamp) -> bool:
    # On an adopted stream, a stamp also stands for the library's work to come.
    if stamp.number > stamp.lane.completed or stamp.lane.adopted:
        return False
    return not (stamp.lane.suspect and stamp.lane.is_suspect(stamp.number))


def last_uses(block: MemoryBlock, start: i64, stop: i64) -> list[tuple[Any, int]]:
    return [(stamp.lane, _latest(stamp)) for stamp in block.stamps if _conflicts(stamp, start, stop, True)]


def needed_by_host(reads: Any, writes: Any) -> dict[Any, tuple[int, View]]:
    """The submission that the host must wait for on each lane, and the view that needs it."""
    needed: dict[Any, tuple[int, View]] = {}
    for view in reads:
        _add_needs(needed, view, False)
    for view in writes:
        _add_needs(needed, view, True)
    return needed


@cython.cfunc
def _add_needs(needed: dict[Any, tuple[int, View]], view: View, writes: bool) -> cython.void:
    if view.block.shared or view.buffer.origin is not None:
        foreign_uses.stamp_foreign_use(view)
    if writes:
        view.block.last_writer = None
        view.block.write_count += 1
    stamp: Stamp
    for stamp in view.block.stamps:
        if _conflicts(stamp, view.start, view.stop, writes):
            if stamp.submitter is not this_thread.submitter:
                note_input(this_thread.submitter, stamp, view)
            number: i64 = _latest(stamp)
            if number > (needed[stamp.lane][0] if stamp.lane in needed else stamp.lane.completed):
                needed[stamp.lane] = number, view
