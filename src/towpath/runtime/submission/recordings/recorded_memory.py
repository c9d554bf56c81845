"""Allocates inside a recording. The steps of a replay run in order, so a dead temporary's memory can serve again."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence

from towpath.runtime.core import unreplayed
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.views import Buffer, MemoryBlock, View
from towpath.runtime.memory.pool import Lease, Pool, block_size, new_token


class RecordedMemory:
    """The pool's own buffers are the keepers, which the recorded steps hold. Arrays get stand-ins that can die."""

    def __init__(self) -> None:
        self.marks: list[unreplayed.Mark] = []
        self._leases: dict[Lease, tuple[Pool, Buffer]] = {}
        self._returned: deque[Lease] = deque()
        self._free: defaultdict[tuple[Pool, int], list[Buffer]] = defaultdict(list)
        self._unwritten: dict[MemoryBlock, bool] = {}  # by the latest array in each, with whether it had another before

    def allocate(self, pool: Pool, size: int, lane: Lane | None) -> Buffer:
        while self._returned:
            owner, keeper = self._leases.pop(self._returned.popleft())
            self._free[owner, keeper.block.size].append(keeper)
        free = self._free[pool, block_size(size)]
        if is_reused := bool(free):
            keeper = free.pop()
        else:
            keeper = pool.allocate(size, lane, for_recording=True)
            self.marks.append(unreplayed.mark(keeper))
        buffer = Buffer(keeper.block, size, new_token())
        buffer.heir, buffer.number = keeper, keeper.number
        self._leases[Lease(buffer.token, self._returned.append)] = pool, keeper
        self._unwritten[keeper.block] = is_reused
        return buffer

    def note_writes(self, views: Sequence[View]) -> None:
        for view in views:
            self._unwritten.pop(view.block, None)

    def finish(self) -> None:
        """An array that outlives the block, which never writes it, is for the program to fill."""
        for lease, (_, keeper) in self._leases.items():
            if lease() is not None and keeper.block in self._unwritten:
                if self._unwritten[keeper.block]:
                    raise RuntimeError(
                        "The recorded block creates an empty array that it never writes, and that outlives it.\n"
                        "Each replay would overwrite it with a temporary. Create it before the block."
                    )
                unreplayed.marks.discard(keeper.block.unreplayed)
