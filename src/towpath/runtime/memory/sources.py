"""Where pools get their blocks from, and give them back to."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Protocol

from towpath.backends.cpu.device import PAGE_BYTES, host_memory
from towpath.backends.gpu.device import Gpu
from towpath.errors import DeviceError
from towpath.runtime.core import neighbours
from towpath.runtime.core.buffers import MemoryBlock
from towpath.runtime.core.state import lock

from . import addresses, caches, orphans

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine


class Source(Protocol):
    def obtain(self, size: int) -> MemoryBlock: ...

    def give_back(self, block: MemoryBlock) -> None:
        """If this is cut short, it is called again."""

    def reclaim(self, from_others: bool) -> None:
        """Lets go of whatever is held without need, by this program or, if asked, by other libraries."""

    def describe(self) -> str: ...


def unpin(block: MemoryBlock) -> None:
    if gpu := block.pinned_for:
        was_mapped, block.mapped_address = bool(block.mapped_address), 0
        gpu.unregister(block.address, is_sure=was_mapped)
        block.pinned_for = None


class HostMemory:
    def __init__(self, engine: Engine, pinnable: bool) -> None:
        self._engine, self._pinnable = engine, pinnable

    def obtain(self, size: int) -> MemoryBlock:
        # A driver pins whole pages, and each only once.
        address, memory = (
            host_memory(-(-size // PAGE_BYTES) * PAGE_BYTES, PAGE_BYTES) if self._pinnable else host_memory(size)
        )
        return addresses.add(MemoryBlock(address, size, memory, self._pinnable), self._engine)

    def give_back(self, block: MemoryBlock) -> None:
        addresses.remove(block.address)
        unpin(block)

    def reclaim(self, from_others: bool) -> None:
        caches.drop(self._engine)
        gc.collect()

    def describe(self) -> str:
        return "the host"


class GpuMemory:
    def __init__(self, engine: Engine, gpu: Gpu) -> None:
        self._engine, self._gpu = engine, gpu

    def obtain(self, size: int) -> MemoryBlock:
        return addresses.add(MemoryBlock(self._gpu.allocate(size), size), self._engine)

    def give_back(self, block: MemoryBlock) -> None:
        if block.is_freed:
            return
        addresses.remove(block.address)
        with lock:
            exported = block.is_exported(loans_too=True)
        if not exported and (
            block.shared or block.used_by_unknown_stream or any(stamp.lane.adopted for stamp in block.stamps)
        ):
            self._gpu.wait()  # for other libraries' work, of which there is no record
        block.is_freed = True  # Ctrl-C hides whether it was freed. Leaking it is better than freeing it twice.
        try:
            if exported:
                orphans.keep(block, self._gpu)
            else:
                self._gpu.free(block.address)
        except DeviceError:
            block.is_freed = False
            raise

    def reclaim(self, from_others: bool) -> None:
        caches.drop(self._engine)
        gc.collect()
        self._engine.imports.release_finished(everything=True)
        if from_others:
            orphans.release_dropped()
            self._gpu.call(neighbours.empty_caches, self._engine.device)

    def describe(self) -> str:
        info, free = self._gpu.info, self._gpu.free_memory()
        largest = f", and at most {info.largest_allocation:,} in one array" if info.largest_allocation else ""
        return f"{self._engine.device} ({info.name}, {free:,} of {info.memory:,} bytes free{largest})"
