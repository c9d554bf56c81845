"""What all threads share, under one lock."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from towpath.support.locks import new_lock

if TYPE_CHECKING:
    from .claims import Claim
    from .lanes import Lane

REENTERED = (
    "Towpath was called in the middle of one of its own operations, from a signal handler, a finaliser or a "
    "debugger.\nSet a flag there, and use the arrays from the main program."
)

# Held while an operation is stamped and handed to its GPU. Never held while compiling, waiting or running
# user code. It is reentrant because a finaliser or a signal handler can run anywhere.
lock = new_lock()
held_here = lock.held_here
claims: dict[Claim, None] = {}  # added to under the lock, but removed from without it
sleepers: list[threading.Lock] = []  # each is released when a claim next ends
last_lane: Lane | None = None


def refuse_reentry() -> None:
    if held_here():
        raise RuntimeError(REENTERED)


def forget_last_lane() -> None:
    """The next submission then checks that its engine is open."""
    global last_lane
    if last_lane:
        last_lane.is_ready, last_lane = False, None


def reset_after_fork() -> None:
    """The other threads are gone, and so are their locks and claims."""
    lock.reset_after_fork()
    sleepers.clear()
    forget_last_lane()
    for claim in [claim for claim in claims if claim.thread != threading.get_ident()]:
        del claims[claim]
