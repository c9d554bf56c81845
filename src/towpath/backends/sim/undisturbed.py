"""Holds off garbage collection and Ctrl-C during a simulated call, as neither can interrupt a real driver's C."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at ten times the cost
import gc
import os
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

# For each call under way: the SIGINT handler, and whether the collector was on.
_saved_states: list[tuple[object, bool]] = []


def undisturbed(function: Callable[..., Result], *args: object) -> Result:
    """Calls the function, and then delivers any Ctrl-C that came. One thread at a time may call this."""
    handler, collects = _signal.getsignal(_signal.SIGINT), gc.isenabled()
    defers = callable(handler) and threading.get_ident() == threading.main_thread().ident
    caught: list[tuple[object, ...]] = []
    depth = len(_saved_states)
    try:
        _saved_states.append((handler if defers else None, collects))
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
            del _saved_states[depth:]
        if caught:
            handler(*caught.pop())


def _restore_after_fork() -> None:
    """Restores the handler and the collector in a child, where another thread's call never ends."""
    while _saved_states:
        handler, collects = _saved_states.pop()
        if collects:
            gc.enable()
        if handler:
            _signal.signal(_signal.SIGINT, handler)


os.register_at_fork(after_in_child=_restore_after_fork)
