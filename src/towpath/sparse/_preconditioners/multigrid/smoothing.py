"""The smoother: steps of Jacobi's method that divide by each row's 1-norm.

So scaled, a Hermitian matrix's eigenvalues are at most 1 in size. The steps can then be chosen with no estimate of
the spectrum, and the cycle is positive definite whenever the matrix is.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, empty_like, zeros
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.sparse._matrix.csr import CsrMatrix, entry

from .layout import Layout, Operator
from .strength import longest_coarsened_row


def _chebyshev_steps(low: float, high: float) -> tuple[float, ...]:
    """The two steps that best damp the eigenvalues in this range. They reduce all those below `low + high`."""
    return tuple(2 / (high + low + side * (high - low) / math.sqrt(2)) for side in (1, -1))


# For the finest level and for the others, which are cheap. A system's eigenvalues lie further below 1.
_SCALAR_STEPS = (1.7,), _chebyshev_steps(0.15, 1)
_SYSTEM_STEPS = (1.9,), _chebyshev_steps(0.1, 0.93)
_SKEW_STEPS = (1.0, 1.0)  # Longer ones amplify eigenvalues that are far from the real axis.
_SKEW = 0.02
_SAMPLES = 2048


@kernel(check=False)
def _weigh(i: int, rows: Any, epsilon: float, is_skew: bool, noise: Any, weight: Any) -> Any:
    """Returns whether the row is not finite, and its number if it has entries but no diagonal."""
    start, column, value = rows
    diagonal, size = value.dtype.type(0), 0.0
    for k in range(start[i], start[i + 1]):
        size += float(abs(value[k]))
        if column[k] == i:
            diagonal = value[k]
    noise[i] = max(noise[i], epsilon * size)
    weight[i] = 0
    if diagonal != 0 and size > noise[i]:
        caution = min(2 * float(abs(diagonal)) / size, 1.0) if is_skew else 1.0
        weight[i] = diagonal.conjugate() / abs(diagonal) * (caution / size)
    return int(not math.isfinite(size)), i if diagonal == 0 and size > 0 else -1


@kernel(check=False)
def _skewness(sample: int, stride: float, rows: Any, first: int, hub: int) -> Any:
    """How far one row is from its column, from 0 to 1. A complex factor of the whole matrix does not count."""
    start, column, value = rows
    i, difference, size = int(sample * stride), 0.0, 0.0
    diagonal = entry(rows, i, first + i)
    phase = diagonal.conjugate() / abs(diagonal) if diagonal != 0 else value.dtype.type(1)
    for k in range(start[i], min(start[i + 1], start[i] + hub)):
        j = int(column[k]) - first
        if j != i and 0 <= j < len(start) - 1:
            twin = entry(rows, j, first + i)
            difference += float(abs(phase * value[k] - (phase * twin).conjugate()))
            size += float(abs(value[k]) + abs(twin))
    return difference / size if size > 0 else 0.0


def skewness(matrix: CsrMatrix, layout: Layout) -> float:
    """0 for a Hermitian matrix, and 1 for pure convection. It is the mean over a sample of the rows."""
    samples = min(len(layout.rows), _SAMPLES)
    arguments = (len(layout.rows) / max(samples, 1), matrix._rows, layout.rows.start, longest_coarsened_row(matrix))
    total, count = layout.group.sum(parallel_reduce(samples, _skewness, *arguments), samples)
    return total / max(count, 1)


def weigh(matrix: CsrMatrix, is_skew: bool, noise: Array | None, weight: Array) -> tuple[Array, Any]:
    """Sets the rows' weights. Returns their noise, and what `_weigh` found wrong with them.

    A row's noise is the size of its rounding errors, including those in `noise` that it has from finer levels.
    A coarse row that stands for a null vector holds nothing else, and gets no weight.
    """
    noise = zeros(len(weight), device=weight.device) if noise is None else noise
    epsilon = 4 * float(np.finfo(matrix.dtype).eps)
    return noise, parallel_reduce(len(weight), _weigh, matrix._rows, epsilon, is_skew, noise, weight, op="max")


@kernel(fma=True)
def _first_step(i: int, step: Any, weight: Any, b: Any, x: Any) -> None:
    x[i] = step * weight[i] * b[i]


def _with_first_step(i: int, b: Any, step: Any, weight: Any, x: Any) -> Any:
    x[i] = step * weight[i] * b
    return b


def _after_step(i: int, product: Any, x: Any, step: Any, weight: Any, b: Any) -> Any:
    return x[i] + step * weight[i] * (b[i] - product)


class Smoother:
    def __init__(self, operator: Operator, is_finest: bool, is_system: bool, skew: float) -> None:
        self._operator, self._is_skew = operator, skew > _SKEW
        finest, coarse = _SYSTEM_STEPS if is_system else _SCALAR_STEPS
        self._steps = _SKEW_STEPS if self._is_skew else finest if is_finest else coarse
        self._weight = empty(operator.matrix.shape[0], operator.matrix.dtype, device=operator.matrix.device)

    def update(self, noise: Array | None) -> Array:
        """Follows the matrix's values, and returns their noise."""
        return weigh(self._operator.matrix, self._is_skew, noise, self._weight)[0]

    def restrict(self, restriction: Operator, residual: Array) -> tuple[Array, Array]:
        """This level's b from a finer level's residual and, in the same launch, what `first_step` gives for it."""
        x = empty(len(self._weight), residual.dtype, device=residual.device)
        return restriction.multiply(residual, _with_first_step, self._steps[0], self._weight, x), x

    def first_step(self, b: Array) -> Array:
        """The first step towards the solution of A x = b, from x = 0."""
        x = empty_like(b)
        parallel_for(len(b), _first_step, self._steps[0], self._weight, b, x)
        return x

    def smooth(self, b: Array, x: Array, taken: int = 0, out: Array | None = None) -> Array:
        """A better solution than x, which has had `taken` of the steps already. The last step writes to `out`."""
        for number, step in enumerate(self._steps[taken:], taken + 1):
            target = out if number == len(self._steps) else None
            x = self._operator.multiply(x, _after_step, x, step, self._weight, b, out=target)
        return x
