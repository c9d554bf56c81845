"""Blocks of memory, the buffers that lease them, and the stamps that say which submissions have used them."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64

FEW_STAMPS = 8
_latest_buffer = cython.declare(i64, 0)


@cython.cclass
class Totals:
    """What `tp.counters` counts."""

    def __init__(self) -> None:
        self.launches = self.compiles = self.queue_waits = self.host_waits = 0


@cython.cclass
class LaneState:
    """The part of a `Lane` that each submission uses."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.number = 0  # of the latest submission
        self.completed = 0  # known to have finished, with no fault left to raise
        self.adopted = False  # whether it is another library's stream, and also a queue
        self.handed_out = False  # whether others know its handle, and so may have added work
        self.is_ready = False  # whether it made the last submission, and is not in the middle of that
        self.events_to_record = 0  # how many more submissions get an event at once
        self.next_pace = 0  # the number from which a submission first calls `keep_pace`
        self.follows: dict[Any, int] = {}  # how far it has waited for other lanes
        # Who shares the operands of the submission in hand, and must follow it: a lane, the handle of a stream
        # that has none, or None for the host.
        self.sharers: dict[Any, object] = {}
        self.suspect: list[Any] = []  # submissions that may depend on a fault which some thread has not had


@cython.cclass
class Stamp:
    """The latest submission of one lane that read, or wrote, these bytes of a block."""

    if not cython.compiled:
        lane: Any
        start: int
        stop: int
        writes: bool
        number: int
        # Which thread made it, and through which buffer. They decide who gets a fault of that submission.
        submitter: Any
        buffer_number: int


@cython.no_gc_clear
@cython.cclass
class MemoryBlock:
    """Memory as the backend gave it. Its stamps outlive a buffer, which is how a free is ordered as a write."""

    def __init__(self, address: Any, size: Any, memory: Any = None, pinnable: bool = False) -> None:
        self.address: int = address
        self.size: int = size
        self.memory, self.pinnable = memory, pinnable
        self.stamps: list[Stamp] = []
        self.most_stamps = FEW_STAMPS  # of one lane's unfinished reads, or writes
        self.last_writer: Any = None  # the lane of the latest write, unless the host or another library made that
        self.last_write = 0  # its number
        self.write_count = 0  # on a GPU, it rises whenever anyone may have written the block
        self.pinned_for: Any = None  # the GPU, set whenever it may be pinned, even if Ctrl-C hid the outcome
        self.mapped_address = 0  # where kernels see it, once it is sure to be pinned
        # Weak references to what other libraries hold of it. The value is False for a loan, which needs no ordering.
        self.exports: dict[Any, bool] = {}
        self.shared = False  # stays set until a use finds the exports gone, and has ordered itself after them
        self.has_readers = False  # whether deferred work may have yet to read it
        self.last_reader = 0  # the number of the latest such work
        self.used_by_unknown_stream = False  # whether it was exported to a stream that we cannot follow
        self.is_spent = False  # whether it is fit only to be given back
        self.is_freed = False  # whether the driver has been asked to take it
        self.is_unreplayed = False  # whether it gets its values from a recording that has yet to be replayed
        self.shelf: list[MemoryBlock] | None = None  # its pool's list of free blocks of this size, if it is kept

    def is_exported(self, loans_too: bool) -> bool:
        """Call it under the lock."""
        is_found: bool = False
        for holder, shares in list(self.exports.items()):
            if holder() is None:
                del self.exports[holder]
            else:
                is_found = is_found or loans_too or shares
        return is_found


@cython.no_gc_clear
@cython.cclass
class Allocator:
    """What leases blocks to buffers. Unless a subclass does otherwise, they come back to the list `returned`."""

    def __cinit__(self) -> None:
        self.returned: list[MemoryBlock] = []

    def allocate(self, size: i64, lane: LaneState | None) -> Buffer:
        """`lane` is where the memory will probably be used first."""
        raise NotImplementedError

    def take_back(self, block: MemoryBlock, size: i64) -> None:
        """It runs wherever a buffer is dropped, so it takes no lock and calls no Python code."""
        self.returned.append(block)


@cython.no_gc
@cython.freelist(32)
@cython.cclass
class Buffer:
    """One allocation. Its owner takes the block back when it is dropped."""

    if not cython.compiled:
        heir: Buffer | None
        holders: int  # how many arrays have it as their memory
        host_copy: Any  # of the part that the host last read, if it is on a GPU

    def __init__(self, block: MemoryBlock, size: i64, owner: Allocator | None = None, origin: Any = None) -> None:
        """`origin` is for memory that another library owns."""
        self.block, self.size, self.owner, self.origin = block, size, owner, origin
        self.number = next_buffer_number()

    def __dealloc__(self) -> None:
        if self.owner is not None:
            self.owner.take_back(self.block, self.size)

    def keeper(self) -> Buffer:
        """A buffer that keeps the memory from being reused, yet lets this one be seen to die."""
        if self.heir is None:
            heir: Buffer = Buffer(self.block, self.size, None, self.origin)
            if self.heir is None:  # Allocating may have let another thread run.
                heir.number, heir.owner, self.owner, self.heir = self.number, self.owner, None, heir
        return self.heir


def next_buffer_number() -> int:
    global _latest_buffer
    _latest_buffer += 1
    return _latest_buffer
