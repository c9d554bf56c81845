"""Whatever the host carries out claims its operands, so that it can run outside the lock."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from towpath.errors import DeviceError

from . import ordering, state
from .state import claims, lock
from .views import View

if TYPE_CHECKING:
    from .engines import Engine


class Claim:
    """Call `release` whether or not `acquire` succeeded."""

    __slots__ = ("lender", "reads", "writes")

    def __init__(self, reads: Sequence[View], writes: Sequence[View], lender: int | None = None) -> None:
        self.reads, self.writes = reads, writes
        self.lender = lender  # the thread, if user code runs while the claim is held

    def acquire(self, engine: Engine) -> None:
        """Returns when everything that must come first has finished."""
        with lock:
            if claims:
                wait_for_claims(self.reads, self.writes)
            if engine.closed:
                raise DeviceError(engine.closed)
            claims[self] = None
            if not (engine.gpu or engine.has_pinned):  # Only a GPU's work leaves stamps.
                return
            needed = ordering.needed_by_host(self.reads, self.writes)
        for lane, (number, view) in needed.items():
            lane.wait(number, view)

    def release(self) -> None:
        with lock:
            claims.pop(self, None)
            if state.waiting_for_release:
                state.released.notify_all()

    def conflicts(self, reads: Sequence[View], writes: Sequence[View]) -> bool:
        return any(mine.overlaps(other) for mine in self.writes for other in (*reads, *writes)) or any(
            mine.overlaps(other) for mine in self.reads for other in writes
        )


def lending_here() -> bool:
    thread = threading.get_ident()
    return any(claim.lender == thread for claim in claims)


def wait_for_claims(reads: Sequence[View], writes: Sequence[View]) -> None:
    """Under the lock, which is let go while waiting."""
    while True:
        if lending_here():
            # Two threads that each lend something and wait for the other's would never finish.
            lent = {view.block for claim in claims if claim.lender for view in claim.writes}
            if view := next((each for each in (*reads, *writes) if each.block in lent), None):
                raise RuntimeError(
                    f"An operation inside a host_view block uses memory that is lent out ({view}).\n"
                    "Work on the NumPy array that the block gave you, or move the operation after the block."
                )
        if not any(claim.conflicts(reads, writes) for claim in claims):
            return
        wait_for_a_release()


def wait_for_a_release() -> None:
    state.waiting_for_release += 1
    try:
        state.released.wait()
    finally:
        state.waiting_for_release -= 1
