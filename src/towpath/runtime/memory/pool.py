"""Keeps freed blocks for reuse, since a driver is slow to allocate and waits when it frees."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capi import tp_pop

from towpath.errors import DeviceError
from towpath.runtime.core import scopes, state
from towpath.support.locks import new_lock

if not cython.compiled:
    from towpath.runtime.core.buffers import Allocator, Buffer, LaneState, MemoryBlock, Stamp, next_buffer_number
    from towpath.support.reentrant import Lock

Result = TypeVar("Result")

_SMALLEST_BLOCK = cython.declare(i64, 256)
_CACHE_ALWAYS_ALLOWED = 64 << 20
# With this many of a size still in use by other lanes, the next one is waited for. That bounds the memory.
_MOST_BUSY_BLOCKS = 16
_MOST_BUSY_BYTES = 1 << 30
_open_recordings = cython.declare(set, scopes.open_recordings)
_runtime_lock = cython.declare(Lock, state.lock)


class _OverLimit(MemoryError):
    pass


@cython.no_gc_clear
@cython.cclass
class Pool(Allocator):
    """Reusing and returning a block run no Python code, so they need no lock. The lock is for calls to the source."""

    def __init__(self, source: Any, largest_kept: float = math.inf) -> None:
        """`source` is a `sources.Source`."""
        self.closed = ""
        self.limit: int | None = None  # on the blocks that it holds, free or not
        self.lock = new_lock()
        self._source, self._largest_kept = source, largest_kept
        self._blocks: set[MemoryBlock] = set()  # all that may be kept, free or not
        self._shelves: dict[int, list[MemoryBlock]] = {}  # the free ones by size, the latest last
        self._spent: list[MemoryBlock] = []  # the free ones that must not be reused
        self._in_use = self.peak = self._cached = self._held = 0

    def reset_after_fork(self) -> None:
        self.lock = new_lock()
        block: MemoryBlock
        for block in self._blocks:
            if not _is_idle(block, None):  # The parent's work on it will never finish here.
                block.is_spent = True
                if block.shelf is not None and block in block.shelf:
                    block.shelf.remove(block)
                    self._spent.append(block)

    def allocate(self, size: i64, lane: LaneState | None) -> Buffer:
        if len(_open_recordings) and (recording := scopes.current_recording()) is not None:
            buffer: Buffer = recording._memory.lease(self, size, lane)
            return buffer
        return self.lease(size, lane)

    def lease(self, size: i64, lane: LaneState | None) -> Buffer:
        """Allocates from the pool itself, even inside a recording."""
        buffer: Buffer = Buffer.__new__(Buffer)  # first, as making it can run finalisers
        self._refuse_reentry()
        rounded: i64 = block_size(size)
        shelf: list[MemoryBlock] | None = self._shelves.get(rounded)
        if shelf is not None and len(shelf) and _is_idle(shelf[-1], lane):
            self._cached -= rounded
            return self._lend(buffer, tp_pop(shelf), size)
        try:
            with self.lock:
                block: MemoryBlock | None = self._reuse(shelf, lane) if shelf else None
                if block is None and self._cached > max(self.peak, _CACHE_ALWAYS_ALLOWED):
                    self._release_free(False)
                return self._lend(buffer, self._obtain(rounded) if block is None else block, size)
        except MemoryError as error:
            shortage = type(error)  # Its traceback would keep the callers' arrays alive.
        buffer = self._try_remedies(f"{size:,} bytes", shortage, partial(self._trim_and_lend, buffer, size))
        return buffer

    def _lend(self, buffer: Buffer, block: MemoryBlock, size: i64) -> Buffer:
        buffer.block, buffer.size, buffer.owner, buffer.number = block, size, self, next_buffer_number()
        block.has_readers = False
        self._in_use += size
        self.peak = max(self.peak, self._in_use)
        return buffer

    def take_back(self, block: MemoryBlock, size: i64) -> None:
        self._in_use -= size
        block.is_unreplayed = False
        if block.shelf is not None:
            # One that a stream unknown to us may still be using is never reused, only given back.
            shelf: list[MemoryBlock] = self._spent if block.used_by_unknown_stream or block.is_spent else block.shelf
            shelf.append(block)
            self._cached += block.size

    def _refuse_reentry(self) -> None:
        if _runtime_lock.held_here() or self.lock.held_here():
            raise RuntimeError(state.REENTERED)

    def with_room(self, what: str, attempt: Callable[[], Result]) -> Result:
        """For whatever else takes this memory. It is tried again after each way of making room."""
        with contextlib.suppress(MemoryError):
            return attempt()
        return self._try_remedies(what, MemoryError, partial(self._trim_and_attempt, attempt))

    def usage(self) -> tuple[int, int]:
        """The bytes that live arrays asked for, and those of the free blocks. A signal handler may ask."""
        return self._in_use, self._cached

    def room(self) -> Any:
        """The bytes that the limit still allows, were the free blocks given back."""
        return math.inf if self.limit is None else self.limit - self._held + self._cached

    def trim(self) -> int:
        """Gives back every free block, once its last use has finished. Returns their size."""
        self._refuse_reentry()
        with self.lock:
            return self._release_free(True)

    def close(self, reason: str) -> None:
        """Gives everything back, even what old arrays still name. All work must have finished."""
        block: MemoryBlock
        with self.lock, contextlib.ExitStack() as steps:
            self.closed, self._shelves, self._spent, self._cached = reason, {}, [], 0
            for block in self._blocks:
                block.shelf = None
            while self._blocks:
                steps.callback(self._close_block, self._blocks.pop())

    def _close_block(self, block: MemoryBlock) -> None:
        self._source.give_back(block)
        block.memory = None

    def _reuse(self, shelf: list[MemoryBlock], lane: LaneState | None) -> MemoryBlock | None:
        """A block that another lane still uses would tie unrelated work together, so that is the last choice."""
        block: MemoryBlock = shelf[0]
        is_crowded: bool = len(shelf) >= _MOST_BUSY_BLOCKS or (len(shelf) - 1) * block.size > _MOST_BUSY_BYTES
        candidates = [block] if is_crowded or _has_finished(block) else [b for b in shelf if _is_idle(b, lane)]
        if not candidates or candidates[0] not in shelf:  # Asking the driver lets other threads run.
            return None
        block = candidates[0]
        shelf.remove(block)
        self._cached -= block.size
        return block

    def _trim_and_attempt(self, attempt: Callable[[], Result]) -> Result:
        self.trim()
        return attempt()

    def _trim_and_lend(self, buffer: Buffer, size: i64) -> Buffer:
        with self.lock:
            self._release_free(True)
            # Rounding up must not be what makes it fail.
            return self._lend(buffer, self._obtain((max(size, 1) + _SMALLEST_BLOCK - 1) & -_SMALLEST_BLOCK), size)

    def _try_remedies(self, what: str, shortage: Any, attempt: Callable[[], Result]) -> Result:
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

    def _obtain(self, size: i64) -> MemoryBlock:
        if self.closed:
            raise DeviceError(self.closed)
        if self.limit is not None and self._held + size > self.limit:
            raise _OverLimit
        block: MemoryBlock = self._source.obtain(size)
        if size <= self._largest_kept:
            block.shelf = self._shelves.setdefault(size, [])
            self._blocks.add(block)
            self._held += size
        return block

    def _release_free(self, wait: bool) -> int:
        released: i64 = 0
        block: MemoryBlock
        for shelf in [self._spent, *self._shelves.values()]:
            for block in list(shelf):
                if block not in shelf:  # Another thread has taken it.
                    continue
                shelf.remove(block)
                try:
                    if wait:
                        _wait_for_uses(block)
                    elif not _has_finished(block):
                        shelf.insert(0, block)
                        continue
                    block.is_spent = True
                    self._source.give_back(block)
                except BaseException:
                    (self._spent if block.is_spent else shelf).append(block)
                    raise
                self._blocks.remove(block)
                self._cached -= block.size
                self._held -= block.size
                released += block.size
        return released


def block_size(size: i64) -> int:
    return _SMALLEST_BLOCK if size <= _SMALLEST_BLOCK else size_class(size)


def size_class(size: i64) -> int:
    """Rounded up by at most an eighth, so that similar sizes share blocks."""
    step: i64 = _SMALLEST_BLOCK
    while 16 * step <= size:
        step *= 2
    return (size + step - 1) & -step


@cython.cfunc
def _is_idle(block: MemoryBlock, lane: LaneState | None) -> bool:
    """Whether no other lane is known to be using it."""
    stamp: Stamp
    for stamp in block.stamps:  # noqa: SIM110
        if stamp.lane is not lane and stamp.number > stamp.lane.completed:
            return False
    return True


@cython.cfunc
def _has_finished(block: MemoryBlock) -> bool:
    for stamp in list(block.stamps):  # noqa: SIM110
        if not stamp.lane.poll(stamp.number):
            return False
    return True


@cython.cfunc
def _wait_for_uses(block: MemoryBlock) -> cython.void:
    for stamp in list(block.stamps):
        if not stamp.lane.closed:
            stamp.lane.wait(stamp.number, "a shortage of memory", raising=False)
