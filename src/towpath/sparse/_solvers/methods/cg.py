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
def _first_direction(i: int, r: Any, z: Any, inverse: Any, p: Any) -> Any:
    p[i] = preconditioned(inverse, i, z[i])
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
def _update_flexibly(i: int, z: Any, x: Any, p: Any, pq: Any, rz: Any, qz: Any, gate: Any) -> None:
    # Polak and Ribière's formula, which tolerates a preconditioner that varies or is not quite symmetric.
    if pq != 0 and gate[0] > gate[1]:
        direction = p[i]
        x[i] += rz / pq * direction
        p[i] = z[i] - qz / pq * direction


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
            self.apply(self.r, self._z)
        self.operator.sum(_first_direction, self.r, self._z, self.inverse, self._p, out=self.log[-1][_RZ])
        self._rz = self._reciprocals = 0.0

    def iterate(self, row: int) -> None:
        r, p, q, z, gate = self.r, self._p, self._q, self._z, self.gate(row)
        rz, (rr, pq, new_rz) = self.log[row - 1][_RZ], self.log[row]
        self.operator.multiply_and_sum(p, q, real_dot, p, gate, out=pq)
        self.operator.sum(_update_residual, q, r, self.inverse, pq, rz, out=(rr, new_rz))
        if self.apply:
            self.apply(r, z)
            self.operator.sum(_project, r, q, z, out=(new_rz, self._qz))
            parallel_for(self.n, _update_flexibly, z, self.x, p, pq, rz, self._qz, gate)
        else:
            parallel_for(self.n, _update_direction, r, self.inverse, self.x, p, pq, rz, new_rz)

    def is_warning(self, row: list[float]) -> bool:
        """Finds a direction that the matrix maps to nothing but rounding errors. A long plateau is no warning."""
        square, pq, new_rz = row
        if square <= self._goal:
            return False
        self._signs.add((pq > 0, new_rz > 0))
        self.is_indefinite = len(self._signs) > 1
        rz, self._rz = self._rz, abs(new_rz)
        if not rz:  # The log lacks a run's first r·z.
            return False
        # A direction's squared norm is (r·z)² Σ 1 / r·z, over the residuals before it.
        self._reciprocals += 1 / rz
        quotient = abs(pq) / rz / (rz * self._reciprocals)
        if quotient > self._largest_quotient:
            self._largest_quotient = quotient
        return quotient < self.epsilon * self._largest_quotient

    def minimises_error(self) -> bool:
        return not self.is_indefinite
