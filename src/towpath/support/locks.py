"""Reentrant locks that Ctrl-C cannot leave held."""

from __future__ import annotations

import os
import sys
import weakref

from .reentrant import Lock


class _GuardedLock(Lock):
    """From 3.14, Python looks for Ctrl-C between an `__enter__` in C and its block, and then skips `__exit__`."""

    def __enter__(self) -> None:
        depth = self.depth * self.held_here()
        try:
            self.acquire()
        except BaseException:
            if self.held_here() and self.depth > depth:
                self.release()
            raise


new_lock: type[Lock] = _GuardedLock if sys.version_info >= (3, 14) else Lock
_freed_by_fork: weakref.WeakSet[Lock] = weakref.WeakSet()


def library_lock() -> Lock:
    """A lock that a forked child finds free, although the thread that held it is gone. The runtime resets its own."""
    _freed_by_fork.add(lock := new_lock())
    return lock


def _free_others_locks() -> None:
    for lock in _freed_by_fork:
        if not lock.held_here():
            lock.reset_after_fork()


os.register_at_fork(after_in_child=_free_others_locks)
