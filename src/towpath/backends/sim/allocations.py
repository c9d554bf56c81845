"""The simulated driver's calls that allocate, pin, export and identify memory."""

from __future__ import annotations

from towpath.backends.contract import Pointer

from . import exports
from .contexts import DEVICES, ContextCalls, Rejected, driver_call
from .memory import DEVICE_TAG, Allocation


class MemoryCalls(ContextCalls):
    @driver_call
    def free_memory(self) -> int:
        return self.capacity - self._memory.used(self._context())

    @driver_call
    def allocate(self, size: int) -> int:
        context = self._context()
        if size > self.capacity - self._memory.used(context):
            raise MemoryError("allocate: out of memory")
        return self._memory.allocate(size, context)

    @driver_call
    def free(self, address: int) -> None:
        allocation = self._memory.allocations.get(address)
        if allocation is None or allocation.context != self._context() or address < DEVICE_TAG:
            raise Rejected(f"{address:#x} is not an allocation of the current context")
        self._memory.remove(address)

    @driver_call
    def allocate_exported(self, size: int) -> tuple[int, bytes]:
        if size > self.capacity - self._memory.used(self._context()):
            raise MemoryError("allocate_exported: out of memory")
        allocation, handle = exports.create(size, self._context())
        self._memory.add(allocation)
        return allocation.start, handle

    @driver_call
    def open_exported(self, handle: bytes) -> int:
        try:
            allocation = exports.open_handle(handle, self._context())
        except OSError as error:
            raise Rejected(str(error)) from None
        self._memory.add(allocation)
        return allocation.start

    @driver_call
    def close_exported(self, address: int) -> None:
        self.free(address)

    @driver_call
    def register(self, address: int, size: int) -> int:
        if self._memory.find(address) or self._memory.find(address + size - 1):
            raise Rejected("the memory is already registered")
        self._memory.add(Allocation(address, size, self._context(), None))
        return address

    @driver_call
    def unregister(self, address: int) -> None:
        self._context()
        if address not in self._memory.allocations or address >= DEVICE_TAG:
            raise Rejected("the memory is not registered")
        self._memory.remove(address)

    @driver_call
    def describe_pointer(self, address: int) -> Pointer:
        found = self._memory.find(address)
        if found and address >= DEVICE_TAG:
            return Pointer("device", self._ordinal(found.context), found.context)
        if self._schedule.random.random() < self.misreports:
            return Pointer("device", self._schedule.random.randrange(DEVICES))
        return Pointer("pinned" if found else "host")

    @driver_call
    def allocation_at(self, address: int) -> tuple[int, int] | None:
        self._context()
        found = self._memory.find(address) if address >= DEVICE_TAG else None
        return (found.start, found.size) if found else None
