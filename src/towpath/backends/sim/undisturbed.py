"""A real driver's call is C, in which Python neither collects garbage nor raises Ctrl-C. This gives ours the same."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at ten times the cost
import gc
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def undisturbed(function: Callable[[], Result]) -> Result:
    """One thread at a time may call this."""
    handler, collects = _signal.getsignal(_signal.SIGINT), gc.isenabled()
    defers = callable(handler) and threading.get_ident() == threading.main_thread().ident
    caught: list[tuple[object, ...]] = []
    try:
        if defers:
            _signal.signal(_signal.SIGINT, lambda *details: caught.append(details))
        gc.disable()
        return function()
    finally:
        if collects:
            gc.enable()
        if defers:
            _signal.signal(_signal.SIGINT, handler)
        if caught:
            handler(*caught.pop())
