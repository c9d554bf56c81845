"""Pickles of arrays.

A pickle is stored data, which every later release must open. So it names only `towpath._restore_array_v1`, whose name
and arguments never change: another format would get another function beside it.
"""

from __future__ import annotations

import sys
import warnings
from contextvars import ContextVar
from typing import Any

import numpy as np

from towpath.errors import DeviceError
from towpath.runtime.core.devices import CPU, Device
from towpath.runtime.devices.lifecycle import open_default_engine, open_engines
from towpath.runtime.submission.queues import current_engine
from towpath.runtime.submission.transfers import Host

from .array import Array
from .creation import asarray

for_another_rank: ContextVar[bool] = ContextVar("towpath_pickling_for_another_rank", default=False)


def reduced(x: Array) -> tuple[Any, ...]:
    """`Array.__reduce__`. In an MPI message, an array from a GPU or the default device arrives on the receiver's."""
    values = x.__array__()[()] if x._is_scalar else x.__array__()
    if for_another_rank.get() and (x._engine.target.is_gpu or x._engine is open_default_engine()):
        return _restore_here, (values, None)  # A `cpu` array of a rank that has a GPU is on the host by choice.
    return _restore_array_v1, (values, str(x.device))


def _restore_here(values: Host | np.generic, device: Device | None) -> Array:
    """Builds the array on `device`, or on the current one. Only MPI messages name this function, never stored data."""
    array = asarray(values, device=device)
    array._is_scalar = isinstance(values, np.generic)
    return array


def _is_another_ranks_gpu(device: str) -> bool:
    """Whether, in an MPI job, this is a GPU that this rank has not used. mpi4py's own messages name the sender's."""
    library = sys.modules.get("mpi4py.MPI")
    if device == str(CPU) or not library or not library.Is_initialized() or library.Is_finalized():
        return False
    return library.COMM_WORLD.size > 1 and all(str(engine.device) != device for engine in open_engines())


def _restore_array_v1(values: Host | np.generic, device: str) -> Array:
    if _is_another_ranks_gpu(device):
        return _restore_here(values, None)
    try:
        engine = current_engine(device)
    except DeviceError as error:
        engine = current_engine(None)
        warnings.warn(f"An array pickled on {device} is loaded on {engine.device}. {error}", RuntimeWarning, 2)
    return _restore_here(values, engine.device)


_restore_array_v1.__module__ = "towpath"
