"""The sizes that are refused before anything is allocated."""

import math

from towpath.sparse._files.errors import BadFile
from towpath.support.cgroups import memory_bytes

MAX_ROWS = 2**31 - 1  # and columns, so that a row or column index is an int32
MAX_ENTRIES = 10**10
MAX_LINE_LENGTH = 1 << 20
MAX_ARCHIVE_MEMBERS = 100_000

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


def check_size(
    rows: int, columns: int, entries: int, is_complex: bool, one_triangle: bool = False, line: int | None = None
) -> None:
    """Refuse a matrix or a vector whose file declares these sizes, if they are beyond a limit."""
    longest = max(rows, columns)
    is_vector = 1 in (rows, columns)  # A sparse right-hand side may well be nearly all empty.
    value_bytes = 16 if is_complex else 8
    # Assembly holds up to three copies of the entries, and a solver about eight vectors.
    needed = 3 * (8 + value_bytes) * entries * (2 if one_triangle else 1) + 8 * value_bytes * longest
    if longest > MAX_ROWS:
        cause = f"is beyond the limit of {MAX_ROWS:,} rows or columns"
    elif entries > MAX_ENTRIES:
        cause = f"is beyond the limit of {MAX_ENTRIES:,} entries"
    elif not is_vector and longest > max(MAX_UNBACKED_ROWS, MAX_ROWS_PER_ENTRY * entries):
        cause = (
            f"is nearly all empty: beyond {MAX_UNBACKED_ROWS:,} rows or columns, the limit is "
            f"{MAX_ROWS_PER_ENTRY} of them for each entry"
        )
    elif shortfall := memory_shortfall(needed):
        cause = shortfall
    else:
        return
    fix = "Correct the size line" if line else "Check that the file is not damaged"
    size = f"{rows} x {columns} with {entries} entries"
    raise BadFile(f"the size, {size}, {cause}. {fix}, or use a smaller matrix.", line)


def check_dense(shape: tuple[int, ...], is_complex: bool, line: int | None = None) -> None:
    rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
    check_size(rows, columns, rows * columns, is_complex, line=line)


def check_bytes(unpacked: int) -> None:
    """Refuse a file of which this many bytes would be held in memory, beside two copies of what they say."""
    if shortfall := memory_shortfall(3 * unpacked):
        raise BadFile(f"reading the file {shortfall}. Check that it is not damaged, or use a smaller matrix.")
