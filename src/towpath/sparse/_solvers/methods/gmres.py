"""Restarted flexible GMRES (Saad, 1993), preconditioned on the right. A run is one cycle.

The basis is made orthogonal by classical Gram-Schmidt, which reads it twice for each pass. Its vectors are stored
without being normalised, and `scales` holds the inverses of their norms.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from towpath.arrays.core.creation import empty, ones, zeros
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.long_rows import is_idle
from towpath.sparse._solvers.operator import dot, real_dot
from towpath.sparse._solvers.preconditioning import Preconditioning, preconditioned
from towpath.sparse._solvers.system import System

from .base import SQUARE, Method

_DOTS = 8  # how many basis vectors one kernel projects on
_LONGEST_WITH_ONE_PASS = 50


@kernel(fma=True)
def _first_vector(i: int, r: Any, inverse: Any, first: Any, z: Any) -> None:
    first[i] = r[i]
    if z is not None:
        z[i] = preconditioned(inverse, i, r[i])


@kernel(fma=True)
def _project(i: int, vectors: Any, w: Any, scale: Any, gate: Any) -> Any:
    if is_idle(gate):
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    a, b, c, d, e, f, g, h = vectors
    v = w[i] * scale
    return (
        dot(a[i], v),
        dot(b[i], v),
        dot(c[i], v),
        dot(d[i], v),
        dot(e[i], v),
        dot(f[i], v),
        dot(g[i], v),
        dot(h[i], v),
    )


@kernel(fma=True, check=False, independent=True)
def _subtract(
    i: int, basis: Any, count: int, dots: Any, scales: Any, w: Any, scale: Any, inverse: Any, z: Any, gate: Any
) -> Any:
    if is_idle(gate):
        return 0.0
    rest = w[i] * scale
    for k in range(count):
        rest -= dots[k] * scales[k] * scales[k] * basis[k, i]
    w[i] = rest
    if z is not None:
        z[i] = preconditioned(inverse, i, rest)
    return real_dot(rest, rest)


@kernel(independent=True)
def _rotate(_: int, j: int, dots: Any, square: Any, scales: Any, factors: Any, tiny: float, rr: Any, gate: Any) -> None:
    """Extends the QR factorisation of the Hessenberg matrix by column j, and finds the new residual."""
    triangle, cosines, sines, rhs = factors
    rr[()] = math.nan
    if is_idle(gate):
        return
    below, entry = np.sqrt(square), (dots[0, 0] + dots[1, 0]) * scales[0]
    largest = abs(entry)
    for k in range(j):
        following = (dots[0, k + 1] + dots[1, k + 1]) * scales[k + 1]
        triangle[j, k] = dot(cosines[k], entry) + sines[k] * following
        entry = cosines[k] * following - sines[k] * entry
        largest = max(largest, abs(following))
    length = np.hypot(abs(entry), below)
    if length > tiny * largest:
        triangle[j, j], cosines[j], sines[j] = length, entry / length, below / length
        scales[j + 1] = 1 / below if below > 0 else below
        rhs[j], rhs[j + 1] = dot(cosines[j], rhs[j]), -sines[j] * rhs[j]
        rr[()] = real_dot(rhs[j + 1], rhs[j + 1])


@kernel(independent=True)
def _back_substitute(_: int, count: int, triangle: Any, rhs: Any) -> None:
    for j in range(count - 1, -1, -1):
        rest = rhs[j]
        for k in range(j + 1, count):
            rest -= triangle[k, j] * rhs[k]
        rhs[j] = rest / triangle[j, j]


@kernel(fma=True, check=False)
def _combine(i: int, directions: Any, count: int, weights: Any, scales: Any, inverse: Any, x: Any) -> None:
    total = weights[0] * scales[0] * directions[0, i]
    for k in range(1, count):
        total += weights[k] * scales[k] * directions[k, i]
    x[i] += preconditioned(inverse, i, total)


class Gmres(Method):
    title = "GMRES"

    def __init__(self, system: System, preconditioning: Preconditioning, restart: int) -> None:
        # With one row, an iteration would overwrite its own gate.
        super().__init__(system, preconditioning, rows=max(restart, 2))
        self.longest_run, dtype, device = restart, self.x.dtype, self.x.device
        # The padding aligns the vectors, and keeps them from sharing a CPU's cache sets.
        width = self.n + -self.n % 64 + 32
        self._basis = empty((restart + 1, width), dtype, device=device)[:, : self.n]
        self._directions = empty((restart, width), dtype, device=device)[:, : self.n] if self.apply else self._basis
        self._vectors = [self._basis[k] for k in range(restart + 1)]
        # The next vector for the matrix or the preconditioner, if that is not simply the last of the basis.
        self._z = None if self._is_fused and self.inverse is None else self.vector()
        self._mz = self.vector() if self.apply else self._z
        self._dots = zeros((2, restart + _DOTS), dtype, device=device)
        self._dot_cells = [[self._dots[sweep, k, ...] for k in range(restart + _DOTS)] for sweep in range(2)]
        self._scales = zeros(restart + 1, self.real, device=device)
        self._one, self._square = ones((), self.real, device=device), self.scalar(self.real)
        self._triangle, self._rhs = (zeros(shape, dtype, device=device) for shape in ((restart,) * 2, restart + 1))
        cosines, sines = (zeros(restart, kind, device=device) for kind in (dtype, self.real))
        self._factors = (self._triangle, cosines, sines, self._rhs)
        self._passes, self._began_at, self._estimate = 2, math.inf, math.inf

    def begin(self, square: float) -> None:
        # One pass loses orthogonality as the residual falls, so it will do only after a cycle that gained little,
        # and whose estimate of the residual was right.
        gained_little = 1e-3 * self._began_at < square < self._began_at and abs(self._estimate / square - 1) < 1e-3
        self._passes = 1 if gained_little and self.longest_run <= _LONGEST_WITH_ONE_PASS and not self.apply else 2
        self._began_at = square
        self._dots[...], self._rhs[0], self._scales[0] = 0, math.sqrt(square), 1 / math.sqrt(square)
        parallel_for(self.n, _first_vector, self.r, self.inverse, self._vectors[0], self._z)

    def variant(self) -> Hashable:
        return self._passes

    def iterate(self, row: int) -> None:
        w, gate = self._vectors[row + 1], self.gate(row)
        if self.apply and self._z is not None and self._mz is not None:
            self.apply(self._z, self._mz)
            self._directions[row] = self._mz
        self.operator.multiply(self._vectors[row] if self._mz is None else self._mz, w, gate)
        for sweep, scale in enumerate([self._scales[row, ...], self._one][: self._passes]):
            for first in range(0, row + 1, _DOTS):
                # The last vector fills up a short group. Reading it again hits the cache.
                vectors = tuple(self._vectors[min(k, row)] for k in range(first, first + _DOTS))
                cells = tuple(self._dot_cells[sweep][first : first + _DOTS])
                self.operator.sum(_project, vectors, w, scale, gate, out=cells)
            known = (self._basis[: row + 1], row + 1, self._dots[sweep], self._scales)
            self.operator.sum(_subtract, *known, w, scale, self.inverse, self._z, gate, out=self._square)
        tiny = float(np.finfo(self.real).eps)
        rr = self.log[row][SQUARE]
        parallel_for(1, _rotate, row, self._dots, self._square, self._scales, self._factors, tiny, rr, gate)

    def first_warning(self, log: Any) -> None:
        self._estimate = float(log[-1, SQUARE])

    def end(self, steps: int) -> None:
        if steps:
            parallel_for(1, _back_substitute, steps, self._triangle, self._rhs)
            parallel_for(self.n, _combine, self._directions, steps, self._rhs, self._scales, self.inverse, self.x)
