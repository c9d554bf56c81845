"""The sizes that are refused before anything is allocated."""

import os
from contextlib import suppress
from pathlib import Path

MAX_ROWS = 2**31 - 1  # and columns, so that a row or column index is an int32
MAX_ENTRIES = 10**10
MAX_LINE_LENGTH = 1 << 20

# Rows cost memory even when empty, so a large matrix must back its size with entries.
MAX_UNBACKED_ROWS = 10**7
MAX_ROWS_PER_ENTRY = 100

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    """Return the host's memory, or the container's share where that is less."""
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            limit = min(limit, int(Path(name).read_text()))
    return limit


def memory_shortfall(needed: int) -> str | None:
    """Return a clause that says why `needed` bytes do not fit, or None if they do.

    Linux grants such requests and kills the process later, so waiting for MemoryError is not enough.
    """
    limit = memory_bytes()
    if needed <= limit:
        return None
    return f"needs about {needed / 2**30:,.1f} GiB of memory, and the limit here is {limit / 2**30:,.1f} GiB"
