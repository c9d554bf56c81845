"""SciPy's fast reader, for the blocks that it provably reads right.

SciPy reads as much of a word as looks like a number and ignores the rest of the line, so it takes
4.05D+01 for 4.05 and 40,5 for 40.
"""

import inspect
import io
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

from towpath.sparse._files.matrix_market.header import Header

# Newer SciPy warns unless the result's type is chosen, and older SciPy offers no choice.
_MMREAD_OPTIONS: dict[str, Any] = (
    {"spmatrix": False} if "spmatrix" in inspect.signature(scipy.io.mmread).parameters else {}
)


def read_plain(body: bytes, header: Header) -> tuple[tuple[NDArray[Any], ...], NDArray[Any]] | None:
    """Return the indexes (from 1) and values of a block, or None if it is not plain or is out of range."""
    count = count_plain_lines(body, len(header.index_names), len(header.value_names))
    if count == 0:
        return None
    if not header.coordinate:
        # SciPy's array reader loses the sign of -0.0, so the values are given coordinates.
        body = b"1 1 " + body.replace(b"\n", b"\n1 1 ", count - 1)
    field = "real" if header.field == "integer" else header.field
    start = f"%%MatrixMarket matrix coordinate {field} general\n{header.rows} {header.columns} {count}\n"
    try:
        matrix = scipy.io.mmread(io.BytesIO(start.encode() + body), **_MMREAD_OPTIONS)
    except (ValueError, OverflowError):
        return None
    return ((matrix.row + 1, matrix.col + 1) if header.coordinate else ()), matrix.data


def count_plain_lines(body: bytes, indexes: int, values: int) -> int:
    """Count the lines if each is `indexes` runs of digits, then `values` numbers like -1.5e+3. Else 0."""
    data = np.frombuffer(body, np.uint8)
    is_digit = data - np.uint8(ord("0")) < 10
    # Most characters are digits, so the grammar is checked on the others.
    positions = np.flatnonzero(~is_digit)
    symbol = data.take(positions)
    follows_digit = _previous(is_digit).take(positions)

    newline = symbol == ord("\n")
    gap = newline | (symbol == ord(" ")) | (symbol == ord("\t"))
    point = symbol == ord(".")
    exponent = (symbol == ord("e")) | (symbol == ord("E"))
    after_gap = _previous(gap)
    sign = (symbol == ord("-")) & after_gap & ~follows_digit
    exponent_sign = ((symbol == ord("-")) | (symbol == ord("+"))) & _previous(exponent) & ~follows_digit
    in_whole_part = after_gap | _previous(sign)
    ends_fraction = _previous(point) & (follows_digit | _previous(follows_digit))
    ends_mantissa = (in_whole_part & follows_digit) | ends_fraction
    ends_exponent = _previous(exponent | exponent_sign) & follows_digit
    ends_word = gap & (ends_mantissa | ends_exponent)
    allowed = sign | (point & in_whole_part) | (exponent & ends_mantissa) | exponent_sign | ends_word
    if not (allowed | (gap & after_gap)).all():
        return 0

    line_ends, word_ends = np.flatnonzero(newline), np.flatnonzero(ends_word)
    if len(word_ends) != len(line_ends) * (indexes + values):
        return 0
    columns = word_ends.reshape(-1, indexes + values).T
    in_their_lines = (columns[-1] <= line_ends).all() and (line_ends[:-1] < columns[0, 1:]).all()
    indexes_are_digits = all(after_gap.take(column).all() for column in columns[:indexes])
    return len(line_ends) if in_their_lines and indexes_are_digits else 0


def _previous(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    # A block ends in a line feed, which is also what comes before its first character.
    return np.roll(mask, 1)
