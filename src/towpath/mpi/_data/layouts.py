"""Finds the uses of a column-major array whose result would differ from mpi4py's.

Towpath sends rows where mpi4py sends columns, which shows once the other end has another shape. So each message carries
its array's *row code*: twice the length of a row (0 if the array is flat), plus 1 if it is column-major.
"""

from __future__ import annotations

import struct

from .memory import Data, is_column_major

PACKED = struct.Struct("<q")  # Its first byte is odd for a column-major array.
FLAT_ROWS = 0
ANY_ROWS = -2  # for runs of bytes, whose arrays have been compared already


def row_code(data: Data) -> int:
    shape = data.shape
    return 2 * shape[-1] + is_column_major(data) if len(shape) > 1 else FLAT_ROWS


def differ(sent: int, received: int) -> bool:
    return (sent | received) & 1 == 1 and sent >> 1 != received >> 1 and ANY_ROWS not in (sent, received)


def column_major(what_happened: str) -> ValueError:
    return ValueError(
        f"{what_happened} mpi4py counts such an array's elements down its columns, and Towpath along its rows.\n"
        "For mpi4py's result, pass the transpose (array.T) of every column-major buffer, at both ends. To go by rows, "
        'pass a row-major array, such as array.copy(order="C").'
    )


def mismatch(sender: str, receiver: str) -> ValueError:
    return column_major(f"{sender} and {receiver} differ in shape, and one of them is column-major.")
