"""A real driver's call is C, in which Python neither collects garbage nor raises Ctrl-C. This gives ours the same."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at ten times the cost
import gc
import os
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_put_aside: list[tuple[object, bool]] = []  # by each call in hand: a handler, and whether the collector was on


def undisturbed(function: Callable[..., Result], *args: object) -> Result:
    """One thread at a time may call this."""
    handler, collects = _signal.getsignal(_signal.SIGINT), gc.isenabled()
    defers = callable(handler) and threading.get_ident() == threading.main_thread().ident
    caught: list[tuple[object, ...]] = []
    depth = len(_put_aside)
    try:
        _put_aside.append((handler if defers else None, collects))
        if defers:
            _signal.signal(_signal.SIGINT, lambda *details: caught.append(details))
        gc.disable()
        return function(*args)
    finally:
        if collects:
            gc.enable()
        try:
            if defers:
                _signal.signal(_signal.SIGINT, handler)
        finally:
            del _put_aside[depth:]
        if caught:
            handler(*caught.pop())


def _restore_after_fork() -> None:
    """Another thread's call never ends in the child."""
    while _put_aside:
        handler, collects = _put_aside.pop()
        if collects:
            gc.enable()
        if handler:
            _signal.signal(_signal.SIGINT, handler)


os.register_at_fork(after_in_child=_restore_after_fork)
