"""Stacks of banded systems, by Gaussian elimination with partial pivoting. An iteration takes a whole system."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, zeros
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.core.requirements import refuse
from towpath.arrays.interop.delegation import converted
from towpath.arrays.namespace.shapes.manipulation import broadcast_to
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.runtime.submission.queues import current_recording
from towpath.scipy._delegated.modules import delegated

from . import tridiagonal

_SINGULAR, _NOT_FINITE = 1, 2
_LONGEST_ALONE, _ENOUGH_COLUMNS = 4096, 256


@kernel(check=False, independent=True)
def factor_bands(s: int, lu: Any, pivots: Any, faults: Any, is_solved: Any, ab: Any, lower: int, upper: int) -> None:
    """`lu[s, j, lower + upper + i - j]` is element (i, j). Exchanging rows widens the upper band by the lower."""
    is_wanted = False
    for column in range(is_solved.shape[1]):
        is_wanted |= not is_solved[s, column]
    if not is_wanted:
        return
    n, middle, fault = ab.shape[2], lower + upper, 0
    for j in range(n):
        for k in range(lower + middle + 1):
            value = ab[s, k - lower, j] if k >= lower and 0 <= j + k - middle < n else lu.dtype.type(0)
            lu[s, j, k] = value
            if not np.isfinite(value):
                fault = _NOT_FINITE
    for j in range(n):
        below, best = min(lower, n - 1 - j), 0
        for k in range(1, below + 1):
            if abs(lu[s, j, middle + k]) > abs(lu[s, j, middle + best]):
                best = k
        pivot = lu[s, j, middle + best]
        pivots[s, j], lu[s, j, middle + best] = best, lu[s, j, middle]
        lu[s, j, middle] = pivot
        if pivot == 0:
            fault = max(fault, _SINGULAR)
        for k in range(1, below + 1):
            lu[s, j, middle + k] /= pivot
        for right in range(1, min(middle, n - 1 - j) + 1):
            top = middle - right
            value = lu[s, j + right, top + best]
            lu[s, j + right, top + best] = lu[s, j + right, top]
            lu[s, j + right, top] = value
            for k in range(1, below + 1):
                lu[s, j + right, top + k] -= lu[s, j, middle + k] * value
    faults[s] = fault


@kernel(check=False, independent=True)
def substitute(s: int, c: int, x: Any, faults: Any, is_solved: Any, lu: Any, pivots: Any, b: Any, lower: int) -> None:
    if is_solved[s, c]:
        return
    n, middle = b.shape[1], lu.shape[2] - lower - 1
    for j in range(n):
        x[s, j, c] = b[s, j, c]
        if not np.isfinite(b[s, j, c]):
            faults[s, c] = _NOT_FINITE
    for j in range(n):
        value = x[s, j + pivots[s, j], c]
        x[s, j + pivots[s, j], c] = x[s, j, c]
        x[s, j, c] = value
        for k in range(1, min(lower, n - 1 - j) + 1):
            x[s, j + k, c] -= lu[s, j, middle + k] * value
    for j in range(n - 1, -1, -1):
        value = x[s, j, c]
        for k in range(1, min(middle, n - 1 - j) + 1):
            value -= lu[s, j + k, middle - k] * x[s, j + k, c]
        x[s, j, c] = value / lu[s, j, middle]


def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """Solves `a @ x == b`, where `ab[..., u + i - j, j]` is `a[..., i, j]`, with `l` diagonals below and `u` above.

    `b` is one vector, or else matrices. The leading axes broadcast. A GPU raises errors of value at the next wait.
    """
    (lower, upper), (ab, b) = map(operator.index, l_and_u), as_arrays(ab, b)
    if ab.ndim < 2 or min(lower, upper) < 0 or ab.shape[-2] != lower + upper + 1:
        raise ValueError(f"solve_banded: ab has shape {ab.shape}, and needs l + u + 1 rows for (l, u) = {l_and_u}.")
    columns = b[:, None] if b.ndim == 1 else b
    if not b.ndim or columns.shape[-2] != ab.shape[-1]:
        raise ValueError(
            f"solve_banded: shapes of ab and b are not compatible: {ab.shape} and {b.shape}.\n"
            "For a vector to each matrix of a stack, pass b[..., None]."
        )
    batch, is_gpu = np.broadcast_shapes(ab.shape[:-2], columns.shape[:-2]), view_of(ab).engine.target.is_gpu
    # LAPACK is quicker for one matrix, unless that is short and on a GPU, or has enough columns to keep one busy.
    suits_gpu = is_gpu and (len(columns) <= _LONGEST_ALONE or columns.shape[-1] >= _ENOUGH_COLUMNS)
    if not (batch or suits_gpu or current_recording()):
        return delegated("linalg", "solve_banded")((lower, upper), ab, b, check_finite=check_finite)
    dtype = np.result_type(np.float32, *(x.dtype if x.dtype.kind in "fc" else np.float64 for x in (ab, b)))
    stacks = [broadcast_to(converted(x, dtype), batch + x.shape[-2:]) for x in (ab, columns)]
    bands, given = (x.reshape(math.prod(batch), *x.shape[-2:]) for x in stacks)
    x = empty(given.shape, dtype, device=b.device)
    if x.size:
        _solve(x, bands, given, lower, upper, check_finite)
    return x.reshape(batch + b.shape[-2:])


def _solve(x: Array, ab: Array, b: Array, lower: int, upper: int, check_finite: bool) -> None:
    (systems, n, columns), device, is_gpu = b.shape, b.device, view_of(x).engine.target.is_gpu
    is_solved = zeros((systems, columns), bool, device=device)
    if is_gpu and lower == upper == 1:
        tridiagonal.try_to_solve(x, is_solved, ab, b)
    order = "F" if is_gpu else "C"  # A GPU's neighbouring threads then use neighbouring elements.
    lu = empty((systems, n, 2 * lower + upper + 1), x.dtype, order, device=device)
    pivots = empty((systems, n), np.int32, order, device=device)
    faults = zeros((systems, columns), np.int8, device=device)
    parallel_for(systems, factor_bands, lu, pivots, faults[:, 0], is_solved, ab, lower, upper)
    parallel_for((systems, columns), substitute, x, faults, is_solved, lu, pivots, b, lower)
    if check_finite:
        refuse(faults == _NOT_FINITE, "solve_banded: the arrays must not contain infs or NaNs.")
    refuse(faults == _SINGULAR, "solve_banded: singular matrix", np.linalg.LinAlgError)
