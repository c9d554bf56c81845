"""Conjugate gradients. With Jacobi or no preconditioner, an iteration is three kernels."""

from __future__ import annotations

import math
from typing import Any

from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._solvers.operator import real_dot
from towpath.sparse._solvers.preconditioning import Preconditioning, preconditioned
from towpath.sparse._solvers.system import System

from .base import Method

_PQ, _RZ = 1, 2  # the log's columns for p·Ap and r·z, where z is the preconditioned residual


def _real_part(value: Any) -> Any:
    return value.real


@kernel(fma=True)
def _first_direction(i: int, r: Any, inverse: Any, p: Any) -> Any:
    p[i] = preconditioned(inverse, i, r[i])
    return real_dot(r[i], p[i])


@kernel(fma=True)
def _update_residual(i: int, q: Any, r: Any, inverse: Any, pq: Any, rz: Any) -> Any:
    if pq == 0:
        return math.nan, 0.0
    residual = r[i] - rz / pq * q[i]
    r[i] = residual
    return real_dot(residual, residual), real_dot(residual, preconditioned(inverse, i, residual))


@kernel(fma=True)
def _update_direction(i: int, r: Any, inverse: Any, x: Any, p: Any, pq: Any, rz: Any, new_rz: Any) -> None:
    if pq != 0:
        direction = p[i]
        x[i] += rz / pq * direction
        p[i] = preconditioned(inverse, i, r[i]) + new_rz / rz * direction


@kernel(fma=True)
def _project(i: int, r: Any, q: Any, z: Any) -> Any:
    return real_dot(r[i], z[i]), real_dot(q[i], z[i])


@kernel(fma=True)
def _flexible_direction(i: int, z: Any, p: Any, qz: Any, last_pq: Any) -> None:
    # Polak and Ribière's formula, which tolerates a preconditioner that varies or is not quite symmetric.
    p[i] = z[i] if last_pq == 0 else z[i] - qz / last_pq * p[i]


@kernel(fma=True)
def _step(i: int, p: Any, q: Any, x: Any, r: Any, pq: Any, rz: Any) -> Any:
    if pq == 0:
        return math.nan
    x[i] += rz / pq * p[i]
    residual = r[i] - rz / pq * q[i]
    r[i] = residual
    return real_dot(residual, residual)


class ConjugateGradients(Method):
    title = "Conjugate gradients"
    columns = 3
    diagonal_part = staticmethod(_real_part)
    breakdown_cause = "The matrix is not positive definite"

    def __init__(self, system: System, preconditioning: Preconditioning) -> None:
        super().__init__(system, preconditioning)
        self._p, self._q = self.vector(), self.vector()
        self._z, self._qz = self.vector() if self.apply else self.r, self.scalar(self.real)
        self._signs: set[tuple[bool, bool]] = set()
        self._rz = self._reciprocals = self._largest_quotient = 0.0

    def begin(self, square: float) -> None:
        if self.apply:
            self.log[-1][_PQ][...] = 0
        else:
            self.operator.sum(_first_direction, self.r, self.inverse, self._p, out=self.log[-1][_RZ])
        self._rz = self._reciprocals = 0.0

    def iterate(self, row: int) -> None:
        r, p, q, z, gate = self.r, self._p, self._q, self._z, self.gate(row)
        (_, last_pq, last_rz), (rr, pq, rz) = self.log[row - 1], self.log[row]
        if self.apply:  # It comes first, so that the last residual is not preconditioned in vain.
            self.apply(r, z)
            self.operator.sum(_project, r, q, z, out=(rz, self._qz))
            parallel_for(self.n, _flexible_direction, z, p, self._qz, last_pq)
            self.operator.multiply_and_sum(p, q, real_dot, p, gate, out=pq)
            self.operator.sum(_step, p, q, self.x, r, pq, rz, out=rr)
        else:
            self.operator.multiply_and_sum(p, q, real_dot, p, gate, out=pq)
            self.operator.sum(_update_residual, q, r, self.inverse, pq, last_rz, out=(rr, rz))
            parallel_for(self.n, _update_direction, r, self.inverse, self.x, p, pq, last_rz, rz)

    def is_warning(self, row: list[float]) -> bool:
        """Finds a direction that the matrix maps to nothing but rounding errors. A long plateau is no warning."""
        square, pq, logged_rz = row
        if square <= self._goal:
            return False
        self._signs.add((pq > 0, logged_rz > 0))
        self.is_indefinite = len(self._signs) > 1
        # The fused kernels log the r·z of the next iteration, so they never log the first.
        rz, self._rz = abs(logged_rz) if self.apply else self._rz, abs(logged_rz)
        if not rz:
            return False
        # A direction's squared norm is (r·z)² Σ 1 / r·z, over the residuals before it.
        self._reciprocals += 1 / rz
        quotient = abs(pq) / rz / (rz * self._reciprocals)
        if quotient > self._largest_quotient:
            self._largest_quotient = quotient
        return quotient < self.epsilon * self._largest_quotient

    def minimises_error(self) -> bool:
        return not self.is_indefinite
