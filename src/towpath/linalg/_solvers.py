"""Linear systems, inverses and least squares."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.core.elementwise import apply, as_arrays, ramp, where
from towpath.arrays.interop.delegation import converted, delegate, inexact, real_dtype
from towpath.arrays.namespace.mathematics.products import conjugated, matmul
from towpath.arrays.namespace.shapes.manipulation import broadcast_to
from towpath.arrays.namespace.summaries import reductions
from towpath.runtime.interop.libraries import Routine
from towpath.runtime.submission.queues import current_engine

from ._checks import check_matrices, in_double, matrices
from ._factors import svd

_NUMPYS_RTOL = 1e-15
_SOLVE = Routine("solve", lambda library, a, b, _: library.linalg.solve(a, b), "Singular matrix")
_INVERT = Routine("inv", lambda library, a, _: library.linalg.inv(a), "Singular matrix")


def solve(x1: Any, x2: Any, /) -> Array:
    """The `x` for which `x1 @ x == x2`. `x2` is one vector, or else matrices."""
    a, b = inexact(*as_arrays(x1, x2))
    check_matrices("solve", a, square=True)
    columns = b[:, None] if b.ndim == 1 else b
    if not b.ndim or columns.shape[-2] != a.shape[-1]:
        raise ValueError(f"solve: a right-hand side of shape {b.shape} does not fit matrices of shape {a.shape}.")
    batch = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    operands = [broadcast_to(in_double(operand), batch + operand.shape[-2:]) for operand in (a, columns)]
    (solution,) = delegate(_SOLVE, operands, (operands[1].shape, a.dtype), stacks=True)
    return solution[..., 0] if b.ndim == 1 else solution


def inv(x: Any, /) -> Array:
    a = matrices("inv", x, square=True)
    return delegate(_INVERT, [in_double(a)], (a.shape, a.dtype), stacks=True)[0]


def significant(singular_values: Array, rtol: Any) -> Any:
    """Which singular values exceed `rtol` times the largest. `rtol` is a number, or one for each matrix."""
    if not isinstance(rtol, int | float):
        rtol = as_arrays(singular_values, rtol)[1][..., None]
    return singular_values > rtol * singular_values[..., :1]


def default_rtol(a: Array) -> float:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


def pinv(x: Any, /, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NUMPYS_RTOL) -> Any:
    """The pseudo-inverse. `rcond` is another name for `rtol`. With `hermitian`, only the lower triangle is read.

    As in NumPy, `rtol=None` asks for the Array API's cutoff, which grows with the size and the dtype's epsilon.
    """
    if rcond is not None and rtol is not None and rtol is not _NUMPYS_RTOL:
        raise ValueError("pinv: rcond and rtol mean the same. Give only one.")
    a = matrices("pinv", x)
    u, s, vh = svd(a, full_matrices=False, hermitian=hermitian)
    kept = significant(s, next(cutoff for cutoff in (rcond, rtol, default_rtol(a)) if cutoff is not None))
    return matmul(conjugated(vh.mT) * where(kept, 1 / s, 0)[..., None, :], conjugated(u).mT)


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution, the sums of its squared residuals, and the rank and singular values of `a`."""
    matrix, given = inexact(*as_arrays(a, b))
    if matrix.ndim != 2 or given.ndim not in (1, 2) or len(given) != len(matrix):
        raise LinAlgError(
            f"lstsq takes a matrix, and a vector or matrix with as many rows, not {matrix.shape} and {given.shape}."
        )
    dtype, real = matrix.dtype, real_dtype(matrix.dtype)
    matrix, given = in_double(matrix), in_double(given)  # The cutoff is that of double precision too.
    if rcond is not None and not 0 <= rcond < 1:
        rcond = float(np.finfo(matrix.dtype).eps)  # as in LAPACK
    columns = given[:, None] if given.ndim == 1 else given
    u, s, vh = svd(matrix, full_matrices=False)
    kept = significant(s, default_rtol(matrix) if rcond is None else rcond)
    solution = matmul(conjugated(vh).mT, where(kept, 1 / s, 0)[:, None] * matmul(conjugated(u).mT, columns))
    rank = reductions.count_nonzero(kept).astype(np.int32)
    if matrix.shape[0] > matrix.shape[1] and int(rank) == matrix.shape[1]:
        residuals = reductions.sum(apply(np.absolute, columns - matmul(matrix, solution)) ** 2, axis=0)
    else:
        residuals = empty(0, s.dtype, device=s.device)
    solution = converted(solution[:, 0] if given.ndim == 1 else solution, dtype)
    return solution, converted(residuals, real), rank, converted(s, real)


def polyfit(
    x: Any, y: Any, deg: int, rcond: float | None = None, full: bool = False, w: Any = None, cov: bool | str = False
) -> Any:
    """`tp.polyfit`: least-squares coefficients, the highest power's first. Each column of `y` is fitted separately."""
    x, y, w = (*as_arrays(x, y), None) if w is None else as_arrays(x, y, w)
    if operator.index(deg) < 0:
        raise ValueError(f"polyfit: deg is {deg}, but cannot be negative.")
    if x.ndim != 1 or not x.size or y.ndim > 2 or y.shape[:1] != x.shape or (w is not None and w.shape != x.shape):
        raise TypeError(f"polyfit takes a 1-d x, and a y and a w for each of its points, not {x.shape} and {y.shape}.")
    x, column = x.astype(np.result_type(x.dtype, 1.0), copy=False), (slice(None), *(None,) * (y.ndim - 1))
    powers = x[:, None] ** (deg - ramp((deg + 1,), (1,), current_engine(x.device)))
    if w is not None:
        powers, y = powers * w[:, None], y * w[column]
    norms = apply(np.sqrt, reductions.sum(abs(powers) ** 2, axis=0))  # Columns of one length are better conditioned.
    rcond = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    design = powers / norms
    scaled, residuals, rank, singular_values = lstsq(design, y, rcond=rcond)
    if full:
        return scaled / norms[column], residuals, rank, singular_values, rcond
    if int(rank) <= deg:
        message = f"polyfit: the points fix only {int(rank)} of {deg + 1} coefficients. Lower deg, or centre x on 0."
        warnings.warn(message, np.exceptions.RankWarning, 2)
    if not cov:
        return scaled / norms[column]
    covariance = inv(matmul(design.T, design)) / (norms[:, None] * norms)
    covariance = covariance if y.ndim == 1 else covariance[..., None]
    if cov != "unscaled":
        if len(x) <= deg + 1:
            raise ValueError('polyfit: the scatter needs more points than coefficients. Give w, and cov="unscaled".')
        misfits = reductions.sum(abs(y - matmul(design, scaled)) ** 2, axis=0)
        covariance = covariance * (misfits / (len(x) - deg - 1))
    return scaled / norms[column], covariance
