"""Whatever the host carries out claims its operands, so that it can run outside the lock."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import cython
from cython.cimports.towpath.support.capi import PyThread_get_thread_ident

from . import deferred, events, state
from .fault_delivery import overdue, raise_overdue

if not cython.compiled:
    from .deferred import lock, pending, stores, submit_readers, without_lock
    from .ordering import needed_by_host
    from .views import EngineState, View

Result = TypeVar("Result")

claims = state.claims
_sleepers = cython.declare(list, state.sleepers)


@cython.freelist(8)
@cython.cclass
class Claim:
    """Call `release` whether or not `acquire` succeeded."""

    if not cython.compiled:
        has_no_readers: bool  # as in `Planned`

    def __init__(self, reads: Any, writes: Any, lent: bool = False, lane: Any = None) -> None:
        self.reads, self.writes = reads, writes
        self.lane = lane  # on which the holder queues its work, or None if the host does the work
        self.lent = lent  # whether user code runs while the claim is held
        self.thread = PyThread_get_thread_ident()

    def acquire(self, engine: EngineState) -> None:
        """Waits for conflicting claims and, unless the claim has a lane, for the GPUs' work on the operands."""
        self.begin(engine)

    def begin(self, engine: EngineState) -> None:
        if lock.held_here():
            raise RuntimeError(state.REENTERED)
        refuse_unreplayed(self.reads)
        refuse_unreplayed(self.writes)
        lock.acquire()
        try:
            if claims or pending or stores:
                # On an adopted stream, its owner's work may follow and write what is only read here.
                writes_all: bool = self.lane is not None and self.lane.adopted and not self.lent
                writes = (*self.reads, *self.writes) if writes_all else self.writes
                wait_for_conflicts(self.reads, writes, self.lent, self.has_no_readers)
            engine.require_open()
            claims[self] = None
            # Only a GPU's work leaves stamps.
            if self.lane is not None or (engine.default_lane is None and not engine.has_pinned):
                return
            needed = needed_by_host(self.reads, self.writes)
        finally:
            lock.release()
        for lane, (number, view) in needed.items():
            lane.wait(number, view)
        if overdue and (self.reads or self.writes):
            raise_overdue()

    def end(self) -> None:
        claims.pop(self, None)
        while _sleepers:
            _sleepers.pop().release()

    def release(self) -> None:
        self.end()

    def conflicts(self, reads: Any, writes: Any) -> bool:
        return _any_overlap(self.writes, reads) or _any_overlap(self.writes, writes) or _any_overlap(self.reads, writes)


def new_claim(reads: Any, writes: Any) -> Claim:
    claim: Claim = Claim.__new__(Claim)
    claim.reads, claim.writes, claim.thread = reads, writes, PyThread_get_thread_ident()
    return claim


@cython.cfunc
def _any_overlap(views: Any, others: Any) -> bool:
    view: View
    for view in views:
        for other in others:
            if view.overlaps(other):
                return True
    return False


def refuse_unreplayed(views: Any) -> None:
    """Memory from inside a recording has no values until the first replay. A write may read it, or leave a part."""
    view: View
    for view in views:
        if view.block.is_unreplayed:
            raise RuntimeError(
                "An operation uses an array that was made inside tp.record(), and has no values: the block has not "
                "been replayed yet, or it ended in an error.\n"
                "Call replay() before using the array, even in an expression, or create it before the block."
            )


def while_open(engine: EngineState, function: Callable[[], Result]) -> Result:
    """Calls the driver outside the lock, with `finalize` held off."""
    claim: Claim = new_claim((), ())
    try:
        claim.begin(engine)
        return function()
    finally:
        claim.end()


def held_by_this_thread() -> list[Claim]:
    return [claim for claim in list(claims) if claim.thread == PyThread_get_thread_ident()]


def is_any_lent() -> bool:
    claim: Claim
    for claim in claims:  # noqa: SIM110
        if claim.lent:
            return True
    return False


def wait_for_conflicts(reads: Any, writes: Any, lent: bool = False, has_no_readers: bool = False) -> None:
    """Returns once no claim conflicts, and no deferred work has yet to read what is written or lent.

    Call it under the lock, which is let go meanwhile.
    """
    while True:
        if claims:
            wait_until(partial(_is_free, held_by_this_thread(), reads, writes))
        if has_no_readers:
            return
        if stores and (lent or reads or writes):
            without_lock(deferred.submit_stores, "other work follows it")
        elif not (pending and submit_readers((*reads, *writes) if lent else writes, lent, True)):
            return


def _is_free(own: list[Claim], reads: Any, writes: Any) -> bool:
    claim: Claim
    for claim in own:
        if claim.lent:
            _refuse_lent_memory((*reads, *writes))
    for claim in own:
        if claim.conflicts(reads, writes):
            raise RuntimeError(state.REENTERED)
    return not [claim for claim in list(claims) if claim.conflicts(reads, writes)]


@cython.cfunc
def _refuse_lent_memory(views: Any) -> cython.void:
    """Two threads that each lend something and wait for the other's would never finish."""
    lent = [view for claim in list(claims) if claim.lent for view in (*claim.reads, *claim.writes)]
    for view in views:
        for other in lent:
            if view.buffer.number == other.buffer.number or view.overlaps(other):
                raise RuntimeError(
                    f"An operation inside a foreign or host_view block uses memory that is lent out ({view}).\n"
                    "Leave that memory to the other library there, or move the operation after the block."
                )


def wait_until(condition: Callable[[], object]) -> None:
    """Call it under the lock. The condition is tested again whenever a claim ends."""
    while not condition():
        sleeper = threading.Lock()
        sleeper.acquire()
        _sleepers.append(sleeper)
        if not condition():  # A claim may have ended just before that.
            with events.span("wait", "another thread"):
                without_lock(sleeper.acquire, True)


def wait_for_lane(engine: Any, lane: Any, number: Any, cause: object, for_anyone: bool = False) -> None:
    """Also lets go of what was kept only for the work that has now finished."""
    claim: Claim = new_claim((), ())
    try:
        claim.acquire(engine)
        lane.wait(number, cause, for_anyone=for_anyone)
        if overdue:
            raise_overdue()
        lane.stream.gpu.destroy_retired_graphs()
    finally:
        claim.end()
    engine.imports.release_finished()
