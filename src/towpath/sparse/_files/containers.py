"""Compressed files and archives, read in memory, and the choice among the things that one holds."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import IO, Any, Literal, cast

from towpath.sparse._files import limits
from towpath.sparse._files.errors import BadFile, quote

# What to take from a file that holds a whole problem, by SuiteSparse's names: the matrix, or a vector of Ax = b.
Part = Literal["A", "b", "x"]

_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\x00": lzma.open}


@contextmanager
def explaining_damage() -> Iterator[None]:
    """Turn the errors of Python's decompressors and archive readers into `BadFile`."""
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None) is not None:  # The disk failed, not the decompressor.
            raise
        what = "archive" if isinstance(error, tarfile.TarError | zipfile.BadZipFile) else "compressed data"
        cause = "is cut short" if isinstance(error, EOFError) else f"is cut short or damaged ({error})"
        raise BadFile(f"the {what} {cause}. Download or save the file again.") from None


def decompressed(stream: io.BufferedReader, stack: ExitStack) -> io.BufferedReader:
    for _ in range(2):  # Some web servers compress a compressed file again.
        start = stream.peek(6)
        if opener := next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None):
            stream = stack.enter_context(opener(stream))
    return stream


def seekable(stream: IO[bytes], can_seek: bool) -> IO[bytes]:
    """Return the stream or, if it comes from a pipe, a copy in memory."""
    if can_seek:
        return stream
    copy = io.BytesIO()
    while piece := stream.read(1 << 24):
        copy.write(piece)
        limits.check_bytes(copy.tell())
    copy.seek(0)
    return copy


def open_member(archive: tarfile.TarFile, part: Part) -> tuple[str, io.BufferedReader]:
    """Open the file that SuiteSparse would name for this part (NAME/NAME.mtx, NAME/NAME_b.mtx), or the only one."""
    files = []
    for count, member in enumerate(archive):
        if count == limits.MAX_ARCHIVE_MEMBERS:
            raise BadFile(f"the archive is beyond the limit of {count:,} files. Unpack it and give the one to read.")
        path = PurePosixPath(member.name)
        if not member.isfile() or path.name.startswith("."):  # macOS adds a ._NAME for every file.
            continue
        stem = path.parent.name + ("" if part == "A" else f"_{part}")
        if path.name in (f"{stem}.mtx", f"{stem}.rb"):
            files = [member]
            break
        files.append(member)
    # A SuiteSparse matrix that is alone in its folder is no right-hand side.
    if len(files) != 1 or (part != "A" and (path := PurePosixPath(files[0].name)).stem == path.parent.name):
        expected = "NAME/NAME.mtx or NAME/NAME.rb" if part == "A" else f"NAME/NAME_{part}.mtx"
        found = _listing([member.name for member in files])
        raise BadFile(f"the archive has no {expected} among: {found}. Unpack the one to read.")
    return files[0].name, cast(io.BufferedReader, archive.extractfile(files[0]))


def choose_array(names: Collection[str], part: Part) -> str:
    """Return the name of the array to read: the part's own, or the only one unless that is another part's."""
    if part in names:
        return part
    if len(names) == 1 and (part == "A" or "A" not in names):
        return next(iter(names))
    raise BadFile(f"the file has no array named {part} among: {_listing(names)}. Save the one to read as {part}.")


def _listing(names: Collection[str]) -> str:
    return ", ".join([*map(quote, list(names)[:5]), *["..."] * (len(names) > 5)]) or "none"
