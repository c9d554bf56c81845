"""Decides every wait. A read follows the last write of its bytes; a write follows that and the reads since.

Everything here runs under the lock.
"""

from __future__ import annotations

from collections.abc import Sequence

from .lanes import Lane
from .views import Stamp, View

_MOST_STAMPS = 8  # on one block, of one lane's reads or of its writes


def conflicts(view: View, writes: bool) -> list[Stamp]:
    start, stop = view.start, view.stop
    return [each for each in view.block.stamps if (writes or each.writes) and each.start < stop and start < each.stop]


def order_on_device(lane: Lane, view: View, writes: bool) -> Stamp:
    """Makes the lane wait for what this use must follow, and returns the stamp that stands for it."""
    stamps = view.block.stamps
    for each in stamps:
        if each.clear_for is lane and each.writes is writes and each.start == view.start and each.stop == view.stop:
            return each
    # The latest first, since waiting for that covers the same lane's others.
    for other in sorted(conflicts(view, writes), key=lambda each: -each.number):
        if other.lane is not lane:
            lane.follow(other.lane, other.number, view)
            other.clear_for = None
            if writes and view.start <= other.start and other.stop <= view.stop:
                stamps.remove(other)  # Whoever follows this write follows that too.
    own = [each for each in stamps if each.lane is lane and each.writes == writes]
    stamp = next((each for each in own if each.start == view.start and each.stop == view.stop), None)
    if stamp is None:
        if len(own) >= _MOST_STAMPS:
            _make_room(stamps, own)
        stamp = Stamp(lane, view.start, view.stop, writes)
        stamps.append(stamp)
    stamp.clear_for = lane
    return stamp


def _make_room(stamps: list[Stamp], own: list[Stamp]) -> None:
    oldest, next_oldest = sorted(own, key=lambda each: each.number)[:2]
    if oldest.number > oldest.lane.completed:
        next_oldest.clear_for = None
        next_oldest.start, next_oldest.stop = (
            min(oldest.start, next_oldest.start),
            max(oldest.stop, next_oldest.stop),
        )
    oldest.clear_for = None
    stamps.remove(oldest)


def needed_by_host(reads: Sequence[View], writes: Sequence[View]) -> dict[Lane, tuple[int, View]]:
    """The submission that the host must wait for on each lane, and the view that needs it."""
    needed: dict[Lane, tuple[int, View]] = {}
    for views, writing in ((reads, False), (writes, True)):
        for view in views:
            for stamp in conflicts(view, writing) if view.block.stamps else ():
                if writing:
                    stamp.clear_for = None
                if stamp.number > needed.get(stamp.lane, (stamp.lane.completed,))[0]:
                    needed[stamp.lane] = stamp.number, view
    return needed
