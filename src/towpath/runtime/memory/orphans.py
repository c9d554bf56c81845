"""GPU memory that other libraries still held at `finalize`. It keeps its context until they let go."""

from __future__ import annotations

from towpath.backends.gpu.device import Gpu
from towpath.runtime.core.buffers import MemoryBlock
from towpath.runtime.core.state import lock

_orphans: list[tuple[MemoryBlock, Gpu]] = []


def keep(block: MemoryBlock, gpu: Gpu) -> None:
    gpu.driver.retain(gpu.ordinal)
    with lock:
        _orphans.append((block, gpu))


def release_dropped() -> int:
    """Returns the number of bytes that were freed."""
    with lock:
        dropped = _take_dropped()
    for block, gpu in dropped:
        try:
            gpu.wait()  # for the last holder's work
            gpu.free(block.address)
        finally:
            gpu.driver.release(gpu.ordinal)
    return sum(block.size for block, _ in dropped)


def _take_dropped() -> list[tuple[MemoryBlock, Gpu]]:
    dropped = [orphan for orphan in _orphans if not orphan[0].is_exported(loans_too=True)]
    _orphans[:] = [orphan for orphan in _orphans if orphan not in dropped]
    return dropped


def forget() -> None:
    """Drops the list without freeing anything. A forked child calls it, as it has no driver."""
    _orphans.clear()
