"""Simulated device memory, which finds races from the streams' clocks alone."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field

from ..cpu import Bytes, host_memory
from .schedule import Schedule, Work

# Device addresses are real ones with this added, so the host cannot read them.
DEVICE_TAG = 1 << 62
_POISON = 0xFF  # NaN as any float
_ACCESSES_KEPT = 64


class IllegalAddress(Exception):
    pass


@dataclass
class Allocation:
    start: int
    size: int
    context: int
    storage: Bytes | None  # None for registered host memory
    # The latest position and name of the work that made each (stream, start, stop, writes).
    accesses: dict[tuple[int, int, int, bool], tuple[int, str]] = field(default_factory=dict)
    prune_at: int = _ACCESSES_KEPT
    between_processes: bool = False


class Memory:
    def __init__(self, schedule: Schedule) -> None:
        self.allocations: dict[int, Allocation] = {}
        self.races: list[str] = []
        self._schedule = schedule
        self._starts: list[int] = []

    def allocate(self, size: int, context: int) -> int:
        address, storage = host_memory(size, 256)
        storage[:] = _POISON
        self.add(Allocation(address + DEVICE_TAG, size, context, storage))
        return address + DEVICE_TAG

    def add(self, allocation: Allocation) -> None:
        self.allocations[allocation.start] = allocation
        bisect.insort(self._starts, allocation.start)

    def remove(self, start: int) -> None:
        allocation = self.allocations.pop(start)
        del self._starts[bisect.bisect_left(self._starts, start)]
        if allocation.storage is not None and not allocation.between_processes:
            allocation.storage[:] = _POISON

    def used(self, context: int) -> int:
        return sum(
            each.size for each in self.allocations.values() if each.context == context and each.start >= DEVICE_TAG
        )

    def find(self, address: int) -> Allocation | None:
        at = bisect.bisect_right(self._starts, address)
        allocation = self.allocations[self._starts[at - 1]] if at else None
        return allocation if allocation and address < allocation.start + allocation.size else None

    def resolve(self, start: int, stop: int, context: int) -> Allocation:
        """The allocation through which that context's device reaches these bytes."""
        allocation = self.find(start)
        if allocation is None or stop > allocation.start + allocation.size:
            raise IllegalAddress(f"{start:#x} to {stop:#x} is not allocated")
        if allocation.storage is not None and allocation.context != context:
            raise IllegalAddress(f"{start:#x} is another device's memory")
        return allocation

    def access(self, work: Work, allocation: Allocation, start: int, stop: int, writes: bool) -> None:
        accesses = allocation.accesses
        for (stream, other_start, other_stop, wrote), (position, name) in accesses.items():
            unordered = stream != work.stream and work.after.get(stream, 0) < position
            if unordered and (writes or wrote) and start < other_stop and other_start < stop:
                verbs = ("reads", "writes")
                self.races.append(
                    f"{work.name} {verbs[writes]} memory that {name} {verbs[wrote]} on another stream, in no order"
                )
        accesses[work.stream, start, stop, writes] = (work.position, work.name)
        if len(accesses) > allocation.prune_at:
            kept = {key: last for key, last in accesses.items() if not self._schedule.is_past(key[0], last[0])}
            allocation.accesses, allocation.prune_at = kept, _ACCESSES_KEPT + 2 * len(kept)


def real_address(address: int) -> int:
    return address % DEVICE_TAG
