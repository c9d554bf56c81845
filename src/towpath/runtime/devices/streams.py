"""Other libraries' streams: their handles, and the devices that they are on."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from towpath.backends.contract import LEGACY_STREAM, PER_THREAD_STREAM, PointerQueries
from towpath.backends.registry import driver_for
from towpath.errors import DeviceError
from towpath.runtime.core import neighbours
from towpath.runtime.core.devices import CPU, Device, gpu_kind

_LOWEST_HANDLE = 4096  # Any other is an address, which the driver would follow.


def checked_handle(stream: object) -> int:
    """A handle as DLPack and the CUDA Array Interface give it, where 0 is forbidden."""
    if not isinstance(stream, numbers.Integral) or isinstance(stream, bool):
        raise TypeError(f"A stream is given by its handle, an integer, and this is a {type(stream).__name__}.")
    handle = int(stream)
    if handle in (LEGACY_STREAM, PER_THREAD_STREAM):
        # CUDA orders each thread's default stream against the legacy one, which every thread can name.
        return LEGACY_STREAM
    if not _LOWEST_HANDLE <= handle < 2**64:
        raise ValueError(f"{handle} is not a stream. Give 1 for the default stream, 2 for this thread's, or a handle.")
    return handle


def located(stream: Any, wanted: Device | None, current: Callable[[], Device]) -> tuple[int, Device]:
    """The handle and the device of any library's stream."""
    if not neighbours.is_pyopencl_queue(stream):
        handle = _handle_of(stream)
        return handle, device_of(handle, wanted, current)
    kind, driver = neighbours.pyopencl_driver()
    if obstacle := driver.obstacle(stream):
        raise DeviceError(f"from_external: this pyopencl.CommandQueue cannot be used: {obstacle}")
    ordinal, handle = driver.import_queue(stream)
    return handle, _as_wanted(Device(kind, ordinal), wanted)


def _as_wanted(found: Device, wanted: Device | None) -> Device:
    if wanted not in (None, found):
        raise DeviceError(f"The stream is on {found}, not on {wanted}. Give one of that device.")
    return found


def _handle_of(stream: Any) -> int:
    """The handle of a stream that has `__cuda_stream__`, or is an integer. Here 0 is the default stream."""
    if hasattr(stream, "__cuda_stream__"):
        version, stream = stream.__cuda_stream__()
        if version != 0:
            raise ValueError(f"__cuda_stream__ gave version {version!r}, and Towpath knows only 0.")
    return checked_handle(LEGACY_STREAM if type(stream) is int and stream == 0 else stream)


def device_of(handle: int, wanted: Device | None, current: Callable[[], Device]) -> Device:
    device = wanted or current()
    if device == CPU and (wanted or handle == LEGACY_STREAM):
        raise DeviceError("from_external: the CPU has no CUDA streams. Give the stream's GPU as device=.")
    if handle == LEGACY_STREAM:
        return device
    driver = driver_for(kind := gpu_kind(device))
    if not isinstance(driver, PointerQueries):
        raise DeviceError(f"from_external: {device} cannot use other libraries' streams. Use tp.Queue().")
    ordinal, context = driver.owner_of_stream(handle)
    found = _as_wanted(Device(kind, ordinal), wanted)
    primary = driver.has_context(ordinal) and driver.retain(ordinal)
    if primary:
        driver.release(ordinal)
    if primary != context:
        raise DeviceError(f"The stream is not in the primary context of {found}, which Towpath uses.")
    return found
