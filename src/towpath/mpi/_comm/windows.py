"""MPI's windows, for the host memory that Towpath does not order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from towpath.arrays.core.array import Array
from towpath.mpi._core.library import MPI

from .files import keeping_messages_moving

_CREATING = "Create", "Allocate", "Allocate_shared", "Create_dynamic"
_WAITING = (
    "Fence",
    "Start",
    "Complete",
    "Wait",
    "Lock",
    "Unlock",
    "Lock_all",
    "Unlock_all",
    "Flush",
    "Flush_all",
    "Free",
)
_WITH_BUFFERS = (
    *("Attach", "Put", "Get", "Accumulate", "Get_accumulate", "Fetch_and_op", "Compare_and_swap"),
    *("Rput", "Rget", "Raccumulate", "Rget_accumulate"),
)


class Win(MPI.Win):
    """mpi4py's `Win`. It refuses the arrays of Towpath and of devices, as nothing could order other ranks' accesses."""


def _on_host_only(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        for given in (*args, *options.values()):
            array = given[0] if type(given) in (list, tuple) and given else given
            if isinstance(array, Array) or hasattr(array, "__cuda_array_interface__"):
                raise TypeError(
                    f"Win.{method.__name__} takes NumPy's arrays, not those of Towpath or of a device, whose work it "
                    "would not wait for.\nPass tp.to_numpy(array), or use messages."
                )
        return method(*args, **options)

    return call


for _name in _CREATING:
    setattr(Win, _name, staticmethod(_on_host_only(keeping_messages_moving(getattr(super(Win, Win), _name)))))
for _name in _WAITING:
    setattr(Win, _name, keeping_messages_moving(getattr(MPI.Win, _name)))
for _name in _WITH_BUFFERS:
    setattr(Win, _name, _on_host_only(getattr(MPI.Win, _name)))
