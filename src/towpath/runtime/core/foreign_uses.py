"""Orders each use of shared memory as if the other library had just written it. Call these under the lock."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import neighbours, ordering
from .buffers import MemoryBlock
from .lanes import Lane
from .views import View

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine


def follow_sharers(lane: Any, view: View) -> None:
    """For a submission on the lane: it waits for those who share the view, and they must follow it in turn."""
    sharers, default = _sharers(view), view.engine.legacy_lane
    for sharer in sharers:
        if sharer in lane.sharers:  # because of an earlier operand
            continue
        for stream in _join_current_streams(default, view.engine, lane) if default and sharer is default else ():
            lane.sharers[stream] = view
        if sharer is not lane:
            lane.sharers[sharer] = view
            if sharer:
                lane.follow(sharer, sharer.catch_up(), view)
    if lane.sharers:
        lane.events_to_record = lane.events_to_record or 1  # which is what makes `submit` look at them


def stamp_foreign_use(view: View) -> None:
    """For a use by the host, which then waits for the stamps."""
    for sharer in _sharers(view):
        if sharer:
            if sharer is view.engine.legacy_lane:
                _join_current_streams(sharer, view.engine, None)
            sharer.catch_up()
            ordering.stamp_for(view.block, sharer, view.start, view.stop, True)


def _sharers(view: View) -> set[Lane | None]:
    """The lanes on which others may use the view. None is the host."""
    block, engine, origin = view.block, view.engine, view.buffer.origin
    while engine.imports.dropped_exports:
        # Left until its block's next use, this would land behind what the default stream is about to wait for.
        _end_sharing(engine.imports.dropped_exports.popleft().block(), engine)
    if block.shared:
        _end_sharing(block, engine)
    sharers: set[Lane | None] = set(origin.sharers if origin else ())
    if block.shared:
        sharers.add(engine.legacy_lane)
    return sharers


def _end_sharing(block: MemoryBlock | None, engine: Engine) -> None:
    """If the block's last holder is gone. Its work may not be."""
    if block and block.shared and not block.is_exported(loans_too=False):
        if default := engine.legacy_lane:
            _join_current_streams(default, engine, None)
            default.catch_up()
            ordering.stamp_for(block, default, 0, block.size, True)
        block.shared, block.last_writer = False, None
        block.write_count += 1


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
