"""Turns what users have on the host into a SciPy matrix that is ready to upload."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from towpath.arrays.core.masked import host_array


def value_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Single and double precision are kept. Other numbers become float64 or complex128."""
    return np.dtype(dtype.char if dtype.char in "fdFD" else complex if dtype.kind == "c" else float)


def checked_scipy_matrix(matrix: Any) -> Any:
    """A path, a dense array or a SciPy matrix as a SciPy CSR array, with checked, ascending columns and no repeats."""
    import scipy.sparse

    if isinstance(matrix, str | os.PathLike):
        from .._files import read_matrix

        matrix = read_matrix(matrix)
    if not scipy.sparse.issparse(matrix):
        matrix = host_array(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufc":
        raise TypeError(f"csr takes a matrix of numbers or a path, and this is {matrix.ndim}-d, of {matrix.dtype}.")
    if is_compressed := getattr(matrix, "format", None) in ("csr", "csc", "bsr"):
        check_indexes(matrix)  # SciPy's own conversions trust them.
    host = scipy.sparse.csr_array(matrix.astype(value_dtype(matrix.dtype), copy=False))
    if not is_compressed:
        check_indexes(host)
    if not host.has_canonical_format:
        host = host.copy()  # The caller's matrix is left as it is.
        host.sum_duplicates()
    return host


def check_indexes(matrix: Any) -> None:
    """Refuses a CSR, CSC or BSR matrix whose indexes are out of range, which SciPy's constructors allow."""
    shape = np.floor_divide(matrix.shape, getattr(matrix, "blocksize", 1))
    lines, length = shape[::-1] if matrix.format == "csc" else shape
    start, stored = matrix.indptr, min(len(matrix.indices), len(matrix.data))
    starts_fit = len(start) == lines + 1 and start[0] == 0 and start[-1] <= stored and (start[:-1] <= start[1:]).all()
    indexes = matrix.indices[: start[-1] if starts_fit else 0]
    if not starts_fit or (len(indexes) and not 0 <= indexes.min() <= indexes.max() < length):
        raise ValueError(
            f"The matrix's index arrays do not fit its shape, {matrix.shape[0]} × {matrix.shape[1]}.\n"
            "SciPy's check_format() says how. Build it from coordinates, which SciPy checks."
        )
