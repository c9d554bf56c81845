"""A file's text in blocks of whole lines, whatever its encoding and line ends."""

import io
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from towpath.sparse._files.errors import BadFile
from towpath.sparse._files.limits import MAX_LINE_LENGTH

# Blocks bound the memory in use, keep Ctrl-C prompt, and confine the slow parser to where it is needed.
BLOCK_LENGTH = 1 << 22

# What shows that a program wrote a file's numbers in one format: many decimals, or an exponent, in several entries.
_FIXED_FORMAT = re.compile(r"\.(0{6,}|0+e\+0+)")
_FORMAT_SYMBOLS = str.maketrans("123456789-EDd", "000000000+eee")
_LEAST_ALIKE, _SAMPLE_LENGTH = 4, 1 << 14


class TextBlock(NamedTuple):
    """Whole lines, all with their line feeds, and the number of the first."""

    text: str
    first_line: int
    lacked_line_end: bool = False  # in the file, which may then have been cut

    def line_at(self, position: int) -> int:
        return self.first_line + self.text.count("\n", 0, position)


def read_blocks(stream: io.BufferedReader) -> Iterator[TextBlock]:
    """Yield the stream's lines. It is read once and in order, so it may be a pipe."""
    # Bytes that are not UTF-8 are harmless in comments, and are refused elsewhere as not numbers.
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "surrogateescape")
    try:
        yield from _split(text)
    except UnicodeDecodeError as error:
        cause = "the file is cut short, or holds binary data in no known format"
        raise BadFile(f"{cause} ({error.reason}). Check that it is the right file, and is whole.") from None
    finally:
        if not text.closed:
            text.detach()  # Otherwise it would close the caller's stream.


def _split(stream: io.TextIOWrapper) -> Iterator[TextBlock]:
    line, end = 1, ""
    while text := stream.read(BLOCK_LENGTH):
        rest = stream.readline(MAX_LINE_LENGTH)
        text += rest
        end = (end + text[-_SAMPLE_LENGTH:])[-_SAMPLE_LENGTH:]
        if "\0" in text:
            raise BadFile(
                "the file holds binary data in no known format. Check that it is the right file, and is whole.",
                line + text.count("\n", 0, text.index("\0")),
            )
        if lacked_line_end := not text.endswith("\n"):
            if len(rest) == MAX_LINE_LENGTH:
                raise BadFile(
                    f"the line is over the limit of {MAX_LINE_LENGTH:,} characters. Put one entry on a line.",
                    line + text.count("\n"),
                )
            _check_last_number(end, line + text.count("\n"))
            text += "\n"
        yield TextBlock(text, line, lacked_line_end)
        # Several times as fast as str.count.
        line += int(np.count_nonzero(np.frombuffer(text.encode("ascii", "replace"), np.uint8) == ord("\n")))


def _check_last_number(end: str, line: int) -> None:
    """Without a final line feed, a number that stops part of the way through the others' format has been cut."""
    *lines, last = end.split("\n")
    # The first is the size line, or a part of a line.
    entries = [text for text in lines if text.strip() and not text.lstrip().startswith(("%", "#"))][1:]
    formats = {_format_of(text.rstrip()) for text in entries}
    if len(entries) < _LEAST_ALIKE or len(formats) > 1 or not re.fullmatch(r"[^%#]*[0-9.]", last):
        return
    usual, found = formats.pop(), _format_of(last)
    if _FIXED_FORMAT.fullmatch(usual) and usual.startswith(found) and usual != found:
        raise BadFile(
            "the last number has fewer digits than all before it, and no line end, so the file seems cut short. "
            "Copy or export it again. If it is whole, add a line end.",
            line,
        )


def _format_of(entry: str) -> str:
    """That of the last number, from its decimal point on: ".00e+00" for -1.25E-03."""
    return "".join(re.split(r"[\s,;]", entry)[-1].partition(".")[1:]).translate(_FORMAT_SYMBOLS)
