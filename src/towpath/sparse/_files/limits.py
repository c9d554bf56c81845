"""The sizes that are refused before anything is allocated."""

from towpath.support.cgroups import memory_bytes

MAX_ROWS = 2**31 - 1  # and columns, so that a row or column index is an int32
MAX_ENTRIES = 10**10
MAX_LINE_LENGTH = 1 << 20

# Rows cost memory even when empty, so a large matrix must back its size with entries.
MAX_UNBACKED_ROWS = 10**7
MAX_ROWS_PER_ENTRY = 100


def memory_shortfall(needed: int) -> str | None:
    """Return a clause that says why `needed` bytes do not fit, or None if they do.

    Linux grants such requests and kills the process later, so waiting for MemoryError is not enough.
    """
    limit = memory_bytes()
    if needed <= limit:
        return None
    return f"needs about {needed / 2**30:,.1f} GiB of memory, and the limit here is {limit / 2**30:,.1f} GiB"
