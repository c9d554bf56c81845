"""An engine is a device that is open: its backend, memory, lanes and loaded kernels. `finalize` closes it."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque

from towpath.backends.cpu import PAGE_BYTES, Cpu, CpuKernel, host_memory
from towpath.backends.cuda import Gpu, GpuKernel, Stream
from towpath.compiler import ir
from towpath.compiler.types import ArrayType, DType
from towpath.errors import DeviceError

from . import devices, events
from .devices import Device
from .lanes import Lane
from .pool import Pool
from .state import lock
from .views import Block, Signature, View, row_major

# Larger blocks of ordinary host memory go straight back to the system, where NumPy can use them.
_LARGEST_KEPT_ON_HOST = 256 << 20
_MOST_SPARE_LANES = 32


class _Signatures(dict[tuple[DType, int, bool, bool], Signature]):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __missing__(self, key: tuple[DType, int, bool, bool]) -> Signature:
        return self.setdefault(key, Signature(self._engine, ArrayType(*key)))


class Engine:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.closed = ""  # why it cannot be used
        self.signatures = _Signatures(self)
        self.lanes: list[Lane] = []
        self.spare_lanes: deque[Lane] = deque()  # finalisers of queues put them here
        self.default_lane: Lane | None = None
        self.gpu: Gpu | None = None
        self.has_pinned = False  # whether any of its host memory has been within a GPU's reach
        self._backend: Cpu | Gpu
        self._loaded: dict[str, CpuKernel | GpuKernel] = {}
        self._loading = threading.RLock()
        if device.kind == "cpu":
            self._backend = Cpu()
            self.pools = [
                Pool("The host", _host_block, _unpin, _LARGEST_KEPT_ON_HOST),
                Pool("The host", _pinnable_block, _unpin),
            ]
            description = f"{self._backend.threads} threads"
        else:
            devices.check_usable(device)
            self._backend = self.gpu = gpu = Gpu(devices.driver_for(device.kind), device.index)
            self.pools = [
                Pool(
                    str(device),
                    lambda size: Block(gpu.allocate(size), size),
                    lambda block: gpu.free(block.address),
                )
            ]
            description = gpu.info.name
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(gpu.close)
                self.default_lane = self.new_lane()
                on_failure.pop_all()
        events.emit(events.DEVICES, "device", f"opened {device} ({description})")

    def check_open(self) -> None:
        if self.closed:
            raise DeviceError(self.closed)

    def new_lane(self) -> Lane:
        """A dropped queue's lane is reused once it is idle, as it would otherwise delay its new owner."""
        assert self.gpu is not None
        with lock:
            self.check_open()
            spare = self.spare_lanes
            for _ in range(len(spare)):
                lane = spare.popleft()
                if len(spare) >= _MOST_SPARE_LANES or (lane.poll(lane.number) and lane.completed == lane.number):
                    return lane
                spare.append(lane)
        with self._loading:
            self.check_open()
            self.lanes.append(lane := Lane(Stream(self.gpu), f"{self.device} queue {len(self.lanes)}"))
            return lane

    def new_view(self, shape: tuple[int, ...], dtype: DType, lane: Lane | None, pinned: bool = False) -> View:
        buffer = self.pools[pinned].allocate(math.prod(shape) * dtype.itemsize, lane)
        return View(self, buffer, dtype, shape, shape and row_major(shape))

    def load(self, kernel: ir.Kernel) -> CpuKernel | GpuKernel:
        source = self._backend.source(kernel)
        with self._loading:
            self.check_open()
            if source not in self._loaded:
                events.emit(events.SOURCE, "source", f"{kernel.name} for {self.device}\n{source}")
                start = time.perf_counter()
                loaded = self._loaded[source] = self._backend.load(kernel, source)
                with lock:
                    events.totals.compiles += loaded.compiled
                kind = "compile" if loaded.compiled else "cached"
                events.emit(
                    events.DEVICES,
                    kind,
                    f"{kernel.name} for {self.device}, {time.perf_counter() - start:.3f} s",
                )
            return self._loaded[source]

    def close(self) -> None:
        """Once it is marked closed and its work has finished."""
        with self._loading, contextlib.ExitStack() as steps:
            if self.gpu:
                steps.callback(self.gpu.close)
            for pool in self.pools:
                steps.callback(pool.close, self.closed)
        events.emit(events.DEVICES, "device", f"closed {self.device}")

    def reset_after_fork(self) -> None:
        self._loading = threading.RLock()
        for pool in self.pools:
            pool.lock = threading.RLock()
            pool.closed = self.closed


def _host_block(size: int) -> Block:
    address, memory = host_memory(size)
    return Block(address, size, memory)


def _pinnable_block(size: int) -> Block:
    # A driver pins whole pages, and each only once.
    address, memory = host_memory(-(-size // PAGE_BYTES) * PAGE_BYTES, PAGE_BYTES)
    return Block(address, size, memory, pinnable=True)


def _unpin(block: Block) -> None:
    gpu, block.pinned_for = block.pinned_for, None
    if gpu and not gpu.driver.forked:
        gpu.unregister(block.address)
