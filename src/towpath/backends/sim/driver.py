"""The simulated driver's calls, which reject whatever a real driver is allowed to."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from towpath.compiler import ir, targets, tuning

from .. import host_blas, settings
from ..blas_call import BlasCall
from ..cpu import Bytes
from ..driver import (
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    Copy,
    DeviceInfo,
    Driver,
    Function,
    KernelNode,
    Launcher,
    Payload,
    PitchedCopy,
    Pointer,
    Span,
    Target,
    failure,
)
from . import exports
from .kernels import SimulatedKernel
from .memory import DEVICE_TAG, Allocation, IllegalAddress, Memory, real_address
from .schedule import Clock, Schedule, Work, merge

Params = ParamSpec("Params")
Result = TypeVar("Result")

_DEVICES = 4


class _Rejected(Exception):
    pass


def _call(
    method: Callable[Concatenate[SimulatedDriver, Params], Result],
) -> Callable[Concatenate[SimulatedDriver, Params], Result]:
    """What every call shares: the lock, the count, planned failures, and reporting what went wrong."""
    name = method.__name__

    @functools.wraps(method)
    def call(self: SimulatedDriver, /, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        with self._lock:
            self.calls[name] += 1
            try:
                if self._failures.get(name) == self.calls[name]:
                    raise _Rejected("a failure that the simulator was told to make")
                if self._sticky and name not in ("retain", "release"):
                    raise IllegalAddress(self._sticky)
                result = method(self, *args, **kwargs)
                if races := self._memory.races:
                    self._memory.races = []
                    raise _Rejected(f"a race: {races[0]}")
            except IllegalAddress as error:
                self._sticky = str(error)
                raise failure(name, f"illegal address: {error}", sticky=True) from None
            except _Rejected as error:
                raise failure(name, str(error)) from None
            return result

    return call


def _check_direction(copy: Copy | PitchedCopy) -> None:
    on_host = copy.destination < DEVICE_TAG, copy.source < DEVICE_TAG
    if on_host != (copy.direction == "download", copy.direction == "upload"):
        raise _Rejected(f"the addresses do not fit a copy of the kind '{copy.direction}'")


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.stack: list[int] = []


class SimulatedDriver(Driver):
    def __init__(self) -> None:
        self.retains: Counter[int] = Counter()  # by device
        self.releases: Counter[int] = Counter()
        self.calls: Counter[str] = Counter()
        self.capacity = 16 << 30  # of each device. Lower it to run out of memory.
        self.misreports = 0.0  # the chance that host memory is claimed to be a device's
        self._failures: dict[str, int] = {}
        self._lock = threading.RLock()
        self._thread = _Contexts()
        self._handles = itertools.count(0x1000, 16)
        self._contexts: dict[int, int] = {}  # by device
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._seed = settings.whole_number("TOWPATH_SIM_SEED", default=0)
        self._schedule = Schedule(self._seed)
        self._memory = Memory(self._schedule)
        self._sticky = ""
        self._owners: dict[int, int] = {}  # the context of each stream, event and graph
        self._events: dict[int, Clock] = {}
        self._graphs: dict[int, list[KernelNode | Copy]] = {}
        self._blas_streams: dict[int, int] = {}  # by handle

    def fail(self, call: str, after: int = 0) -> None:
        """Makes one call of that name fail, once `after` others have succeeded."""
        self._failures[call] = self.calls[call] + after + 1

    def devices_with_context(self) -> list[int]:
        return sorted(self._contexts)

    def live_objects(self) -> int:
        """Allocations, registrations, streams, events and graphs that have not been given back."""
        return sum(handle != context + LEGACY_STREAM for handle, context in self._owners.items()) + len(
            self._memory.allocations
        )

    def _context(self, *handles: int) -> int:
        """The current context, which must be alive and own the handles."""
        context = self.current_context()
        if context not in self._contexts.values():
            raise _Rejected("no live context is current in this thread")
        if any(self._owner(handle) != context for handle in handles):
            raise _Rejected("the current context is another device's")
        return context

    def _owner(self, handle: int) -> int:
        if self._owners.get(handle) not in self._contexts.values():
            raise _Rejected(f"{handle:#x} is no live handle")
        return self._owners[handle]

    def _ordinal(self, context: int) -> int:
        return next((ordinal for ordinal, each in self._contexts.items() if each == context), _DEVICES)

    def _stream(self, stream: int) -> int:
        """The stream of the current context that a handle means. Its default streams are one here."""
        if stream in (LEGACY_STREAM, PER_THREAD_STREAM):
            stream = self._context() + LEGACY_STREAM
            self._owners[stream] = self._context()
            self._schedule.clocks.setdefault(stream, {})
        self._context(stream)
        return stream

    def _create(self) -> int:
        handle = next(self._handles)
        self._owners[handle] = self._context()
        return handle

    def _destroy(self, handle: int) -> None:
        self._context(handle)
        del self._owners[handle]

    def devices(self) -> Sequence[DeviceInfo]:
        return [DeviceInfo("simulated GPU", 90, 4, self.capacity, 227 << 10)] * _DEVICES

    @_call
    def retain(self, ordinal: int) -> int:
        if not self._contexts:
            self._start_afresh()
        self.started_in = os.getpid()
        self.retains[ordinal] += 1
        return self._contexts.setdefault(ordinal, next(self._handles))

    @_call
    def release(self, ordinal: int) -> None:
        if ordinal not in self._contexts:
            raise _Rejected("the context is not retained")
        self.releases[ordinal] += 1
        if self.releases[ordinal] == self.retains[ordinal]:
            self._owners.pop(self._contexts.pop(ordinal) + LEGACY_STREAM, None)

    def has_context(self, ordinal: int) -> bool:
        return ordinal in self._contexts

    def push_context(self, context: int) -> None:
        self._thread.stack.append(context)

    def pop_context(self) -> None:
        self._thread.stack.pop()

    def current_context(self) -> int:
        return self._thread.stack[-1] if self._thread.stack else 0

    @_call
    def wait_for_device(self) -> None:
        context = self._context()
        for stream, clock in self._schedule.clocks.items():
            if self._owners.get(stream, context) == context:
                self._schedule.wait(clock)

    @_call
    def free_memory(self) -> int:
        return self.capacity - self._memory.used(self._context())

    @_call
    def allocate(self, size: int) -> int:
        context = self._context()
        if size > self.capacity - self._memory.used(context):
            raise MemoryError("allocate: out of memory")
        return self._memory.allocate(size, context)

    @_call
    def free(self, address: int) -> None:
        allocation = self._memory.allocations.get(address)
        if allocation is None or allocation.context != self._context() or address < DEVICE_TAG:
            raise _Rejected(f"{address:#x} is not an allocation of the current context")
        self._memory.remove(address)

    @_call
    def allocate_exported(self, size: int) -> tuple[int, bytes]:
        if size > self.capacity - self._memory.used(self._context()):
            raise MemoryError("allocate_exported: out of memory")
        allocation, handle = exports.create(size, self._context())
        self._memory.add(allocation)
        return allocation.start, handle

    @_call
    def open_exported(self, handle: bytes) -> int:
        try:
            allocation = exports.open_handle(handle, self._context())
        except OSError as error:
            raise _Rejected(str(error)) from None
        self._memory.add(allocation)
        return allocation.start

    @_call
    def close_exported(self, address: int) -> None:
        self.free(address)

    @_call
    def register(self, address: int, size: int) -> int:
        if self._memory.find(address) or self._memory.find(address + size - 1):
            raise _Rejected("the memory is already registered")
        self._memory.add(Allocation(address, size, self._context(), None))
        return address

    @_call
    def unregister(self, address: int) -> None:
        self._context()
        if address not in self._memory.allocations or address >= DEVICE_TAG:
            raise _Rejected("the memory is not registered")
        self._memory.remove(address)

    @_call
    def describe_pointer(self, address: int) -> Pointer:
        found = self._memory.find(address)
        if found and address >= DEVICE_TAG:
            return Pointer("device", self._ordinal(found.context), found.context)
        if self._schedule.random.random() < self.misreports:
            return Pointer("device", self._schedule.random.randrange(_DEVICES))
        return Pointer("pinned" if found else "host")

    @_call
    def allocation_at(self, address: int) -> tuple[int, int] | None:
        self._context()
        found = self._memory.find(address) if address >= DEVICE_TAG else None
        return (found.start, found.size) if found else None

    @_call
    def create_stream(self) -> int:
        stream = self._create()
        self._schedule.clocks[stream] = {}
        return stream

    @_call
    def destroy_stream(self, stream: int) -> None:
        self._destroy(stream)

    @_call
    def owner_of_stream(self, stream: int) -> tuple[int, int]:
        return self._ordinal(self._owner(stream)), self._owner(stream)

    @_call
    def wait_for_stream(self, stream: int) -> None:
        stream = self._stream(stream)
        self._schedule.wait(self._schedule.clocks[stream])

    @_call
    def stream_done(self, stream: int) -> bool:
        stream = self._stream(stream)
        return self._schedule.poll(self._schedule.clocks[stream])

    @_call
    def create_event(self) -> int:
        return self._create()

    @_call
    def destroy_event(self, event: int) -> None:
        self._destroy(event)

    @_call
    def record_event(self, event: int, stream: int) -> None:
        self._context(event)
        stream = self._stream(stream)
        self._events[event] = dict(self._schedule.clocks[stream])

    @_call
    def wait_for_event(self, event: int) -> None:
        self._context(event)
        self._schedule.wait(self._events.get(event, {}))

    @_call
    def event_done(self, event: int) -> bool:
        self._context(event)
        return self._schedule.poll(self._events.get(event, {}))

    @_call
    def order_after(self, stream: int, event: int) -> None:
        stream = self._stream(stream)
        self._owner(event)
        merge(self._schedule.clocks[stream], self._events.get(event, {}))

    @_call
    def copy(self, copy: Copy, stream: int) -> None:
        context, stream = self._context(), self._stream(stream)
        _check_direction(copy)
        host = {"upload": copy.source, "download": copy.destination}.get(copy.direction)
        if host is None or self._memory.find(host):
            self._enqueue_copy(copy, context, context, stream)
        else:
            self._enqueue_copy(copy, context, context, stream, pageable=host)
            self._schedule.wait(self._schedule.clocks[stream])

    @_call
    def copy_from_peer(self, copy: Copy, destination_context: int, source_context: int, stream: int) -> None:
        self._enqueue_copy(copy, destination_context, source_context, self._stream(stream))

    def _enqueue_copy(self, copy: Copy, into: int, out_of: int, stream: int, pageable: int | None = None) -> None:
        def run(work: Work) -> None:
            for address, context, writes in ((copy.source, out_of, False), (copy.destination, into, True)):
                if address != pageable:
                    allocation = self._memory.resolve(address, address + copy.size, context)
                    self._memory.access(work, allocation, address, address + copy.size, writes)
            ctypes.memmove(real_address(copy.destination), real_address(copy.source), copy.size)

        if abs(copy.destination - copy.source) < copy.size:
            raise _Rejected("the source and the destination overlap")
        self._schedule.enqueue(stream, "a copy", run)

    @_call
    def copy_pitched(self, copy: PitchedCopy, destination_context: int, source_context: int, stream: int) -> None:
        def reach(work: Work, start: int, pitch: int, context: int, writes: bool) -> Bytes:
            stop = start + (copy.lines - 1) * pitch + copy.width
            self._memory.access(work, self._memory.resolve(start, stop, context), start, stop, writes)
            memory: Any = (ctypes.c_char * (stop - start)).from_address(real_address(start))
            return np.ndarray((copy.lines, copy.width), np.uint8, memory, strides=(pitch, 1))

        def run(work: Work) -> None:
            values = reach(work, copy.source, copy.source_pitch, source_context, False)
            reach(work, copy.destination, copy.destination_pitch, destination_context, True)[...] = values

        _check_direction(copy)
        if not (copy.lines > 0 and 0 < copy.width <= min(copy.source_pitch, copy.destination_pitch)):
            raise _Rejected("the copy is empty, or wider than a pitch")
        self._schedule.enqueue(self._stream(stream), "a pitched copy", run)

    @_call
    def create_blas(self, stream: int) -> int:
        self._stream(stream)
        handle = self._create()
        self._blas_streams[handle] = stream
        return handle

    @_call
    def destroy_blas(self, handle: int) -> None:
        self._destroy(handle)
        del self._blas_streams[handle]

    @_call
    def call_blas(self, handle: int, call: BlasCall) -> None:
        self._context(handle)
        matrices = call.a, call.b, call.c
        if not all(each.columns > 0 and 0 < each.rows <= each.pitch for each in matrices):
            raise _Rejected("a matrix is empty, or its columns are longer than its pitch")
        spans = [
            Span(each.address, each.address + each.extent * call.dtype.itemsize, writes)
            for each, writes in zip(matrices, (False, False, True), strict=True)
        ]
        a, b, c = (each._replace(address=real_address(each.address)) for each in matrices)
        real = call._replace(a=a, b=b, c=c)
        self.call_library(call.routine, spans, lambda _: host_blas.run(real), self._blas_streams[handle])

    @_call
    def write_word(self, address: int, value: int, stream: int) -> None:
        context, stream = self._context(), self._stream(stream)

        def run(work: Work) -> None:
            self._memory.access(work, self._memory.resolve(address, address + 8, context), address, address + 8, True)
            ctypes.c_uint64.from_address(real_address(address)).value = value

        self._schedule.enqueue(stream, "a write", run)

    @_call
    def call_library(self, name: str, spans: Sequence[Span], call: Callable[[list[Bytes]], None], stream: int) -> None:
        """Stands for a GPU library's kernels. In the stream's order, `call` gets each span's bytes."""
        context, stream = self._context(), self._stream(stream)

        def run(work: Work) -> None:
            reached = []
            for start, stop, writes in spans:
                allocation = self._memory.resolve(start, stop, context)
                if allocation.storage is None:
                    raise IllegalAddress(f"{start:#x} is not device memory")
                self._memory.access(work, allocation, start, stop, writes)
                reached.append(allocation.storage[start - allocation.start : stop - allocation.start])
            call(reached)

        self._schedule.enqueue(stream, name, run)

    def source(self, kernel: ir.Kernel) -> str:
        return targets.simulated_source(kernel)

    def load(self, kernel: ir.Kernel, source: str, device: DeviceInfo) -> Function:
        loaded = SimulatedKernel(kernel, source, self._seed)
        self.load_module()
        return Function(loaded, tuning.gpu_shape(kernel).threads, 4, loaded.compiled)

    @_call
    def load_module(self) -> None:
        """The part of `load` that comes after compiling."""
        self._context()

    @_call
    def unload(self, function: Function) -> None:
        self._context()
        function.handle.loaded = False

    def launcher(self, function: Function, argument_bytes: int, blocks: Callable[[int], int]) -> Launcher:
        return functools.partial(self.launch, function, blocks)

    @_call
    def launch(
        self, function: Function, blocks: Callable[[int], int], target: Target, number: int, payload: Payload
    ) -> None:
        iterations, arguments = payload
        stream = self.call_in(target.context, self._stream, target.handle)
        self._enqueue_kernel(KernelNode(function, blocks(iterations), target.workspace, arguments), number, stream)

    def _enqueue_kernel(self, node: KernelNode, number: int, stream: int) -> None:
        kernel, context = node.function.handle, self._owner(stream)
        if not kernel.loaded or not 0 < node.blocks < 2**31:
            raise _Rejected("the kernel is not loaded, or its grid is impossible")
        self._schedule.enqueue(
            stream,
            kernel.name,
            lambda work: kernel.run(work, self._memory, context, node.workspace, number, node.arguments),
        )

    @_call
    def create_graph(self, nodes: Sequence[KernelNode | Copy]) -> int:
        graph = self._create()
        self._graphs[graph] = list(nodes)
        return graph

    @_call
    def launch_graph(self, graph: int, stream: int) -> None:
        context, stream = self._context(graph), self._stream(stream)
        for node in self._graphs[graph]:
            if isinstance(node, Copy):
                self._enqueue_copy(node, context, context, stream)
            else:
                self._enqueue_kernel(node, 0, stream)

    @_call
    def destroy_graph(self, graph: int) -> None:
        self._destroy(graph)
        del self._graphs[graph]
