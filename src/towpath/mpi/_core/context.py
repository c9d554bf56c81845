"""Keeps a GPU's context current in MPI calls while a `direct` message may be in flight.

Any MPI call can move any message, and UCX before 1.19 then uses the calling thread's context. Other CUDA-aware
libraries would create one on GPU 0.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from towpath.backends.gpu.device import Gpu
from towpath.runtime.devices.engines import Engine

bindings: dict[weakref.ref[Any], tuple[Engine, bool]] = {}  # the arguments of each live ContextBinding


class ContextBinding:
    """While this lives, MPI is called in the GPU's context. `outlasts_finalize` needs an `ipc.KeepAlive` too."""

    def __init__(self, engine: Engine, outlasts_finalize: bool) -> None:
        bindings[weakref.ref(self, bindings.pop)] = engine, outlasts_finalize


def needed_gpu() -> Gpu | None:
    """The GPU of the latest direct message. MPI libraries that need a context serve one GPU in a process."""
    for engine, outlasts_finalize in reversed(list(bindings.values())):
        if outlasts_finalize or not engine.closed:
            return engine.gpu
    return None


def in_context(function: Callable[..., Any], *args: Any) -> Any:
    """Calls MPI with the needed GPU's context current. Every call that can move a message must use this."""
    if bindings and (gpu := needed_gpu()):
        return gpu.call(function, *args)
    return function(*args)
