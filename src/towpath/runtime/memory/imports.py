"""Other libraries' memory, held until Towpath's last use of it has finished."""

from __future__ import annotations

from collections import deque
from typing import Any

from towpath.runtime.core import ordering
from towpath.runtime.core.buffers import MemoryBlock
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.state import lock
from towpath.support.interrupts import Finalizer

# A host that runs far ahead would hold every temporary that it passed in. Past these, it waits for the oldest.
_MOST_HELD = 1024
_SHARE_OF_MEMORY_HELD = 8


class _Import:
    __slots__ = ("last_uses", "owner", "start", "stop")

    def __init__(self, owner: object, start: int, stop: int) -> None:
        self.owner, self.start, self.stop = owner, start, stop
        self.last_uses: list[tuple[Lane, int]] = []  # known once it is dropped

    def unfinished_uses(self) -> list[tuple[Lane, int]]:
        return [(lane, number) for lane, number in self.last_uses if not lane.poll(number)]


class Imports:
    """An engine's imported memory. It is all one block from address 0, so that overlap is judged by address."""

    def __init__(self, device_memory: int | None) -> None:
        self.block = MemoryBlock(0, 1 << 62)
        self.block.most_stamps = _MOST_HELD  # Merging would join unrelated arrays.
        self._most_bytes = (device_memory or 0) // _SHARE_OF_MEMORY_HELD
        self._asynchronous = device_memory is not None
        # Were an owner reachable only from an array in a cycle, the collector would run its finaliser at once.
        self._in_use: set[_Import] = set()
        self._dropped: deque[_Import] = deque()  # finalisers put them here
        self._held: deque[_Import] = deque()
        self._held_bytes = 0
        # Dead references to what other libraries held of our memory. Each has a weak reference to its `block`.
        self.dropped_exports: deque[Any] = deque(maxlen=_MOST_HELD)

    def retire(self, owner: object, start: int, stop: int) -> Finalizer | None:
        """Holds the owner until the result is dropped, and then for the last uses of those addresses."""
        if not self._asynchronous:
            return None
        retirement = Finalizer(self._dropped.append, imported := _Import(owner, start, stop))
        self._in_use.add(imported)
        return retirement

    def release_finished(self, everything: bool = False, bounded: bool = False) -> None:
        """Lets go of the oldest whose uses have finished, or waits for `everything`, or keeps them `bounded`."""
        while self._dropped or self._held:
            with lock:
                self._hold_dropped()
                if not self._held:
                    return
                retired = self._held[0]
                unfinished = retired.unfinished_uses()
                too_many = len(self._held) > _MOST_HELD or (len(self._held) > 2 and self._held_bytes > self._most_bytes)
                if not unfinished:
                    self._held_bytes -= retired.stop - retired.start
                    self._held.popleft()
                elif not (everything or (bounded and too_many)):
                    return
            for lane, number in unfinished:
                lane.wait(number, "another library's memory that it holds", raising=False)
            del retired  # outside the lock, as this may run the library's code

    def _hold_dropped(self) -> None:
        while self._dropped:
            retired = self._dropped[0]  # It leaves only once it is held, or Ctrl-C could let it go.
            retired.last_uses = ordering.last_uses(self.block, retired.start, retired.stop)
            self._held.append(retired)
            self._in_use.discard(retired)
            self._dropped.popleft()
            self._held_bytes += retired.stop - retired.start

    def close(self) -> None:
        """Releases every import. Call it only after all work has finished."""
        self._dropped.clear()
        self._dropped = deque()  # Imports that are still alive keep the old one, which goes with the last of them.
        self._asynchronous = False
        self._in_use.clear()
        self._held.clear()


class Origin:
    """What an imported buffer came from."""

    def __init__(self, owner: object, retirement: Finalizer | None) -> None:
        self.owner, self._retirement = owner, retirement
        self.sharers: set[Lane | None] = set()  # the streams on which the other library may use it. None is the host.
