"""The banner and the size line."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from towpath.sparse._files import limits
from towpath.sparse._files.errors import BadFile, quote
from towpath.sparse._files.matrix_market import spelling
from towpath.sparse._files.text import TextBlock

_EXAMPLE = "'%%MatrixMarket matrix coordinate real general'"
_BANNER = re.compile(r"%+ *matrix ?market\b(.*)", re.IGNORECASE)
_NOT_BLANK = re.compile(r"\S.*")
_WORDS = {
    "object": ("matrix",),
    "format": ("coordinate", "array"),
    "field": ("real", "complex", "integer", "pattern"),
    "symmetry": ("general", "symmetric", "hermitian", "skew-symmetric"),
}
_SYNONYMS = {"double": "real", "unsigned-integer": "integer"}


@dataclass(frozen=True)
class Header:
    coordinate: bool  # otherwise a dense array, column by column
    field: str
    symmetry: str
    rows: int
    columns: int
    entries: int  # in the file, so one triangle where there is a symmetry
    size_line: int
    commas_separate: bool

    @property
    def index_names(self) -> tuple[str, ...]:
        return ("row", "column") if self.coordinate else ()

    @property
    def value_names(self) -> tuple[str, ...]:
        return {"pattern": (), "complex": ("real part", "imaginary part")}.get(self.field, ("value",))


def has_banner(head: str) -> bool:
    """Whether the start of a file has a banner, or something that was meant to be one."""
    lines = map(str.strip, spelling.plain_characters(head).split("\n"))
    return any(_is_banner(line, words[1] if (words := _BANNER.match(line)) else "") for line in lines)


def read_header(blocks: Iterator[TextBlock]) -> tuple[Header, Iterator[TextBlock]]:
    """Return the header, and the blocks that follow it."""
    banner: list[str] | None = None
    first_comment: tuple[str, int] | None = None
    for block in blocks:
        text = spelling.plain_characters(block.text)
        line, position = block.first_line, 0
        for found in _NOT_BLANK.finditer(text):
            line += text.count("\n", position, found.start())
            position = found.start()
            content = found[0]
            if banner is None and (words := _BANNER.match(content)) and _is_banner(content, words[1]):
                banner = _parse_banner(words[1], line)
            elif content.startswith(("%", "#")):
                first_comment = first_comment or (content, line)
            elif banner is None:
                raise _no_banner(*(first_comment or (content, line)))
            else:
                rest = TextBlock(block.text.split("\n", line - block.first_line + 1)[-1], line + 1)
                return _parse_sizes(banner, content, line), itertools.chain([rest], blocks)
    if banner is not None:
        raise BadFile("the file ends before its size line, so it is cut short. Copy or export it again.")
    if first_comment is not None:
        raise _no_banner(*first_comment)
    raise BadFile("the file is empty. Check that it was written or copied whole.")


def _is_banner(content: str, words: str) -> bool:
    # "% Matrix Market file from ..." is a comment.
    return content.startswith("%%") or words.lower().split()[:1] == ["matrix"]


def _no_banner(content: str, line: int) -> BadFile:
    return BadFile(
        f"found {quote(content)} in place of a Matrix Market banner. "
        f"Check that this is the right file; it must begin with a line such as {_EXAMPLE}.",
        line,
    )


def _parse_banner(text: str, line: int) -> list[str]:
    words = spelling.without_comments(text).lower().replace(",", " ").replace("_", "-").split()
    words = [_SYNONYMS.get(word, word) for word in words]
    for word, (role, known) in zip(words, _WORDS.items(), strict=False):
        if word not in known:
            raise BadFile(f"the banner's {role} {quote(word)} is unknown. Use {' or '.join(known)}.", line)
    words, remarks = words[: len(_WORDS)], words[len(_WORDS) :]
    if any(remark in _WORDS["symmetry"] for remark in remarks):
        raise BadFile("the banner names two symmetries. Keep the one that is meant.", line)
    if len(words) < len(_WORDS):
        raise BadFile(
            f"the banner has {len(words)} words after %%MatrixMarket, not 4 ({', '.join(_WORDS)}). "
            f"Write it like {_EXAMPLE}.",
            line,
        )
    if words[1:3] == ["array", "pattern"]:
        raise BadFile("a pattern has no values to fill an array. Use the coordinate format.", line)
    return words


def _parse_sizes(banner: list[str], text: str, line: int) -> Header:
    _, layout, field, symmetry = banner
    coordinate = layout == "coordinate"
    names = ("rows", "columns", "entries") if coordinate else ("rows", "columns")
    text = spelling.without_comments(text).strip()
    commas_separate = "," in text and " " not in text
    words = spelling.plain_characters(text, commas_separate).split()
    sizes = [size for word in words if (size := _whole_number(word)) is not None]
    if not len(names) == len(words) == len(sizes):
        raise BadFile(
            f"the size line is {quote(text)}, but the {layout} format needs {len(names)} whole numbers there "
            f"({', '.join(names)}). Correct it or the banner, or put % before the line if it is a comment.",
            line,
        )
    rows, columns = sizes[:2]
    if symmetry != "general" and rows != columns:
        raise BadFile(
            f"the matrix is {rows} x {columns}, not square, so it cannot be {symmetry}. "
            "Correct the sizes, or write 'general' in the banner.",
            line,
        )
    if coordinate:
        entries = sizes[2]
    elif symmetry == "general":
        entries = rows * columns
    else:
        entries = rows * (rows - 1) // 2 + (0 if symmetry == "skew-symmetric" else rows)
    limits.check_size(rows, columns, entries, field == "complex", symmetry != "general", line)
    return Header(coordinate, field, symmetry, rows, columns, entries, line, commas_separate)


def _whole_number(word: str) -> int | None:
    # 3.000 is left out because it could mean 3000.
    if not spelling.is_number(word) or re.fullmatch(r"\+?[0-9]{1,3}[.,][0-9]{3}", word):
        return None
    value = float(spelling.plain_numbers(word, {spelling.shape(word)}))
    value = min(value, 1e18)  # Anything larger is beyond the limits too, and may be infinite.
    return int(value) if value >= 0 and value.is_integer() else None
