"""Incomplete and complete LU factors as preconditioners."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty_like, zeros
from towpath.arrays.interop.host import to_numpy
from towpath.groups.group import ALONE
from towpath.sparse._matrix.csr import CsrMatrix, csr

from ..base import Preconditioner, square_matrix
from . import superlu
from .triangles import Triangle


def ilu(A: Any, drop_tol: float = 1e-4, fill_factor: float = 10) -> Preconditioner:
    """Incomplete LU factors of a square matrix, computed on the host by SciPy's SuperLU and applied on A's device.

    Entries below `drop_tol`, relative to their column, are dropped, and so are more if the factors would have over
    `fill_factor` times A's entries. On MPI ranks, each factors the square block in its own rows and columns.
    """
    matrix = square_matrix(A, "ilu")
    with matrix._group.together():
        if not (isinstance(drop_tol, numbers.Real) and 0 <= float(drop_tol) <= 1):
            raise ValueError(f"drop_tol is {drop_tol!r}, but must be a number from 0 to 1, such as 1e-4.")
        if not (isinstance(fill_factor, numbers.Real) and 1 <= float(fill_factor) < math.inf):
            raise ValueError(f"fill_factor is {fill_factor!r}, but must be a finite number from 1 up, such as 10.")
    return Factors(matrix, "ilu", partial(superlu.incomplete, drop_tol=float(drop_tol), fill_factor=float(fill_factor)))


def factorised(A: Any, most_entries: int | None = None) -> Preconditioner:
    """A's inverse, as complete LU factors. Raises MemoryError at once if they seem set to exceed `most_entries`."""
    matrix = square_matrix(A, "A direct solve")
    kind = Factors if matrix._group is ALONE else GatheredFactors
    return kind(matrix, "direct", partial(superlu.complete, most_entries=most_entries))


def damped_inverse(matrix: CsrMatrix) -> Callable[[Array], Array]:
    """The function r → (AᴴA + δ²)⁻¹ Aᴴ r for a tiny δ, which inverts a singular matrix on its range.

    It factors [[δ, A], [Aᴴ, -δ]], which is never singular, and has the square root of AᴴA + δ²'s condition number.
    """
    import scipy.sparse

    host, n = matrix.to_scipy(), matrix.shape[0]
    size = np.finfo(host.dtype).eps ** 0.75 * abs(host.data).max(initial=0)
    damping = size * scipy.sparse.eye_array(n, dtype=host.dtype)
    factors = factorised(csr(scipy.sparse.block_array([[damping, host], [host.conj().T, -damping]]), matrix.device))

    def apply(r: Array) -> Array:
        padded = zeros(2 * n, r.dtype, device=r.device)
        padded[:n] = r
        solution: Array = factors(padded)[n:]
        return solution

    return apply


class Factors(Preconditioner):
    """The factors of a matrix or, on ranks, of each rank's own square block."""

    def __init__(self, matrix: CsrMatrix, name: str, factorise: Callable[[Any], superlu.HostFactors]) -> None:
        super().__init__(matrix)
        self.name, self._factorise = name, factorise
        self._take_values(matrix)

    def _take_values(self, matrix: CsrMatrix) -> None:
        block, triangles, is_hermitian = self._block(matrix), [], True
        with self._group.together():
            if block is not None and block.shape[0]:
                lower, upper, rows, columns, is_hermitian = self._factorise(block)
                places = np.arange(len(rows))
                # With its rows and columns reversed, the upper factor is a lower one.
                flipped = (upper.data[::-1], places[::-1][upper.indices[::-1]], upper.nnz - upper.indptr[::-1])
                triangles = [
                    Triangle(lower, rows, places, self.device),
                    Triangle(type(upper)(flipped, shape=upper.shape), places[::-1], columns[::-1], self.device),
                ]
        self._triangles, self.is_symmetric = triangles, all(self._group.gather(is_hermitian))
        self._nnz = sum(self._group.gather(sum(triangle.nnz for triangle in triangles)))

    def _block(self, matrix: CsrMatrix) -> Any:
        """The SciPy matrix that this rank factors, if any."""
        return _to_scipy(matrix._rows, len(matrix._rows[0]) - 1)

    def apply(self, r: Array, out: Array) -> None:
        if self._triangles:
            lower, upper = self._triangles
            between = empty_like(r)
            lower.solve(r, between)
            upper.solve(between, out)

    def __repr__(self) -> str:
        kind = "Incomplete LU" if self.name == "ilu" else "LU"
        return f"<{kind} factors of {self.shape[0]} rows, with {self._nnz} entries of {self.dtype}, on {self.device}>"


class GatheredFactors(Factors):
    """The factors of a whole matrix that is spread over ranks. Rank 0 holds them, and solves for all."""

    def _block(self, matrix: Any) -> Any:
        import scipy.sparse

        self._comm, self._bounds, halo = matrix._group.comm, matrix._bounds, matrix._halo
        own, outside = super()._block(matrix).tocoo(), _to_scipy(halo.matrix._rows, len(halo.columns)).tocoo()
        row = np.r_[own.row, to_numpy(halo.rows)[outside.row]]
        column = np.r_[own.col + np.int64(matrix.local_rows.start), halo.columns[outside.col]]
        mine = scipy.sparse.csr_array((np.r_[own.data, outside.data], (row, column)), (own.shape[0], self.shape[1]))
        blocks = self._comm.gather(mine)
        return scipy.sparse.vstack(blocks, format="csr") if self._group.rank == 0 else None

    def apply(self, r: Array, out: Array) -> None:
        parts = self._comm.gather(to_numpy(r))
        if self._group.rank == 0:
            whole = asarray(np.concatenate(parts), device=self.device)
            solution = empty_like(whole)
            super().apply(whole, solution)
            parts = np.split(to_numpy(solution), self._bounds[1:-1])
        out[...] = self._comm.scatter(parts)


def _to_scipy(rows: tuple[Array, Array, Array], columns: int) -> Any:
    import scipy.sparse

    start, column, value = map(to_numpy, rows)
    return scipy.sparse.csr_array((value, column, start), shape=(len(start) - 1, columns))
