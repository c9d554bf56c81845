"""Keeps a GPU's context current in MPI calls while a `direct` message may be in flight.

Any MPI call can move any message, and UCX before 1.19 then uses the calling thread's context. Other CUDA-aware
libraries would create one on GPU 0.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from towpath.backends.gpu.device import Gpu
from towpath.runtime.devices.engines import Engine


class _Need(NamedTuple):
    engine: Engine
    outlasts_finalize: bool


needs: dict[weakref.ref[Any], _Need] = {}


class Binding:
    """While this lives, MPI is called in the GPU's context. One that `outlasts_finalize` goes with an `ipc.Hold`."""

    def __init__(self, engine: Engine, outlasts_finalize: bool) -> None:
        needs[weakref.ref(self, needs.pop)] = _Need(engine, outlasts_finalize)


def needed_gpu() -> Gpu | None:
    """That of the latest message. The libraries that need a context serve one GPU in a process."""
    for engine, outlasts_finalize in reversed(list(needs.values())):
        if outlasts_finalize or not engine.closed:
            return engine.gpu
    return None


def in_context(function: Callable[..., Any], *args: Any) -> Any:
    """Every MPI call that can move a message is made through this."""
    if needs and (gpu := needed_gpu()):
        return gpu.call(function, *args)
    return function(*args)
