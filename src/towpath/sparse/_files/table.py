"""Vectors as columns of numbers with no header, as `numpy.savetxt` and spreadsheets write them."""

import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from towpath.sparse._files import limits
from towpath.sparse._files.errors import BadFile, quote
from towpath.sparse._files.matrix_market import spelling
from towpath.sparse._files.matrix_market.decimal_marks import DecimalMarks
from towpath.sparse._files.matrix_market.parse import why_not_a_number
from towpath.sparse._files.text import TextBlock

# These match shapes, in which every digit is 0.
_REAL = r"(?:0++\.?+0*+|\.0++)(?:[eE][-+]?+0++)?+"
_COMPLEX = re.compile(rf"(\()?[-+]?{_REAL}(?:j|(?:\+-|[-+]){_REAL}j)?(?(1)\))".encode())
_COMMA_BETWEEN_NUMBERS = re.compile(rb"[.ej)][^ ,]*,|,[^ ,]*[.,]|,[-+(]")
_THOUSANDS = re.compile(r"(?<!\S)[-+]?[1-9]\d{0,2}(?:(?:,\d{3})++\.\d+|(?:,\d{3}){2,}|(?:\.\d{3})++,\d+)(?!\S)")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?)")


def read_table(blocks: Iterator[TextBlock]) -> NDArray[Any]:
    pieces, length = [], 0
    for block in blocks:
        if found := _SPREADSHEET_ERROR.search(block.text):  # It would pass for a comment.
            raise BadFile(f"{found[0]} is a spreadsheet's error. Put a number there.", block.line_at(found.start()))
        pieces.append(spelling.without_comments(spelling.plain_characters(block.text)))
        limits.check_bytes(4 * (length := length + len(pieces[-1])))
    table = _without_separating_commas(TextBlock("".join(pieces), 1))
    if not table.text.strip():
        raise BadFile("the file is empty, or holds only comments. Check that it was written or copied whole.")
    shapes, is_complex = spelling.shapes(table.text), "j" in table.text
    columns = _check_lines(table, shapes, is_complex)
    limits.check_dense((table.text.count("\n"), columns), is_complex)
    marks = DecimalMarks()
    marks.observe(table)
    marks.check()
    text = table.text if is_complex else spelling.plain_numbers(table.text, shapes)
    return np.loadtxt(io.BytesIO(text.encode()), complex if is_complex else float, ndmin=2)


def _without_separating_commas(table: TextBlock) -> TextBlock:
    """Commas separate columns if nothing else does, and one of them cannot be a decimal mark."""
    if "," not in table.text:
        return table
    shapes = {shape.strip() for shape in spelling.shapes(table.text)} - {b""}
    if any(b" " in shape for shape in shapes):
        return table
    if any(map(_COMMA_BETWEEN_NUMBERS.search, shapes)):
        found = _THOUSANDS.search(table.text)
        if found and not any(map(_COMMA_BETWEEN_NUMBERS.search, spelling.shapes(_THOUSANDS.sub("", table.text)))):
            cause = "could have thousands separators. Save the file without them, and with spaces between columns"
            raise BadFile(f"{quote(found[0])} {cause}.", table.line_at(found.start()))
        return TextBlock(table.text.replace(",", " "), 1)
    if all(b"," in shape and b"e" not in shape.lower() for shape in shapes):
        line = table.line_at(table.text.index(","))
        raise BadFile(
            f"{quote(table.text.split(maxsplit=1)[0])} is ambiguous: it could be one number or two columns. "
            "Save the file with decimal points, and with spaces between columns.",
            line,
        )
    return table


def _check_lines(table: TextBlock, shapes: set[bytes], is_complex: bool) -> int:
    """Return the number of columns, which all lines that are not blank must have."""
    is_number = (_COMPLEX if is_complex else re.compile(spelling.ANY_NUMBER.encode())).fullmatch
    words = {shape: shape.split() for shape in shapes if shape.strip()}
    counts = {len(line) for line in words.values()}
    if len(counts) == 1 and all(map(is_number, set().union(*words.values()))):
        return counts.pop()
    columns = 0
    for number, line in enumerate(table.text.split("\n"), 1):
        found = [word for word in line.split(" ") if word]
        if wrong := [word for word in found if not is_number(spelling.shape(word))]:
            fix = "" if columns else " If the line is a heading, put # before it."
            raise BadFile(why_not_a_number(wrong[0]) + fix, number)
        columns = columns or len(found)
        if found and len(found) != columns:
            cause = f"has {len(found)} column{'s' * (len(found) != 1)}, but the lines before it have {columns}"
            raise BadFile(f"{quote(line)} {cause}. Give every vector a value on every line.", number)
    return columns
