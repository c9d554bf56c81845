"""Decides every wait. A read follows the last write of its bytes; a write follows that and the reads since.

Everything here runs under the lock.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import neighbours
from .fault_delivery import note_input
from .lanes import Lane
from .submitters import SEVERAL, Submitter, this_thread
from .views import FEW_STAMPS, MemoryBlock, Stamp, View

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine


def conflicts(view: View, writes: bool) -> list[Stamp]:
    return _overlapping(view.block, view.start, view.stop, writes)


def _overlapping(block: MemoryBlock, start: int, stop: int, reads_too: bool) -> list[Stamp]:
    return [each for each in block.stamps if (reads_too or each.writes) and each.start < stop and start < each.stop]


def order_on_device(lane: Lane, submitter: Submitter, view: View, writes: bool) -> Stamp:
    """Makes the lane wait for what this use must follow, and returns the stamp that stands for it."""
    block = view.block
    # On an adopted stream, the library's own work may follow ours and write what we only read.
    writes = writes or lane.adopted
    repeatable = not ((block.shared or view.buffer.origin) and _note_sharers(lane, view))
    for own in block.stamps if repeatable else ():
        if own.start == view.start and own.stop == view.stop and own.writes is writes:  # noqa: SIM102
            if own.clear_for is lane and own.submitter is submitter:
                own.buffer_number = view.buffer.number
                return own
    covered = []
    # The latest first, since waiting for that covers the same lane's others.
    for other in sorted(conflicts(view, writes), key=lambda each: -each.number):
        if other.submitter is not submitter:
            note_input(submitter, other, view)
            other.clear_for = None
        if other.lane is not lane:
            lane.follow(other.lane, _latest(other), view)
            other.clear_for = None
            if writes and view.start <= other.start and other.stop <= view.stop:
                covered.append(other)  # Whoever follows this write follows that too.
            elif other.lane.adopted:
                repeatable = False
    stamp = _stamp(block, lane, view.start, view.stop, writes)
    stamp.number, stamp.submitter, stamp.buffer_number = lane.number, submitter, view.buffer.number
    for other in covered:  # Only now, so that Ctrl-C cannot leave the bytes with no stamp.
        block.stamps.remove(other)
    if repeatable:
        stamp.clear_for = lane
        return stamp
    return Stamp(lane, 0, 0, writes)  # Never clear, so that the view's next use comes here again.


def _latest(stamp: Stamp) -> int:
    return stamp.lane.catch_up() if stamp.lane.adopted and not stamp.lane.closed else stamp.number


def _stamp(block: MemoryBlock, lane: Lane, start: int, stop: int, writes: bool) -> Stamp:
    if stamp := _existing_stamp(block, lane, start, stop, writes):
        return stamp
    own = [stamp for stamp in block.stamps if stamp.lane is lane and stamp.writes == writes]
    if len(own) >= FEW_STAMPS:
        _make_room(block, own)
    block.stamps.append(stamp := Stamp(lane, start, stop, writes))
    return stamp


def _existing_stamp(block: MemoryBlock, lane: Lane, start: int, stop: int, writes: bool) -> Stamp | None:
    for stamp in block.stamps:
        if stamp.start == start and stamp.lane is lane and stamp.stop == stop and stamp.writes == writes:
            return stamp
    return None


def _note_sharers(lane: Lane, view: View) -> bool:
    sharers = _stamp_foreign_use(view, lane)
    for sharer in sharers:
        if sharer is not lane:
            lane.sharers[sharer] = view
    if lane.sharers:
        lane.marks_to_make = lane.marks_to_make or 1  # which is what makes `submit` look at them
    return bool(sharers)


def _stamp_foreign_use(view: View, user: Lane | None) -> set[Lane | int | None]:
    """Takes it that whoever shares the view has just written it, and returns who that is, as in `Lane.sharers`."""
    block, engine, origin = view.block, view.engine, view.buffer.origin
    default = engine.legacy_lane
    while engine.imports.dropped_exports:
        # Left until its block's next use, this would land behind what the default stream is about to wait for.
        _end_sharing(engine.imports.dropped_exports.popleft().block(), engine)
    _end_sharing(block, engine)
    sharers: set[Lane | int | None] = set(origin.sharers if origin else ())
    if block.shared:
        sharers.add(default)
    streams = []
    if default and default in sharers and not (user and default in user.sharers):  # once for each submission
        streams = _join_current_streams(default, engine, user)
    for lane in sharers:
        if type(lane) is Lane and lane is not user:
            _stamp(block, lane, view.start, view.stop, True).number = lane.catch_up(user)
    return sharers.union(streams) if streams else sharers


def _end_sharing(block: MemoryBlock | None, engine: Engine) -> None:
    """If the block's last holder is gone. Its work may not be."""
    if block and block.shared and not block.is_exported(loans_too=False):
        if default := engine.legacy_lane:
            _join_current_streams(default, engine, None)
            _stamp(block, default, 0, block.size, True).number = default.catch_up()
        block.shared = False


def _join_current_streams(default: Lane, engine: Engine, user: Lane | None) -> list[int]:
    """Makes the default stream wait for CuPy's and PyTorch's current ones, and returns those.

    They get no lane and no stamp, which would outlast a stream that is destroyed.
    """
    streams = neighbours.current_streams(engine.device)
    if streams and user and user.stream.handle in streams:
        streams.remove(user.stream.handle)
    for stream in streams:
        default.take_from(stream)
    return streams


def revoke_clearances(block: MemoryBlock) -> None:
    """Sends every view of the block through `order_on_device` again. Views keep old stamps, so those go."""
    for at, old in enumerate(block.stamps):
        old.clear_for = None
        new = block.stamps[at] = Stamp(old.lane, old.start, old.stop, old.writes)
        new.number, new.submitter, new.buffer_number = old.number, old.submitter, old.buffer_number


def last_uses(block: MemoryBlock, start: int, stop: int) -> list[tuple[Lane, int]]:
    return [(each.lane, _latest(each)) for each in _overlapping(block, start, stop, True)]


def _make_room(block: MemoryBlock, own: list[Stamp]) -> None:
    """Keeps the stamps few, as every unchecked use of the block goes through them all."""
    own.sort(key=lambda stamp: stamp.number)
    finished = [stamp for stamp in own[: len(own) + 1 - FEW_STAMPS] if _is_needless(stamp)]
    for stamp in finished:
        stamp.clear_for = None
        block.stamps.remove(stamp)
    if finished:
        return
    oldest, next_oldest = own[:2]
    are_apart = oldest.stop < next_oldest.start or next_oldest.stop < oldest.start
    if are_apart and len(own) < block.most_stamps:
        return
    next_oldest.clear_for = None
    next_oldest.start, next_oldest.stop = min(oldest.start, next_oldest.start), max(oldest.stop, next_oldest.stop)
    if next_oldest.submitter is not oldest.submitter:
        next_oldest.submitter = SEVERAL
    oldest.clear_for = None
    block.stamps.remove(oldest)


def _is_needless(stamp: Stamp) -> bool:
    lane = stamp.lane
    # On an adopted stream, a stamp also stands for the library's work to come.
    return stamp.number <= lane.completed and not (lane.adopted or lane.is_suspect(stamp.number))


def needed_by_host(reads: Sequence[View], writes: Sequence[View]) -> dict[Lane, tuple[int, View]]:
    """The submission that the host must wait for on each lane, and the view that needs it."""
    needed: dict[Lane, tuple[int, View]] = {}
    submitter = this_thread.submitter
    for views, writing in ((reads, False), (writes, True)):
        for view in views:
            if view.block.shared or view.buffer.origin:
                _stamp_foreign_use(view, None)
            for stamp in conflicts(view, writing) if view.block.stamps else ():
                if stamp.submitter is not submitter:
                    note_input(submitter, stamp, view)
                if writing:
                    stamp.clear_for = None
                number = _latest(stamp)
                if number > needed.get(stamp.lane, (stamp.lane.completed,))[0]:
                    needed[stamp.lane] = number, view
    return needed
