"""Matrices in compressed sparse row form."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from towpath.arrays.core import creation
from towpath.arrays.core.array import Array
from towpath.arrays.core.masked import host_array
from towpath.arrays.interop.host import to_numpy
from towpath.errors import DeviceError
from towpath.groups.group import ALONE, Group
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.runtime.core.devices import Device

from .long_rows import LongRows, find_long_rows

# Where each row starts, and each entry's column and value. The columns of a row ascend.
Rows = tuple[Array, Array, Array]


def row_product(rows: Any, limit: Any, i: int, x: Any, y: Any) -> Any:
    """Row i of A x. If the row has more entries than the limit, teams have left it in y."""
    start, column, value = rows
    if limit is not None and start[i + 1] - start[i] > limit:
        return y[i]
    total = 0.0
    for k in range(start[i], start[i + 1]):
        total += value[k] * x[column[k]]
    return total


def entry(rows: Any, i: int, j: int) -> Any:
    start, column, value = rows
    low, high = int(start[i]), int(start[i + 1])
    while low < high:
        middle = (low + high) >> 1
        if column[middle] == j:
            return value[middle]
        if column[middle] < j:
            low = middle + 1
        else:
            high = middle
    return 0.0


@kernel(fma=True)
def _multiply(i: int, rows: Any, limit: Any, x: Any, y: Any) -> None:
    y[i] = row_product(rows, limit, i, x, y)


@kernel
def _take_diagonal(i: int, rows: Any, diagonal: Any) -> None:
    diagonal[i] = entry(rows, i, i)


class CsrMatrix:
    """A sparse matrix on one device or on several ranks, which never changes. Create one with `sparse.csr`."""

    __array_ufunc__ = None
    _group: Group = ALONE

    def __init__(self, shape: tuple[int, int], rows: Rows, long_rows: LongRows | None = None) -> None:
        self._shape, self._rows, self._long_rows = shape, rows, long_rows

    @property
    def _row_limit(self) -> int | None:
        return self._long_rows.row_limit if self._long_rows else None

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self._rows[2].size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._rows[2].dtype

    @property
    def device(self) -> Device:
        return self._rows[2].device

    @property
    def local_rows(self) -> slice:
        """The rows that this rank holds. With no communicator, that is all of them."""
        return slice(0, self.shape[0])

    def __repr__(self) -> str:
        return f"<CsrMatrix {self.shape[0]} × {self.shape[1]}, {self.nnz} entries of {self.dtype}, on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._group is not ALONE:
            raise TypeError("A matrix that is spread over ranks cannot be pickled. Pickle what it was built from.")
        start, column, value = self._rows
        return _restore_v1, (self.shape, to_numpy(start), to_numpy(column), value)

    def diagonal(self) -> Array:
        diagonal = creation.empty(min(self.shape), self.dtype, device=self.device)
        parallel_for(diagonal.size, _take_diagonal, self._rows, diagonal)
        return diagonal

    def __matmul__(self, x: Any) -> Array:
        x = self._vector(x, self.shape[1], "x")
        y = creation.empty(self.shape[0], np.result_type(self.dtype, x.dtype), device=self.device)
        if self._long_rows:
            self._long_rows.multiply(self._rows, x, y)
        if not (self._long_rows and self._long_rows.takes_every_row):
            parallel_for(y.size, _multiply, self._rows, self._row_limit, x, y)
        return y

    def _vector(self, x: Any, size: int, name: str) -> Array:
        """A Towpath array as it is, or anything else uploaded."""
        if np.shape(x) != (size,):
            raise ValueError(
                f"{name} has shape {np.shape(x)}, but the matrix is {self.shape[0]} × {self.shape[1]}. "
                f"Give a vector of {size} values."
            )
        if isinstance(x, Array) and x.device != self.device:
            raise DeviceError(
                f'The matrix is on {self.device} but {name} is on {x.device}. Move it with .to_device("{self.device}").'
            )
        return creation.asarray(x, device=self.device)


def csr(matrix: Any, device: str | Device | None = None, comm: Any = None, *, local: bool = False) -> CsrMatrix:
    """Copies a SciPy sparse matrix, a 2-d NumPy array or a Matrix Market file to a device.

    With an MPI communicator, every rank calls this, and each gets a block of the rows of rank 0's square matrix.
    With `local` as well, each rank gives its own block instead.
    """
    if comm is not None:
        from .._distributed.building import distribute

        return distribute(matrix, device, comm, local)
    if isinstance(matrix, CsrMatrix) and matrix._group is ALONE:
        start, column, value = (each.to_device(matrix.device if device is None else device) for each in matrix._rows)
        long_rows = matrix._long_rows.to_device(value.device) if matrix._long_rows else None
        return CsrMatrix(matrix.shape, (start, column, value), long_rows)
    return upload(on_host(matrix), device)


def on_host(matrix: Any) -> Any:
    """As a SciPy CSR array of floats or complex numbers, with checked, ascending columns and no repeats."""
    import scipy.sparse

    if isinstance(matrix, CsrMatrix):
        if matrix._group is not ALONE:
            raise TypeError("csr cannot copy a matrix that is spread over ranks. Build another from its source.")
        start, column, value = map(to_numpy, matrix._rows)
        matrix = scipy.sparse.csr_array((value, column, start), shape=matrix.shape)
    if isinstance(matrix, str | os.PathLike):
        from .._files import read_matrix

        matrix = read_matrix(matrix)
    if not scipy.sparse.issparse(matrix):
        matrix = host_array(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufc":
        raise TypeError(f"csr takes a matrix of numbers or a path, and this is {matrix.ndim}-d, of {matrix.dtype}.")
    widest = complex if matrix.dtype.kind == "c" else float
    dtype = np.dtype(matrix.dtype.char if matrix.dtype.char in "fdFD" else widest)
    if is_compressed := getattr(matrix, "format", None) in ("csr", "csc", "bsr"):
        _check_indexes(matrix)  # SciPy's own conversions trust them.
    host = scipy.sparse.csr_array(matrix.astype(dtype, copy=False))
    if not is_compressed:
        _check_indexes(host)
    if not host.has_canonical_format:
        host = host.copy()  # The caller's matrix is left as it is.
        host.sum_duplicates()
    return host


def _check_indexes(matrix: Any) -> None:
    """Of one of SciPy's compressed forms, whose constructors do not look at them."""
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


def upload(host: Any, device: str | Device | None) -> CsrMatrix:
    value = creation.asarray(host.data[: host.nnz], device=device)
    return with_pattern(value, host.shape, host.indptr, host.indices[: host.nnz])


def with_pattern(value: Array, shape: tuple[int, int], indptr: Any, indices: Any) -> CsrMatrix:
    """From values that are on their device already, and index arrays that come from `on_host`."""
    index = np.int32 if max(value.size, *shape) < 2**31 else np.int64
    start, column = (creation.asarray(part, index, device=value.device) for part in (indptr, indices))
    long_rows = find_long_rows(indptr, indices, like=start)
    return CsrMatrix((int(shape[0]), int(shape[1])), (start, column, value), long_rows)


def _restore_v1(shape: tuple[int, int], start: Any, column: Any, value: Array) -> CsrMatrix:
    """Pickles name this function, so its arguments never change."""
    return with_pattern(value, shape, start, column)


_restore_v1.__module__ = "towpath.sparse"
