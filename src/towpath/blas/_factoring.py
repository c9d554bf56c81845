"""The Cholesky factor of one tile on the diagonal, in place. LAPACK or cuSOLVER takes a large one in pieces."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.runtime.interop import libraries

from ._arithmetic import Scratch, Tile, take_step
from ._matrix import part_of, transposed
from ._problems import Step

_LARGEST_PIECE = 2048  # The library works on copies, in memory of its own.


def factor(step: Step, tile: Tile, scratch: Scratch) -> None:
    """Replaces the tile's upper triangle by its factor, and waits. Raises LinAlgError if it has none."""
    order, is_complex = tile.view.shape[0], tile.view.dtype.kind == "c"
    if order <= _LARGEST_PIECE:
        view = tile.view if tile.transposed else transposed(tile.view)
        return libraries.run(libraries.Routine("cholesky", _factor_lower, "not positive definite"), (), (view,))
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
    lower = library.linalg.cholesky(given)
    if not library.isfinite(lower.diagonal()).all():  # Not every LAPACK takes NaN for a failure.
        raise np.linalg.LinAlgError
    library.copyto(matrix, lower, where=library.tri(order, dtype=bool))
