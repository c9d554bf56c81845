"""Locks for the libraries, which a forked child finds free although the thread that held them is gone."""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import AbstractContextManager
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> AbstractContextManager[object]:
    _locks.add(lock := threading.RLock())
    return lock


def _free_others_locks() -> None:
    for lock in _locks:
        if not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_others_locks)
