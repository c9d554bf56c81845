"""Where an address is. Towpath's own memory is known, and never guessed at."""

from __future__ import annotations

import bisect
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING

from towpath.backends.contract import MemoryKind
from towpath.backends.gpu.pointers import confirmed_pointer
from towpath.backends.registry import running_drivers
from towpath.runtime.core.buffers import MemoryBlock
from towpath.runtime.core.devices import CPU, Device
from towpath.runtime.core.state import lock

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine


@dataclass(frozen=True)
class Location:
    kind: MemoryKind  # "host", "pinned", "device" or "managed"
    device: Device


_starts: list[int] = []  # in order. Ctrl-C can leave some that have no block.
_blocks: dict[int, tuple[weakref.ref[MemoryBlock], Engine]] = {}


def add(block: MemoryBlock, engine: Engine) -> MemoryBlock:
    with lock:
        _starts[_place_of(block.address)] = [block.address]
        _blocks[block.address] = weakref.ref(block), engine
    return block


def remove(address: int) -> None:
    with lock:
        _blocks.pop(address, None)
        del _starts[_place_of(address)]


def _place_of(address: int) -> slice:
    return slice(bisect.bisect_left(_starts, address), bisect.bisect_right(_starts, address))


def own_block(address: int) -> tuple[MemoryBlock, Engine] | None:
    with lock:
        found = _last_block_up_to(address)
    return found if found and address < found[0].address + found[0].size else None


def _last_block_up_to(address: int) -> tuple[MemoryBlock, Engine] | None:
    while at := bisect.bisect_right(_starts, address):
        found = _blocks.get(_starts[at - 1])
        if found and (block := found[0]()) and not found[1].closed:
            return block, found[1]
        remove(_starts[at - 1])  # Large host blocks go back to the system unannounced.
    return None


def locate_block(block: MemoryBlock, engine: Engine) -> Location:
    return Location("device" if engine.target.is_gpu else "pinned" if block.pinnable else "host", engine.device)


def locate_address(address: int) -> Location:
    """Locates an address, asking only running drivers. No answer is cached, as addresses are freed and reused."""
    if own := own_block(address):
        return locate_block(*own)
    for kind, driver in running_drivers():
        found = confirmed_pointer(driver, address)
        if found.kind != "host":
            return Location(found.kind, CPU if found.kind == "pinned" else Device(kind, found.ordinal))
    return Location("host", CPU)
