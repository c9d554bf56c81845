"""The memory through which a stream's kernels report faults and sums. compiler/c/workspace.h is their side."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.types import DType

from .cpu import PAGE_BYTES, host_memory

WORKSPACE_BYTES = 1 << 18
PARTIAL_SUM_BYTES = WORKSPACE_BYTES - 32
LAST_FAULT_OFFSET = 8
RESULT_SLOTS = 64
MAILBOX_BYTES = 2 * PAGE_BYTES

_FAULT_SLOTS = 32
_RESULTS_OFFSET = 16 + 32 * _FAULT_SLOTS


class Fault(NamedTuple):
    number: int  # of the submission, or 0 in a graph
    site: int
    index: int  # type: ignore[assignment]
    extent: int


class Mailbox:
    def __init__(self) -> None:
        self.address, self._memory = host_memory(MAILBOX_BYTES, PAGE_BYTES)
        self._memory[:] = 0
        self._words = self._memory.data.cast("q")

    def has_faults(self) -> bool:
        return self._words[0] != self._words[1]

    def take_faults(self) -> list[Fault]:
        written, read = self._words[0], self._words[1]
        starts = (2 + 4 * (at % _FAULT_SLOTS) for at in range(read, written))
        faults = [Fault(*self._words[start : start + 4]) for start in starts]
        self._words[1] = written
        return faults

    def result(self, number: int, term: int, dtype: DType) -> Any:
        """A sum of that submission, until `RESULT_SLOTS` more have been made."""
        return np.frombuffer(self._memory, dtype, 1, _RESULTS_OFFSET + 64 * (number % RESULT_SLOTS) + 16 * term)[0]
