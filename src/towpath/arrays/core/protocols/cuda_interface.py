"""Exports and imports arrays by the CUDA Array Interface."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from towpath.backends.contract import LEGACY_STREAM
from towpath.runtime.core.views import View
from towpath.runtime.devices.streams import checked_handle
from towpath.runtime.interop import sharing
from towpath.runtime.interop.sharing import ForeignMemory

from .description import checked_memory, confirm_on_gpu, has_no_address, name_of, place_of_empty
from .holder import interface_of


def export(view: View) -> dict[str, Any]:
    if not view.engine.target.is_gpu:
        raise AttributeError("An array on the CPU has no __cuda_array_interface__.")
    if reason := has_no_address(view):
        raise AttributeError(reason)
    interface = interface_of(view)
    if not view.size:
        interface["data"] = (0, not view.writable)
    if view.contiguous:
        interface["strides"] = None
    # The consumer never says when it has finished, so the buffer stays shared for as long as it lives.
    return {**interface, "stream": sharing.export(view, view.buffer, LEGACY_STREAM, consumer_waits=True)}


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, values))


def describe(array: Any, interface: dict[str, Any]) -> tuple[ForeignMemory, int | None]:
    """The memory, and the stream that its producer is using."""
    try:
        address, read_only = interface["data"]
        shape, dtype, strides = _integers(interface["shape"]), np.dtype(interface["typestr"]), interface.get("strides")
        address, strides = operator.index(address), None if strides is None else _integers(strides)
        if interface.get("version") not in range(4) or len(shape if strides is None else strides) != len(shape):
            raise ValueError("its version is not 0 to 3, or its strides do not match its shape")
    except (KeyError, TypeError, ValueError) as error:
        raise BufferError(f"The __cuda_array_interface__ of this {name_of(array)} is malformed: {error!r}.") from None
    if interface.get("mask") is not None:
        raise BufferError(f"This {name_of(array)} has a mask, which Towpath arrays lack. Fill it in first.")
    stream = None if interface.get("stream") is None else checked_handle(interface["stream"])
    device = confirm_on_gpu(array, address) if all(shape) else place_of_empty(None)
    return checked_memory(array, array, address, dtype, shape, strides, not read_only, device), stream
