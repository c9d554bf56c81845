"""A reentrant lock that costs a few instructions while no other thread wants it. The GIL guards its fields."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.towpath.support.capi import (
    PyErr_CheckSignals,
    PyThread_acquire_lock_timed,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
)


@cython.cclass
class Lock:
    if not cython.compiled:
        depth: int  # how often its owner holds it
        _owner: int  # 0 while it is free, or on its way to a waiting thread
        _waiters: int
        _gate: Any  # a lock of the system's, which is closed except to let one waiting thread through

    def __cinit__(self) -> None:
        self._gate = PyThread_allocate_lock()
        if not self._gate:
            raise MemoryError
        PyThread_acquire_lock_timed(self._gate, 0, False)

    def __dealloc__(self) -> None:
        if self._gate:
            PyThread_free_lock(self._gate)

    def acquire(self, interruptible: bool = True) -> None:
        thread: cython.size_t = PyThread_get_thread_ident()
        if self._owner == thread:
            self.depth += 1
            return
        if self.depth:
            self._wait(interruptible)
        self._owner, self.depth = thread, 1

    def acquire_if_free(self) -> bool:
        is_free: bool = not self.depth or self.held_here()
        if is_free:
            self.acquire()
        return is_free

    def _wait(self, interruptible: bool) -> None:
        status: cython.int
        while self.depth:
            self._waiters += 1
            with cython.nogil:
                status = PyThread_acquire_lock_timed(self._gate, -1, interruptible)
            self._waiters -= 1
            # The lock may have been passed on since a signal ended the wait.
            if status == 1 or PyThread_acquire_lock_timed(self._gate, 0, False):
                return
            PyErr_CheckSignals()

    def release(self) -> None:
        if not self.held_here():
            raise RuntimeError("This thread does not hold the lock.")
        if self.depth > 1:
            self.depth -= 1
            return
        self._owner = 0
        if self._waiters:  # It stays taken, or a busy thread could keep the others out for ever.
            PyThread_release_lock(self._gate)
        else:
            self.depth = 0

    def held_here(self) -> bool:
        return self._owner == PyThread_get_thread_ident()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, kind: object, exception: object, traceback: object) -> None:
        self.release()

    def reset_after_fork(self) -> None:
        """Frees it in the child, whoever held it."""
        self._gate = PyThread_allocate_lock()  # The old one may be in any state, and is left alone.
        PyThread_acquire_lock_timed(self._gate, 0, False)
        self._owner = self.depth = self._waiters = 0
