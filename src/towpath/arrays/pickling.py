"""Pickles of arrays.

A pickle is stored data, which every later release must open. So it names only `towpath._restore_array_v1`, whose name
and arguments never change: another format would get another function beside it.
"""

from __future__ import annotations

import warnings
from typing import Any

from towpath.errors import DeviceError
from towpath.runtime.queues import current_engine
from towpath.runtime.transfers import Host

from .array import Array
from .creation import asarray


def reduced(x: Array) -> tuple[Any, ...]:
    return _restore_array_v1, (x.__array__(), str(x.device))


def _restore_array_v1(values: Host, device: str) -> Array:
    try:
        engine = current_engine(device)
    except DeviceError as error:
        engine = current_engine(None)
        warnings.warn(f"An array pickled on {device} is loaded on {engine.device}. {error}", RuntimeWarning, 2)
    return asarray(values, device=engine.device)


_restore_array_v1.__module__ = "towpath"
