"""What all threads share, under one lock."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .claims import Claim
    from .lanes import Lane

# Held while an operation is stamped and handed to its GPU. Never held while compiling, waiting or running
# user code. It is reentrant because a finaliser or a signal handler can run anywhere.
lock = threading.RLock()
acquire_lock, release_lock = lock.acquire, lock.release  # for launches, as `with lock` costs twice as much
held_here: Callable[[], bool] = lock._is_owned  # type: ignore[attr-defined]
released = threading.Condition(lock)  # notified when a claim ends
waiting_for_release = 0
claims: dict[Claim, None] = {}  # added to under the lock, but removed from without it
last_lane: Lane | None = None


def reset_after_fork() -> None:
    """The other threads are gone, and so are their locks and claims."""
    global released, waiting_for_release, last_lane
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    released, waiting_for_release, last_lane = threading.Condition(lock), 0, None
    for claim in [each for each in claims if each.thread != threading.get_ident()]:
        del claims[claim]
