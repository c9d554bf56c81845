"""Stamps shared memory on behalf of the other library, as if that had just written it. Call these under the lock."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import neighbours, ordering
from .buffers import MemoryBlock
from .lanes import Lane
from .views import View

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine


def note_sharers(lane: Any, view: View) -> None:
    """For a submission on the lane: those who share the view must follow it."""
    for sharer in stamp_foreign_use(view, lane):
        if sharer is not lane:
            lane.sharers[sharer] = view
    if lane.sharers:
        lane.events_to_record = lane.events_to_record or 1  # which is what makes `submit` look at them


def stamp_foreign_use(view: View, user: Lane | None) -> set[Lane | int | None]:
    """Returns who shares the view, as in `Lane.sharers`."""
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
            lane.catch_up(user)
            ordering.stamp_for(block, lane, view.start, view.stop, True)
    return sharers.union(streams) if streams else sharers


def _end_sharing(block: MemoryBlock | None, engine: Engine) -> None:
    """If the block's last holder is gone. Its work may not be."""
    if block and block.shared and not block.is_exported(loans_too=False):
        if default := engine.legacy_lane:
            _join_current_streams(default, engine, None)
            default.catch_up()
            ordering.stamp_for(block, default, 0, block.size, True)
        block.shared, block.last_writer = False, None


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
