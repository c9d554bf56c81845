"""Exports and imports PyOpenCL's arrays. They follow no protocol, as OpenCL's memory has no addresses."""

from __future__ import annotations

import sys
from typing import Any

from towpath.backends.contract import LEGACY_STREAM, ArrayLayout
from towpath.errors import DeviceError
from towpath.runtime.core import neighbours
from towpath.runtime.core.devices import Device
from towpath.runtime.core.views import View
from towpath.runtime.interop import sharing
from towpath.runtime.interop.sharing import ForeignMemory
from towpath.runtime.submission.queues import current_queue, refuse_in_recording

from .description import checked_memory
from .holder import Holder


def export(view: View) -> Any:
    """An array on the view's memory. Its queue is that of the block which lends the view, or else the current one."""
    refuse_in_recording("Exporting an array")
    gpu, driver, stream = sharing.lend_to_pyopencl(current_queue(view.engine))
    holder = Holder(view)
    ready_on = sharing.export(view, holder, LEGACY_STREAM, consumer_waits=True)
    layout = ArrayLayout(view.address, view.dtype, view.shape, view.byte_strides)
    if ready_on is not None and ready_on != LEGACY_STREAM:
        stream = ready_on
    return gpu.call(driver.export_array, layout, stream, holder)


def describe(array: Any) -> tuple[ForeignMemory, int]:
    """The memory, and the stream that its producer is using."""
    kind, driver = neighbours.pyopencl_driver()
    if obstacle := driver.obstacle(array):
        raise DeviceError(f"This pyopencl.Array cannot be shared: {obstacle}\nOr copy it with tp.asarray.")
    found = driver.import_array(array)
    address, dtype, shape, strides = found.layout
    device = Device(kind, found.ordinal)
    return checked_memory(array, found.owner, address, dtype, shape, strides, found.writable, device), found.stream


def copy_if_unshareable(array: Any) -> Any:
    """The array itself, or a copy on the host that PyOpenCL makes once the array's events have ended."""
    if not neighbours.pyopencl_driver()[1].obstacle(array):
        return array
    return array.get(array.queue or sys.modules["pyopencl"].CommandQueue(array.context))
