"""A file's text in blocks of whole lines, whatever its compression, encoding and line ends."""

import bz2
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Generator
from contextlib import ExitStack
from typing import NamedTuple, cast

import numpy as np

from towpath.sparse._files.errors import BadFile
from towpath.sparse._files.limits import MAX_LINE_LENGTH

# Blocks bound the memory in use, keep Ctrl-C prompt, and confine the slow parser to where it is needed.
BLOCK_LENGTH = 1 << 22

# What shows that a program wrote a file's numbers in one format: many decimals, or an exponent, in several entries.
_FIXED_FORMAT = re.compile(r"\.(0{6,}|0+e\+0+)")
_FORMAT_SYMBOLS = str.maketrans("123456789-EDd", "000000000+eee")
_LEAST_ALIKE, _SAMPLE_LENGTH = 4, 1 << 14

_UNPACK = "Unpack it and give the .mtx file inside."
_CONVERT = "Load the matrix in Python and save it with scipy.io.mmwrite."
_OTHER_FORMATS = (  # offset, signature, name, fix
    (257, b"ustar", "a tar archive", _UNPACK),
    (0, b"PK\x03\x04", "a zip archive (or .npz or .xlsx)", f"{_UNPACK} For .npz, use scipy.io.mmwrite."),
    (0, b"\xfd7zXZ\x00", "compressed with xz", "Unpack it, or use gzip or bzip2."),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", "Unpack it, or use gzip or bzip2."),
    (0, b"\x93NUMPY", "a NumPy array", _CONVERT),
    (0, b"MATLAB ", "a MATLAB file", _CONVERT),
)


class Block(NamedTuple):
    """Lines that each end in a line feed, and the number of the first."""

    text: str
    first_line: int

    def line_at(self, position: int) -> int:
        return self.first_line + self.text.count("\n", 0, position)


def read_blocks(path: str | os.PathLike[str]) -> Generator[Block, None, None]:
    """Yield the file's lines. It is read once and in order, so it may be a pipe."""
    with ExitStack() as stack:
        stream = stack.enter_context(open(path, "rb"))
        try:
            for _ in range(2):  # Some web servers compress a compressed file again.
                stream = stack.enter_context(_decompressed(stream))
            start = stream.peek(512)
            _refuse_other_formats(start)
            # Bytes that are not UTF-8 are harmless in comments, and are refused elsewhere as not numbers.
            text = stack.enter_context(io.TextIOWrapper(stream, json.detect_encoding(start), "surrogateescape"))
            yield from _split(text)
        except UnicodeDecodeError as error:
            raise BadFile(f"the text is cut short or damaged ({error.reason}). Copy or export it again.") from None
        except (EOFError, zlib.error, OSError) as error:
            if getattr(error, "errno", None) is not None:  # The disk failed, not the decompressor.
                raise
            cause = "is cut short" if isinstance(error, EOFError) else f"is damaged ({error})"
            raise BadFile(f"the compressed data {cause}. Download or compress the file again.") from None


def _decompressed(stream: io.BufferedReader) -> io.BufferedReader:
    start = stream.peek(3)
    if start.startswith(b"\x1f\x8b"):
        return cast(io.BufferedReader, gzip.GzipFile(fileobj=stream, mode="rb"))
    if start.startswith(b"BZh"):
        return cast(io.BufferedReader, bz2.BZ2File(stream))
    return stream


def _refuse_other_formats(start: bytes) -> None:
    if start.startswith(b"%%"):
        return
    for offset, signature, name, fix in _OTHER_FORMATS:
        if start.startswith(signature, offset):
            raise BadFile(f"the file is {name}, not Matrix Market text. {fix}")


def _split(stream: io.TextIOWrapper) -> Generator[Block, None, None]:
    line, end = 1, ""
    while text := stream.read(BLOCK_LENGTH):
        rest = stream.readline(MAX_LINE_LENGTH)
        text += rest
        end = (end + text[-_SAMPLE_LENGTH:])[-_SAMPLE_LENGTH:]
        if "\0" in text:
            raise BadFile(
                "the file holds binary data, not Matrix Market text. Check that it is the right file, "
                "and that it was copied whole.",
                line + text.count("\n", 0, text.index("\0")),
            )
        if not text.endswith("\n"):
            if len(rest) == MAX_LINE_LENGTH:
                raise BadFile(
                    f"the line is over the limit of {MAX_LINE_LENGTH:,} characters. Put one entry on a line.",
                    line + text.count("\n"),
                )
            _check_last_number(end, line + text.count("\n"))
            text += "\n"
        yield Block(text, line)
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
