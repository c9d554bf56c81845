"""The driver's buffers and queues as PyOpenCL's objects, and PyOpenCL's as addresses and streams."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from towpath.backends.contract import (
    LEGACY_STREAM,
    ArrayLayout,
    ImportedArray,
    Pointer,
    PointerQueries,
    PyOpenClObjects,
)
from towpath.errors import DeviceError
from towpath.support.locks import new_lock

from .library import flush, translated
from .memory import Buffers
from .queues import QueueCalls


class _Lease:
    """Another library's buffer has an address for as long as this lives."""

    def __init__(self, buffers: Buffers, buffer: cl.Buffer) -> None:
        self.address = buffers.add(buffer, is_own=False)
        weakref.finalize(self, buffers.remove, self.address).atexit = False


class OpenClDriver(QueueCalls, PyOpenClObjects, PointerQueries):
    def __init__(self) -> None:
        super().__init__()
        self._leases: weakref.WeakValueDictionary[int, _Lease] = weakref.WeakValueDictionary()  # by cl_mem
        self._leasing = new_lock()

    def export_queue(self, stream: int) -> cl.CommandQueue:
        # A wrapper of its own, as `with queue:` makes one unusable.
        return cl.CommandQueue.from_int_ptr(self.queue_of(stream).int_ptr)

    def export_array(self, layout: ArrayLayout, stream: int, holder: object) -> Any:
        from pyopencl.array import Array

        data, offset = None, 0
        if all(layout.shape):
            buffer, offset = self.buffers.locate(layout.address)
            data = cl.Buffer.from_int_ptr(buffer.int_ptr)  # The array's views all refer to this wrapper.
            data.towpath_holder = holder
        queue = self.export_queue(stream)
        return Array(queue, layout.shape, layout.dtype, data=data, offset=offset, strides=layout.byte_strides)

    def obstacle(self, queue_or_array: Any) -> str | None:
        is_queue = isinstance(queue_or_array, cl.CommandQueue)
        queue, data = (queue_or_array, None) if is_queue else (queue_or_array.queue, queue_or_array.base_data)
        if self._ordinal_of(queue_or_array.context) is None:
            return 'it is in another context.\nCreate it in tp.to_pyopencl(tp.Queue("opencl")).context.'
        if queue and queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            return "the queue runs its work out of order.\nUse an in-order queue, which is the default."
        if not isinstance(data, cl.MemoryObjectHolder | None):
            return "it is in shared virtual memory.\nAllocate it as a buffer, which is the default."
        return None

    def _ordinal_of(self, context: cl.Context) -> int | None:
        return next((ordinal for ordinal, opened in self._by_ordinal.copy().items() if opened.context == context), None)

    def import_queue(self, queue: cl.CommandQueue) -> tuple[int, int]:
        ordinal, opened = self._ordinal_of(queue.context), self.contexts[queue.context.int_ptr]
        assert ordinal is not None
        if queue == opened.default_queue:
            return ordinal, LEGACY_STREAM
        return ordinal, self.call_in(
            opened.context.int_ptr, self.adopt_queue, cl.CommandQueue.from_int_ptr(queue.int_ptr)
        )

    @translated
    def import_array(self, array: Any) -> ImportedArray:
        queue = array.queue or self.contexts[array.context.int_ptr].default_queue
        ordinal, stream = self.import_queue(queue)
        _order_after(queue, array.events)
        address, lease, writable = 0, None, True
        if array.size:
            buffer, offset = cl.Buffer.from_int_ptr(array.base_data.int_ptr), array.offset
            writable = not buffer.flags & cl.mem_flags.READ_ONLY
            if (parent := buffer.associated_memobject) is not None:  # Sub-buffers may overlap.
                buffer, offset = parent, offset + buffer.offset
            start, lease = self._address_of(buffer)
            address = start + offset
        layout = ArrayLayout(address, array.dtype, array.shape, array.strides)
        return ImportedArray(ordinal, layout, writable, stream, owner=(array, lease))

    def _address_of(self, buffer: cl.Buffer) -> tuple[int, _Lease | None]:
        """Overlap is judged by address, so a buffer never has two at once."""
        with self._leasing:
            if lease := self._leases.get(buffer.int_ptr):
                return lease.address, lease
            if address := self.buffers.own_addresses.get(buffer.int_ptr):
                return address, None
            lease = self._leases[buffer.int_ptr] = _Lease(self.buffers, buffer)
            return lease.address, lease

    def _buffer_at(self, address: int) -> tuple[cl.Buffer, int] | None:
        try:
            buffer, offset = self.buffers.locate(address)
        except DeviceError:
            return None
        return (buffer, offset) if 0 <= offset < buffer.size else None

    def describe_pointer(self, address: int) -> Pointer:
        if (found := self._buffer_at(address)) and (ordinal := self._ordinal_of(found[0].context)) is not None:
            return Pointer("device", ordinal, found[0].context.int_ptr)
        return Pointer("host")

    def allocation_at(self, address: int) -> tuple[int, int] | None:
        return (address - found[1], found[0].size) if (found := self._buffer_at(address)) else None

    def owner_of_stream(self, stream: int) -> tuple[int, int]:
        for ordinal, opened in self._by_ordinal.copy().items():
            if stream in opened.queues:
                return ordinal, opened.context.int_ptr
        raise DeviceError(
            f"{stream:#x} is not an OpenCL queue that Towpath knows.\n"
            'Give a pyopencl.CommandQueue itself, or give a CUDA stream with device="cuda".'
        )


def _order_after(queue: cl.CommandQueue, events: Sequence[cl.Event]) -> None:
    if elsewhere := [event for event in events if event.command_queue is None or event.command_queue != queue]:
        for event in elsewhere:
            if event.command_queue is not None:
                flush(event.command_queue)  # or its work might never start
        cl.enqueue_barrier(queue, wait_for=elsewhere)
