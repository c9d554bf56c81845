"""Finds a file's format, reads a matrix or vectors from it, and puts the file's name on whatever goes wrong."""

import errno
import io
import itertools
import os
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from towpath.sparse._files import containers, limits, rutherford_boeing
from towpath.sparse._files.containers import Part
from towpath.sparse._files.errors import BadFile
from towpath.sparse._files.matlab import is_version_4, read_mat
from towpath.sparse._files.matrix_market.assemble import assemble_dense, assemble_matrix, check_sums
from towpath.sparse._files.matrix_market.entries import read_entries
from towpath.sparse._files.matrix_market.header import has_banner, read_header
from towpath.sparse._files.numpy_files import read_npy, read_npz
from towpath.sparse._files.table import read_table
from towpath.sparse._files.text import read_blocks

_FIXES = {
    errno.ENOENT: "no such file. Check the name and the folder.",
    errno.EISDIR: "this is a directory. Give the matrix file inside it.",
    errno.EACCES: "permission denied. Make the file readable.",
}
_UNREAD_FORMATS = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip, bzip2 or xz.",
    b"\x89HDF": "in HDF5. Load it in Python, and save it with scipy.sparse.save_npz or numpy.save.",
    b"# Created by Octave": "in Octave's text format. Save it again with save -v7.",
    b"\x80\x04\x95": "a pickle, which could run code. Save it with scipy.sparse.save_npz or numpy.save.",
}
_HEAD_LENGTH = 1 << 16  # the characters that tell the text formats apart


def read_matrix(path: str | os.PathLike[str]) -> "scipy.sparse.csr_array[Any, tuple[int, int]]":
    """Return a file's matrix as finite float64 or complex128 values, with sorted indexes and symmetry expanded.

    Repeated entries are added. Raises ValueError for a bad file, and OSError for one that cannot be opened.
    """
    with _contents(path, "A") as found:
        if found.ndim != 2:
            raise BadFile(f"the array has shape {found.shape}, not a matrix's. A right-hand side goes after --rhs.")
        matrix = scipy.sparse.csr_array(_finite_doubles(found))
        matrix.sum_duplicates()
        check_sums(matrix.data)
        return matrix


def read_vector(path: str | os.PathLike[str], part: Part = "b") -> NDArray[Any]:
    """Return a file's one row or column as a 1-d array, or several columns as a 2-d one. Raises as `read_matrix`."""
    with _contents(path, part) as found:
        if found.ndim not in (1, 2):
            raise BadFile(f"the array has shape {found.shape}, not a vector's. Save one vector to a column.")
        found = _finite_doubles(found)
        if not isinstance(found, np.ndarray):
            limits.check_dense(found.shape, found.dtype.kind == "c")
            check_sums(found := found.toarray())
        vectors: NDArray[Any] = found.reshape(-1) if 1 in found.shape else found
        return vectors


@contextmanager
def _contents(path: str | os.PathLike[str], part: Part) -> Iterator[Any]:
    """Yield the dense or sparse array in a file, and name the file in errors, including those of the `with` block."""
    name = os.fspath(path) or "''"
    try:
        with ExitStack() as stack, containers.explaining_damage():
            file = stack.enter_context(open(path, "rb"))
            stream = outer = containers.decompressed(file, stack)
            can_seek = file.seekable()
            if stream.peek(512).startswith(b"ustar", 257) and not stream.peek(2).startswith(b"%%"):
                archive = stack.enter_context(tarfile.TarFile(fileobj=containers.seekable(stream, can_seek)))
                member, opened = containers.open_member(archive, part)
                name, can_seek = f"{name}, {member!r}", True
                stream = containers.decompressed(opened, stack)
            found = _read_format(stream, can_seek, part)
            _read_to_the_end(stream, outer)  # Checksums come there.
        yield found
    except BadFile as error:
        place = name if error.line is None else f"{name}, line {error.line}"
        raise ValueError(f"{place}: {error}") from None
    except OSError as error:
        named = type(error)(f"{name}: {_FIXES.get(error.errno or 0, f'{error.strerror}.')}")
        named.errno = error.errno
        raise named from None


def _read_to_the_end(*streams: io.BufferedReader) -> None:
    for stream in streams:
        while stream.read(1 << 20):
            pass


def _read_format(stream: io.BufferedReader, can_seek: bool, part: Part) -> Any:
    start = stream.peek(128)
    if start.startswith(b"\x93NUMPY"):
        return read_npy(containers.seekable(stream, can_seek))
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return read_npz(containers.seekable(stream, can_seek), part)
    if start[124:128] in (b"\0\1IM", b"\1\0MI", b"\0\2IM", b"\2\0MI") or start.startswith(b"MATLAB 5.0 MAT-file"):
        return read_mat(stream, part)
    if is_version_4(start):
        raise BadFile("the file is in MATLAB's version 4. Save it again with save(..., '-v7').")
    for signature, cause in _UNREAD_FORMATS.items():
        if start.startswith(signature):
            raise BadFile(f"the file is {cause}")
    return _read_text(stream, part)


def _read_text(stream: io.BufferedReader, part: Part) -> Any:
    rest, first_blocks, head = read_blocks(stream), [], ""
    while len(head) < _HEAD_LENGTH and (block := next(rest, None)):
        first_blocks.append(block)
        head += block.text[:_HEAD_LENGTH]
    blocks = itertools.chain(first_blocks, rest)
    if rutherford_boeing.has_header(head):
        return rutherford_boeing.read(blocks, part)
    if part != "A" and not has_banner(head):
        return read_table(blocks)
    header, body = read_header(blocks)
    return (assemble_matrix if part == "A" else assemble_dense)(header, read_entries(header, body))


def _finite_doubles(found: Any) -> Any:
    """Convert a dense or sparse array to float64 or complex128, and refuse NaN and infinity."""
    is_sparse = scipy.sparse.issparse(found)
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(found.data if is_sparse else found, complex if found.dtype.kind == "c" else float)
    if is_sparse:
        found.data = values  # `astype` would add repeats in the narrower type.
    if not np.isfinite(values).all():
        entries = scipy.sparse.coo_array(found if is_sparse else values)
        for k in np.flatnonzero(~np.isfinite(entries.data))[:1]:
            index = ", ".join(str(axis[k]) for axis in entries.coords)
            raise BadFile(f"the value is NaN or infinite at index {index} (counting from 0). Make it finite.")
    return found if is_sparse else values
