"""The one path by which every operation reaches a device."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capi import tp_thread_state

from towpath.runtime.core import events, faults, scopes, state, submitters
from towpath.runtime.core.claims import wait_for_lane, while_open

if not cython.compiled:
    from towpath.backends.gpu.batches import KernelStarter
    from towpath.runtime.core.buffers import LaneState, Totals
    from towpath.runtime.core.claims import Claim, claims, new_claim, refuse_unreplayed, wait_for_conflicts
    from towpath.runtime.core.deferred import (
        Planned,
        lock,
        may_be_read,
        pending,
        stores,
        submit_readers,
        submit_stores,
        submit_unchecked,
    )
    from towpath.runtime.core.ordering import order_on_device
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import EngineState, View

# An event recorded late lands behind unrelated work. So lanes that take turns record one at each
# submission, until one of them has made this many in a row.
_EVENTS_AFTER_A_TURN = 256

# How a profile shows an operation. A "marker" only orders a queue, and "library" brackets another library's work.
OperationKind = Literal["kernel", "copy", "replay", "library", "marker", "operation"]

STALE = object()
_listeners = cython.declare(list, events.listeners)
_this_thread = cython.declare(object, submitters.this_thread)
_totals = cython.declare(Totals, events.totals)
# The latest thread to submit to a GPU.
_thread = cython.declare(cython.ulonglong, 0)
_submitter = cython.declare(object)
_tag = cython.declare(i64)


@cython.cclass
class Operation:
    """A kind of work. What varies from one submission to the next is its payload."""

    def __init__(
        self,
        name: str,
        engine: Any,
        *,
        kind: Any = "operation",
        run: Any = None,
        start: Any = None,
        call: Any = None,
        nodes: Any = None,
        launches: i64 = 0,
        marked: bool = False,
        claimed: bool = False,
        kernel: Any = None,
        lane: Any = None,
    ) -> None:
        self.name, self.kind, self.engine, self.launches = name, kind, engine, launches
        self.run = run  # run(payload) carries it out on the host; or else
        self.start = start  # start(stream, number, payload) hands it to a stream. The number has its thread's tag.
        self.call = call  # Or call(stream, payload) has a library do that, outside the lock: it may load code.
        owner = getattr(start, "__self__", None)
        self._starter = owner if type(owner) is KernelStarter else None  # which saves a call through Python
        self.nodes = nodes  # nodes(stream, payload) describes it for a graph, if it can be in one
        self.marked = marked  # whether the host is likely to wait for it while later work is queued
        self.claimed = claimed  # whether the submitter already holds a claim on the operands
        self.lane = lane  # inside any scope, this takes the place of the current one
        self.kernel = kernel  # its IR, for a profile to describe
        self.sites = faults.numbered(kernel.sites) if kernel else None  # kept for as long as it can be launched
        if call is not None:
            self.kind, self.start, self.claimed = "library", start_nothing, True
            self._opening = Operation(f"start of {name}", engine, kind="library", start=start_nothing, claimed=True)


def start_nothing(stream: Any, number: Any, payload: Any) -> None:
    """The launch of an operation that only orders its queue."""


@cython.final
@cython.cclass
class _LibraryCall:
    """The payload of the two submissions around a library's call, by which a profile pairs them."""

    name = cython.declare(object, visibility="readonly")
    is_loose = cython.declare(cython.bint, visibility="readonly")  # whether the call has begun


def lane_for(engine: EngineState, scope: Any) -> Any:
    """Where work on this engine goes. The CPU has no lanes."""
    if scope is not None and (queue := scope.queue) is not None and queue._engine is engine:
        return queue._lane
    return engine.default_lane


def recording_in(scope: Any) -> Any:
    """This thread's recording, given its current scope."""
    return None if scope is None or scope.recording is None else scopes.current_recording()


def is_at_hand(view: View, writes: bool) -> bool:
    """Whether the host may use one element of a CPU view at once, as a submission would have nothing to wait for.

    The answer holds until Python code next runs.
    """
    if view.engine.default_lane is not None or len(claims) or len(_listeners) or lock.depth or len(view.engine.closed):
        return False
    if len(stores):
        return False
    if len(view.block.stamps) or view.block.is_unreplayed or (writes and view.block.has_readers and len(pending)):
        return False
    scope = scope_now()
    return scope is None or scope.recording is None


def submit(operation: Operation, reads: Any, writes: Any, payload: Any) -> Any:
    """Orders an operation after those it conflicts with, and starts it. `writes` may be read too."""
    return submit_planned(operation, reads, writes, payload, None)


def submit_planned(operation: Operation, reads: Any, writes: Any, payload: Any, planned: Planned | None) -> Any:
    """As `submit`, for the `planned` deferred work. If that is stale, nothing starts, and the result is STALE."""
    if stores and (planned is None or planned.waiting is None):
        submit_stores()
    scope = scope_now()
    if (recording := recording_in(scope)) is not None:
        if planned is None or not planned.has_no_readers:
            submit_readers(writes)
        recording._add(operation, reads, writes, payload)
        if planned is not None:
            planned.commit()
        return None
    if operation.run is None:
        lane: LaneState = lane_for(operation.engine, scope)
        if scope is not None and operation.lane is not None:
            lane = operation.lane
        if operation.call is not None:
            return _call_library(operation, lane, reads, writes, payload, planned)
        return _start(operation, lane, reads, writes, payload, planned)
    if operation.engine.default_lane is not None:
        submit_unchecked()
    claim: Claim = new_claim(reads, writes)
    claim.has_no_readers = planned is not None and planned.has_no_readers
    try:
        claim.begin(operation.engine)
        if planned is not None and planned.is_stale():
            return STALE
        _totals.launches += operation.launches
        if _listeners:
            result = _announce_and_run(operation, reads, writes, payload, planned)
        else:
            result = _run(operation, planned, payload)
    finally:
        claim.end()
    if operation.engine.default_lane is not None:
        operation.engine.imports.release_finished()
    return result


@cython.cfunc
def _call_library(
    operation: Operation, lane: LaneState, reads: Any, writes: Any, payload: Any, planned: Planned | None
) -> Any:
    """Claims the operands. One empty submission makes the stream wait for them, and another stands for the work."""
    work: _LibraryCall = _LibraryCall.__new__(_LibraryCall)
    claim: Claim = new_claim(reads, writes)
    work.name, claim.lane = operation.name, lane
    try:
        claim.begin(operation.engine)
        if _start(operation._opening, lane, reads, writes, work, planned) is STALE:
            return STALE
        work.is_loose = True
        try:
            return operation.call(lane.stream, payload)
        finally:
            try:
                _start(operation, lane, reads, writes, work, None)
            except BaseException:
                # The work is on the stream whatever cut this short, and ordering it twice does no harm.
                _start(operation, lane, reads, writes, work, None)
                raise
    finally:
        claim.end()


@cython.ccall
def _run(operation: Operation, planned: Planned | None, payload: Any) -> Any:
    result = operation.run(payload)
    if planned is not None:
        planned.commit()
    return result


@cython.cfunc
def _start(
    operation: Operation, lane: LaneState, reads: Any, writes: Any, payload: Any, planned: Planned | None
) -> Any:
    refuse_unreplayed(reads)
    refuse_unreplayed(writes)
    if lane.number >= lane.next_pace:
        _keep_pace(operation.engine, lane)
    global _thread, _submitter, _tag
    if _thread != tp_thread_state():
        found = _this_thread.submitter
        _submitter, _tag, _thread = found, found.tag, tp_thread_state()
    submitter, tag = _submitter, _tag
    shared_with_host = None
    lock.acquire()
    try:
        has_no_readers: bool = planned is not None and planned.has_no_readers
        may_have_readers: bool = not has_no_readers and len(pending) > 0 and (lane.adopted or may_be_read(writes))
        if (claims or may_have_readers) and not operation.claimed:
            # On an adopted stream, the library's own work may follow ours and write what we only read.
            wait_for_conflicts(reads, (*reads, *writes) if lane.adopted and pending else writes, False, has_no_readers)
        if planned is not None and planned.is_stale():
            return STALE
        if not lane.is_ready:
            _take_turn(operation.engine, lane)
        lane.is_ready = False
        if lane.sharers:  # Ctrl-C cut the last submission short.
            lane.sharers = {}
        lane.number += 1
        number: i64 = lane.number
        tagged: i64 = number + tag
        try:
            for view in reads:
                order_on_device(lane, submitter, view, False)
            for view in writes:
                order_on_device(lane, submitter, view, True)
            if _listeners:
                _announce_and_start(operation, lane, reads, writes, payload, planned)
            elif operation._starter is not None:
                operation._starter.start_in(lane.stream.batch, tagged, payload)
            else:
                operation.start(lane.stream, tagged, payload)
            if planned is not None:
                planned.commit()
            _totals.launches += operation.launches
            if lane.events_to_record or operation.marked:
                shared_with_host = _pass_on(lane)
        except BaseException:
            if planned is not None and lane.stream.batch.latest == tagged:
                planned.commit()
            if lane.sharers:  # The operation may have started, and other libraries must follow it all the same.
                _pass_on(lane)
            raise
        finally:
            lane.is_ready = True
    finally:
        lock.release()
    if shared_with_host is not None:
        wait_for_lane(operation.engine, lane, number, shared_with_host)
    return None


@cython.cfunc
def _keep_pace(engine: Any, lane: Any) -> cython.void:
    if not lock.held_here():  # A finaliser that interrupts the lock's holder leaves the wait to a later submission.
        while_open(engine, lane.keep_pace)


@cython.cfunc
def _announce(operation: Operation, where: Any, planned: Planned | None) -> cython.void:
    events.emit(events.OPERATIONS, "submit", f"{operation.name} on {where}")
    if planned is not None and (explanation := planned.explanation()):
        events.emit(events.OPERATIONS, "fusion", explanation)


@cython.cfunc
def _announce_and_run(operation: Operation, reads: Any, writes: Any, payload: Any, planned: Planned | None) -> Any:
    _announce(operation, operation.engine.device, planned)
    run, tracer = partial(_run, operation, planned, payload), events.tracer
    return tracer.run(operation, reads, writes, run) if tracer else run()


@cython.cfunc
def _announce_and_start(
    operation: Operation, lane: Any, reads: Any, writes: Any, payload: Any, planned: Planned | None
) -> cython.void:
    _announce(operation, f"{lane.name} #{lane.number}", planned)
    if tracer := events.tracer:
        tracer.start(operation, lane, reads, writes, payload)
    else:
        operation.start(lane.stream, lane.number + _this_thread.submitter.tag, payload)


@cython.cfunc
def _pass_on(lane: Any) -> Any:
    """Records an event for those who follow the latest submission. Returns a view that the host must wait for."""
    lane.events_to_record = max(lane.events_to_record - 1, 0)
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


@cython.cfunc
def _take_turn(engine: EngineState, lane: Any) -> cython.void:
    engine.require_open()  # Closing an engine forgets the last lane, so no submission gets past this.
    if (last := state.last_lane) is not None and not last.is_ready:
        raise RuntimeError(state.REENTERED)
    if last is not None and last.completed < last.number and not (last.foreign or lane.foreign):
        last.record_event()
        last.events_to_record = lane.events_to_record = _EVENTS_AFTER_A_TURN
    (state.last_lane or lane).is_ready, lane.is_ready, state.last_lane = False, True, lane
