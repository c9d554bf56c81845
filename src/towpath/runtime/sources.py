"""Where pools get their blocks from, and give them back to."""

from __future__ import annotations

import contextlib
import gc
import weakref
from typing import TYPE_CHECKING

from towpath.backends.cpu import PAGE_BYTES, host_memory
from towpath.backends.cuda import Gpu
from towpath.errors import DeviceError

from . import addresses, neighbours, orphans
from .state import lock
from .views import Block

if TYPE_CHECKING:
    from .engines import Engine


def unpin(block: Block) -> None:
    """Also after pinning or unpinning was cut short, when the driver may answer that it is not pinned."""
    gpu, is_sure = block.pinned_for, block.mapped_address
    if gpu and not gpu.driver.forked:
        block.mapped_address = 0
        with contextlib.suppress(*(() if is_sure else (DeviceError,))):
            gpu.unregister(block.address)
    block.pinned_for, block.mapped_address = None, 0


class HostMemory:
    def __init__(self, engine: Engine, pinnable: bool) -> None:
        self._engine, self._pinnable = engine, pinnable

    def obtain(self, size: int) -> Block:
        # A driver pins whole pages, and each only once.
        address, memory = (
            host_memory(-(-size // PAGE_BYTES) * PAGE_BYTES, PAGE_BYTES) if self._pinnable else host_memory(size)
        )
        return addresses.add(Block(address, size, memory, self._pinnable), self._engine)

    def give_back(self, block: Block) -> None:
        addresses.remove(block.address)
        unpin(block)

    def reclaim(self, from_others: bool) -> None:
        gc.collect()

    def describe(self) -> str:
        return "the host"


class GpuMemory:
    def __init__(self, engine: Engine, gpu: Gpu) -> None:
        self._engine, self._gpu = engine, gpu
        self._gone: weakref.WeakSet[Block] = weakref.WeakSet()

    def obtain(self, size: int) -> Block:
        return addresses.add(Block(self._gpu.allocate(size), size), self._engine)

    def give_back(self, block: Block) -> None:
        if block in self._gone:
            return
        addresses.remove(block.address)
        with lock:
            exported = block.is_exported(loans_too=True)
        if not exported and (block.shared or block.strayed or any(stamp.lane.adopted for stamp in block.stamps)):
            self._gpu.wait()  # for other libraries' work, of which there is no record
        self._gone.add(block)  # Ctrl-C hides whether it was freed. Leaking it is better than freeing it twice.
        try:
            if exported:
                orphans.keep(block, self._gpu)
            else:
                self._gpu.free(block.address)
        except DeviceError:
            self._gone.remove(block)
            raise

    def reclaim(self, from_others: bool) -> None:
        gc.collect()
        self._engine.imports.release_finished(everything=True)
        if from_others:
            orphans.release_dropped()
            self._gpu.call(neighbours.empty_caches, self._engine.device)

    def describe(self) -> str:
        gpu = self._gpu
        return f"{self._engine.device} ({gpu.info.name}, {gpu.free_memory():,} of {gpu.info.memory:,} bytes free)"
