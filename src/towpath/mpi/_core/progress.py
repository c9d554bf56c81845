"""Progress: waits that keep this rank's other messages moving.

A message that comes in chunks is announced by a header, and its sender may wait until the receiver has read that.
So nothing here blocks inside MPI while a receive still expects its first message.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from towpath.runtime.submission.queues import refuse_in_recording
from towpath.support.locks import new_lock

from .context import bindings, in_context
from .library import MPI, is_running

_BACKGROUND_PAUSE = 0.001


class PolledRequest(Protocol):
    def poll(self) -> None:
        """Called under the lock. Once its first message has come, it handles that and leaves `polled_requests`."""


class BackgroundTask(Protocol):
    """Work that nobody waits for."""

    def try_finish(self) -> bool:
        """Makes what progress it can without waiting, and returns whether it is done."""

    def finish(self) -> None:
        """Does what must be done before MPI ends."""


lock = new_lock()
polled_requests: dict[PolledRequest, None] = {}
tasks: dict[BackgroundTask, None] = {}
in_flight: weakref.WeakSet[Any] = weakref.WeakSet()  # what holds memory that MPI may be using


def advance() -> None:
    _poll_requests()
    poll_tasks()


def _poll_requests() -> None:
    refuse_in_recording("Waiting for a message")
    with lock:
        for receive in list(polled_requests):
            in_context(receive.poll)


def poll_tasks() -> None:
    if tasks:
        with lock:
            _poll_each_task()


def _poll_each_task() -> None:
    for task in list(tasks):
        if in_context(task.try_finish):
            del tasks[task]


def try_poll_tasks() -> None:
    """Polls the tasks, unless MPI has ended or another thread is polling, which may need the caller's locks."""
    if tasks and is_running() and lock.acquire_if_free():
        try:
            poll_tasks()
        finally:
            lock.release()


def finish_tasks() -> None:
    with lock:
        for task in list(tasks):
            del tasks[task]
            in_context(task.finish)
        leak_in_flight()


def leak_in_flight() -> None:
    """Leaks the memory of unfinished messages, as MPI may use it until it ends, after Python has freed all else."""
    leak([*in_flight, *polled_requests, *tasks])


def leak(kept: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))


def until(condition: Callable[[], Any]) -> None:
    while not condition():
        _poll_requests()
        if condition():
            return
        poll_tasks()
        os.sched_yield()


def wait(request: MPI.Request, status: MPI.Status | None = None) -> None:
    while polled_requests:
        if in_context(request.Test, status):
            return
        advance()
        os.sched_yield()
    in_context(request.Wait, status)


def blocking(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Makes a blocking MPI call. If receives are pending, a helper thread polls them meanwhile."""
    if not (polled_requests or tasks or bindings):
        return function(*args, **options)
    if polled_requests:
        advance()
    poll_tasks()
    call = functools.partial(function, *args, **options)
    result = in_context(_while_advancing, call) if polled_requests else in_context(call)
    try_poll_tasks()
    return result


def _while_advancing(call: Callable[[], Any]) -> Any:
    returned = threading.Event()

    def advance_meanwhile() -> None:
        while polled_requests and not returned.wait(_BACKGROUND_PAUSE):
            advance()

    thread = threading.Thread(target=advance_meanwhile, name="towpath-mpi", daemon=True)
    thread.start()
    try:
        return call()
    finally:
        returned.set()
        thread.join()
