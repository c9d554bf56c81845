"""The driver's devices, contexts and memory. OpenCL has no current context, so each thread's is kept here."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from towpath.backends.contract import Args, DeviceInfo, Driver, Result
from towpath.errors import DeviceError
from towpath.support.locks import new_lock

from . import devices
from .library import call, create, finish, translated, wait
from .memory import Buffers

_ALLOCATED_TOGETHER = 256  # bytes, so that the word which holds an array's last byte is all there


class OpenContext:
    """A device that is in use."""

    def __init__(self, device: Any) -> None:
        self.device, self.context = device, cl.Context([device])
        self.holders = 0
        self.sizes: dict[int, int] = {}  # of our buffers, by address
        self.used = 0  # bytes: those, and the pinned memory that takes as much on the device
        self.probes: dict[int, Any] = {}  # by stream: the marker of a `stream_done` that found it busy
        self.default_queue = self.new_queue()
        self.upkeep_queue = self.new_queue()  # which waits for no kernel
        self.queues = {self.default_queue.int_ptr: self.default_queue}

    def new_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)


class _Current(threading.local):
    contexts: tuple[int, ...] = ()


class ContextCalls(Driver):
    @translated
    def __init__(self) -> None:
        self.started_in = os.getpid()
        self._devices = devices.find()
        self._infos = [devices.info_of(device) for device in self._devices]
        self.contexts: dict[int, OpenContext] = {}  # by handle
        self.buffers = Buffers()
        self._by_ordinal: dict[int, OpenContext] = {}
        self._mappings: dict[int, tuple[OpenContext, Any, int]] = {}  # of pinned memory, with the bytes used
        self._current, self._retaining = _Current(), new_lock()

    def devices(self) -> Sequence[DeviceInfo]:
        return self._infos

    def describe(self) -> Iterator[str]:
        for ordinal, (device, info) in enumerate(zip(self._devices, self._infos, strict=True)):
            yield f"opencl:{ordinal}  {info.name}, {info.memory / 2**30:.0f} GiB, {device.platform.name}"
            if lacking := devices.lacking(device):
                yield f"unusable: it lacks {', '.join(lacking)}"
        yield 'used only when asked for: TOWPATH_DEVICE=opencl:N, or device="opencl:N"'

    def check_usable(self, ordinal: int) -> None:
        if lacking := devices.lacking(self._devices[ordinal]):
            raise DeviceError(
                f"opencl:{ordinal} ({self._infos[ordinal].name}) lacks {', '.join(lacking)}.\n"
                "Use a newer driver or another device. `towpath info` lists them."
            )

    @translated
    def retain(self, ordinal: int) -> int:
        with self._retaining:
            opened = self._by_ordinal.get(ordinal) or OpenContext(self._devices[ordinal])
            handle: int = opened.context.int_ptr
            self._by_ordinal[ordinal] = self.contexts[handle] = opened
            opened.holders += 1
            return handle

    def release(self, ordinal: int) -> None:
        with self._retaining:
            opened = self._by_ordinal[ordinal]
            opened.holders -= 1
            if not opened.holders:
                del self._by_ordinal[ordinal], self.contexts[opened.context.int_ptr]
                for address in opened.sizes:
                    self.buffers.remove(address)

    def has_context(self, ordinal: int) -> bool:
        return ordinal in self._by_ordinal

    def call_in(self, context: int, function: Callable[[*Args], Result], *args: *Args) -> Result:
        current = self._current
        before = current.contexts
        try:
            current.contexts = (*before, context)
            return function(*args)
        finally:
            current.contexts = before

    def push_context(self, context: int) -> None:
        self._current.contexts += (context,)

    def pop_context(self) -> None:
        self._current.contexts = self._current.contexts[:-1]

    def current_context(self) -> int:
        return contexts[-1] if (contexts := self._current.contexts) else 0

    @property
    def opened(self) -> OpenContext:
        """The current context."""
        if (opened := self.contexts.get(self.current_context())) is None:
            raise DeviceError("No OpenCL context is current: its device has been closed.")
        return opened

    def free_memory(self) -> int:
        """OpenCL does not tell what other programs have taken."""
        opened = self.opened
        return max(0, int(opened.device.global_mem_size) - opened.used)

    @translated
    def allocate(self, size: int) -> int:
        opened, size = self.opened, -(-size // _ALLOCATED_TOGETHER) * _ALLOCATED_TOGETHER
        if size > self.free_memory():
            raise MemoryError("clCreateBuffer: out of memory")
        buffer = cl.Buffer(opened.context, cl.mem_flags.READ_WRITE, size)
        if not opened.device.type & cl.device_type.CPU:
            # A GPU's driver finds the memory at its first use, and a launch could not make room and try again.
            wait(cl.enqueue_fill_buffer(opened.upkeep_queue, buffer, np.uint32(0), 0, 4))
        address = self.buffers.add(buffer)
        opened.sizes[address] = size
        opened.used += size
        return address

    def free(self, address: int) -> None:
        opened = self.opened
        size = opened.sizes.pop(address)
        opened.used -= size
        self.buffers.remove(address)

    @translated
    def register(self, address: int, size: int) -> int:
        """A GPU's driver pins the memory behind a mapped buffer, and then copies it while the host goes on.

        Memory that is too large for that is left as it is, which only makes its copies slower.
        """
        opened, device = self.opened, self.opened.device
        is_mirrored = device.vendor_id == devices.NVIDIA
        largest = min(device.max_mem_alloc_size, self.free_memory() // 4) if is_mirrored else device.max_mem_alloc_size
        if not device.type & cl.device_type.CPU and size <= largest:
            memory = (ctypes.c_char * size).from_address(address)
            buffer = cl.Buffer(opened.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
            region = cl.map_flags.READ, 0, size  # which is then mapped at `address` itself
            create("clEnqueueMapBuffer", opened.upkeep_queue.int_ptr, buffer.int_ptr, True, *region, 0, 0, 0)
            self._mappings[address] = opened, buffer, size * is_mirrored
            opened.used += size * is_mirrored
        return address

    def unregister(self, address: int) -> None:
        if address in self._mappings:
            opened, buffer, used = self._mappings.pop(address)
            opened.used -= used
            call("clEnqueueUnmapMemObject", opened.upkeep_queue.int_ptr, buffer.int_ptr, address, 0, 0, 0)
            finish(opened.upkeep_queue)
