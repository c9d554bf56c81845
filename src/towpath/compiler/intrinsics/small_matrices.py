"""`np.linalg` for the small square matrices of a kernel, in the kernel language.

Every loop has a fixed range and tests its index, so that it unrolls and a GPU keeps the matrices in registers.
`a * 1.0` makes a copy in floats.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from towpath.compiler.ir.values import Unsupported

__all__ = ["cholesky", "det", "eigh", "eigvalsh", "inv", "solve", "svd", "svdvals"]

Matrix = Any
_MOST_SWEEPS = 30  # Jacobi's method converges quadratically, so it takes about five.


class EighResult(NamedTuple):
    eigenvalues: Matrix
    eigenvectors: Matrix


class SVDResult(NamedTuple):
    U: Matrix
    S: Matrix
    Vh: Matrix


def _square(a: Matrix) -> Matrix:
    m = np.array(a) * 1.0
    if m.ndim != 2 or m.shape[0] != m.shape[-1]:
        raise Unsupported("this takes one square matrix in kernels.")
    return m


def _real_square(a: Matrix) -> Matrix:
    m = _square(a)
    if m.dtype.kind == "c":
        raise Unsupported("this takes a real matrix in kernels.")
    return m


def _swap_rows(a: Matrix, first: int, second: int) -> None:
    kept = a[first].copy()
    a[first] = a[second]
    a[second] = kept


def _eliminate(a: Matrix, b: Matrix) -> int:
    """Makes `a` upper triangular, with partial pivoting, and does the same to `b`. Gives the swaps' sign."""
    sign = 1
    for k in range(len(a)):
        for row in range(len(a)):
            if row > k and abs(a[row, k]) > abs(a[k, k]):
                _swap_rows(a, k, row)
                _swap_rows(b, k, row)
                sign = -sign
        for row in range(len(a)):
            if row > k and a[row, k] != 0:
                factor = a[row, k] / a[k, k]
                for column in range(len(a)):
                    if column > k:
                        a[row, column] -= factor * a[k, column]
                b[row] -= factor * b[k]
    return sign


def det(a: Matrix) -> Any:
    m = _square(a)
    if len(m) == 2:
        return m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]
    else:  # Cofactors lose every digit, and the sign, where two singular values are small.
        return _eliminate(m, np.zeros(len(m), m.dtype)) * np.diag(m).prod()


def solve(a: Matrix, b: Matrix) -> Matrix:
    square, sides = _square(a), np.array(b) * 1.0
    if sides.ndim > 2 or len(sides) != len(square):
        raise Unsupported("this takes a vector or a matrix with as many rows as its first argument.")
    dtype = np.result_type(square.dtype, sides.dtype)
    m, x = square.astype(dtype), sides.astype(dtype)
    _eliminate(m, x)
    for k in range(len(m) - 1, -1, -1):
        if m[k, k] == 0:
            raise LinAlgError("Singular matrix")
        for column in range(len(m)):
            if column > k:
                x[k] -= m[k, column] * x[column]
        x[k] /= m[k, k]
    return x


def inv(a: Matrix) -> Matrix:
    m = _square(a)
    return solve(m, np.eye(len(m), dtype=m.dtype))


def cholesky(a: Matrix) -> Matrix:
    m = _real_square(a)
    lower = np.zeros_like(m)
    for k in range(len(m)):
        pivot = m[k, k] - lower[k] @ lower[k]
        if pivot <= 0:
            raise LinAlgError("Matrix is not positive definite")
        root = np.sqrt(pivot)
        for row in range(len(m)):
            if row > k:
                lower[row, k] = (m[row, k] - lower[row] @ lower[k]) / root
        lower[k, k] = root
    return lower


def _scale_of(m: Matrix) -> Any:
    """The largest element's size, by which a matrix is divided so that no square overflows."""
    largest = np.abs(m).max()
    return largest + (largest == 0)


def _rotation(first: Any, second: Any, between: Any) -> tuple[Any, Any]:
    """The cosine and sine of the smaller angle that makes [[first, between], [between, second]] diagonal."""
    ratio = (second - first) / (2 * between)
    tangent = np.copysign(1, ratio) / (abs(ratio) + np.sqrt(1 + ratio * ratio))
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    return cosine, cosine * tangent


def _rotate_rows(a: Matrix, p: int, q: int, cosine: Any, sine: Any) -> None:
    upper = cosine * a[p] - sine * a[q]
    a[q] = sine * a[p] + cosine * a[q]
    a[p] = upper


def eigh(a: Matrix, UPLO: str = "L") -> EighResult:
    """Jacobi's method. `rows` gathers the rotations, and so becomes the transposed eigenvectors."""
    if UPLO not in ("L", "U"):
        raise Unsupported("UPLO must be 'L' or 'U'.")
    given = _real_square(a)
    m = np.zeros_like(given)
    for p, q in np.ndindex(m.shape):
        m[p, q] = given[p, q] if (p >= q) == (UPLO == "L") else given[q, p]
    scale, rows = _scale_of(m), np.eye(len(m), dtype=m.dtype)
    m /= scale
    for _ in range(_MOST_SWEEPS):
        is_diagonal = True
        for p, q in np.ndindex(m.shape):
            if p < q and abs(m[p, q]) > np.finfo(m.dtype).eps / 8:
                cosine, sine = _rotation(m[p, p], m[q, q], m[p, q])
                _rotate_rows(m, p, q, cosine, sine)
                _rotate_rows(m.T, p, q, cosine, sine)
                _rotate_rows(rows, p, q, cosine, sine)
                m[p, q] = m[q, p] = 0
                is_diagonal = False
        if is_diagonal:
            break
    values = np.diag(m) * scale
    for p, q in np.ndindex(m.shape):
        if p < q and values[p] > values[q]:
            _swap_rows(values, p, q)
            _swap_rows(rows, p, q)
    return EighResult(values, rows.T.copy())


def eigvalsh(a: Matrix, UPLO: str = "L") -> Matrix:
    return eigh(a, UPLO).eigenvalues


def svd(a: Matrix, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Matrix:
    """One-sided Jacobi: rotations make the matrix's columns orthogonal, and then a QR factorisation gives U."""
    m = _real_square(a)
    scale, epsilon = _scale_of(m), np.finfo(m.dtype).eps
    columns, vh = m.T / scale, np.eye(len(m), dtype=m.dtype)
    for _ in range(_MOST_SWEEPS):
        are_orthogonal = True
        for p, q in np.ndindex(m.shape):
            if p < q:
                first, second, between = columns[p] @ columns[p], columns[q] @ columns[q], columns[p] @ columns[q]
                if abs(between) > epsilon * (np.sqrt(first * second) + epsilon * epsilon):
                    cosine, sine = _rotation(first, second, between)
                    _rotate_rows(columns, p, q, cosine, sine)
                    _rotate_rows(vh, p, q, cosine, sine)
                    are_orthogonal = False
        if are_orthogonal:
            break
    sizes = np.sqrt((columns * columns).sum(axis=1))
    for p, q in np.ndindex(m.shape):
        if p < q and sizes[p] < sizes[q]:
            _swap_rows(sizes, p, q)
            _swap_rows(columns, p, q)
            _swap_rows(vh, p, q)
    if compute_uv:
        return SVDResult(_orthonormal(columns.T.copy()), sizes * scale, vh)
    else:
        return sizes * scale


def _orthonormal(r: Matrix) -> Matrix:
    """The directions of a matrix's orthogonal columns, by Givens rotations, which also fill in for columns of zeros."""
    rows = np.eye(len(r), dtype=r.dtype)
    for p in range(len(r)):
        for q in range(len(r)):
            if p < q and r[q, p] != 0:
                larger = max(abs(r[p, p]), abs(r[q, p]))
                along, across = r[p, p] / larger, r[q, p] / larger
                length = np.sqrt(along * along + across * across)
                _rotate_rows(r, p, q, along / length, -across / length)
                _rotate_rows(rows, p, q, along / length, -across / length)
        if r[p, p] < 0:
            rows[p] = -rows[p]
    return rows.T.copy()


def svdvals(x: Matrix) -> Matrix:
    return svd(x, compute_uv=False)
