"""Times the calls of `towpath.mpi`. They are wrapped only during a profile, so they cost no more outside one."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .tracer import Tracer

_RETURN_AT_ONCE = ("I", "Test", "isend", "irecv", "issend", "ibsend")


class MpiCalls:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._originals: list[tuple[Any, str, Any]] = []

    def wrap(self) -> None:
        """Does nothing until the program has imported `towpath.mpi`, which starts MPI."""
        module: Any = sys.modules.get("towpath.mpi._comm")
        if self._originals or not hasattr(module, "_forward"):
            return
        for owner, prefixes in ((module.Comm, ""), (module.Request, ("Wait", "Test"))):
            for name, method in list(vars(owner).items()):
                if name[0].isupper() and name.startswith(prefixes):
                    timed = self._timed(getattr(owner, name), name)
                    self._replace(owner, name, staticmethod(timed) if isinstance(method, staticmethod) else timed)
        self._replace(module, "_forward", self._timed(module._forward, None))

    def unwrap(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())

    def _replace(self, owner: Any, name: str, wrapper: Any) -> None:
        self._originals.append((owner, name, vars(owner)[name]))
        setattr(owner, name, wrapper)

    def _timed(self, function: Callable[..., Any], name: str | None) -> Callable[..., Any]:
        """With no name, the first argument is the method of mpi4py's that is being forwarded."""
        tracer = self._tracer

        @functools.wraps(function)
        def timed(*args: Any, **options: Any) -> Any:
            if tracer.stopped or tracer.thread.mpi_call:  # Calls are made of others, and only the outermost is shown.
                return function(*args, **options)
            call = name or args[0].__name__
            with tracer.mpi_call(call, blocks=not call.startswith(_RETURN_AT_ONCE)):
                return function(*args, **options)

        return timed
