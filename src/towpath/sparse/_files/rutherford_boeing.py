"""Rutherford-Boeing and Harwell-Boeing files: compressed columns, in Fortran's fields of fixed width.

`scipy.io.hb_read` takes only real unsymmetric matrices, and no fields that touch.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from towpath.sparse._files import limits
from towpath.sparse._files.containers import Part
from towpath.sparse._files.errors import BadFile, quote
from towpath.sparse._files.matrix_market import spelling
from towpath.sparse._files.matrix_market.assemble import assemble_matrix
from towpath.sparse._files.matrix_market.entries import Entries, first
from towpath.sparse._files.matrix_market.header import Header
from towpath.sparse._files.matrix_market.parse import why_not_a_number
from towpath.sparse._files.text import TextBlock

_HEADER = re.compile(r"^(?:[ \t]*+[0-9]++){4,5}[ \t]*\n[ \t]*[rcipq][suhzr][ae]\s", re.I | re.M | re.ASCII)
_FORMAT = re.compile(r"\((?:([-+]?\d)P,?)?([1-9]\d?)?(?:I|E[SN]?|[DFG])([1-9]\d?)(?:\.(\d\d?)(?:E\d)?)?\)")
_BLANK_SIGN = re.compile(r"(?<=[EeDd]) (?=[0-9])")  # Old compilers write 1.5E 03.
_FIELDS = {"r": "real", "c": "complex", "i": "integer", "p": "pattern"}
_SYMMETRIES = {"u": "general", "r": "general", "s": "symmetric", "h": "hermitian", "z": "skew-symmetric"}
_BATCH_LINES = 1 << 14


class _Format(NamedTuple):
    per_line: int
    width: int
    needs_point: bool  # Without one, Fortran would take the last digits for decimals.
    needs_exponent: bool  # Without one, Fortran would apply the format's scale factor.


def has_header(head: str) -> bool:
    """Whether the start of a file has the line of counts and the line with the type, after its title."""
    return _HEADER.search(head) is not None and not head.lstrip().startswith("%%")


def read(blocks: Iterator[TextBlock], part: Part) -> Any:
    """Return the matrix or, for the part b, a Harwell-Boeing file's dense right-hand sides."""
    lines = _Lines(blocks)
    counts, sizes = "", ""
    while not _HEADER.match(f"{counts}\n{sizes}\n"):
        counts, sizes = sizes, lines.take(1)[0]
    header = _parse_sizes(sizes, lines.count)
    formats = re.findall(r"\(.*?\)", lines.take(1)[0].upper().replace(" ", ""))
    format_line = lines.count
    has_vectors = any(word.strip("0") for word in counts.split()[4:])
    vectors = lines.take(1)[0].upper().split() if has_vectors else []

    def section(position: int, count: int) -> NDArray[np.float64]:
        return _read_numbers(lines, _parse_format(formats, position, format_line), count)

    def values(position: int, count: int) -> NDArray[Any]:
        return section(position, 2 * count).view(complex) if header.field == "complex" else section(position, count)

    start = section(0, header.columns + 1) - 1
    lengths = np.diff(start)
    if start[0] != 0 or start[-1] != header.entries or (lengths < 0).any() or (lengths % 1).any():
        cause = f"the column pointers must start at 1, never fall, and end at {header.entries + 1}"
        raise BadFile(f"{cause}. Correct them, or the header's sizes.", lines.count)
    first_line = lines.count + 1
    rows = section(1, header.entries)
    entry_lines = first_line + np.arange(header.entries) // _parse_format(formats, 1, format_line).per_line
    if (entry := first((rows < 1) | (rows > header.rows) | (rows % 1 != 0))) is not None:
        cause = f"the row index {rows[entry]:g} is not a whole number from 1 to {header.rows}"
        raise BadFile(f"{cause}. Correct it, or the header's sizes.", int(entry_lines[entry]))
    columns = np.repeat(np.arange(header.columns, dtype=np.int32), lengths.astype(np.int64))
    data = np.ones(header.entries) if header.field == "pattern" else values(2, header.entries)
    if part == "A":
        return assemble_matrix(header, Entries(rows.astype(np.int32) - 1, columns, data, [entry_lines]))
    if part != "b" or not (found := re.match(r"F[A-Z ]*([0-9]{1,9})\b", " ".join(vectors))):
        raise BadFile(f"the file holds a matrix, and no dense {part} can be read from it. Give a file of vectors.")
    shape = header.rows, int(found[1])
    limits.check_dense(shape, header.field == "complex", format_line + 1)
    return values(len(formats) - 1, shape[0] * shape[1]).reshape(shape, order="F")


class _Lines:
    """Hands out a file's lines, and counts them."""

    def __init__(self, blocks: Iterator[TextBlock]) -> None:
        self.count = 0
        self.unended_line: int | None = None  # the last, if it has no line end
        self._lines = itertools.chain.from_iterable(map(self._split, blocks))

    def _split(self, block: TextBlock) -> list[str]:
        lines = block.text.split("\n")[:-1]
        if block.lacked_line_end:
            self.unended_line = block.first_line + len(lines) - 1
        return lines

    def take(self, count: int) -> list[str]:
        lines = list(itertools.islice(self._lines, count))
        self.count += len(lines)
        if len(lines) < count:
            cause = "the file ends before all that its header promises, so it seems cut short"
            raise BadFile(f"{cause}. Copy or export it again.", self.count)
        return lines


def _parse_sizes(text: str, line: int) -> Header:
    kind, *sizes = text.lower().split()
    if kind[2] == "e" or kind[0] == "q":
        cause = "is in elemental form" if kind[2] == "e" else "has its values in another file"
        raise BadFile(f"the matrix, of type {quote(kind)}, {cause}. Save it assembled, with its values.", line)
    if len(sizes) < 3 or not all(re.fullmatch("[0-9]{1,18}", size) for size in sizes[:3]):
        raise BadFile(f"{quote(text)} needs the numbers of rows, columns and entries after the type.", line)
    (rows, columns, entries), field, symmetry = map(int, sizes[:3]), _FIELDS[kind[0]], _SYMMETRIES[kind[1]]
    if symmetry != "general" and rows != columns:
        raise BadFile(f"the matrix is {rows} x {columns}, so it cannot be {symmetry}. Correct the header.", line)
    limits.check_size(rows, columns, entries, field == "complex", symmetry != "general", line)
    return Header(True, field, symmetry, rows, columns, entries, line, commas_separate=False)


def _parse_format(formats: list[str], position: int, line: int) -> _Format:
    if position >= len(formats) or not (found := _FORMAT.fullmatch(formats[position])):
        cause = f"the format {quote(formats[position])} is unknown" if formats[position:] else "a format is missing"
        raise BadFile(f"{cause}. Give one such as (16I5) or (1P,4E20.12) for pointers, indexes and values.", line)
    scale, per_line, width, decimals = (int(number or 0) for number in found.groups())
    return _Format(per_line or 1, width, decimals > 0 and "I" not in found[0], scale != 0)


def _read_numbers(lines: _Lines, layout: _Format, count: int) -> NDArray[np.float64]:
    """Read a section. Memory grows with what the file holds, not with what it claims."""
    pieces, width = [np.empty(0)], layout.width
    while count:
        wanted, first_line = min(count, _BATCH_LINES * layout.per_line), lines.count + 1
        batch = lines.take(-(-wanted // layout.per_line))
        words = " ".join(batch).split()
        # Fields are cut by width only if they touch, because SciPy writes narrower ones than it declares.
        if len(words) == wanted and not _bad_words(words):
            width = min(width, len(batch[0].rstrip()) // layout.per_line) if len(batch) > 1 else width
        else:
            starts = range(0, layout.per_line * layout.width, layout.width)
            signed = _BLANK_SIGN.sub("+", "\n".join(batch)).split("\n")
            words = [line[at : at + layout.width].strip() for line in signed for at in starts][:wanted]
        if lines.count == lines.unended_line and len(batch[-1]) < ((wanted - 1) % layout.per_line + 1) * width:
            cause = "the last line stops short of its fields, and has no line end, so the file seems cut short"
            raise BadFile(f"{cause}. Copy or export it again. If it is whole, add a line end.", lines.count)
        pieces.append(_to_floats(words, layout, first_line))
        count -= wanted
    return np.concatenate(pieces)


def _to_floats(words: list[str], layout: _Format, first_line: int) -> NDArray[np.float64]:
    def refuse(position: int, cause: str) -> BadFile:
        return BadFile(cause, first_line + position // layout.per_line)

    if wrong := _bad_words(words):
        word = words[wrong[0]]
        raise refuse(wrong[0], why_not_a_number(word) if word else "a field is blank. Check the header's formats.")
    text = "\n".join([*words, ""])
    shapes = spelling.shapes(text)
    plain = spelling.plain_numbers(text, shapes).lower().split()
    numbers = np.array(plain, np.float64)
    for needed, mark, name in ((layout.needs_point, ".", "point"), (layout.needs_exponent, "e", "exponent")):
        lacking = (position for position, word in enumerate(plain) if mark not in word and numbers[position])
        if needed and (position := next(lacking, None)) is not None:
            cause = f"is ambiguous: it has no {name}, so Fortran would scale it by the header's format"
            raise refuse(position, f"{quote(words[position])} {cause}. Write it like 1.5E+00.")
    if (infinite := first(~np.isfinite(numbers))) is not None:
        raise refuse(infinite, f"{quote(words[infinite])} overflows float64. Scale the values down.")
    return numbers


def _bad_words(words: list[str]) -> list[int]:
    """Return the positions of the words that are not numbers."""
    shapes = spelling.shape("\n".join(words)).split(b"\n")
    bad = {shape for shape in set(shapes) if b"," in shape or not spelling.is_number(shape.decode())}
    return [position for position, shape in enumerate(shapes) if shape in bad] if bad else []
