"""The one path by which every operation reaches a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from towpath.backends.contract import Copy, KernelNode
from towpath.backends.gpu.device import Stream
from towpath.errors import DeviceError
from towpath.runtime.core import events, faults, state, unreplayed
from towpath.runtime.core.claims import Claim, claimed_call, wait_for_conflicts, wait_for_lane
from towpath.runtime.core.deferred import pending
from towpath.runtime.core.events import listeners, totals
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.ordering import order_on_device
from towpath.runtime.core.state import REENTERED, acquire_lock, claims, release_lock
from towpath.runtime.core.submitters import this_thread
from towpath.runtime.core.unreplayed import marks as unreplayed_marks
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine

from .queues import current_lane, current_recording, current_scope

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

# An event recorded late lands behind unrelated work. So lanes that take turns record one at each
# submission, until one of them has made this many in a row.
_MARKS_AFTER_A_TURN = 256

# How a profile shows an operation. A "marker" only orders a queue, and "library" brackets another library's work.
OperationKind = Literal["kernel", "copy", "replay", "library", "marker", "operation"]


class Operation:
    """A kind of work. What varies from one submission to the next is its payload."""

    __slots__ = (
        "claimed", "engine", "kernel", "kind", "lane", "launches", "marked", "name", "nodes", "run", "sites", "start",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        engine: Engine,
        *,
        kind: OperationKind = "operation",
        run: Callable[[Any], Any] | None = None,
        start: Callable[[Stream, int, Any], None] | None = None,
        nodes: Callable[[Stream, Any], Sequence[KernelNode | Copy]] | None = None,
        launches: int = 0,
        marked: bool = False,
        claimed: bool = False,
        kernel: ir.Kernel | None = None,
        lane: Lane | None = None,
    ) -> None:
        self.name, self.kind, self.engine, self.launches = name, kind, engine, launches
        self.run: Any = run  # carries it out on the host; or else
        self.start: Any = start  # hands it to a stream, with the submission's number and its thread's tag
        self.nodes = nodes  # describes it for a graph, if it can be in one
        self.marked = marked  # whether the host is likely to wait for it while later work is queued
        self.claimed = claimed  # whether the submitter already holds a claim on the operands
        self.lane = lane  # inside any scope, this takes the place of the current one
        self.kernel = kernel  # for a profile to describe
        self.sites = faults.numbered(kernel.sites) if kernel else None  # kept for as long as it can be launched


def submit(operation: Operation, reads: Sequence[View], writes: Sequence[View], payload: Any) -> Any:
    """Orders an operation after those it conflicts with, and starts it. `writes` may be read too."""
    scope = current_scope()
    if scope is None:
        lane: Any = operation.engine.default_lane  # None on the CPU, whose operations all have a `run`
    elif scope.recording and (recording := current_recording()):
        return recording._add(operation, reads, writes, payload)
    else:
        lane = operation.lane or current_lane(operation.engine)
    if operation.run:
        run = _announced_run(operation, reads, writes) if listeners else operation.run
        totals.launches += operation.launches
        result = claimed_call(Claim(reads, writes), operation.engine, run, payload)
        if lane:
            operation.engine.imports.release_finished()
        return result
    if unreplayed_marks:
        unreplayed.refuse((*reads, *writes))
    try:
        acquire_lock()
        if (claims or (pending and _may_be_read(writes, lane))) and not operation.claimed:
            # On an adopted stream, the library's own work may follow ours and write what we only read.
            wait_for_conflicts(reads, (*reads, *writes) if lane.adopted and pending else writes)
        if not lane.is_ready:
            _take_turn(operation.engine, lane)
        try:
            lane.is_ready = False
            lane.number = number = lane.number + 1
            submitter = this_thread.submitter
            for view in reads:
                stamp = view.read_stamp
                if stamp.clear_for is not lane or stamp.submitter is not submitter:
                    stamp = view.read_stamp = order_on_device(lane, submitter, view, False)
                stamp.number = number
            for view in writes:
                stamp = view.write_stamp
                if stamp.clear_for is not lane or stamp.submitter is not submitter:
                    stamp = view.write_stamp = order_on_device(lane, submitter, view, True)
                stamp.number = number
            if not listeners:
                operation.start(lane.stream, number + submitter.tag, payload)
            else:
                _announce_and_start(operation, lane, reads, writes, payload)
            totals.launches += operation.launches
            if not (lane.marks_to_make or operation.marked):
                return None
            shared_with_host = _pass_on(lane)
        except BaseException:
            if lane.sharers:  # The operation may have started, and other libraries must follow it all the same.
                _pass_on(lane)
            raise
        finally:
            lane.is_ready = True
    finally:
        try:  # noqa: SIM105
            release_lock()
        except RuntimeError:
            pass  # Ctrl-C came before the lock did.
    if shared_with_host:
        wait_for_lane(operation.engine, lane, number, shared_with_host)
    return None


def _announced_run(operation: Operation, reads: Sequence[View], writes: Sequence[View]) -> Any:
    events.emit(events.OPERATIONS, "submit", f"{operation.name} on {operation.engine.device}")
    tracer = events.tracer
    return functools.partial(tracer.run, operation, reads, writes) if tracer else operation.run


def _announce_and_start(
    operation: Operation, lane: Lane, reads: Sequence[View], writes: Sequence[View], payload: Any
) -> None:
    events.emit(events.OPERATIONS, "submit", f"{operation.name} on {lane.name} #{lane.number}")
    if tracer := events.tracer:
        tracer.start(operation, lane, reads, writes, payload)
    else:
        operation.start(lane.stream, lane.number + this_thread.submitter.tag, payload)


def _may_be_read(writes: Sequence[View], lane: Lane) -> bool:
    for view in writes:
        if view.block.has_readers:
            return True
    return lane.adopted


def _pass_on(lane: Lane) -> object:
    """Marks the latest submission, for those who follow it. Returns a view that the host must wait for, if any."""
    lane.marks_to_make = max(lane.marks_to_make - 1, 0)
    if not lane.foreign:
        lane.record_event()
    sharers = lane.sharers
    for sharer, view in sharers.items():
        if isinstance(sharer, int):
            lane.hand_to(sharer)
        elif sharer:
            sharer.follow(lane, lane.number, view)
    lane.sharers = {}
    return sharers.get(None)


def _take_turn(engine: Engine, lane: Lane) -> None:
    if engine.closed:  # Closing an engine forgets the last lane, so no submission gets past this.
        raise DeviceError(engine.closed)
    if (last := state.last_lane) is not None and not last.is_ready:
        raise RuntimeError(REENTERED)
    if last is not None and last.completed < last.number and not (last.foreign or lane.foreign):
        last.record_event()
        last.marks_to_make = lane.marks_to_make = _MARKS_AFTER_A_TURN
    (state.last_lane or lane).is_ready, lane.is_ready, state.last_lane = False, True, lane
