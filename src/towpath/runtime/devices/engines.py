"""An engine is a device that is open: its backend, memory, lanes and loaded kernels. `finalize` closes it."""

from __future__ import annotations

import contextlib
import time
from collections import OrderedDict, deque
from typing import TYPE_CHECKING

from towpath.backends import registry
from towpath.backends.contract import LEGACY_STREAM, Copy, LoadedKernel
from towpath.backends.gpu.device import Gpu, Stream
from towpath.backends.gpu.workspace import WORKSPACE_BYTES
from towpath.runtime.core import events
from towpath.runtime.core.devices import Device
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.state import lock, refuse_reentry
from towpath.runtime.core.views import EngineState
from towpath.runtime.memory.imports import Imports
from towpath.runtime.memory.pool import Pool
from towpath.runtime.memory.sources import GpuMemory, HostMemory
from towpath.support import settings
from towpath.support.locks import new_lock

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

# Larger blocks of ordinary host memory go straight back to the system, where NumPy can use them.
_LARGEST_KEPT_ON_HOST = 256 << 20
_MOST_SPARE_LANES = 32
_MOST_KERNELS = 256  # Older ones stay loaded only while a launcher or a recording holds them.


class Engine(EngineState):
    default_lane: Lane | None
    pools: list[Pool]

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device = device
        self.lanes: list[Lane] = []
        self.spare_lanes: deque[Lane] = deque()  # finalisers of queues put them here
        self._unfinished: Stream | None = None
        self.gpu: Gpu | None = None  # for calls into the driver. To learn what the device is like, ask `target`.
        self._loaded: OrderedDict[tuple[str, bool], LoadedKernel] = OrderedDict()  # by last use
        self.loading = new_lock()
        self.legacy_lane: Lane | None = None  # once anything has been shared
        self._foreign_lanes: dict[int, Lane] = {}
        self._adopted_streams: dict[int, object] = {}  # kept alive, as stamps name them
        self._backend = opened = registry.open_device(device.kind, device.index)
        self.target = opened.target
        if isinstance(opened, Gpu):
            self.gpu = opened
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(opened.close)
                self.imports = Imports(opened.memory)
                self.pools = [Pool(GpuMemory(self, opened))]
                self.pools[0].limit = settings.memory_limit(opened.memory)
                self.default_lane = self.new_lane()
                on_failure.pop_all()
        else:
            self.small = self.tiny = settings.whole_number("TOWPATH_SMALL", default=1 << 16)
            self.imports = Imports(None)
            self.pools = [Pool(HostMemory(self, False), _LARGEST_KEPT_ON_HOST), Pool(HostMemory(self, True))]
        events.emit(events.DEVICES, "device", f"opened {device} ({opened.description})")

    def offers(self, part: type) -> bool:
        """Whether its backend has one of the optional parts in `backends.contract`."""
        return self.gpu is not None and isinstance(self.gpu.driver, part)

    def shares_driver(self, other: Engine) -> bool:
        """Whether both are GPUs of one backend, and so can copy between them and wait for each other's events."""
        return self.gpu is not None and other.gpu is not None and self.gpu.driver is other.gpu.driver

    def usable_memory(self) -> int:
        """The bytes that its arrays may take: the user's limit, or else all that the device has."""
        return self.pools[0].limit or self._backend.memory

    def is_half_full(self) -> bool:
        return 2 * self.pools[0].usage()[0] > self.usable_memory()

    def free_memory(self) -> int:
        """The bytes that a GPU's driver has left."""
        assert self.gpu is not None
        return self.gpu.free_memory()

    def copy_now(self, copy: Copy) -> None:
        """Copies to or from a GPU, in no order with any queue. Only an operation that runs on the host may call it."""
        assert self.gpu is not None
        self.gpu.copy_now(copy)

    def new_lane(self) -> Lane:
        """A lane for a new queue. A dropped queue's is reused once it is idle, and so cannot delay its new owner."""
        assert self.gpu is not None
        refuse_reentry()
        with lock:
            self.check_open()
            spare = self.spare_lanes
            for _ in range(len(spare)):
                lane = spare[0]
                if len(spare) > _MOST_SPARE_LANES or (lane.poll(lane.number) and lane.completed == lane.number):
                    spare.remove(lane)
                    return lane
                spare.rotate(-1)
        return self.pools[0].with_room(f"a new queue's {WORKSPACE_BYTES:,} bytes", self._add_lane)

    def _add_lane(self) -> Lane:
        assert self.gpu is not None
        with self.loading:
            self.check_open()
            # One that could not be finished is kept for the next attempt.
            self._unfinished = stream = self._unfinished or Stream(self.gpu)
            stream.prepare_for_kernels()
            self._unfinished = None
            self.lanes.append(lane := Lane(stream, f"{self.device} queue {len(self.lanes)}"))
            return lane

    def foreign_lane(self, handle: int) -> Lane:
        """The lane that stands for another library's stream, or for the default one."""
        assert self.gpu is not None
        with lock:
            self.check_open()
            if handle not in self._foreign_lanes:
                name = "default stream" if handle == LEGACY_STREAM else f"stream {handle:#x}"
                lane = self._foreign_lanes[handle] = Lane(
                    Stream(self.gpu, handle), f"{self.device} {name}", foreign=True
                )
                self.lanes.append(lane)
                self.legacy_lane = self._foreign_lanes.get(LEGACY_STREAM)
            return self._foreign_lanes[handle]

    def adopt(self, handle: int, stream: object) -> Lane:
        """Makes a foreign stream's lane fit to be a queue's."""
        lane = self.foreign_lane(handle)
        with self.loading:
            self.check_open()
            lane.stream.prepare_for_kernels()
            if not isinstance(stream, int) or handle not in self._adopted_streams:
                self._adopted_streams[handle] = stream
            lane.adopted = lane.handed_out = self.has_adopted = True
        return lane

    def adopted_lane(self, handle: int) -> Lane | None:
        return self._foreign_lanes[handle] if handle in self._adopted_streams else None

    def load(self, kernel: ir.Kernel) -> LoadedKernel:
        refuse_reentry()
        source = self._backend.source(kernel)
        return self.pools[0].with_room(f"the code of {kernel.name}", lambda: self._load(kernel, source))

    def _load(self, kernel: ir.Kernel, source: str) -> LoadedKernel:
        with self.loading:
            self.check_open()
            if (key := (source, kernel.fma)) not in self._loaded:
                events.emit(events.SOURCE, "source", f"{kernel.name} for {self.device}\n{source}")
                start = time.perf_counter()
                with events.span("load", f"compile or load {kernel.name}"):
                    loaded = self._loaded[key] = self._backend.load(kernel, source)
                with lock:
                    events.totals.compiles += loaded.compiled
                kind = "compile" if loaded.compiled else "cached"
                events.emit(
                    events.DEVICES,
                    kind,
                    f"{kernel.name} for {self.device}, {time.perf_counter() - start:.3f} s",
                )
            self._loaded.move_to_end(key)
            if len(self._loaded) > _MOST_KERNELS:
                self._loaded.popitem(last=False)
            return self._loaded[key]

    def close(self) -> None:
        """Frees the device's resources. Call it only after `closed` is set and all its work has ended."""
        with self.loading, contextlib.ExitStack() as steps:
            steps.callback(self._backend.close)
            for pool in self.pools:
                steps.callback(pool.close, self.closed)
            steps.callback(self._loaded.clear)
            steps.callback(self.plans.clear)
            steps.callback(self.small_plans.clear)
            steps.callback(self._adopted_streams.clear)
            steps.callback(self.imports.close)
        events.emit(events.DEVICES, "device", f"closed {self.device}")

    def reset_after_fork(self) -> None:
        self.loading = new_lock()
        for pool in self.pools:
            pool.reset_after_fork()
            pool.closed = self.closed
