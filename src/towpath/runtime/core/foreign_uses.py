"""Orders each use of shared memory as if the other library had just written it. Call these under the lock."""

from __future__ import annotations

from typing import Any

import cython

from . import neighbours, ordering

if not cython.compiled:
    from .buffers import LaneState, MemoryBlock
    from .views import View


def follow_sharers(lane: LaneState, view: View) -> None:
    """For a submission on the lane: it waits for those who share the view, and they must follow it in turn."""
    user: Any = lane
    engine: Any = view.engine
    for sharer in _sharers(view):
        if sharer in lane.sharers:  # because of an earlier operand
            continue
        if sharer is not None and sharer is engine.legacy_lane:
            for stream in _join_current_streams(sharer, engine, lane):
                lane.sharers[stream] = view
        if sharer is not lane:
            lane.sharers[sharer] = view
            if sharer is not None:
                user.follow(sharer, sharer.catch_up(), view)
    if lane.sharers:
        lane.events_to_record = lane.events_to_record or 1  # which is what makes `submit` look at them


def stamp_foreign_use(view: View) -> None:
    """For a use by the host, which then waits for the stamps."""
    for sharer in _sharers(view):
        if sharer is not None:
            if sharer is view.engine.legacy_lane:
                _join_current_streams(sharer, view.engine, None)
            sharer.catch_up()
            ordering.stamp_for(view.block, sharer, view.start, view.stop, True)


@cython.cfunc
def _sharers(view: View) -> list[Any]:
    """The lanes on which others may use the view. None is the host."""
    engine: Any = view.engine
    dropped = engine.imports.dropped_exports
    while dropped:
        # Left until its block's next use, this would land behind what the default stream is about to wait for.
        _end_sharing(dropped.popleft().block(), engine)
    _end_sharing(view.block, engine)
    sharers: list[Any] = [] if view.buffer.origin is None else list(view.buffer.origin.sharers)
    if view.block.shared and engine.legacy_lane not in sharers:
        sharers.append(engine.legacy_lane)
    return sharers


@cython.cfunc
def _end_sharing(block: MemoryBlock | None, engine: Any) -> cython.void:
    """If the block's last holder is gone. Its work may not be."""
    if block is not None and block.shared and not block.is_exported(False):
        if default := engine.legacy_lane:
            _join_current_streams(default, engine, None)
            default.catch_up()
            ordering.stamp_for(block, default, 0, block.size, True)
        block.shared, block.last_writer = False, None
        block.write_count += 1


@cython.cfunc
def _join_current_streams(default: Any, engine: Any, user: Any) -> list[int]:
    """Makes the default stream wait for CuPy's and PyTorch's current ones, and returns those.

    They get no lane and no stamp, which would outlast a stream that is destroyed.
    """
    streams = neighbours.current_streams(engine.device)
    if streams and user and user.stream.handle in streams:
        streams.remove(user.stream.handle)
    for stream in streams:
        default.take_from(stream)
    return streams
