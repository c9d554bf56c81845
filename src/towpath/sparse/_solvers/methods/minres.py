"""MINRES (Paige and Saunders, 1975), for a Hermitian matrix and a positive definite preconditioner.

The Lanczos vectors q, and z = M q, are stored without being normalised; β² is q·z. The residual is updated as a vector,
because the method's own estimate is in the preconditioner's norm.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.arrays.core.creation import zeros
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.long_rows import is_idle
from towpath.sparse._solvers.operator import real_dot, terms
from towpath.sparse._solvers.preconditioning import Preconditioning, preconditioned
from towpath.sparse._solvers.system import System

from .base import SQUARE, Method

# The state: the last two β, the last rotation, what it leaves for the next column, and the update's coefficients.
_BETA, _OLD_BETA, _COSINE, _SINE, _DELTA, _EPSILON, _PHI, _OF_Z, _OF_W, _OF_OLD_W, _STEP, _OF_Q, _NORM = range(13)


def _magnitude(value: Any) -> Any:
    return abs(value)


@kernel(fma=True)
def _first_vectors(i: int, r: Any, inverse: Any, q: Any, z: Any, old_q: Any, w: Any, old_w: Any) -> None:
    q[i], z[i] = r[i], preconditioned(inverse, i, r[i])
    old_q[i] = w[i] = old_w[i] = 0


@kernel(independent=True)
def _first_state(_: int, state: Any, qz: Any) -> None:
    state[_BETA] = state[_OLD_BETA] = state[_PHI] = np.sqrt(qz)
    state[_COSINE] = -1
    state[_SINE] = state[_DELTA] = state[_EPSILON] = 0


@kernel(fma=True)
def _lanczos(i: int, product: Any, zaz: Any, state: Any, q: Any, old_q: Any, inverse: Any, z: Any, gate: Any) -> Any:
    if is_idle(gate):
        return 0.0
    beta = state[_BETA]
    new = (product[i] - zaz / (beta * beta) * q[i]) * (1 / beta) - beta / state[_OLD_BETA] * old_q[i]
    old_q[i] = new
    if z is not None:
        z[i] = preconditioned(inverse, i, new)
    return real_dot(new, preconditioned(inverse, i, new))


@kernel(independent=True)
def _rotate(_: int, state: Any, zaz: Any, qz: Any, flatness: Any, gate: Any) -> None:
    """Extends the QR factorisation of the tridiagonal matrix by a column."""
    if is_idle(gate):
        return
    beta, new_beta, cosine, sine = state[_BETA], np.sqrt(qz), state[_COSINE], state[_SINE]
    alpha = zaz / (beta * beta)
    delta, diagonal = cosine * state[_DELTA] + sine * alpha, sine * state[_DELTA] - cosine * alpha
    gamma = np.hypot(diagonal, new_beta)
    state[_OF_Z], state[_OF_W], state[_OF_OLD_W] = 1 / (beta * gamma), delta / gamma, state[_EPSILON] / gamma
    state[_STEP] = diagonal / gamma * state[_PHI]
    state[_OF_Q] = state[_STEP] / gamma
    state[_EPSILON], state[_DELTA] = sine * new_beta, -cosine * new_beta
    state[_COSINE], state[_SINE], state[_PHI] = diagonal / gamma, new_beta / gamma, new_beta / gamma * state[_PHI]
    state[_OLD_BETA], state[_BETA] = beta, new_beta
    state[_NORM] = max(state[_NORM], np.hypot(alpha, new_beta))
    flatness[()] = np.hypot(diagonal, state[_DELTA]) / state[_NORM]  # ‖A r‖ / (‖A‖ ‖r‖)


@kernel(fma=True)
def _update(i: int, state: Any, z: Any, new_q: Any, w: Any, old_w: Any, x: Any, r: Any, gate: Any) -> Any:
    if is_idle(gate) or not np.isfinite(state[_OF_Q]):
        return math.nan
    direction = state[_OF_Z] * z[i] - state[_OF_W] * w[i] - state[_OF_OLD_W] * old_w[i]
    old_w[i] = direction
    x[i] += state[_STEP] * direction
    residual = state[_SINE] * state[_SINE] * r[i] - state[_OF_Q] * new_q[i]
    r[i] = residual
    return real_dot(residual, residual)


class Minres(Method):
    title = "MINRES"
    columns = 2
    diagonal_part = staticmethod(_magnitude)
    warning_sign = "the residual stopped falling"
    breakdown_cause = "The matrix is singular, or the preconditioner is not positive definite"

    def __init__(self, system: System, preconditioning: Preconditioning) -> None:
        super().__init__(system, preconditioning)
        # The two vectors of a pair swap their parts in every iteration.
        self._q, self._w = ([self.vector(), self.vector()] for _ in range(2))
        self._z = self._q if self.inverse is None and not self.apply else [self.vector(), self.vector()]
        self._product, self._zaz, self._qz = self.vector(), self.scalar(self.real), self.scalar(self.real)
        self._state = zeros(_NORM + 1, self.real, device=self.x.device)

    def begin(self, square: float) -> None:
        (q, old_q), z = self._q, self._z[0]
        parallel_for(self.n, _first_vectors, self.r, self.inverse, q, z, old_q, *self._w)
        if self.apply:
            self.apply(q, z)
        self.operator.sum(terms, real_dot, q, z, None, out=self._qz)
        parallel_for(1, _first_state, self._state, self._qz)

    def iterate(self, row: int) -> None:
        (q, new_q), (z, new_z), (w, old_w) = (
            (pair[row % 2], pair[1 - row % 2]) for pair in (self._q, self._z, self._w)
        )
        product, state, zaz, qz, gate = self._product, self._state, self._zaz, self._qz, self.gate(row)
        self.operator.multiply_and_sum(z, product, real_dot, z, gate, out=zaz)
        scaled = None if self.inverse is None else new_z
        self.operator.sum(_lanczos, product, zaz, state, q, new_q, self.inverse, scaled, gate, out=qz)
        if self.apply:
            self.apply(new_q, new_z)
            self.operator.sum(terms, real_dot, new_q, new_z, None, out=qz)
        parallel_for(1, _rotate, state, zaz, qz, self.log[row][1], gate)
        self.operator.sum(_update, state, z, new_q, w, old_w, self.x, self.r, gate, out=self.log[row][SQUARE])

    def is_warning(self, row: list[float]) -> bool:
        """Finds a least-squares solution. If the system has no exact one, later iterates blow up."""
        return row[1] < 4 * math.sqrt(self.epsilon)
