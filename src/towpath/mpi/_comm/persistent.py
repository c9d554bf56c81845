"""The communicator's `_init` methods. Each gives a request that repeats the non-blocking call of that name."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from towpath.mpi._core.library import MPI
from towpath.mpi._data import datatypes
from towpath.mpi._messages.composites import Prequest

from .wrapper import Wrapper

_MESSAGES = "Send", "Ssend", "Bsend", "Rsend", "Recv"
_PARTITIONED = "Psend_init", "Precv_init"
_turns = itertools.count(1)


class Persistent(Wrapper):
    pass


def _method(name: str) -> Callable[..., Prequest]:
    call = name.removesuffix("_init")
    is_collective = call not in _MESSAGES

    def method(self: Persistent, *args: Any, **options: Any) -> Prequest:
        start = getattr(self, f"I{call.lower()}")
        signature = inspect.signature(start)
        if is_collective:  # Their last argument is `info`, which holds only hints.
            args = args[: len(signature.parameters)]
            options.pop("info", None)
        given = signature.bind(*args, **options).arguments
        arguments = {key: datatypes.decoded(value, name) for key, value in given.items()}
        return Prequest(functools.partial(start, **arguments), next(_turns) if is_collective else 0)

    method.__name__ = name
    return method


for _name in dir(MPI.Cartcomm):
    if _name.endswith("_init") and _name not in _PARTITIONED:
        setattr(Persistent, _name, _method(_name))
