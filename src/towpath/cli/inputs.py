"""The matrix and the right-hand side that the command line names."""

import os
import tokenize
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


def load_rhs(name: str, rows: int) -> NDArray[Any]:
    """Return the vector in a Matrix Market or .npy file, as `rows` float64 or complex128 values."""
    vector = _map_npy(name) if name.lower().endswith(".npy") else read_vector(name)
    if len(vector) != rows:
        raise ValueError(
            f"{name}: the right-hand side has {len(vector)} values, but the matrix has {rows} rows. "
            "Give one value for each row."
        )
    with np.errstate(over="ignore"):
        vector = np.array(vector, np.complex128 if vector.dtype.kind == "c" else np.float64)
    finite = np.isfinite(vector)
    if not finite.all():
        raise ValueError(
            f"{name}: the right-hand side is NaN or infinite at index {finite.argmin()}. "
            "Replace that with a finite value."
        )
    return vector


def _map_npy(name: str) -> NDArray[Any]:
    # Mapping never unpickles, and never allocates what a damaged header claims.
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(name, mode="r")
    except OSError as error:
        raise ValueError(f"{name}: {error.strerror}. Check the name and the folder.") from None
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError):
        raise ValueError(
            f"{name}: the file is not a whole .npy array of numbers: it is empty, cut short, pickled or "
            "of another format. Save the vector with numpy.save(name, b)."
        ) from None
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name}: the array holds {array.dtype}, not numbers. Save it as float64.")
    if array.ndim != 1 and not (array.ndim == 2 and 1 in array.shape):
        raise ValueError(f"{name}: the array has shape {array.shape}, not a vector's. Save one column.")
    return array.reshape(-1)
