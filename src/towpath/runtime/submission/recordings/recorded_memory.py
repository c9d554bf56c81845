"""Allocates inside a recording. The steps of a replay run in order, so a dead temporary's memory can serve again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from towpath.runtime.core.buffers import Allocator, Buffer, LaneState, MemoryBlock
from towpath.runtime.core.views import View
from towpath.runtime.memory.pool import Pool, block_size


class RecordedMemory:
    """The pool's own buffers are the keepers, which the recorded steps hold. Arrays get stand-ins that can die."""

    def __init__(self) -> None:
        self.keepers: list[Buffer] = []
        self._owner = Allocator()  # of the stand-ins
        self._leased: dict[MemoryBlock, tuple[Pool, Buffer]] = {}
        self._free: defaultdict[tuple[Pool, int], list[Buffer]] = defaultdict(list)
        self._unwritten: dict[MemoryBlock, bool] = {}  # by the latest array in each, with whether it had another before

    def lease(self, pool: Pool, size: int, lane: LaneState | None) -> Buffer:
        self._collect()
        free = self._free[pool, block_size(size)]
        if is_reused := bool(free):
            keeper = free.pop()
        else:
            self.keepers.append(keeper := pool.lease(size, lane))
            keeper.block.is_unreplayed = True
        self._leased[keeper.block] = pool, keeper
        self._unwritten[keeper.block] = is_reused
        buffer = Buffer(keeper.block, size, self._owner)
        buffer.heir, buffer.number = keeper, keeper.number
        return buffer

    def _collect(self) -> None:
        while self._owner.returned:
            pool, keeper = self._leased.pop(self._owner.returned.pop(0))
            self._free[pool, keeper.block.size].append(keeper)

    def note_writes(self, views: Sequence[View]) -> None:
        for view in views:
            self._unwritten.pop(view.block, None)

    def finish(self) -> None:
        """An array that outlives the block, which never writes it, is for the program to fill."""
        self._collect()
        for block in self._leased.keys() & self._unwritten.keys():
            if self._unwritten[block]:
                raise RuntimeError(
                    "The recorded block creates an empty array that it never writes, and that outlives it.\n"
                    "Each replay would overwrite it with a temporary. Create it before the block."
                )
            block.is_unreplayed = False
