"""One block of lines as numbers: by SciPy where the block is plain, and leniently elsewhere."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from towpath.sparse._files.errors import BadFile, quote
from towpath.sparse._files.matrix_market import spelling
from towpath.sparse._files.matrix_market.decimal_marks import DecimalMarks
from towpath.sparse._files.matrix_market.header import Header
from towpath.sparse._files.matrix_market.plain import read_plain
from towpath.sparse._files.text import TextBlock

Lines = range | NDArray[np.intp]


class Parsed(NamedTuple):
    """The entries of a block, not yet checked, and the line of each."""

    indexes: tuple[NDArray[Any], ...]  # rows and columns counted from 1; none in the array format
    values: NDArray[Any]
    lines: Lines


def parse(block: TextBlock, header: Header, marks: DecimalMarks) -> Parsed:
    if block.text.isascii() and (plain := read_plain(block.text.encode(), header)):
        marks.observe(block)
        indexes, values = plain
        return Parsed(indexes, values, range(block.first_line, block.first_line + len(values)))
    text = spelling.without_comments(spelling.plain_characters(block.text, header.commas_separate))
    return _parse_leniently(TextBlock(text, block.first_line), header, marks)


def _parse_leniently(block: TextBlock, header: Header, marks: DecimalMarks) -> Parsed:
    shapes = spelling.shapes(block.text)
    blank = {shape for shape in shapes if not shape.strip(b" ")}
    _check_shapes(block, header, shapes - blank)
    marks.observe(block)

    text = spelling.plain_numbers(block.text, shapes)
    lines: Lines = range(block.first_line, block.first_line + text.count("\n"))
    if blank:
        stripped = list(map(str.strip, text.split("\n")))
        lines = block.first_line + np.flatnonzero(list(map(bool, stripped)))
        text = "\n".join([*filter(None, stripped), ""])
    indexes, values = read_plain(text.encode(), header) or _read_as_floats(text, header)
    return Parsed(indexes, values, lines)


def _read_as_floats(text: str, header: Header) -> tuple[tuple[NDArray[Any], ...], NDArray[Any]]:
    """Read what SciPy cannot: indexes such as 2.0, and numbers out of range, which are refused later."""
    first_value = len(header.index_names)
    table = np.fromiter(map(float, text.split()), np.float64)
    table = table.reshape(-1, first_value + len(header.value_names))
    values = np.ones(len(table)) if header.field == "pattern" else table[:, first_value:].flatten()
    return tuple(table.T[:first_value]), values.view(np.complex128) if header.field == "complex" else values


def _check_shapes(block: TextBlock, header: Header, shapes: set[bytes]) -> None:
    words = [spelling.ANY_NUMBER] * len(header.index_names + header.value_names)
    valid = re.compile(f" *+{' ++'.join(words)} *+".encode())
    if bad := {shape for shape in shapes if not valid.fullmatch(shape)}:
        offset = next(k for k, shape in enumerate(spelling.shape(block.text).split(b"\n")) if shape in bad)
        raise BadFile(_diagnose(block.text.split("\n")[offset], header), block.first_line + offset)


def _diagnose(line: str, header: Header) -> str:
    words = [word for word in line.split(" ") if word]
    names = header.index_names + header.value_names
    if len(words) != len(names):
        layout = "coordinate" if header.coordinate else "array"
        return (
            f"{quote(line)} has {len(words)} column{'s' * (len(words) != 1)}, but an entry of a "
            f"'{layout} {header.field}' file has {len(names)} ({', '.join(names)}). "
            "Put one entry on a line with spaces between its numbers, or correct the banner."
        )
    return why_not_a_number(next(word for word in words if not spelling.is_number(word)))


def why_not_a_number(word: str) -> str:
    if re.fullmatch(r"[-+]?[0-9]{1,3}([.,'_][0-9]{3})+([.,][0-9]*)?", word):
        return f"{quote(word)} has a thousands separator. Save the file without them."
    if re.match(r"[-+]?(nan|1\.#(ind|[qs]nan))", word, re.IGNORECASE):
        return f"the value {quote(word)} is NaN (not a number). Replace it with a finite value."
    if re.match(r"[-+]?(inf|∞|1\.#inf)", word, re.IGNORECASE):
        return f"the value {quote(word)} is infinite. Replace it with a finite value."
    return f"{quote(word)} is not a number. Write numbers like 12, -1.5 or 4.05e+01."
