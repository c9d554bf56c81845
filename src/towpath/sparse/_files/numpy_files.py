"""NumPy's .npy and .npz files, and SciPy's sparse .npz. Their own readers run once the declared sizes have passed."""

import math
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from towpath.sparse._files import limits
from towpath.sparse._files.containers import Part, choose_array
from towpath.sparse._files.errors import BadFile, quote
from towpath.sparse._matrix.host import check_indexes

_INDEX_ARRAYS = ("shape", "indices", "indptr", "row", "col", "coords", "offsets")
# What the readers raise for a damaged file. zipfile's RuntimeError is for a password or an unknown compression.
_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, SyntaxError, RuntimeError, tokenize.TokenError)


def read_npy(stream: IO[bytes]) -> NDArray[Any]:
    with _explaining_damage(".npy array", "numpy.save"):
        shape, dtype = _read_header(stream)
        _check_numbers(dtype)
        limits.check_dense(shape, dtype.kind == "c")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def read_npz(stream: IO[bytes], part: Part) -> Any:
    """Return the matrix of `scipy.sparse.save_npz`, or one of the arrays of `numpy.savez`."""
    with _explaining_damage(".npz file", "scipy.sparse.save_npz"), zipfile.ZipFile(stream) as archive:
        names = _array_names(archive)
        if "format" not in names:
            with archive.open(f"{choose_array(names, part)}.npy") as member:
                return read_npy(member)
        _check_sparse(archive, names)
        stream.seek(0)
        matrix = scipy.sparse.load_npz(stream)  # It never unpickles.
        if matrix.format in ("csr", "csc", "bsr"):
            check_indexes(matrix)
        return matrix


def _array_names(archive: zipfile.ZipFile) -> list[str]:
    if any(member.header_offset < 0 for member in archive.infolist()):
        raise ValueError("its directory is wrong")
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise BadFile("the file is a zip archive (or .xlsx) with no NumPy arrays. Unpack the file to read.")
    return names


def _check_sparse(archive: zipfile.ZipFile, names: list[str]) -> None:
    if len(archive.namelist()) != len(set(names)):  # NumPy would read a file named "data" in place of "data.npy".
        raise ValueError("it holds other files too")
    headers = {}
    for name in names:
        with archive.open(f"{name}.npy") as member:
            headers[name] = _read_header(member)
    limits.check_bytes(sum(abs(math.prod(shape)) * dtype.itemsize for shape, dtype in headers.values()))
    for name in _INDEX_ARRAYS:
        if name in headers and headers[name][1].kind not in "iu":
            raise ValueError(f"{name} holds {headers[name][1]}, not integers")
    stored, dtype = headers["data"]
    _check_numbers(dtype)
    with archive.open("shape.npy") as member:
        rows, columns = (*read_npy(member).tolist(), 1)[:2]
    limits.check_size(rows, columns, math.prod(stored), dtype.kind == "c")


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(stream)
    if dtype.hasobject:
        raise BadFile(
            "the array holds pickled objects, which could run code. "
            "Save a sparse matrix with scipy.sparse.save_npz, and an array of numbers with numpy.save."
        )
    return shape, dtype


def _check_numbers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufc":
        raise BadFile(f"the array holds {quote(str(dtype))}, not numbers. Save it as float64.")


@contextmanager
def _explaining_damage(kind: str, writer: str) -> Iterator[None]:
    try:
        yield
    except BadFile:
        raise
    except _DAMAGE as error:
        cause = quote(str(error).partition("\n")[0])
        raise BadFile(f"the file is not a whole {kind}: it is cut short or damaged ({cause}). Use {writer}.") from None
