"""Conjugate gradients: when to stop, and what to tell the caller."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.interop.host import to_numpy
from towpath.groups.group import ALONE, Group
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce

from ._matrix.checks import check_matrix, find_bad_entry, inverse_diagonal
from ._matrix.csr import CsrMatrix, csr
from ._recurrence import CURVATURE, RESIDUAL, Recurrence

Callback = Callable[[int, float], object]

_DIVERGED = 1e8  # A sound solve's relative residual stays below the square root of the condition number.
_INDEFINITE = "the matrix is not positive definite"


@dataclass(frozen=True, eq=False)
class SolveInfo:
    __module__ = "towpath.sparse"  # Pickles name it.

    iterations: int
    converged: bool
    relative_residual: float  # ‖b - A x‖ / ‖b‖, worked out from x
    message: str  # why it stopped
    history: Any = field(repr=False)  # the recurrence's relative residual, before and after each iteration


@kernel
def _magnitude(i: int, b: Any, count: int) -> Any:
    size = max(abs(float(b[i].real)), abs(float(b[i].imag)))
    return size / count, size != 0, not np.isfinite(b[i])


@kernel
def _scale(i: int, source: Any, factor: Any, destination: Any) -> Any:
    destination[i] = source[i] * factor
    return abs(destination[i]) ** 2


@kernel
def _scale_back(i: int, scaled: Any, factor: Any, x: Any) -> Any:
    x[i] = scaled[i] / factor
    return abs(x[i] * factor - scaled[i]), abs(scaled[i] * np.float64(1))


def cg(
    A: Any,
    b: Any,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    preconditioner: str | None = "jacobi",
    *,
    callback: Callback | None = None,
) -> tuple[Array, SolveInfo]:
    """Solves A x = b from x = 0, for a symmetric or Hermitian positive definite A.

    It has converged when ‖b - A x‖ ≤ rtol ‖b‖. `maxiter` is 10 n unless given. `preconditioner` is "jacobi"
    or None. `callback(iterations, relative_residual)` is called every few iterations.
    A system that the method cannot take, or that makes it break down, raises `ValueError`.
    If A is spread over ranks, they all call this, and each gets its own rows of x and the same `info`.
    """
    group = A._group if isinstance(A, CsrMatrix) else ALONE
    with group.together():
        _check_options(rtol, maxiter, preconditioner)
    if len(set(group.gather((rtol, maxiter, preconditioner == "jacobi")))) > 1:
        raise ValueError("The ranks differ in rtol, maxiter or preconditioner. Give the same on every rank.")
    matrix = A if isinstance(A, CsrMatrix) else csr(A, b.device if isinstance(b, Array) else None)
    find_bad, make_recurrence = _methods(group)
    check_matrix(matrix, find_bad)
    n = matrix.shape[0]
    with group.together():
        b = matrix._vector(b, n, "The right-hand side")
    dtype = np.result_type(matrix.dtype, *group.gather(b.dtype))
    with group.together():
        inverse = inverse_diagonal(matrix, np.finfo(dtype).dtype) if preconditioner == "jacobi" else None

    # Scaling by a power of two changes no digit, and keeps the squares of any b in range.
    factor = np.float64(_unit_factor(b, matrix))
    with group.together():
        scaled = empty(b.size, dtype, device=matrix.device)
        square = parallel_reduce(b.size, _scale, b, factor, scaled)
    norm = math.sqrt(*group.sum(square))
    precision = np.finfo(dtype)
    # Below the floor, the products that the recurrence divides by would underflow.
    goal = float(precision.dtype.type(max(min(float(rtol), 2.0) ** 2 * norm**2, math.sqrt(precision.tiny))))
    with group.together():
        solve = _Solve(make_recurrence(matrix, scaled, inverse, goal), norm or 1.0, goal, callback, group)
    info = solve.run(float(rtol), 10 * n if maxiter is None else int(maxiter))
    with group.together():
        x = empty(b.size, dtype, device=matrix.device)
        terms = parallel_reduce(b.size, _scale_back, solve.recurrence.x, factor, x)
    if not info.converged:
        return x, info
    lost, size = group.sum(*terms)
    if not lost <= max(float(rtol), float(precision.eps)) * size:
        raise ValueError(
            f"The solution is too large or too small for {dtype}. Rescale the matrix or the right-hand side."
        )
    return x, info


def _check_options(rtol: Any, maxiter: Any, preconditioner: Any) -> None:
    if not (isinstance(rtol, numbers.Real) and 0 <= float(rtol) < math.inf):
        raise ValueError(f"rtol is {rtol!r}, but must be a finite number from 0 up, such as 1e-8.")
    if not (maxiter is None or (isinstance(maxiter, numbers.Integral) and int(maxiter) >= 0)):
        raise ValueError(f"maxiter is {maxiter!r}, but must be a whole number from 0 up.")
    if not (preconditioner is None or (isinstance(preconditioner, str) and preconditioner in ("jacobi", "none"))):
        raise ValueError(f'There is no preconditioner {preconditioner!r:.60}. Use "jacobi" or None.')


def _methods(group: Group) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """What finds a bad entry, and what iterates."""
    if group is ALONE:
        return find_bad_entry, Recurrence
    from ._distributed.checks import find_bad_entry_on_any_rank
    from ._distributed.recurrence import RankRecurrence

    return find_bad_entry_on_any_rank, RankRecurrence


def _unit_factor(b: Array, matrix: CsrMatrix) -> float:
    with matrix._group.together():
        mean, nonzero, broken = parallel_reduce(b.size, _magnitude, b, matrix.shape[0])
        if broken:
            row = matrix.local_rows.start + np.flatnonzero(~np.isfinite(to_numpy(b)))[0]
            raise ValueError(
                f"The right-hand side holds NaN or infinity, in row {row + 1} (counting from 1). Make it finite."
            )
    mean, nonzero = matrix._group.sum(mean, nonzero)
    exponent = math.frexp(mean or 5e-324)[1] if nonzero else 0
    return math.ldexp(1.0, -min(max(exponent, -1000), 1000))


class _Solve:
    def __init__(
        self, recurrence: Recurrence, norm: float, goal: float, callback: Callback | None, group: Group
    ) -> None:
        self.recurrence = recurrence
        self._norm, self._goal, self._callback, self._group = norm, goal, callback, group
        self._iterations = 0
        self._indefinite = False
        self._squares: list[Any] = []  # r·r

    def run(self, rtol: float, maxiter: int) -> SolveInfo:
        # The recurrence drifts from the true residual. Where that hides a shortfall, it starts again.
        square, earlier = self.recurrence.restart(), math.inf
        self._squares.append([square])
        while square > self._goal and self._iterations < maxiter and square < earlier:
            self._iterate(maxiter - self._iterations)
            square, earlier = self.recurrence.restart(), square
        residual = math.sqrt(square) / self._norm
        converged = residual <= rtol
        if converged:
            message = f"Converged in {self._iterations} iterations."
        elif not residual < _DIVERGED:
            message = "The residual grew: the matrix is probably singular or indefinite. Use a solver such as MINRES."
        elif self._iterations == maxiter:
            hint = f"It may never converge: {_INDEFINITE}" if self._indefinite else "Raise maxiter, or loosen rtol"
            message = f"Stopped at the limit of {maxiter} iterations. {hint}."
        else:
            message = f"Rounding errors keep the residual from falling below {residual:.1e}. Loosen rtol."
        history = np.sqrt(np.concatenate(self._squares)) / self._norm
        return SolveInfo(self._iterations, converged, residual, message, history)

    def _iterate(self, most: int) -> None:
        for log in self.recurrence.run(most):
            broken = (log[:, CURVATURE] == 0) | ~np.isfinite(log).all(axis=1)
            stops = np.flatnonzero(broken | (log[:, RESIDUAL] <= self._goal))
            log = log[: stops[0] + 1] if stops.size else log
            self._iterations += len(log)
            if broken[len(log) - 1]:
                cause = "p·Ap became zero" if np.isfinite(log).all() else "its numbers overflowed"
                raise ValueError(
                    f"Conjugate gradients had a breakdown in iteration {self._iterations}: {cause}.\n"
                    f"So {_INDEFINITE}, or is scaled beyond its dtype's range. Use a solver such as MINRES, or rescale."
                )
            self._indefinite |= bool((log[:, CURVATURE] < 0).any())
            self._squares.append(log[:, RESIDUAL])
            with self._group.together():
                if self._callback:
                    self._callback(self._iterations, math.sqrt(log[-1, RESIDUAL]) / self._norm)
            if stops.size:
                return
