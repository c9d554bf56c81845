"""Restarted flexible GMRES (Saad, 1993), preconditioned on the right. A run is one cycle.

The basis is made orthogonal by classical Gram-Schmidt, which reads it twice for each pass. Its vectors are stored
without being normalised, and `scales` holds the inverses of their norms.

Reading the basis takes most of the time. So a cycle that is expected to gain few digits takes two shortcuts: it makes
one pass instead of two, and stores a large basis in single precision (Aliaga et al., 2023). The arithmetic, and the
true residual from which every cycle starts, keep their full precision.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, ones, zeros
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.long_rows import is_idle
from towpath.sparse._solvers.operator import dot, real_dot
from towpath.sparse._solvers.preconditioning import Preconditioning, preconditioned
from towpath.sparse._solvers.system import System

from .base import SQUARE, Method

_DOTS = 8  # how many basis vectors one kernel projects on
_LONGEST_WITH_SHORTCUTS = 50
LARGE_BASIS_BYTES = 2**26  # A smaller one stays in the cache.


def _store(i: int, value: Any, vector: Any, inverse: Any, z: Any, like: Any) -> Any:
    """Returns the value as the basis holds it, since that is what the matrix must multiply."""
    vector[i] = value
    stored = like.dtype.type(vector[i])
    if z is not None:
        z[i] = preconditioned(inverse, i, stored)
    return stored


@kernel(fma=True)
def _first_vector(i: int, r: Any, scale: float, first: Any, inverse: Any, z: Any) -> None:
    _store(i, r[i] * scale, first, inverse, z, r)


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
def _subtract(i: int, known: Any, w: Any, scale: Any, new: Any, inverse: Any, z: Any, gate: Any) -> Any:
    if is_idle(gate):
        return 0.0
    basis, count, dots, scales = known
    rest = w[i] * scale
    # A loop of fixed length is unrolled, which puts more loads in flight on a GPU.
    for group in range(count >> 3):
        for offset in range(8):
            k = 8 * group + offset
            rest -= dots[k] * scales[k] * scales[k] * basis[k, i]
    for k in range(count & ~7, count):
        rest -= dots[k] * scales[k] * scales[k] * basis[k, i]
    stored = _store(i, rest, new, inverse, z, w)
    return real_dot(stored, stored)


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
        storage = empty((restart + 1, width), dtype, device=device)
        self._exact = self._compact = self._basis = storage[:, : self.n]
        if storage.nbytes > LARGE_BASIS_BYTES and self.real == np.float64:
            self._compact = storage.view(np.complex64 if dtype.kind == "c" else np.float32)[:, : self.n]
        self._directions = empty((restart, width), dtype, device=device)[:, : self.n] if self.apply else None
        self._vectors: list[Array] = []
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
        self._may_take_shortcuts = restart <= _LONGEST_WITH_SHORTCUTS and not self.apply
        self._takes_shortcuts = False
        self._estimates: list[float] = []  # of r·r, in the last cycle

    def begin(self, square: float) -> None:
        # The last cycle must have been right about its residual, and have gained under a digit in its second half.
        estimates, self._estimates = self._estimates or [math.inf], []
        is_slow = abs(estimates[-1] / square - 1) < 1e-3 and square > estimates[len(estimates) // 2] / 100
        self._takes_shortcuts = self._may_take_shortcuts and is_slow
        self._basis = self._compact if self._takes_shortcuts else self._exact
        self._vectors = [self._basis[k] for k in range(len(self._basis))]
        self._dots[...], self._rhs[0], self._scales[0] = 0, math.sqrt(square), 1
        parallel_for(self.n, _first_vector, self.r, 1 / math.sqrt(square), self._vectors[0], self.inverse, self._z)

    def variant(self) -> Hashable:
        return self._takes_shortcuts

    def forgo_shortcuts(self) -> bool:
        self._may_take_shortcuts &= not self._takes_shortcuts
        return self._takes_shortcuts

    def iterate(self, row: int) -> None:
        new, gate = self._vectors[row + 1], self.gate(row)
        if self.apply and self._z is not None and self._mz is not None and self._directions is not None:
            self.apply(self._z, self._mz)
            self._directions[row] = self._mz
        # Nothing needs r during a cycle, so it holds the product.
        self.operator.multiply(self._vectors[row] if self._mz is None else self._mz, self.r, gate)
        passes = [(self.r, self._scales[row, ...]), (new, self._one)]
        for number, (w, scale) in enumerate(passes[:1] if self._takes_shortcuts else passes):
            for first in range(0, row + 1, _DOTS):
                # The last vector fills up a short group. Reading it again hits the cache.
                vectors = tuple(self._vectors[min(k, row)] for k in range(first, first + _DOTS))
                cells = tuple(self._dot_cells[number][first : first + _DOTS])
                self.operator.sum(_project, vectors, w, scale, gate, out=cells)
            known = (self._basis[: row + 1], row + 1, self._dots[number], self._scales)
            self.operator.sum(_subtract, known, w, scale, new, self.inverse, self._z, gate, out=self._square)
        rr = self.log[row][SQUARE]
        parallel_for(1, _rotate, row, self._dots, self._square, self._scales, self._factors, self.epsilon, rr, gate)

    def is_warning(self, row: list[float]) -> bool:
        self._estimates.append(row[SQUARE])
        return False

    def end(self, steps: int) -> None:
        if steps:
            directions = self._basis if self._directions is None else self._directions
            parallel_for(1, _back_substitute, steps, self._triangle, self._rhs)
            parallel_for(self.n, _combine, directions, steps, self._rhs, self._scales, self.inverse, self.x)
