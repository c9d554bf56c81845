"""What all threads share, under one lock."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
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
acquire_lock, release_lock = lock.acquire, lock.release  # for launches, as `with lock` costs twice as much
held_here: Callable[[], bool] = lock._is_owned  # type: ignore[attr-defined]
claims: dict[Claim, None] = {}  # added to under the lock, but removed from without it
sleepers: deque[threading.Lock] = deque()  # each is released when a claim next ends
last_lane: Lane | None = None


def refuse_reentry() -> None:
    if held_here():
        raise RuntimeError(REENTERED)


def without_lock(function: Callable[[], object]) -> None:
    """Lets go of the lock for one call. The caller holds it once, unless it has interrupted another holder."""
    try:
        release_lock()
        refuse_reentry()
        function()
    finally:
        try:
            acquire_lock()
        except BaseException:
            if not held_here():  # Ctrl-C cut the wait short, which it cannot do to this one.
                lock._acquire_restore((1, threading.get_ident()))  # type: ignore[attr-defined]
            raise


def forget_last_lane() -> None:
    """The next submission then checks that its engine is open."""
    global last_lane
    if last_lane:
        last_lane.is_ready, last_lane = False, None


def reset_after_fork() -> None:
    """The other threads are gone, and so are their locks and claims."""
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    sleepers.clear()
    forget_last_lane()
    for claim in [each for each in claims if each.thread != threading.get_ident()]:
        del claims[claim]
