"""Waiting, in ways that keep other messages moving.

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

from .context import in_context, needs
from .library import MPI, is_running

_BACKGROUND_PAUSE = 0.001


class Expecting(Protocol):
    def look(self) -> None:
        """Under the lock. Once its first message has come, it acts on that and leaves `expecting`."""


class Chore(Protocol):
    """Work that nobody waits for."""

    def attempt(self) -> bool:
        """Whether it is now done. Never waits."""

    def finish(self) -> None:
        """Does what must be done before MPI ends."""


lock = new_lock()
expecting: dict[Expecting, None] = {}
chores: dict[Chore, None] = {}
in_flight: weakref.WeakSet[Any] = weakref.WeakSet()  # what holds memory that MPI may be using


def advance() -> None:
    _look()
    do_chores()


def _look() -> None:
    refuse_in_recording("Waiting for a message")
    with lock:
        for receive in list(expecting):
            in_context(receive.look)


def do_chores() -> None:
    if chores:
        with lock:
            _attempt_chores()


def _attempt_chores() -> None:
    for chore in list(chores):
        if in_context(chore.attempt):
            del chores[chore]


def settle() -> None:
    """Does the chores unless another thread is at work, which may need the caller's locks, or MPI has ended."""
    if chores and is_running() and lock.acquire(blocking=False):
        try:
            do_chores()
        finally:
            lock.release()


def finish_chores() -> None:
    with lock:
        for chore in list(chores):
            del chores[chore]
            in_context(chore.finish)
        keep_memory()


def keep_memory() -> None:
    """MPI ends after Python has freed everything, and until then moves messages that nobody waited for."""
    keep_for_ever([*in_flight, *expecting, *chores])


def keep_for_ever(kept: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))


def until(condition: Callable[[], Any]) -> None:
    while not condition():
        _look()
        if condition():
            return
        do_chores()
        os.sched_yield()


def wait(request: MPI.Request, status: MPI.Status | None = None) -> None:
    while expecting:
        if in_context(request.Test, status):
            return
        advance()
        os.sched_yield()
    in_context(request.Wait, status)


def blocking(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Makes a call that cannot be polled, since other ranks would not match its non-blocking form."""
    if not (expecting or chores or needs):
        return function(*args, **options)
    if expecting:
        advance()
    do_chores()
    call = functools.partial(function, *args, **options)
    result = in_context(_while_advancing, call) if expecting else in_context(call)
    settle()
    return result


def _while_advancing(call: Callable[[], Any]) -> Any:
    returned = threading.Event()

    def advance_meanwhile() -> None:
        while expecting and not returned.wait(_BACKGROUND_PAUSE):
            advance()

    thread = threading.Thread(target=advance_meanwhile, name="towpath-mpi", daemon=True)
    thread.start()
    try:
        return call()
    finally:
        returned.set()
        thread.join()
