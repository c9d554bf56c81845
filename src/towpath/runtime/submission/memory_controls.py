"""Controls for memory, since several libraries' pools share one GPU."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

from towpath.errors import DeviceError
from towpath.runtime.core.devices import Device
from towpath.runtime.devices import lifecycle
from towpath.runtime.memory import caches, orphans

from .queues import current_engine


@dataclass(frozen=True)
class MemoryUsage:
    """The memory that Towpath holds on one device, in bytes."""

    in_use: int  # by live arrays
    cached: int  # kept for reuse; `trim` gives it back
    limit: int | None


def memory_usage(device: str | Device | None = None) -> MemoryUsage:
    """What Towpath holds on a device, by default the current one."""
    pools = current_engine(device).pools
    in_use, cached = map(sum, zip(*(pool.usage() for pool in pools), strict=True))
    return MemoryUsage(in_use, cached, pools[0].limit)


def set_memory_limit(limit: int | None, device: str | Device | None = None) -> None:
    """The most bytes that Towpath's arrays and cache may hold on a GPU, until `finalize`. None lifts the limit."""
    if limit is not None and (not isinstance(limit, numbers.Integral) or isinstance(limit, bool) or limit < 0):
        raise ValueError(f"set_memory_limit takes a whole number of bytes, such as 8 * 2**30, or None, not {limit!r}.")
    engine = current_engine(device)
    if not engine.target.is_gpu:
        raise DeviceError("set_memory_limit: only a GPU's memory has a limit, and this device is the CPU.")
    pool = engine.pools[0]
    pool.limit = None if limit is None else int(limit)
    if limit is not None and sum(pool.usage()) > limit:
        pool.trim()


def trim(device: str | Device | None = None) -> int:
    """Gives cached memory back, on one device or on all, and returns its size. Waits for that memory's last uses."""
    wanted = None if device is None else lifecycle.device(device)
    released = orphans.release_dropped()
    for engine in lifecycle.open_engines():
        if wanted in (None, engine.device):
            caches.drop(engine)
            engine.imports.release_finished(everything=True)
            released += sum(pool.trim() for pool in engine.pools)
    return released
