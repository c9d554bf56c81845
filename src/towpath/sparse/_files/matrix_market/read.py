"""Read a matrix or a vector, and put the file's name on whatever goes wrong."""

import errno
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import scipy.sparse
from numpy.typing import NDArray

from towpath.sparse._files.errors import BadFile
from towpath.sparse._files.matrix_market.assemble import assemble_matrix, assemble_vector
from towpath.sparse._files.matrix_market.entries import read_entries
from towpath.sparse._files.matrix_market.header import Header, read_header
from towpath.sparse._files.matrix_market.text import Block, read_blocks

_FIXES = {
    errno.ENOENT: "no such file. Check the name and the folder.",
    errno.EISDIR: "this is a directory. Give the .mtx file inside it.",
    errno.EACCES: "permission denied. Make the file readable.",
}


def read_matrix(path: str | os.PathLike[str]) -> "scipy.sparse.csr_array[Any, tuple[int, int]]":
    """Return a file's matrix as float64 or complex128, with sorted indexes and symmetry expanded.

    Repeated entries are added. Raises ValueError for a bad file, and OSError for one that cannot be opened.
    """
    with _opened(path) as (header, blocks):
        return assemble_matrix(header, read_entries(header, blocks))


def read_vector(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Return a file's one row or one column as a 1-d array. Raises as `read_matrix` does."""
    with _opened(path) as (header, blocks):
        if 1 not in (header.rows, header.columns):
            raise BadFile(
                f"the file holds a {header.rows} x {header.columns} matrix, not a vector. "
                "Give a file with one column or one row.",
                header.size_line,
            )
        return assemble_vector(header, read_entries(header, blocks))


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[Header, Iterator[Block]]]:
    name = os.fspath(path) or "''"
    try:
        with closing(read_blocks(path)) as blocks:
            yield read_header(blocks)
    except BadFile as error:
        place = name if error.line is None else f"{name}, line {error.line}"
        raise ValueError(f"{place}: {error}") from None
    except OSError as error:
        named = type(error)(f"{name}: {_FIXES.get(error.errno or 0, f'{error.strerror}.')}")
        named.errno = error.errno
        raise named from None
