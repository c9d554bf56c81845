"""The caller's matrix: what kind it is, and the operator, vectors and preconditioners that go with it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty
from towpath.errors import DeviceError
from towpath.groups.group import ALONE, Group
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce
from towpath.sparse._matrix.csr import CsrMatrix, csr
from towpath.sparse._matrix.long_rows import ROW_LIMIT
from towpath.sparse._preconditioners import amg, damped_inverse, factorised, ilu

from .checks import BadEntry, describe, find_bad_entry
from .operator import MatrixFreeOperator, MatrixOperator, Operator
from .preconditioning import Preconditioning, adapted, jacobi
from .system import System

_DOMINANCE = 0.9  # Jacobi needs few iterations if no row's other entries add up to more of its diagonal entry.
# It needs a few for each layer of a mesh with even coefficients. The order over the bandwidth estimates the layers.
_NARROW, _EVEN = 120, 10


@kernel
def _survey_row(i: int, rows: Any, diagonal: Any, negligible: float, sizes: Any) -> Any:
    """Sets the row's size: its diagonal entry's or, if that is negligible, that of its other entries."""
    start, column, value = rows
    own, total, reach = abs(diagonal[i]), 0.0, 0
    for k in range(start[i], min(start[i + 1], start[i] + ROW_LIMIT)):
        total += abs(value[k])
        reach = max(reach, abs(int(column[k]) - i))
    sizes[i] = own if own > negligible * total else total
    is_dominant = total < (1 + _DOMINANCE) * own and start[i + 1] - start[i] <= ROW_LIMIT
    size = float(sizes[i])
    return size if size > 0 else math.inf, size, reach, own > 0, diagonal[i].real > 0, is_dominant


def group_of(A: Any) -> Group:
    return A._group if isinstance(A, CsrMatrix) else ALONE


def _is_matrix_free(A: Any) -> bool:
    is_stored = isinstance(A, CsrMatrix | Array) or hasattr(A, "tocsr") or hasattr(A, "__array__")
    return not is_stored and all(hasattr(A, name) for name in ("shape", "dtype", "__matmul__"))


class Problem:
    def __init__(self, A: Any, b: Any, x0: Any) -> None:
        device = next((given.device for given in (b, x0) if isinstance(given, Array)), None)
        self.matrix = None if _is_matrix_free(A) else A if isinstance(A, CsrMatrix) else csr(A, device)
        self._source = A if self.matrix is None else self.matrix
        self.group, shape = group_of(A), tuple(self._source.shape)
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"The matrix is {' × '.join(map(str, shape))}, which is not square. Give a square one.")
        self.order = int(shape[0])
        self.rows = slice(0, self.order) if self.matrix is None else self.matrix.local_rows
        self._device = device if self.matrix is None else self.matrix.device
        with self.group.together():
            self.b = self._own_rows(b, "The right-hand side")
            self._device = self.b.device
            self.x0 = None if x0 is None else self._own_rows(x0, "The starting guess")
            if self.x0 is not None and self.x0.shape != self.b.shape:
                raise ValueError(f"The starting guess has shape {np.shape(x0)}. Give it the shape of b, {np.shape(b)}.")
        dtypes, columns = zip(*self.group.gather((self._dtype(), self.b.shape[1:])), strict=True)
        if len(set(columns)) > 1:
            raise ValueError("The ranks differ in their number of right-hand sides. Give the same on every rank.")
        self.dtype = np.result_type(*dtypes)
        self.asymmetry: BadEntry | None = None
        self.has_full_diagonal = self.has_definite_diagonal = self.is_dominant = self.is_narrow_and_even = False
        self.system = self._matrix_free_system() if self.matrix is None else self._stored_system(self.matrix)

    def _dtype(self) -> np.dtype[Any]:
        dtype = np.result_type(self._source.dtype, self.b.dtype)
        dtype = dtype if dtype.kind in "fc" else np.dtype(float)
        return np.result_type(dtype, np.complex64 if self.x0 is not None and self.x0.dtype.kind == "c" else np.float32)

    def _own_rows(self, given: Any, name: str) -> Array:
        """This rank's rows of a vector or of several columns, from those rows or from all."""
        shape, count = np.shape(given), self.rows.stop - self.rows.start
        if len(shape) not in (1, 2) or shape[0] not in (count, self.order) or shape[1:] == (0,):
            share = "" if self.group is ALONE else f" Rank {self.group.rank} may also give just its own {count}."
            raise ValueError(
                f"{name} has shape {shape}, but the matrix is {self.order} × {self.order}. "
                f"Give one or more columns of {self.order} values.{share}"
            )
        if isinstance(given, Array) and self._device not in (None, given.device):
            raise DeviceError(
                f"The system is on {self._device}, but {name.lower()} is on {given.device}. "
                f'Move it with .to_device("{self._device}").'
            )
        given = given.toarray() if hasattr(given, "toarray") else given
        return asarray(given if shape[0] == count else given[self.rows], device=self._device)

    def _matrix_free_system(self) -> System:
        self._diagonal = None
        if hasattr(self._source, "diagonal"):
            self._diagonal = self._own_rows(self._source.diagonal(), "The operator's diagonal")
        self.has_full_diagonal = self._diagonal is not None and bool((self._diagonal != 0).all())
        sizes = abs(self._diagonal) if self._diagonal is not None and self.has_full_diagonal and self.order else None
        operator = MatrixFreeOperator(self._source, self.dtype, self.b.device)
        return System(operator, self.rows, self.order, sizes, 1.0 if sizes is None else float(sizes.min()))

    def _stored_system(self, matrix: Any) -> System:
        operator: Operator
        diagonal = matrix.diagonal()
        if self.group is ALONE:
            bad, operator = find_bad_entry(matrix, diagonal), MatrixOperator(matrix, self.dtype)
        else:
            from towpath.sparse._distributed.checks import find_bad_entry_on_any_rank
            from towpath.sparse._distributed.operator import RankOperator

            bad, operator = find_bad_entry_on_any_rank(matrix, diagonal), RankOperator(matrix, self.dtype)
        if bad and not bad.finite:
            raise ValueError(describe(bad, matrix.dtype))
        self.asymmetry, self._diagonal, precision = bad, diagonal, np.finfo(matrix.dtype)
        sizes = empty(operator.size, precision.dtype, device=operator.device)
        arguments = (matrix._rows, self._diagonal, math.sqrt(precision.eps), sizes)
        found = parallel_reduce(sizes.size, _survey_row, *arguments, op=("min", "max", "max", "sum", "sum", "sum"))
        of_ranks = np.array(self.group.gather([float(value) for value in found]))
        smallest, (largest, bandwidth) = float(of_ranks[:, 0].min()), of_ranks[:, 1:3].max(axis=0).tolist()
        nonzero, positive, dominant = of_ranks[:, 3:].sum(axis=0).tolist()
        self.is_narrow_and_even = self.order <= _NARROW * bandwidth and largest <= _EVEN * smallest
        self.has_full_diagonal, self.is_dominant = nonzero == self.order, dominant == self.order
        self.has_definite_diagonal = self.has_full_diagonal and positive in (0, self.order)
        return System(operator, self.rows, self.order, sizes, smallest)

    @property
    def has_diagonal(self) -> bool:
        return self._diagonal is not None

    def require_hermitian(self) -> None:
        if self.asymmetry:
            raise ValueError(describe(self.asymmetry, self._source.dtype))

    def build(self, name: str) -> Any:
        """Sets up "amg", "ilu", "lu" or "damped"."""
        if self.matrix is None:
            raise ValueError(f'"{name}" needs the entries of the matrix, and this is an operator. Give a matrix.')
        builders: dict[str, Any] = {"amg": amg, "ilu": ilu, "lu": factorised, "damped": damped_inverse}
        return builders[name](self.matrix)

    def preconditioning(self, given: Any, diagonal_part: Any) -> Preconditioning:
        """From "none", "jacobi", an object or a function."""
        operator = self.system.operator
        with self.group.together():
            if isinstance(given, str):
                if given == "none" or self._diagonal is None:
                    return Preconditioning()
                return jacobi(self._diagonal, diagonal_part, operator, self.rows.start)
            if tuple(shape := getattr(given, "shape", (self.order,) * 2)) != (self.order,) * 2:
                raise ValueError(
                    f"The preconditioner has shape {shape}, but the matrix is {self.order} × {self.order}. "
                    "Build it from this matrix."
                )
            if np.dtype(getattr(given, "dtype", None)).kind == "c" and self.dtype.kind != "c":
                raise ValueError("The preconditioner is complex, but the system is real. Make b complex.")
            if getattr(given, "device", operator.device) != operator.device:
                raise DeviceError(
                    f"The preconditioner is on {given.device}, but the system is on {operator.device}. "
                    "Build it from this matrix."
                )
            return adapted(given, operator)
