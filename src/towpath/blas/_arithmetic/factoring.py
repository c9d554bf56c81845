"""The Cholesky factor of one tile on the diagonal, in place. LAPACK, cuSOLVER or a kernel takes it in pieces.

A tile that has no factor gets NaN on its diagonal. The host looks there later, and meanwhile moves other tiles.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from towpath.backends.blas_call import PREFIXES
from towpath.blas._operands.matrix import HostMatrix, part_of, transposed
from towpath.blas._planning.problems import Step
from towpath.blas._transfers.staging import Copier, Staging
from towpath.runtime.core.views import View
from towpath.runtime.interop import libraries
from towpath.runtime.interop.blas_calls import has_blas

from .steps import Scratch, Tile, take_step

_LARGEST_PIECE = 2048  # The library works on copies, in memory of its own.
_CUBLAS_FILL_MODE_LOWER = 0


class Diagonals:
    """The diagonals of the factored tiles, on their way to the host."""

    def __init__(self, copier: Copier) -> None:
        self._copier = copier
        self._unchecked: deque[tuple[range, Staging, Any]] = deque()

    def download(self, tile: View, rows: range) -> None:
        diagonal = tile.reshaped((1, len(rows)), (1, sum(tile.strides)))
        staging, values = Staging(tile.engine, self._copier, len(rows)), np.empty(diagonal.shape, tile.dtype)
        staging.download(HostMatrix(values), diagonal)
        self._unchecked.append((rows, staging, values))

    def check(self) -> None:
        """Waits for them, and raises LinAlgError for the first tile that had no factor."""
        while self._unchecked:
            rows, staging, values = self._unchecked.popleft()
            staging.finish()
            if not np.isfinite(values).all():
                k = rows.start
                valid = f"out[:{k}, :{k}] holds the factor of that part of a" if k else "no part of out is valid"
                raise np.linalg.LinAlgError(
                    f"cholesky: Matrix is not positive definite, or not finite, within its first {rows.stop} rows.\n"
                    f"Now {valid}. Check that lower= names the triangle that holds the matrix."
                )


def factor(step: Step, tile: Tile, scratch: Scratch) -> None:
    """Replaces the tile's upper triangle by its factor."""
    order, is_complex = tile.view.shape[0], tile.view.dtype.kind == "c"
    view = tile.view if tile.transposed else transposed(tile.view)
    if not has_blas(view.engine):
        from . import kernels  # Other devices need not import the compiler.

        if order <= kernels.SMALL_ORDER:
            return kernels.factor_lower(view)
    elif order <= _LARGEST_PIECE:
        return libraries.run(libraries.Routine("cholesky", _factor_lower), (), (view,))
    first, second = range(order // 2), range(order // 2, order)
    corner, side, rest = _part(tile, first, first), _part(tile, first, second), _part(tile, second, second)
    corner_adjoint, side_adjoint = (part.T._replace(conjugated=is_complex) for part in (corner, side))
    factor(step, corner, scratch)
    take_step(step._replace(routine="trsm", lower=True), corner_adjoint, side, side, 1, scratch)
    update = step._replace(routine="herk" if is_complex else "syrk", alpha=-1, lower=False)
    take_step(update, side_adjoint, side_adjoint, rest, 1, scratch)
    factor(step, rest, scratch)


def _part(tile: Tile, rows: range, columns: range) -> Tile:
    return tile._replace(view=part_of(tile.view, *((columns, rows) if tile.transposed else (rows, columns))))


def _factor_lower(library: Any, matrix: Any) -> None:
    """`library` is NumPy or CuPy."""
    # The other triangle may hold any bits, and NumPy takes a signalling NaN there for a failure.
    order, given = len(matrix), library.tril(matrix)
    if matrix.dtype.kind == "c":
        given = library.where(library.eye(order, dtype=bool), given.real, given)
    lower = _by_lapack(given) if library is np else _by_cusolver(library, given)
    library.copyto(matrix, lower, where=library.tri(order, dtype=bool))


def _by_lapack(matrix: Any) -> Any:
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.nan


def _by_cusolver(cupy: Any, matrix: Any) -> Any:
    """`cupy.linalg.cholesky` would either wait to learn of a failure, or hide it."""
    name, matrix = f"{PREFIXES[matrix.dtype.char]}potrf", cupy.asfortranarray(matrix)
    order, cusolver, failure = len(matrix), cupy.cuda.cusolver, cupy.empty((), np.int32)
    arguments = cupy.cuda.device.get_cusolver_handle(), _CUBLAS_FILL_MODE_LOWER, order, matrix.data.ptr, order
    workspace = cupy.empty(getattr(cusolver, f"{name}_bufferSize")(*arguments), matrix.dtype)
    getattr(cusolver, name)(*arguments, workspace.data.ptr, workspace.size, failure.data.ptr)
    return cupy.where(failure == 0, matrix, cupy.full((), np.nan, matrix.dtype))
