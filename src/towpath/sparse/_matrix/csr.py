"""Matrices in compressed sparse row form."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core import creation
from towpath.arrays.core.array import Array
from towpath.arrays.interop.host import to_numpy
from towpath.compressed.rows import index_dtype, row_of_entries
from towpath.errors import DeviceError
from towpath.groups.group import ALONE, Group
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.runtime.core.devices import Device
from towpath.runtime.submission.queues import refuse_in_recording

from .assembly import Rows, Shape, assemble, checked_shape, from_arrays
from .host import checked_scipy_matrix, value_dtype
from .long_rows import LongRows, find_long_rows, long_rows_on_host
from .product import multiply
from .transpose import transposed


def row_product(rows: Any, limit: Any, i: int, x: Any, y: Any) -> Any:
    """For kernels: element i of A x. If the row is longer than `limit`, `LongRows.multiply` has put it in y."""
    start, column, value = rows
    if limit is not None and start[i + 1] - start[i] > limit:
        return y[i]
    total = 0.0
    for k in range(start[i], start[i + 1]):
        total += value[k] * x[column[k]]
    return total


def entry(rows: Any, i: int, j: int) -> Any:
    """For kernels: A[i, j], or zero if it is not stored."""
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


@kernel(fma=True)
def _multiply_columns(i: int, j: int, rows: Any, x: Any, y: Any) -> None:
    y[i, j] = row_product(rows, None, i, x[:, j], None)


@kernel
def _scatter(k: int, row: Any, column: Any, value: Any, dense: Any) -> None:
    dense[row[k], column[k]] = value[k]


class CsrMatrix:
    """A sparse matrix on one device or on several ranks. Create one with `sparse.csr`.

    Its pattern never changes, and its values can, through `data`.
    """

    __array_ufunc__ = None
    _group: Group = ALONE
    ndim = 2

    def __init__(self, shape: Shape, rows: Rows, long_rows: LongRows | None = None) -> None:
        self._shape, self._rows, self._long_rows = shape, rows, long_rows
        # What `x @ A` keeps: the transpose's pattern, and where its values are in this matrix.
        self._transposition: tuple[Array, Array, LongRows | None, Array] | None = None

    @staticmethod
    def of_sorted_rows(shape: Shape, start: Array, column: Array, value: Array) -> CsrMatrix:
        """For Towpath's own use: wraps arrays whose columns ascend in every row, with no copy or check. It waits."""
        return CsrMatrix(shape, (start, column, value), find_long_rows(start, column))

    @property
    def _row_limit(self) -> int | None:
        return self._long_rows.row_limit if self._long_rows else None

    @property
    def shape(self) -> Shape:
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

    @property
    def data(self) -> Array:
        """The stored values, row by row. Writing to this array, or assigning to it, changes the matrix in place."""
        return self._whole("A.data")[2]

    @data.setter
    def data(self, values: Any) -> None:
        if values is not self.data:  # `A.data *= 2` assigns the array itself.
            values = self._values(values)
            self._check_holds(values.dtype)
            self.data[...] = values

    @property
    def indices(self) -> Array:
        """The column of every stored value. It is read-only."""
        return _read_only(self._whole("A.indices")[1])

    @property
    def indptr(self) -> Array:
        """Where every row starts in `data` and `indices`, and then `nnz`. It is read-only."""
        return _read_only(self._whole("A.indptr")[0])

    @property
    def T(self) -> CsrMatrix:
        """The transpose, as a new matrix."""
        self._whole("A.T", builds_pattern=True)
        return transposed(self)[0]

    @property
    def H(self) -> CsrMatrix:
        """The conjugate transpose, as a new matrix."""
        self._whole("A.H", builds_pattern=True)
        return transposed(self, conjugate=True)[0]

    def __repr__(self) -> str:
        return f"<CsrMatrix {self.shape[0]} × {self.shape[1]}, {self.nnz} entries of {self.dtype}, on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._group is not ALONE:
            raise TypeError("A matrix that is spread over ranks cannot be pickled. Pickle what it was built from.")
        start, column, value = self._rows
        return _restore_v1, (self.shape, to_numpy(start), to_numpy(column), value)

    def __copy__(self) -> CsrMatrix:
        return self.copy()

    def with_data(self, values: Any) -> CsrMatrix:
        """A matrix with this pattern and other values. A suitable Towpath array becomes its `data`, with no copy."""
        start, column, _ = self._whole("A.with_data")
        return CsrMatrix(self.shape, (start, column, self._values(values)), self._long_rows)

    def copy(self) -> CsrMatrix:
        return self._map_values(lambda value: value.copy())

    def astype(self, dtype: Any) -> CsrMatrix:
        if np.dtype(dtype) != value_dtype(np.dtype(dtype)):
            raise TypeError(f"A sparse matrix holds float32, float64, complex64 or complex128, not {np.dtype(dtype)}.")
        return self._map_values(lambda value: value.astype(dtype))

    def diagonal(self) -> Array:
        diagonal = creation.empty(min(self.shape), self.dtype, device=self.device)
        parallel_for(diagonal.size, _take_diagonal, self._rows, diagonal)
        return diagonal

    def sum(self, axis: int | None = None) -> Array:
        """The sum of all entries, of every column (`axis=0`) or of every row (`axis=1`)."""
        if axis is None:
            total: Array = self._whole("A.sum()")[2].sum()
            return total
        axis = np.lib.array_utils.normalize_axis_index(axis, 2)
        ones = creation.ones(self.shape[axis], self.dtype, device=self.device)
        sums: Array = self @ ones if axis else self.__rmatmul__(ones)
        return sums

    def toarray(self) -> Array:
        """A dense Towpath array on the matrix's device."""
        start, column, value = self._whole("A.toarray")
        dense = creation.zeros(self.shape, self.dtype, device=self.device)
        parallel_for(self.nnz, _scatter, row_of_entries(start, self.nnz), column, value, dense)
        return dense

    def to_scipy(self) -> Any:
        """A copy on the host, as a `scipy.sparse.csr_array`."""
        import scipy.sparse

        start, column, value = map(to_numpy, self._whole("A.to_scipy"))
        return scipy.sparse.csr_array((value, column, start), shape=self.shape)

    def matvec(self, x: Any) -> Any:
        """A @ x, as a Towpath array if x is one, and otherwise as a NumPy array. SciPy's solvers call this."""
        self._whole("A.matvec")
        return _like(x, self @ x)

    def rmatvec(self, x: Any) -> Any:
        """A.H @ x, as `matvec` gives A @ x."""
        return _like(x, (self._transposed_for("A.rmatvec") @ self._dense(x, "x").conj()).conj())

    def __matmul__(self, other: Any) -> Any:
        if is_sparse(other):
            other = self._sparse_operand(other, "A @ B")
            self._check_product(self.shape, other.shape)
            return multiply(self, other)
        if np.ndim(other) == 2:
            self._check_product(self.shape, np.shape(other))
        x = self._dense(other, "X") if np.ndim(other) == 2 else self._vector(other, self.shape[1], "x")
        y = creation.empty((self.shape[0], *x.shape[1:]), np.result_type(self.dtype, x.dtype), device=self.device)
        if x.ndim == 1:
            self._multiply_into(x, y)
        elif self._long_rows and len(self._long_rows.segments):
            for j in range(x.shape[1]):
                self._multiply_into(x[:, j], y[:, j])
        else:
            parallel_for(y.shape, _multiply_columns, self._rows, x, y)
        return y

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return self._sparse_operand(other, "B @ A") @ self
        self._check_product(np.shape(other), self.shape)
        return (self._transposed_for("x @ A") @ self._dense(other, "x").T).T

    def __add__(self, other: Any) -> CsrMatrix:
        if not is_sparse(other):
            if isinstance(other, int) and other == 0:  # Python's sum() starts from it.
                return self.copy()
            raise TypeError("Only a sparse matrix can be added to a sparse matrix. For a dense sum, use A.toarray().")
        other = self._sparse_operand(other, "A + B")
        if other.shape != self.shape:
            raise ValueError(f"Matrices of shapes {self.shape} and {other.shape} cannot be added. Give one shape.")
        if other._rows[1] is self._rows[1]:
            return self.with_data(self.data + other.data)
        from towpath.arrays.namespace.shapes.joining import concat  # The namespace is slow to import.

        terms = [(row_of_entries(term._rows[0], term.nnz), *term._rows[1:]) for term in (self, other)]
        row, column, value = map(concat, zip(*terms, strict=True))
        return self.of_sorted_rows(self.shape, *assemble(self.shape, row, column, value))

    __radd__ = __add__

    def __sub__(self, other: Any) -> CsrMatrix:
        return self.__add__(-self._sparse_operand(other, "A - B") if is_sparse(other) else other)

    def __rsub__(self, other: Any) -> CsrMatrix:
        return (-self).__add__(other)

    def __neg__(self) -> CsrMatrix:
        return self._map_values(lambda value: -value)

    def __mul__(self, factor: Any) -> CsrMatrix:
        factor = self._scalar(factor)
        return self._map_values(lambda value: value * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> CsrMatrix:
        divisor = self._scalar(divisor)
        return self._map_values(lambda value: value / divisor)

    def __imul__(self, factor: Any) -> CsrMatrix:
        factor = self._scalar(factor, in_place=True)
        for value in self._value_arrays():
            value *= factor
        return self

    def __itruediv__(self, divisor: Any) -> CsrMatrix:
        divisor = self._scalar(divisor, in_place=True)
        for value in self._value_arrays():
            value /= divisor
        return self

    def _multiply_into(self, x: Array, y: Array) -> None:
        """Sets y = A x, for vectors of the right sizes that do not overlap. On ranks it leaves out the halo."""
        if self._long_rows:
            self._long_rows.multiply(self._rows, x, y)
        if not (self._long_rows and self._long_rows.takes_every_row):
            parallel_for(y.size, _multiply, self._rows, self._row_limit, x, y)

    def _map_values(self, function: Callable[[Array], Array]) -> CsrMatrix:
        return self.with_data(function(self.data))

    def _value_arrays(self) -> list[Array]:
        return [self._rows[2]]

    def _transposed_for(self, operation: str) -> CsrMatrix:
        """The transpose with the current values. Only the first call sorts and waits."""
        self._whole(operation, builds_pattern=self._transposition is None)
        if self._transposition is None:
            transpose, order = transposed(self)
            self._transposition = (*transpose._rows[:2], transpose._long_rows, order)
            return transpose
        start, column, long_rows, order = self._transposition
        return CsrMatrix((self.shape[1], self.shape[0]), (start, column, self.data[order]), long_rows)

    def _whole(self, operation: str, builds_pattern: bool = False) -> Rows:
        """The arrays, for an operation that needs the whole matrix on one device."""
        if self._group is not ALONE:
            raise TypeError(
                f"{operation} is not offered for a matrix that is spread over ranks. "
                "Use a matrix that was built without comm, and then give the result to csr(..., comm=comm)."
            )
        if builds_pattern:
            refuse_in_recording(f"{operation}, which waits to learn its pattern,")
        return self._rows

    def _sparse_operand(self, other: Any, operation: str) -> CsrMatrix:
        self._whole(operation)
        matrix = other if isinstance(other, CsrMatrix) else csr(other, self.device)
        matrix._whole(operation, builds_pattern="@" in operation or matrix._rows[1] is not self._rows[1])
        if matrix.device != self.device:
            raise DeviceError(
                f"{operation}: one matrix is on {self.device} but the other is on {matrix.device}. "
                f'Copy it with sparse.csr(B, "{self.device}").'
            )
        return matrix

    def _vector(self, x: Any, size: int, name: str) -> Array:
        if np.shape(x) != (size,):
            raise ValueError(
                f"{name} has shape {np.shape(x)}, but the matrix is {self.shape[0]} × {self.shape[1]}. "
                f"Give a vector of {size} values."
            )
        return self._dense(x, name)

    def _dense(self, x: Any, name: str) -> Array:
        """A Towpath array as it is, or anything else uploaded."""
        if isinstance(x, Array) and x.device != self.device:
            raise DeviceError(
                f'The matrix is on {self.device} but {name} is on {x.device}. Move it with .to_device("{self.device}").'
            )
        return creation.asarray(x, device=self.device)

    def _values(self, values: Any) -> Array:
        if np.shape(values) != (self.nnz,):
            raise ValueError(
                f"The values have shape {np.shape(values)}, but the matrix stores {self.nnz}. "
                "Give one for every element of A.indices, or build a new matrix with csr."
            )
        array = self._dense(values, "data")
        converted: Array = array.astype(value_dtype(array.dtype), copy=False)
        return converted

    def _scalar(self, factor: Any, in_place: bool = False) -> Any:
        is_scalar = not is_sparse(factor) and np.ndim(factor) == 0
        dtype = (factor if isinstance(factor, Array) else np.asarray(factor)).dtype if is_scalar else np.dtype(object)
        if dtype.kind not in "biufc":
            raise TypeError("* and / scale a sparse matrix by one number. For a matrix product, use @.")
        if in_place:
            self._check_holds(dtype)
        return factor

    def _check_holds(self, dtype: np.dtype[Any]) -> None:
        if dtype.kind == "c" and self.dtype.kind != "c":
            raise TypeError(f"A matrix of {self.dtype} cannot hold complex values. Start from A.astype(complex).")

    @staticmethod
    def _check_product(left: tuple[int, ...], right: tuple[int, ...]) -> None:
        if len(left) not in (1, 2) or left[-1] != right[0]:
            raise ValueError(
                f"Shapes {left} and {right} cannot be multiplied. The left operand must be a vector or a matrix, "
                "with as many columns as the right one has rows."
            )


def is_sparse(operand: Any) -> bool:
    scipy_sparse = sys.modules.get("scipy.sparse")  # Its import is slow, and its matrices cannot exist before it.
    return isinstance(operand, CsrMatrix) or bool(scipy_sparse and scipy_sparse.issparse(operand))


def _like(given: Any, result: Any) -> Any:
    return result if isinstance(given, Array) else to_numpy(result)


def _read_only(array: Array) -> Array:
    """Kernels trust the indexes, and matrices share them."""
    from towpath.arrays.namespace.shapes.manipulation import broadcast_to  # The namespace is slow to import.

    return broadcast_to(array, array.shape)


def csr(
    matrix: Any, device: str | Device | None = None, comm: Any = None, *, local: bool = False, shape: Any = None
) -> CsrMatrix:
    """Copies a matrix to a device, and adds its repeated entries.

    It may be a SciPy sparse matrix, a 2-d array, a file's path, `(data, (row, column))` or `(data, indices, indptr)`.
    The last two are assembled on the device, and without `shape` are as small as their indexes allow.

    With an MPI communicator, every rank calls this, and gets a block of the rows of rank 0's square matrix.
    With `local` as well, every rank gives its own block instead.
    """
    if comm is not None:
        from .._distributed.building import distribute

        return distribute(matrix, device, comm, local, shape)
    if isinstance(matrix, tuple):
        refuse_in_recording("csr, which waits to learn its pattern,")
        found, rows = from_arrays(matrix, shape, device)
        return CsrMatrix.of_sorted_rows(found, *rows)
    if isinstance(matrix, CsrMatrix) and matrix._group is ALONE:
        _check_shape(matrix, shape)
        start, column, value = (part.to_device(matrix.device if device is None else device) for part in matrix._rows)
        long_rows = matrix._long_rows.to_device(value.device) if matrix._long_rows else None
        value = value.copy() if value.device == matrix.device else value
        return CsrMatrix(matrix.shape, (start, column, value), long_rows)
    return upload(on_host(matrix, shape), device)


def on_host(matrix: Any, shape: Any = None) -> Any:
    """Whatever `csr` takes, as a SciPy CSR array with checked, ascending columns and no repeats."""
    if isinstance(matrix, tuple):
        matrix = csr(matrix, shape=shape)
    if isinstance(matrix, CsrMatrix) and matrix._group is not ALONE:
        raise TypeError("csr cannot copy a matrix that is spread over ranks. Build another from its source.")
    host = matrix.to_scipy() if isinstance(matrix, CsrMatrix) else checked_scipy_matrix(matrix)
    _check_shape(host, shape)
    return host


def _check_shape(matrix: Any, shape: Any) -> None:
    if shape is not None and checked_shape(shape) != matrix.shape:
        raise ValueError(f"csr: the matrix has shape {matrix.shape}, not {shape}. Leave shape out.")


def upload(host: Any, device: str | Device | None) -> CsrMatrix:
    value = creation.asarray(host.data[: host.nnz], device=device)
    return with_pattern(value, host.shape, host.indptr, host.indices[: host.nnz])


def with_pattern(value: Array, shape: Shape, indptr: Any, indices: Any) -> CsrMatrix:
    """From values that are on their device already, and index arrays that come from `on_host`."""
    index = index_dtype(value.size, *shape)
    start, column = (creation.asarray(part, index, device=value.device) for part in (indptr, indices))
    return CsrMatrix((int(shape[0]), int(shape[1])), (start, column, value), long_rows_on_host(indptr, indices, start))


def _restore_v1(shape: tuple[int, int], start: Any, column: Any, value: Array) -> CsrMatrix:
    """Pickles name this function, so its arguments never change."""
    return with_pattern(value, shape, start, column)


_restore_v1.__module__ = "towpath.sparse"
