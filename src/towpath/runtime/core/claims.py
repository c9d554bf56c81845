"""Whatever the host carries out claims its operands, so that it can run outside the lock."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from threading import Lock, get_ident
from typing import TYPE_CHECKING, Any, TypeVar

from towpath.errors import DeviceError

from . import events, ordering, unreplayed
from .deferred import pending, submit_readers
from .fault_delivery import overdue, raise_overdue
from .state import REENTERED, acquire_lock, claims, held_here, release_lock, sleepers, without_lock
from .unreplayed import marks as unreplayed_marks
from .views import View

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine

    from .lanes import Lane

Result = TypeVar("Result")


_RECHECK_SECONDS = 0.1  # Ctrl-C can come between the end of a claim and its announcement.


class Claim:
    """Call `release` whether or not `acquire` succeeded."""

    __slots__ = ("lane", "lent", "reads", "thread", "writes")

    def __init__(
        self, reads: Sequence[View], writes: Sequence[View], lent: bool = False, lane: Lane | None = None
    ) -> None:
        self.reads, self.writes = reads, writes
        self.lane = lane  # on which the holder queues its work, or None if the host does the work
        self.lent = lent  # whether user code runs while the claim is held
        self.thread = get_ident()

    def acquire(self, engine: Engine) -> None:
        """Waits for conflicting claims and, unless the claim has a lane, for the GPUs' work on the operands."""
        if held_here():
            raise RuntimeError(REENTERED)
        if unreplayed_marks:
            unreplayed.refuse((*self.reads, *self.writes))
        try:
            acquire_lock()
            if claims or pending:
                # On an adopted stream, its owner's work may follow and write what is only read here.
                writes_all = self.lane and self.lane.adopted and not self.lent
                wait_for_conflicts(self.reads, (*self.reads, *self.writes) if writes_all else self.writes, self.lent)
            if engine.closed:
                raise DeviceError(engine.closed)
            claims[self] = None
            if self.lane or not (engine.target.is_gpu or engine.has_pinned):  # Only a GPU's work leaves stamps.
                return
            needed = ordering.needed_by_host(self.reads, self.writes)
        finally:
            try:  # noqa: SIM105
                release_lock()
            except RuntimeError:
                pass  # Ctrl-C came before the lock did.
        for lane, (number, view) in needed.items():
            lane.wait(number, view)
        if overdue and (self.reads or self.writes):
            raise_overdue()

    def release(self) -> None:
        claims.pop(self, None)
        if sleepers:
            with contextlib.suppress(IndexError):
                while True:
                    sleepers.pop().release()

    def conflicts(self, reads: Sequence[View], writes: Sequence[View]) -> bool:
        return any(mine.overlaps(other) for mine in self.writes for other in (*reads, *writes)) or any(
            mine.overlaps(other) for mine in self.reads for other in writes
        )


def claimed_call(claim: Claim, engine: Engine, function: Callable[[Any], Result], argument: Any) -> Result:
    try:
        claim.acquire(engine)
        return function(argument)
    finally:
        # Python looks for Ctrl-C on entering a function, so the claim must be gone before one is called.
        claims.pop(claim, None)
        if sleepers:
            claim.release()


def while_open(engine: Engine, function: Callable[[], Result]) -> Result:
    """Calls the driver outside the lock, with `finalize` held off."""
    return claimed_call(Claim((), ()), engine, lambda _: function(), None)


def held_by_this_thread() -> list[Claim]:
    return [claim for claim in list(claims) if claim.thread == get_ident()]


def wait_for_conflicts(reads: Sequence[View], writes: Sequence[View], lent: bool = False) -> None:
    """Returns once no claim conflicts, and no deferred work has yet to read what is written or lent.

    Under the lock, which is let go meanwhile.
    """
    while True:
        if claims:
            _wait_for_claims(reads, writes)
        if not (pending and submit_readers((*reads, *writes) if lent else writes, whole_blocks=lent, locked=True)):
            return


def _wait_for_claims(reads: Sequence[View], writes: Sequence[View]) -> None:
    """Under the lock, which is let go while waiting."""
    own = held_by_this_thread()

    def is_free() -> bool:
        if any(claim.lent for claim in own):
            _refuse_lent_memory((*reads, *writes))
        if any(claim.conflicts(reads, writes) for claim in own):
            raise RuntimeError(REENTERED)
        return not any(claim.conflicts(reads, writes) for claim in list(claims))

    wait_until(is_free)


def _refuse_lent_memory(views: Sequence[View]) -> None:
    """Two threads that each lend something and wait for the other's would never finish."""
    lent = [view for claim in list(claims) if claim.lent for view in (*claim.reads, *claim.writes)]
    for view in views:
        if any(view.buffer.number == other.buffer.number or view.overlaps(other) for other in lent):
            raise RuntimeError(
                f"An operation inside a foreign or host_view block uses memory that is lent out ({view}).\n"
                "Leave that memory to the other library there, or move the operation after the block."
            )


def wait_until(condition: Callable[[], bool]) -> None:
    """Under the lock. The condition is tested again whenever a claim ends."""
    while not condition():
        sleeper = Lock()
        sleeper.acquire()
        sleepers.append(sleeper)
        if not condition():  # A claim may have ended just before that.
            with events.span("wait", "another thread"):
                without_lock(functools.partial(sleeper.acquire, timeout=_RECHECK_SECONDS))


def wait_for_lane(engine: Engine, lane: Lane, number: int, cause: object, for_anyone: bool = False) -> None:
    """Also lets go of what was kept only for the work that has now finished."""

    def wait_and_tidy() -> None:
        lane.wait(number, cause, for_anyone=for_anyone)
        if overdue:
            raise_overdue()
        lane.stream.gpu.destroy_retired_graphs()

    while_open(engine, wait_and_tidy)
    engine.imports.release_finished()
