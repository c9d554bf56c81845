"""Keeps freed blocks for reuse, since a driver is slow to allocate and waits when it frees."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from towpath.errors import DeviceError
from towpath.runtime.core.lanes import Lane
from towpath.runtime.core.scopes import current_recording, open_recordings
from towpath.runtime.core.state import REENTERED, held_here
from towpath.runtime.core.views import Buffer, MemoryBlock, buffer_numbers
from towpath.support.locks import new_lock

Result = TypeVar("Result")

_SMALLEST_BLOCK = 256
_CACHE_ALWAYS_ALLOWED = 64 << 20
# With this many of a size still in use by other lanes, the next one is waited for. That bounds the memory.
_MOST_BUSY_BLOCKS = 16
_MOST_BUSY_BYTES = 1 << 30
# The garbage collector does not know NumPy's arrays. So a token lasts while any finaliser can still reach its buffer.
new_token = np.empty(0).view
_blank = object.__new__


class Source(Protocol):
    def obtain(self, size: int) -> MemoryBlock: ...

    def give_back(self, block: MemoryBlock) -> None:
        """If this is cut short, it is called again."""

    def reclaim(self, from_others: bool) -> None:
        """Lets go of whatever is held without need, by this program or, if asked, by other libraries."""

    def describe(self) -> str: ...


class _OverLimit(MemoryError):
    pass


class Lease(weakref.ref[Any]):
    """A weak reference to a buffer's token."""

    __slots__ = ()
    __hash__, __eq__ = object.__hash__, object.__eq__  # not the token's


class Pool:
    """Its blocks and leases are the facts. After any exception, the rest is worked out from them again."""

    def __init__(self, source: Source, largest_kept: float = math.inf) -> None:
        self.closed = ""
        self.limit: int | None = None  # on the blocks that it holds, free or not
        self._source, self._largest_kept = source, largest_kept
        self._blocks: set[MemoryBlock] = set()  # all that may be kept, free or not
        # Each with its block, if that is to be kept, and the size asked for.
        self._leases: dict[Lease, tuple[MemoryBlock | None, int]] = {}
        self._returned: deque[Lease] = deque()
        self._return = self._returned.append
        self._free: defaultdict[int, deque[MemoryBlock]] = defaultdict(deque)  # by size, the latest last
        self._in_use = self._peak = self._cached = self._held = 0
        self._reset_lock()

    def reset_after_fork(self) -> None:
        self._reset_lock()
        for block in self._blocks:
            block.is_spent |= not _is_idle(block, None)  # The parent's work on it will never finish here.

    def _reset_lock(self) -> None:
        self.lock = new_lock()
        self._held_here: Callable[[], bool] = self.lock._is_owned  # type: ignore[attr-defined]
        self._acquire, self._release = self.lock.acquire, self.lock.release
        self._must_recount = True  # also while the books are being changed

    def allocate(self, size: int, lane: Lane | None, for_recording: bool = False) -> Buffer:
        """`lane` is where the memory will probably be used first."""
        if open_recordings and not for_recording and (recording := current_recording()):
            return recording._memory.allocate(self, size, lane)
        if held_here() or (self._must_recount and self._held_here()):
            raise RuntimeError(REENTERED)
        try:
            self._acquire()  # `with` costs twice as much
            if self.closed:
                raise DeviceError(self.closed)
            if self._must_recount:
                self._recount()
            self._must_recount = True
            if self._returned:
                block, old_size = terms = self._leases.pop(self._returned.popleft(), (None, 0))
                if block and old_size == size and not block.used_by_unknown_stream:
                    # A loop's temporary takes the place of the last one. Calls would add much to the cost of that.
                    for stamp in block.stamps:
                        if stamp.lane is lane or stamp.number <= stamp.lane.completed:
                            continue  # The other way round, Python 3.13 puts the loop's jump outside the `try`.
                        break
                    else:
                        buffer = _blank(Buffer)
                        buffer.block, buffer.size, buffer.token = block, size, new_token()
                        buffer.number, buffer.heir = next(buffer_numbers), None
                        self._leases[Lease(buffer.token, self._return)] = terms
                        block.has_readers = self._must_recount = False
                        return buffer
                self._take_back(block, old_size)
                self._collect()
            return self._lend(self._find(size, lane), size)
        except MemoryError as error:
            shortage = type(error)  # Its traceback would keep the callers' arrays alive.
        finally:
            try:  # noqa: SIM105
                self._release()
            except RuntimeError:
                pass  # Ctrl-C came before the lock did.
        # Rounding up must not be what makes it fail.
        needed = -(-size // _SMALLEST_BLOCK) * _SMALLEST_BLOCK or _SMALLEST_BLOCK
        return self._try_remedies(f"{size:,} bytes", shortage, lambda: self._trim_and_lend(needed, size))

    def with_room(self, what: str, attempt: Callable[[], Result]) -> Result:
        """For whatever else takes this memory. It is tried again after each way of making room."""

        def trim_and_attempt() -> Result:
            self.trim()
            return attempt()

        with contextlib.suppress(MemoryError):
            return attempt()
        return self._try_remedies(what, MemoryError, trim_and_attempt)

    def usage(self) -> tuple[int, int]:
        """The bytes that live arrays asked for, and those of the free blocks. A signal handler may ask."""
        if not (held_here() or self._held_here()):
            self._change(lambda: None)
        return self._in_use, self._cached

    def room(self) -> float:
        """The bytes that the limit still allows, were the free blocks given back."""
        return self._change(lambda: math.inf if self.limit is None else self.limit - self._held + self._cached)

    def trim(self) -> int:
        """Gives back every free block, once its last use has finished. Returns their size."""
        return self._change(lambda: self._release_free(wait=True))

    def close(self, reason: str) -> None:
        """Gives everything back, even what old arrays still name. All work must have finished."""
        with self.lock, contextlib.ExitStack() as steps:
            self.closed, self._must_recount = reason, True
            self._free.clear()
            self._leases.clear()
            for _ in range(len(self._blocks)):
                steps.callback(self._close_block, self._blocks.pop())

    def _close_block(self, block: MemoryBlock) -> None:
        self._source.give_back(block)
        block.memory = None

    def _change(self, function: Callable[[], Result]) -> Result:
        """Calls it under the lock, with the books up to date. `allocate` does the same for itself, more quickly."""
        if held_here() or self._held_here():
            raise RuntimeError(REENTERED)
        with self.lock:
            if self._must_recount:
                self._recount()
            self._must_recount = True
            self._collect()
            result = function()
            self._must_recount = False
            return result

    def _recount(self) -> None:
        self._leases = {lease: terms for lease, terms in self._leases.items() if lease() is not None}
        self._free.clear()
        self._cached = 0
        for block in self._blocks.difference(block for block, _ in self._leases.values()):
            self._take_back(block, 0)
        self._in_use = sum(size for _, size in self._leases.values())
        self._held = sum(block.size for block in self._blocks)

    def _lend(self, block: MemoryBlock, size: int) -> Buffer:
        token = new_token()
        self._leases[Lease(token, self._return)] = block if block.size <= self._largest_kept else None, size
        block.has_readers = self._must_recount = False
        return Buffer(block, size, token)

    def _collect(self) -> None:
        while self._returned:
            self._take_back(*self._leases.pop(self._returned.popleft(), (None, 0)))

    def _take_back(self, block: MemoryBlock | None, size: int) -> None:
        if self._in_use > self._peak:
            self._peak = self._in_use
        self._in_use -= size
        if block is not None:
            # One that a stream unknown to us may still be using is never reused, only given back.
            self._free[0 if block.used_by_unknown_stream or block.is_spent else block.size].append(block)
            self._cached += block.size

    def _find(self, size: int, lane: Lane | None) -> MemoryBlock:
        rounded = block_size(size)
        block = self._reuse(rounded, lane)
        if block is None:
            if self._cached > max(self._peak, self._in_use, _CACHE_ALWAYS_ALLOWED):
                self._release_free(wait=False)
            block = self._obtain(rounded)
        self._in_use += size
        return block

    def _reuse(self, size: int, lane: Lane | None) -> MemoryBlock | None:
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

    def _trim_and_lend(self, needed: int, size: int) -> Buffer:
        def trim_and_lend() -> Buffer:
            self._release_free(wait=True)
            block = self._obtain(needed)
            self._in_use += size
            return self._lend(block, size)

        return self._change(trim_and_lend)

    def _try_remedies(self, what: str, shortage: type[MemoryError], attempt: Callable[[], Result]) -> Result:
        """Each costs more than the last. They are outside the lock, as they run finalisers and other libraries."""
        for from_others in (None, False, True):
            if from_others is not None:
                self._source.reclaim(from_others and shortage is not _OverLimit)
            try:
                return attempt()
            except MemoryError as error:
                shortage = type(error)
        over_limit = shortage is _OverLimit
        limit = "no limit" if self.limit is None else f"a limit of {self.limit:,}"
        raise MemoryError(
            f"There is no room for {what} on {self._source.describe()}.\n"
            f"Towpath's arrays there use {self._in_use:,} bytes. Its pool holds {self._held:,}, with {limit}.\n"
            f"Drop arrays that you have finished with, or {'raise the limit' if over_limit else 'use smaller ones'}."
        )

    def _obtain(self, size: int) -> MemoryBlock:
        if self.closed:
            raise DeviceError(self.closed)
        if self.limit is not None and self._held + size > self.limit:
            raise _OverLimit
        block = self._source.obtain(size)
        if size <= self._largest_kept:
            self._blocks.add(block)
            self._held += size
        return block

    def _release_free(self, wait: bool) -> int:
        cached = self._cached
        for size, free in list(self._free.items()):
            for block in list(free):
                for stamp in block.stamps if wait else ():
                    if not stamp.lane.closed:
                        stamp.lane.wait(stamp.number, "a shortage of memory", raising=False)
                if wait or _has_finished(block):
                    block.is_spent = True
                    self._source.give_back(block)
                    self._blocks.remove(block)
                    free.remove(block)
                    self._cached -= block.size
                    self._held -= block.size
            if not free:
                del self._free[size]
        return cached - self._cached


def block_size(size: int) -> int:
    return _SMALLEST_BLOCK if size <= _SMALLEST_BLOCK else size_class(size)


def size_class(size: int) -> int:
    """Rounded up by at most an eighth, so that similar sizes share blocks."""
    step = max(_SMALLEST_BLOCK, 1 << size.bit_length() >> 4)
    return -(-size // step) * step


def _is_idle(block: MemoryBlock, lane: Lane | None) -> bool:
    for stamp in block.stamps:  # noqa: SIM110, as a generator would double the cost of an allocation
        if stamp.lane is not lane and stamp.number > stamp.lane.completed:
            return False
    return True


def _has_finished(block: MemoryBlock) -> bool:
    return all(stamp.lane.poll(stamp.number) for stamp in block.stamps)
