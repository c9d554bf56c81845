"""Factors a matrix on the host with SciPy's SuperLU."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..base import NOT_FINITE
from .fill import check_fill, out_of_memory, room, too_large

_SINGULAR = "Remove the dependent rows or, if the system is consistent, let solve choose the method."
_DIAGONAL_PIVOTS = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}


class HostFactors(NamedTuple):
    """A[rows][:, columns] is lower @ upper, or near it. Both are SciPy CSR matrices."""

    lower: Any
    upper: Any
    rows: Any
    columns: Any
    is_hermitian: bool = False


def complete(matrix: Any, most_entries: int | None) -> HostFactors:
    from scipy.sparse.linalg import splu

    scaled, left, right = _equilibrated(matrix)
    limit = room(matrix.dtype) if most_entries is None else min(most_entries, room(matrix.dtype))
    check_fill(matrix, limit, lambda part: splu(part.tocsc(), **_settings(part, pivot_threshold=0)).nnz)
    try:
        return _unscaled(_run(splu, scaled, **_settings(scaled, pivot_threshold=0.001)), left, right)
    except ZeroDivisionError:
        raise ValueError(f"The matrix is singular, so it has no LU factors.\n{_SINGULAR}") from None


def incomplete(matrix: Any, drop_tol: float, fill_factor: float) -> HostFactors:
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import spilu

    if (entries := min(fill_factor * matrix.nnz, matrix.shape[0] ** 2)) > room(matrix.dtype):
        raise too_large(entries, room(matrix.dtype))
    scaled, left, right = _equilibrated(matrix)
    settings = _settings(scaled, pivot_threshold=0.001) | {"fill_factor": fill_factor}
    for tolerance in (drop_tol, drop_tol * 1e-4):  # Dropping can leave a column with no pivot.
        with suppress(ZeroDivisionError):
            factors = _unscaled(_run(spilu, scaled, drop_tol=tolerance, **settings), left, right)
            break
    else:
        raise ValueError(
            "The incomplete LU factors are singular, and the matrix may be too.\n"
            'Lower drop_tol and raise fill_factor, or use the method "direct".'
        )
    pivots = factors.lower.diagonal().real * factors.upper.diagonal().real
    if np.array_equal(factors.rows, factors.columns) and (pivots > 0).all() and _is_hermitian(matrix):
        # SuperLU drops different entries from L and U, and conjugate gradients need U to be L's transpose.
        lower = factors.lower @ diags_array(np.sqrt(pivots) / factors.lower.diagonal())
        return factors._replace(lower=lower, upper=lower.conj().T.tocsr(), is_hermitian=True)
    return factors


def _is_hermitian(matrix: Any) -> bool:
    difference, size = abs(matrix - matrix.conj().T).tocoo(), np.sqrt(abs(matrix.diagonal()))
    tolerance = np.sqrt(np.finfo(matrix.dtype).eps)
    return bool((difference.data <= tolerance * size[difference.row] * size[difference.col]).all())


def _equilibrated(matrix: Any) -> tuple[Any, Any, Any]:
    """diag(left) A diag(right) in CSC form, with the largest entry of each row and column near 1; left; and right.

    Pivoting and dropping compare entries, so they need comparable units. Powers of two change no digit.
    """
    from scipy.sparse import diags_array

    if not np.isfinite(matrix.data).all():
        raise ValueError(NOT_FINITE)
    scaled = matrix.copy()
    scaled.eliminate_zeros()
    n = scaled.shape[0]
    if not scaled.diagonal().all() and (rank := _structural_rank(scaled)) < n:
        raise ValueError(
            f"The matrix is singular: its pattern allows a rank of only {rank} in {n} rows, so it has no LU factors.\n"
            + _SINGULAR
        )
    left, right = np.ones((2, n), np.finfo(matrix.dtype).dtype)
    for _ in range(4):
        sizes = abs(scaled)
        steps = [
            np.ldexp(left.dtype.type(1), -(np.frexp(sizes.max(axis).toarray().ravel())[1] // 2)) for axis in (1, 0)
        ]
        if all((step == 1).all() for step in steps):
            break
        scaled = diags_array(steps[0]) @ scaled @ diags_array(steps[1])
        left, right = left * steps[0], right * steps[1]
    return scaled.tocsc(), left, right


def _structural_rank(matrix: Any) -> int:
    """The most entries that share no row or column, as a flow from the rows to the columns.

    SciPy's `structural_rank` searches dead ends again and again, and takes minutes for some matrices of 1,000 rows.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    n, nnz = matrix.shape[0], matrix.nnz
    source, sink = 2 * n, 2 * n + 1
    heads = np.concatenate([matrix.indices + n, np.full(n, sink), np.arange(n)], dtype=np.intc)
    starts = np.concatenate([matrix.indptr, nnz + 1 + np.arange(n), [nnz + 2 * n] * 2], dtype=np.intc)
    network = csr_array((np.ones(len(heads), np.intc), heads, starts), shape=(sink + 1, sink + 1))
    return int(maximum_flow(network, source, sink).flow_value)


def _settings(matrix: Any, pivot_threshold: float) -> dict[str, Any]:
    """Where the diagonal can give the pivots, an ordering for A + Aᵀ halves the fill, unless dense rows stall it."""
    sizes = abs(matrix)
    strong_diagonal = (sizes.diagonal() >= 0.1 * sizes.max(axis=0).toarray().ravel()).all()
    longest = max(np.diff(matrix.indptr).max(), np.bincount(matrix.indices).max())
    if strong_diagonal and longest <= 10 * np.sqrt(matrix.shape[0]):
        return _DIAGONAL_PIVOTS | {"diag_pivot_thresh": pivot_threshold}
    return {}


def _run(factorise: Any, matrix: Any, **settings: Any) -> Any:
    """Raises ZeroDivisionError for a zero pivot. SuperLU has only RuntimeError, for that and for failed allocations."""
    matrix.indices, matrix.indptr = (part.astype(np.intc, copy=False) for part in (matrix.indices, matrix.indptr))
    try:
        return factorise(matrix, **settings)
    except MemoryError:
        raise out_of_memory() from None
    except RuntimeError as error:
        raise (out_of_memory() if "alloc" in str(error).lower() else ZeroDivisionError()) from None


def _unscaled(superlu: Any, left: Any, right: Any) -> HostFactors:
    from scipy.sparse import csr_array

    rows, columns = np.argsort(superlu.perm_r), np.argsort(superlu.perm_c)
    lower, upper = csr_array(superlu.L), csr_array(superlu.U)
    lower.data /= np.repeat(left[rows], np.diff(lower.indptr))
    upper.data /= right[columns][upper.indices]
    if not (upper.diagonal().all() and np.isfinite(lower.data).all() and np.isfinite(upper.data).all()):
        raise ZeroDivisionError
    return HostFactors(lower, upper, rows, columns)
