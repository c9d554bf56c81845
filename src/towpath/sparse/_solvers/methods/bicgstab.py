"""BiCGStab (van der Vorst, 1992), preconditioned on the right, so that its residual is the system's own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.long_rows import is_idle
from towpath.sparse._solvers.operator import dot, real_dot
from towpath.sparse._solvers.preconditioning import Preconditioning, preconditioned
from towpath.sparse._solvers.system import System

from .base import SQUARE, Method


def _projection_terms(s: Any, t: Any) -> Any:
    return dot(t, s), real_dot(t, t)


def _step_lengths(scalars: Any) -> Any:
    """α and ω. Where the first half step solves the system, t is zero and so is ω."""
    rho, shadow_v, ts, tt = scalars
    return rho / shadow_v, ts * (1 / tt if tt != 0 else tt)


@kernel(fma=True)
def _first_vectors(i: int, r: Any, inverse: Any, shadow: Any, p: Any, mp: Any) -> None:
    shadow[i] = p[i] = r[i]
    if inverse is not None:
        mp[i] = inverse[i] * r[i]


@kernel(fma=True)
def _half_step(i: int, rho: Any, shadow_v: Any, v: Any, r: Any, inverse: Any, ms: Any, gate: Any) -> None:
    alpha = rho / shadow_v
    if not is_idle(gate) and np.isfinite(alpha):
        s = r[i] - alpha * v[i]
        r[i] = s
        if inverse is not None:
            ms[i] = preconditioned(inverse, i, s)


@kernel(fma=True)
def _full_step(i: int, scalars: Any, mp: Any, ms: Any, t: Any, shadow: Any, x: Any, r: Any, gate: Any) -> Any:
    alpha, omega = _step_lengths(scalars)
    if is_idle(gate) or scalars[0] == 0 or not (np.isfinite(alpha) and np.isfinite(omega)):
        return math.nan, 0.0
    x[i] += alpha * mp[i] + omega * ms[i]
    residual = r[i] - omega * t[i]
    r[i] = residual
    return real_dot(residual, residual), dot(shadow[i], residual)


@kernel(fma=True)
def _update_direction(i: int, scalars: Any, new_rho: Any, r: Any, v: Any, p: Any, inverse: Any, mp: Any) -> None:
    _, omega = _step_lengths(scalars)
    beta = new_rho / (scalars[1] * omega)
    if new_rho != 0 and np.isfinite(beta):
        direction = r[i] + beta * (p[i] - omega * v[i])
        p[i] = direction
        if inverse is not None:
            mp[i] = inverse[i] * direction


class BiCgStab(Method):
    title = "BiCGStab"
    breakdown_cause = "The method does not suit the matrix"

    def __init__(self, system: System, preconditioning: Preconditioning) -> None:
        super().__init__(system, preconditioning)
        self._shadow, self._p, self._v, self._t = (self.vector() for _ in range(4))
        # M p and M s. The residual s of the half step is kept in r.
        is_plain = self.inverse is None and not self.apply
        self._mp, self._ms = (self._p, self.r) if is_plain else (self.vector(), self.vector())
        self._rho = [self.scalar(self.x.dtype) for _ in range(2)]
        self._shadow_v, self._ts, self._tt = (self.scalar(dtype) for dtype in (self.x.dtype, self.x.dtype, self.real))
        self._lowest = math.inf

    def begin(self, square: float) -> None:
        parallel_for(self.n, _first_vectors, self.r, self.inverse, self._shadow, self._p, self._mp)
        self._rho[0][...] = self._lowest = square

    def iterate(self, row: int) -> None:
        r, p, v, t, mp, ms, gate = self.r, self._p, self._v, self._t, self._mp, self._ms, self.gate(row)
        rho, new_rho = self._rho[row % 2], self._rho[1 - row % 2]
        scalars = (rho, self._shadow_v, self._ts, self._tt)
        if self.apply:
            self.apply(p, mp)
        self.operator.multiply_and_sum(mp, v, dot, self._shadow, gate, out=self._shadow_v)
        parallel_for(self.n, _half_step, rho, self._shadow_v, v, r, self.inverse, ms, gate)
        if self.apply:
            self.apply(r, ms)
        self.operator.multiply_and_sum(ms, t, _projection_terms, r, gate, out=(self._ts, self._tt))
        self.operator.sum(_full_step, scalars, mp, ms, t, self._shadow, self.x, r, gate, out=(*self.log[row], new_rho))
        parallel_for(self.n, _update_direction, scalars, new_rho, r, v, p, self.inverse, mp)

    def is_warning(self, row: list[float]) -> bool:
        """Finds a residual so far above the lowest that its rounding errors alone undo most of the progress."""
        self._lowest = min(self._lowest, row[SQUARE])
        return row[SQUARE] * self.epsilon * math.sqrt(self.epsilon) > self._lowest
