"""What every preconditioner offers, and the checks on what it is given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty
from towpath.arrays.interop.host import to_numpy
from towpath.groups.group import ALONE
from towpath.runtime.submission.queues import refuse_in_recording
from towpath.sparse._matrix.csr import CsrMatrix, csr

NOT_FINITE = "The matrix holds NaN or infinity. Every entry must be a finite number."


class Preconditioner(ABC):
    """An approximate inverse of a square matrix. `M(r)` and `M @ r` apply it to a vector."""

    __array_ufunc__ = None
    name: str
    is_symmetric: bool  # whether it is Hermitian whenever the matrix is

    def __init__(self, matrix: CsrMatrix) -> None:
        self.shape, self.dtype, self.device = matrix.shape, matrix.dtype, matrix.device
        self._group, self._local_rows = matrix._group, matrix.local_rows

    @abstractmethod
    def apply(self, r: Array, out: Array) -> None:
        """Overwrites `out` with M r. Both are this rank's rows, of M's dtype, and they must not overlap."""

    @abstractmethod
    def _take_values(self, matrix: CsrMatrix) -> None:
        """Recomputes whatever depends on the matrix's values."""

    def update(self, A: Any) -> None:
        """Follows new values in the matrix, whose shape and dtype must be as they were."""
        matrix = square_matrix(A, "update", self.device)
        with self._group.together():
            if (matrix.shape, matrix.dtype, matrix.device) != (self.shape, self.dtype, self.device) or (
                matrix.local_rows != self._local_rows or (matrix._group is ALONE) != (self._group is ALONE)
            ):
                raise ValueError(
                    f"update got {matrix}, but the preconditioner was built for a {self.shape[0]} × {self.shape[1]} "
                    f"matrix of {self.dtype} on {self.device}, or for other rows of it. Build a new one."
                )
        self._take_values(matrix)

    def __call__(self, r: Any) -> Array:
        count = self._local_rows.stop - self._local_rows.start
        with self._group.together():
            if np.shape(r) == self.shape[:1]:
                r = r[self._local_rows] if count < self.shape[0] else r
            elif np.shape(r) != (count,):
                raise ValueError(f"The vector has shape {np.shape(r)}, but needs {count} values, one for each row.")
            vector = asarray(r, device=self.device)
        if self.dtype.kind != "c" and any(self._group.gather(vector.dtype.kind == "c")):
            result: Array = self(vector.real) + 1j * self(vector.imag)
            return result
        out = empty(count, self.dtype, device=self.device)
        self.apply(asarray(vector, self.dtype), out)
        return out

    __matmul__ = __call__

    def matvec(self, r: Any) -> Any:
        """M r, as a Towpath array if r is one, and otherwise as a NumPy array. SciPy's solvers call this."""
        return self(r) if isinstance(r, Array) else to_numpy(self(np.ravel(r)))


def square_matrix(A: Any, caller: str, device: Any = None) -> CsrMatrix:
    """A CsrMatrix as it is, or anything that `csr` takes, copied to the device."""
    refuse_in_recording(caller)
    matrix = A if isinstance(A, CsrMatrix) else csr(A, device)
    rows, columns = matrix.shape
    if rows != columns:
        raise ValueError(f"{caller} needs a square matrix, and this one is {rows} × {columns}.")
    return matrix
