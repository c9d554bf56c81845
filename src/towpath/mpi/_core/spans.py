"""Shows MPI calls in a profile.

The quickest calls start with `if events.tracer and is_outermost(): return timed(...)`, which calls them again
inside a span. The decorator `profiled` is shorter, but would slow every small message when no profile runs.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from towpath.runtime.core import events

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_NON_BLOCKING = (
    "I",
    "Test",
    "Start",
    "iprobe",
    "improbe",
    "isend",
    "irecv",
    "issend",
    "ibsend",
)  # how mpi4py's names for such calls begin


class _Thread(threading.local):
    in_span = False


_thread = _Thread()


def is_outermost() -> bool:
    """Whether this thread is outside any timed MPI call. Calls are built from others, which a profile leaves out."""
    return not _thread.in_span


def timed(name: str, call: Callable[..., Result], /, *args: Any, **options: Any) -> Result:
    with events.span("mpi", f"MPI {name}", waits=not name.startswith(_NON_BLOCKING)):
        try:
            _thread.in_span = True
            return call(*args, **options)
        finally:
            _thread.in_span = False


def profiled(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(call)
    def method(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        if events.tracer and is_outermost():
            return timed(call.__name__, call, *args, **options)
        return call(*args, **options)

    return method
