"""All of a file's entries, each checked against the header."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from towpath.sparse._files.errors import BadFile, quote
from towpath.sparse._files.matrix_market.decimal_marks import DecimalMarks
from towpath.sparse._files.matrix_market.header import Header
from towpath.sparse._files.matrix_market.parse import Lines, Parsed, parse
from towpath.sparse._files.text import TextBlock


@dataclass(frozen=True)
class Entries:
    """Entries in the file's order. Indexes count from 0, and are empty in the array format."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: NDArray[Any]
    lines: list[Lines]  # block by block

    def line(self, entry: int) -> int:
        for lines in self.lines:
            if entry < len(lines):
                return int(lines[entry])
            entry -= len(lines)
        raise IndexError(entry)


def read_entries(header: Header, blocks: Iterator[TextBlock]) -> Entries:
    """Read to the end of the file. Memory grows with what the file holds, not with what it claims."""
    rows, columns = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    values = [np.empty(0, np.complex128 if header.field == "complex" else np.float64)]
    lines: list[Lines] = []
    marks = DecimalMarks()
    count = 0
    for block in blocks:
        parsed = parse(block, header, marks)
        if count + len(parsed.values) > header.entries:
            raise _too_many(header, int(parsed.lines[header.entries - count]))
        _check_indexes(parsed, header, block)
        _check_values(parsed, header, block)
        for kept, index in zip((rows, columns), parsed.indexes, strict=False):
            kept.append((index - 1).astype(np.int32, copy=False))
        values.append(parsed.values)
        lines.append(parsed.lines)
        count += len(parsed.values)
    if count < header.entries:
        raise BadFile(
            f"the size line promises {header.entries} entries, but the file ends after {count}, so it seems "
            "cut short. Copy or export it again, or correct the size line.",
            header.size_line,
        )
    marks.check()
    return Entries(np.concatenate(rows), np.concatenate(columns), np.concatenate(values), lines)


def first(mask: NDArray[np.bool_]) -> int | None:
    """Return the position of the first true element, if there is one."""
    return int(mask.argmax()) if mask.any() else None


def _too_many(header: Header, line: int) -> BadFile:
    fix = "Remove the extra entries, or correct the size line."
    if header.symmetry != "general":
        fix += f" A {header.symmetry} file holds and counts one triangle only."
    return BadFile(f"there are more entries than the {header.entries} that the size line promises. {fix}", line)


def _check_indexes(parsed: Parsed, header: Header, block: TextBlock) -> None:
    faults = [
        (entry, name, float(index[entry]), size)
        for name, index, size in zip(header.index_names, parsed.indexes, (header.rows, header.columns), strict=False)
        if (entry := first((index < 1) | (index > size) | _fractional(index))) is not None
    ]
    if not faults:
        return
    entry, name, value, size = min(faults, key=lambda fault: fault[0])
    if value == 0:
        cause = "is 0, but indexes start at 1. If the file is zero-based, add 1 to every row and column"
    elif 1 <= value <= size:
        cause = "is not a whole number. Check that the columns are in the order row, column, value"
    else:
        cause = f"is out of the range 1 to {size}. Correct the index or the size line"
    line = int(parsed.lines[entry])
    raise BadFile(f"the {name} index in {_quote_line(block, line)} {cause}.", line)


def _check_values(parsed: Parsed, header: Header, block: TextBlock) -> None:
    if (entry := first(~np.isfinite(parsed.values))) is not None:
        cause = "overflows float64 (about 1.8e308) and would be infinite. Scale the values down"
    elif header.field == "integer" and (entry := first(_fractional(parsed.values))) is not None:
        cause = "has a fraction, but the banner says 'integer'. Write 'real' in the banner"
    else:
        return
    line = int(parsed.lines[entry])
    raise BadFile(f"the value in {_quote_line(block, line)} {cause}.", line)


def _fractional(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    if numbers.dtype.kind != "f":
        return np.zeros(len(numbers), np.bool_)
    mask: NDArray[np.bool_] = numbers != np.floor(numbers)
    return mask


def _quote_line(block: TextBlock, line: int) -> str:
    return quote(block.text.split("\n")[line - block.first_line])
