"""Launches. A stream gathers its small ones in a batch, which a driver takes much more cheaply than one by one."""

from __future__ import annotations

import atexit
import os
from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.backends.gpu.batch import (
    TP_ARGUMENT_ROOM,
    TP_ARGUMENT_WORDS,
    TP_MOST_SENT,
    TP_PAUSE_NANOSECONDS,
    TP_RING,
    tp_add,
    tp_flush,
    tp_forget_courier,
    tp_lock,
    tp_new_batch,
    tp_now,
    tp_start_courier,
    tp_stop_courier,
    tp_unlock,
    tp_waiting,
    tp_watch,
)
from cython.cimports.towpath.support.capi import PyBytes_AS_STRING, PyBytes_FromStringAndSize, free, memcpy

if not cython.compiled:
    from .senders import Sender

_LARGE = cython.declare(i64, 1 << 18)  # iterations, which take a GPU longer than the launch takes the host
_watched: set[Batch] = set()
_is_exiting = cython.declare(cython.bint, False)


@cython.cclass
class Batch:
    """Launches are added under the runtime's lock. Any thread may flush."""

    def __init__(self, sender: Sender, workspace: Any) -> None:
        self.sender, self._workspace = sender, workspace
        self.holds = 0  # While this is above 0, launches go at once, as others may be using the stream.
        self.latest = 0  # the number of the last launch that it has taken
        self._is_idle, self._is_watched, self._is_closed, self._last_launch = True, False, False, 0
        self._native = tp_new_batch(cython.address(sender.native))
        if not self._native:
            raise MemoryError("out of host memory for a queue")

    def __dealloc__(self) -> None:
        free(self._native)

    def __len__(self) -> int:
        return 0 if self._is_closed else tp_waiting(self._native)

    def flush(self) -> None:
        """Hands everything to the driver, for a caller that is about to observe the stream."""
        self._is_idle = True
        if tp_waiting(self._native) and not self._is_closed:
            self._flush(0)

    def _flush(self, kept: cython.int) -> None:
        has_sent: bool = False
        while not has_sent:  # Another thread may take the error.
            with cython.nogil:
                has_sent = tp_flush(self._native, kept)
            self._raise_any_error()

    def _raise_any_error(self) -> None:
        error = self.sender.take_error()
        if error is not None:
            raise error

    def add(self, launch: Any, is_urgent: bool) -> None:
        cython.cast(cython.pointer[cython.size_t], launch.arguments)[0] = self._workspace
        number: cython.size_t = cython.cast(cython.pointer[cython.size_t], launch.arguments)[1]
        if self._may_wait() and not is_urgent and launch.size <= TP_ARGUMENT_ROOM:
            if tp_waiting(self._native) == TP_RING:
                self._flush(TP_RING - TP_MOST_SENT)
            tp_add(self._native, launch, self._is_watched)
            self.latest = number
            return
        if tp_waiting(self._native):
            self._flush(0)
        sender = cython.address(self.sender.native)
        with cython.nogil:
            is_taken: bool = sender.send(sender, cython.address(launch), 1)
        if is_taken:
            self.latest = number
        self._raise_any_error()

    def _may_wait(self) -> bool:
        """A launch on a queue that has been idle goes at once."""
        is_idle: bool = self._is_idle
        self._is_idle = False
        if self.holds or _is_exiting:
            return False
        if not self.sender.is_timed:
            return not is_idle
        now: cython.longlong = tp_now()
        is_idle |= now - self._last_launch > TP_PAUSE_NANOSECONDS and not tp_waiting(self._native)
        self._last_launch = now
        if not (is_idle or self._is_watched):
            _watched.add(self)
            with cython.nogil:
                tp_watch(self._native, True)
            self._is_watched = True
        return not is_idle and tp_start_courier()

    def release_chains(self) -> None:
        """Comes before kernels are unloaded."""
        with cython.nogil:
            tp_lock(self._native)
        try:
            self.sender.release_chains()
        finally:
            tp_unlock(self._native)

    def close(self) -> None:
        """What it still holds is dropped, as only a failed driver leaves any."""
        self._is_closed = True
        with cython.nogil:
            tp_watch(self._native, False)
        _watched.discard(self)
        if not _watched:
            tp_stop_courier()


@cython.cclass
class KernelStarter:
    """Launches one kernel."""

    if not cython.compiled:
        _launch: Any  # all but the grid and the arguments

    def __init__(
        self,
        owner: object,
        function: Any,
        one_block_up_to: i64,
        per_block: i64,
        per_thread: i64,
        to_fill: i64,
        most: i64,
    ) -> None:
        """`owner` keeps the code loaded. The other numbers are for `blocks`."""
        self._owner, self._function, self._has_run = owner, function, False
        self._one_block_up_to, self._per_block, self._per_thread = one_block_up_to, per_block, per_thread
        self._to_fill, self._most = to_fill, most
        self._launch.function = cython.cast(cython.p_void, function)
        self._launch.kernel = cython.cast(cython.p_void, cython.cast(cython.size_t, function.native[0]))
        self._launch.node_function = cython.cast(cython.p_void, cython.cast(cython.size_t, function.native[1]))
        self._launch.threads, self._launch.scratch_bytes = function.threads, function.scratch_bytes

    def blocks(self, iterations: i64) -> int:
        """The size of the grid: one iteration per thread until the GPU is full, and beyond that several."""
        if iterations <= self._one_block_up_to:
            return 1
        blocks: i64 = (iterations - 1) // self._per_block + 1
        return min(blocks, max(self._to_fill, (blocks - 1) // self._per_thread + 1), self._most)

    def start(self, stream: Any, number: cython.size_t, payload: tuple[Any, ...]) -> None:
        self.start_in(stream.batch, number, payload)

    def start_in(self, batch: Batch, number: cython.size_t, payload: tuple[Any, ...]) -> None:
        iterations: i64 = payload[0]
        given: bytes = payload[1]
        launch = self._launch
        launch.blocks, launch.size = self.blocks(iterations), 16 + len(given)
        few = cython.declare(cython.size_t[TP_ARGUMENT_WORDS])  # type: ignore[misc]
        many: bytes | None = (
            PyBytes_FromStringAndSize(cython.NULL, launch.size) if launch.size > TP_ARGUMENT_ROOM else None
        )
        launch.arguments = cython.cast(cython.p_char, few) if many is None else PyBytes_AS_STRING(many)
        cython.cast(cython.pointer[cython.size_t], launch.arguments)[1] = number
        memcpy(launch.arguments + 16, PyBytes_AS_STRING(given), len(given))
        # If the driver refuses the kernel, its first launch is what raises.
        batch.add(cython.address(launch), iterations >= _LARGE or not self._has_run)
        self._has_run = True


def _stop_at_exit() -> None:
    global _is_exiting
    _is_exiting = True
    tp_stop_courier()


def _forget_after_fork() -> None:
    batch: Batch
    for batch in _watched:
        batch._is_closed = True
    _watched.clear()
    tp_forget_courier()


atexit.register(_stop_at_exit)
os.register_at_fork(after_in_child=_forget_after_fork)
