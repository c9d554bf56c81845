"""Keeps freed blocks for reuse, since a driver is slow to allocate and waits when it frees."""

from __future__ import annotations

import math
import threading
from collections import defaultdict, deque
from typing import Protocol

from towpath.errors import DeviceError

from .lanes import Lane
from .views import Block, Buffer, Returned

_SMALLEST_BLOCK = 256
_CACHE_ALWAYS_ALLOWED = 64 << 20
# With this many of a size still in use by other lanes, the next one is waited for. That bounds the memory.
_MOST_BUSY_BLOCKS = 16
_MOST_BUSY_BYTES = 1 << 30


class Source(Protocol):
    def obtain(self, size: int) -> Block: ...

    def give_back(self, block: Block) -> None: ...

    def reclaim(self, from_others: bool) -> None:
        """Lets go of whatever is held without need, by this program or, if asked, by other libraries."""

    def describe(self) -> str: ...


class _OverLimit(MemoryError):
    pass


class Pool:
    def __init__(self, source: Source, largest_kept: float = math.inf) -> None:
        self.lock = threading.RLock()
        self.closed = ""
        self.limit: int | None = None  # on the blocks that it holds, free or not
        self._source, self._largest_kept = source, largest_kept
        self._returned: Returned = deque()
        self._free: defaultdict[int, deque[Block]] = defaultdict(deque)  # by size, the latest last
        self._blocks: set[Block] = set()  # all that may be kept, free or not
        self._in_use = self._peak = self._cached = self._held = 0

    def allocate(self, size: int, lane: Lane | None) -> Buffer:
        """`lane` is where the memory will probably be used first."""
        with self.lock:
            if self.closed:
                raise DeviceError(self.closed)
            if self._returned:
                block, old_size = self._returned[0]
                if block and old_size == size and not block.strayed and _is_idle(block, lane):
                    self._returned.popleft()  # A loop's temporary takes the place of the last one.
                    block.has_readers = False
                    return Buffer(block, size, self._returned, True)
                self._collect()
            rounded = _SMALLEST_BLOCK if size <= _SMALLEST_BLOCK else size_class(size)
            block = self._reuse(rounded, lane) or self._grow(rounded, size)
            self._in_use += size
            block.has_readers = False
            return Buffer(block, size, self._returned, block.size <= self._largest_kept)

    def usage(self) -> tuple[int, int]:
        """The bytes that live arrays asked for, and those of the free blocks."""
        with self.lock:
            self._collect()
            return self._in_use, self._cached

    def room(self) -> float:
        """The bytes that the limit still allows, were the free blocks given back."""
        with self.lock:
            self._collect()
            return math.inf if self.limit is None else self.limit - self._held + self._cached

    def trim(self) -> int:
        """Gives back every free block, once its last use has finished. Returns their size."""
        with self.lock:
            _, cached = self.usage()
            self._release_free(wait=True)
            return cached

    def close(self, reason: str) -> None:
        """Gives everything back, even what old arrays still name. All work must have finished."""
        with self.lock:
            self.closed = reason
            self._free.clear()
            self._returned = deque()
            while self._blocks:
                block = self._blocks.pop()
                self._source.give_back(block)
                block.memory = None

    def _collect(self) -> None:
        if self._in_use > self._peak:
            self._peak = self._in_use
        while self._returned:
            block, size = self._returned.popleft()
            self._in_use -= size
            if block is not None:
                # One that a stream unknown to us may still be using is never reused, only given back.
                self._free[0 if block.strayed else block.size].append(block)
                self._cached += block.size

    def _reuse(self, size: int, lane: Lane | None) -> Block | None:
        free = self._free.get(size)
        if not free:
            return None
        # A block that another lane still uses would tie unrelated work together.
        if _is_idle(free[-1], lane):
            block = free.pop()
        elif len(free) >= _MOST_BUSY_BLOCKS or len(free) * size > _MOST_BUSY_BYTES + size or _has_finished(free[0]):
            block = free.popleft()
        elif found := next((each for each in free if _is_idle(each, lane)), None):
            free.remove(block := found)
        else:
            return None
        self._cached -= size
        return block

    def _grow(self, rounded: int, size: int) -> Block:
        if self._cached > max(self._peak, _CACHE_ALWAYS_ALLOWED):
            self._release_free(wait=False)
        try:
            return self._obtain(rounded)
        except MemoryError as error:
            over_limit = isinstance(error, _OverLimit)
        # Rounding up must not be what makes it fail.
        needed = -(-size // _SMALLEST_BLOCK) * _SMALLEST_BLOCK or rounded
        # Each remedy costs more than the last.
        for from_others in (None, False, True):
            if from_others is not None:
                self._source.reclaim(from_others and not over_limit)
            self.trim()
            try:
                return self._obtain(needed)
            except MemoryError as error:
                over_limit = isinstance(error, _OverLimit)
        limit = "no limit" if self.limit is None else f"a limit of {self.limit:,}"
        raise MemoryError(
            f"There is no room for {size:,} bytes on {self._source.describe()}.\n"
            f"Towpath's arrays there use {self._in_use:,} bytes. Its pool holds {self._held:,}, with {limit}.\n"
            f"Drop arrays that you have finished with, or {'raise the limit' if over_limit else 'use smaller ones'}."
        )

    def _obtain(self, size: int) -> Block:
        if self.limit is not None and self._held + size > self.limit:
            raise _OverLimit
        block = self._source.obtain(size)
        if size <= self._largest_kept:
            self._blocks.add(block)
            self._held += size
        return block

    def _release_free(self, wait: bool) -> None:
        for size, free in list(self._free.items()):
            for block in list(free):
                for stamp in block.stamps if wait else ():
                    stamp.lane.wait(stamp.number, "a shortage of memory", raising=False)
                if wait or _has_finished(block):
                    free.remove(block)
                    self._cached -= block.size
                    self._source.give_back(block)
                    self._blocks.remove(block)
                    self._held -= block.size
            if not free:
                del self._free[size]


def size_class(size: int) -> int:
    """Rounded up by at most an eighth, so that similar sizes share blocks."""
    step = max(_SMALLEST_BLOCK, 1 << size.bit_length() >> 4)
    return -(-size // step) * step


def _is_idle(block: Block, lane: Lane | None) -> bool:
    for stamp in block.stamps:  # noqa: SIM110, as a generator would double the cost of an allocation
        if stamp.lane is not lane and stamp.number > stamp.lane.completed:
            return False
    return True


def _has_finished(block: Block) -> bool:
    return all(stamp.lane.poll(stamp.number) for stamp in block.stamps)
