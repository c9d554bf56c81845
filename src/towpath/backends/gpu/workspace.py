"""The memory through which a stream's kernels report faults and sums. workspace.h gives kernels the same layout."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from towpath.backends.contract import Copy
from towpath.backends.cpu.device import PAGE_BYTES, host_memory
from towpath.compiler.ir.types import C_NAMES, DType

WORKSPACE_BYTES = 1 << 18
HEADER_BYTES = 128 + (1 << 16)  # with the ring of a scan. It starts as zeros, but for the mailbox's address.
PARTIAL_TOTAL_BYTES = WORKSPACE_BYTES - HEADER_BYTES
REPLAY_NUMBER_OFFSET = 8
MAILBOX_BYTES = 3 * PAGE_BYTES
# A kernel gets one word, which it reports with a fault: its submission's number, and above that the thread's tag.
NUMBER_BITS = 44
NUMBER_MASK = (1 << NUMBER_BITS) - 1

_FAULT_SLOTS = 32
_RESULT_SLOTS = 64
_RESULTS_OFFSET = 16 + 32 * _FAULT_SLOTS
_FORMATS = {dtype: struct.Struct({"F": "ff", "D": "dd"}.get(dtype.char, dtype.char)) for dtype in C_NAMES}


class Fault(NamedTuple):
    number: int  # of the submission
    thread: int | None  # the tag in its upper bits. None if later faults may have been lost, whoever's they were
    site: int
    index: int  # type: ignore[assignment]
    extent: int


class Mailbox:
    """Pinned host memory that kernels write faults and small results to, so that reading them takes no copy."""

    def __init__(self) -> None:
        self.address, self._memory = host_memory(MAILBOX_BYTES, PAGE_BYTES)
        self.mapped_address = 0  # where kernels see it, once it is pinned
        self._memory[:] = 0
        self._words = self._memory.data.cast("q")
        self._results = self._memory[_RESULTS_OFFSET:].data.cast("Q")

    def has_faults(self) -> bool:
        return self._words[0] != self._words[1]

    def take_faults(self) -> list[Fault]:
        return self._take_up_to(self._words[0])

    def _take_up_to(self, written: int) -> list[Fault]:
        read = self._words[1]
        starts = (2 + 4 * (at % _FAULT_SLOTS) for at in range(read, written))
        slots = (self._words[start : start + 4] for start in starts)
        faults = [Fault(word & NUMBER_MASK, word & ~NUMBER_MASK, *details) for word, *details in slots]
        if self._free_up_to(written) - read >= _FAULT_SLOTS and faults:
            faults[-1] = faults[-1]._replace(thread=None)
        return faults

    def _free_up_to(self, written: int) -> int:
        """Lets kernels use those slots again, and gives the number of faults that they had written by then."""
        self._words[1] = written
        return self._words[0]

    def result(self, number: int, term: int, dtype: DType, tries: int) -> Any:
        """A sum of that submission as a Python number. None if it has not arrived, or has been overwritten."""
        words, layout, tag = self._results, _FORMATS[dtype], number & 0xFFFFFFFF
        first = 16 * (number % _RESULT_SLOTS) + 4 * term
        at, bits = first + (layout.size - 1) // 4, 0
        while at >= first:
            word = words[at]
            if word >> 32 == tag:
                at, bits = at - 1, bits << 32 | word & 0xFFFFFFFF
            elif (tries := tries - 1) < 0:
                return None
        parts = layout.unpack(bits.to_bytes(layout.size, "little"))
        return parts[0] if len(parts) == 1 else complex(*parts)


class CopiedMailbox(Mailbox):
    """The host's copy of a mailbox that is in device memory, since kernels cannot reach the host's."""

    def __init__(self, original: int, copy_now: Callable[[Copy], None]) -> None:
        super().__init__()
        self._original, self._copy_now = original, copy_now
        # Only the count, as the host may look while this copy runs. The faults that it counts no longer change.
        self.refresh = Copy("download", self.address, original, 8)

    def take_faults(self) -> list[Fault]:
        written = self._words[0]
        self._copy_now(Copy("download", self.address + 16, self._original + 16, 32 * _FAULT_SLOTS))
        return self._take_up_to(written)

    def _free_up_to(self, written: int) -> int:
        self._words[1] = written
        self._copy_now(Copy("upload", self._original + 8, self.address + 8, 8))
        # Kernels may have filled the mailbox since the last refresh. The room for results is free to hold their count.
        self._copy_now(Copy("download", self.address + _RESULTS_OFFSET, self._original, 8))
        return self._results[0]

    def result(self, number: int, term: int, dtype: DType, tries: int) -> Any:
        return None
