"""The matrix and the right-hand side that the command line names."""

import os
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from towpath.cli.poisson import parse_side, poisson
from towpath.sparse._files import read_matrix, read_vector


def poisson_side(source: str, share: float = 1) -> int | None:
    """Return the N of `poisson:N`, or None for a file. This host's memory must hold `share` of the matrix."""
    kind, colon, side = source.partition(":")
    return parse_side(side, share) if kind.lower() == "poisson" and (colon or not os.path.exists(source)) else None


def load_matrix(source: str) -> "scipy.sparse.csr_array[Any, tuple[int, int]]":
    """Return the square matrix that `source`, a file or `poisson:N`, stands for."""
    if side := poisson_side(source):
        return poisson(side)
    matrix = read_matrix(source)
    rows, columns = matrix.shape
    if rows != columns:
        hint = "A right-hand side goes after --rhs." if 1 in matrix.shape else "Give a square matrix."
        raise ValueError(f"{source}: the matrix is {rows} x {columns}, not square. {hint}")
    if rows == 0:
        raise ValueError(f"{source}: the matrix is empty (0 x 0), so there is nothing to solve.")
    return matrix


def load_rhs(name: str, rows: int, what: str = "right-hand side") -> NDArray[Any]:
    """Return a file's vector, of shape (rows,), or its several columns, as float64 or complex128.

    From a file that holds a whole problem it takes b or, if `what` is anything else, x.
    """
    vectors = read_vector(name, "b" if what == "right-hand side" else "x")
    if rows == 1 and vectors.ndim == 1 and len(vectors) > 1:
        return vectors[np.newaxis]
    if len(vectors) != rows:
        size = f"has {len(vectors)} values" if vectors.ndim == 1 else f"is {vectors.shape[0]} x {vectors.shape[1]}"
        fix = "Transpose it, so that a column is a vector" if rows in vectors.shape else "Give one value for each row"
        raise ValueError(f"{name}: the {what} {size}, but the matrix has {rows} rows. {fix}.")
    return vectors
