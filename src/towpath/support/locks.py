"""Reentrant locks that Ctrl-C cannot leave held."""

from __future__ import annotations

import _thread
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any


class _GuardedLock(_thread.RLock):  # type: ignore[misc]
    """From 3.14, Python looks for Ctrl-C between an `__enter__` in C and its block, and then skips `__exit__`."""

    def __enter__(self) -> None:  # type: ignore[override]
        depth = self._recursion_count()  # type: ignore[attr-defined]
        try:
            self.acquire()
        except BaseException:
            if self._recursion_count() > depth:  # type: ignore[attr-defined]
                self.release()
            raise


new_lock: Callable[[], _thread.RLock] = _GuardedLock if sys.version_info >= (3, 14) else _thread.RLock
_freed_by_fork: weakref.WeakSet[Any] = weakref.WeakSet()


def library_lock() -> _thread.RLock:
    """One that a forked child finds free, although the thread that held it is gone. The runtime resets its own."""
    _freed_by_fork.add(lock := new_lock())
    return lock


def _free_others_locks() -> None:
    for lock in _freed_by_fork:
        if not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_others_locks)
