"""Simulated device memory, which finds races from the streams' vector clocks."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field, replace
from operator import attrgetter

from towpath.backends.contract import Bytes
from towpath.backends.cpu.device import host_memory

from .schedule import Schedule, Work

# Device addresses are real ones with this added, so the host cannot read them.
DEVICE_TAG = 1 << 62
_POISON = 0xFF  # NaN as any float
_ACCESSES_KEPT = 64
_START, _STOP = attrgetter("start"), attrgetter("stop")


class IllegalAddress(Exception):
    """An access outside any allocation. As on a GPU, every later call fails too."""


@dataclass(slots=True)
class Access:
    start: int
    stop: int
    position: int  # in its stream
    name: str


class Accesses:
    """One stream's latest read, or write, of each byte of an allocation, as disjoint ranges in order."""

    def __init__(self) -> None:
        self.latest = 0  # the highest position
        self.prune_at = _ACCESSES_KEPT
        self.ranges: list[Access] = []

    def overlapping(self, start: int, stop: int) -> slice:
        first = bisect.bisect_right(self.ranges, start, key=_STOP)
        return slice(first, bisect.bisect_left(self.ranges, stop, first, key=_START))

    def add(self, access: Access) -> None:
        ranges, self.latest = self.ranges, access.position
        if not ranges or (access.start <= ranges[0].start and ranges[-1].stop <= access.stop):
            self.ranges = [access]
            return
        place, pieces = self.overlapping(access.start, access.stop), [access]
        if older := ranges[place]:
            if older[0].start < access.start:
                pieces.insert(0, replace(older[0], stop=access.start))
            if access.stop < older[-1].stop:
                pieces.append(replace(older[-1], start=access.stop))
        ranges[place] = pieces


@dataclass
class Allocation:
    start: int
    size: int
    context: int
    storage: Bytes | None  # None for registered host memory
    accesses: dict[tuple[int, bool], Accesses] = field(default_factory=dict)  # by stream, and whether they write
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
            block.size for block in self.allocations.values() if block.context == context and block.start >= DEVICE_TAG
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
        if start == stop:
            return
        for (stream, wrote), others in allocation.accesses.items():
            ordered = work.after.get(stream, 0)
            if stream != work.stream and (writes or wrote) and ordered < others.latest:
                does, did = ("writes" if flag else "reads" for flag in (writes, wrote))
                self.races += [
                    f"{work.name} {does} memory that {other.name} {did} on another stream, in no order"
                    for other in others.ranges[others.overlapping(start, stop)]
                    if ordered < other.position
                ]
        own = allocation.accesses.get((work.stream, writes))
        if own is None:
            own = allocation.accesses[work.stream, writes] = Accesses()
        own.add(Access(start, stop, work.position, work.name))
        if len(own.ranges) > own.prune_at:
            own.ranges = [access for access in own.ranges if not self._schedule.is_past(work.stream, access.position)]
            own.prune_at = _ACCESSES_KEPT + 2 * len(own.ranges)


def real_address(address: int) -> int:
    return address % DEVICE_TAG
