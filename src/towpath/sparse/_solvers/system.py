"""One right-hand side and its current solution, and the test of whether that solves the system."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.interop.host import to_numpy
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce

from .operator import Operator


def _square(value: Any) -> Any:
    return np.float64(value.real) ** 2 + np.float64(value.imag) ** 2


@kernel
def _magnitude(i: int, b: Any, count: int) -> Any:
    size = max(abs(float(b[i].real)), abs(float(b[i].imag)))
    return size / count, size != 0, not np.isfinite(b[i])


@kernel
def _scale(i: int, source: Any, factor: Any, destination: Any) -> Any:
    """Also sums what rounding to the destination's range loses, and the sizes."""
    destination[i] = source[i] * factor
    return abs(destination[i] / factor - source[i]), abs(source[i] * np.float64(1))


@kernel
def _residual(i: int, b: Any, row_sizes: Any, smallest: float, r: Any) -> Any:
    """Turns r from A x into b - A x. Sums the squares of r, plain and weighted, and the weights."""
    r[i] = b[i] - r[i]
    weight = 1.0
    if row_sizes is not None:
        weight = (smallest / row_sizes[i]) ** 2 if row_sizes[i] > 0 else 0.0
    return _square(r[i]), weight * _square(r[i]), weight


class Residual(NamedTuple):
    square: float  # r·r
    relative: float  # ‖r‖ / ‖b‖
    scaled: float  # the same, with every row divided by its diagonal entry


class System:
    """A x = b, multiplied by a power of two, which changes no digit and keeps the squares of any b in range."""

    def __init__(self, operator: Operator, rows: slice, order: int, row_sizes: Array | None, smallest: float) -> None:
        """This rank has these `rows` of `order`. `smallest` is the least positive row size on any rank."""
        self.operator, self._first_row, self._order = operator, rows.start, order
        self._row_sizes, self._smallest = row_sizes, smallest
        self._b, self.x, self.r = (empty(operator.size, operator.dtype, device=operator.device) for _ in range(3))
        self.checkpoint: Array | None = None  # the x that was last saved, or None for zero
        self._factor = self.norm = self._scaled_norm = self._weighted_square = self.tolerance = 1.0

    def load(self, b: Array, guess: Array | None, rtol: float, atol: float) -> Residual:
        """Starts on a right-hand side, and returns the first residual."""
        mean, nonzero = self._mean_size(b, "The right-hand side")
        self._factor = math.ldexp(1.0, -min(max(math.frexp(mean or 5e-324)[1] if nonzero else 0, -1000), 1000))
        parallel_reduce(b.size, _scale, b, np.float64(self._factor), self._b)
        residual = self.restore(None)
        self.tolerance = min(max(rtol, atol * self._factor / self.norm), 1e100)
        if guess is not None and self._mean_size(guess, "The starting guess")[1] and nonzero:
            parallel_reduce(b.size, _scale, guess, np.float64(self._factor), self.x)
            self.save()
            residual = self.measure()
            if not residual.square < float(np.finfo(self.x.dtype).max):
                raise ValueError("The starting guess's residual overflows. Give a nearer guess, or none.")
        return residual

    def _mean_size(self, vector: Array, name: str) -> list[float]:
        """With the number of nonzero entries."""
        with self.operator.group.together():
            mean, nonzero, broken = parallel_reduce(vector.size, _magnitude, vector, self._order)
            if broken:
                row = self._first_row + np.flatnonzero(~np.isfinite(to_numpy(vector)))[0]
                raise ValueError(f"{name} holds NaN or infinity, in row {row + 1} (counting from 1). Make it finite.")
        return self.operator.group.sum(mean, nonzero)

    def measure(self) -> Residual:
        """Works out the true residual of `x`, and leaves it in `r`."""
        self.operator.multiply(self.x, self.r)
        return self._subtract_product()

    def _subtract_product(self, *, is_of_zero: bool = False) -> Residual:
        """The residual of x = 0 is b, so its norms are those that all others are relative to."""
        sums = parallel_reduce(self.x.size, _residual, self._b, self._row_sizes, self._smallest, self.r)
        square, weighted, weights = self.operator.group.sum(*map(float, sums))
        if is_of_zero:
            self.norm, self._weighted_square = math.sqrt(square) or 1.0, weighted
            self._scaled_norm = math.sqrt(weighted / weights * self._order) if weighted else self.norm
        scaled = math.sqrt(weighted / self._weighted_square) if self._weighted_square else 0.0
        return Residual(square, math.sqrt(square) / self.norm, scaled)

    def save(self) -> None:
        self.checkpoint = self.x.copy()

    def restore(self, checkpoint: Array | None) -> Residual:
        """Goes back to an x that was saved."""
        self.checkpoint = checkpoint
        if checkpoint is None:
            self.x[...] = self.r[...] = 0
            return self._subtract_product(is_of_zero=True)
        self.x[...] = checkpoint
        return self.measure()

    def error(self, residual: Residual) -> float:
        """One number for both residuals. The system is solved when it is at most `tolerance`."""
        return max(residual.relative, residual.scaled * min(math.sqrt(self.tolerance), 1))

    def goal(self, residual: Residual, *, for_scaled: bool) -> float:
        """The r·r at which the next run is to stop, as a number of the working precision."""
        norm = self.tolerance * self.norm
        if for_scaled and self.tolerance and (excess := residual.scaled / math.sqrt(self.tolerance)) > 1:
            norm = min(norm, math.sqrt(residual.square) / (2 * excess))
            if excess > 10:  # r·r may be all rounding errors of the huge rows, so it aims by the small rows' size.
                norm = min(norm, self.tolerance**0.75 * self._scaled_norm)
        precision = np.finfo(self.x.dtype)
        # Below the floor, the products that the methods divide by would underflow.
        return float(precision.dtype.type(max(min(norm**2, 0.99 * residual.square), math.sqrt(precision.tiny))))

    def store(self, x: Array, *, is_solved: bool) -> None:
        """Writes the solution at the caller's scale."""
        terms = parallel_reduce(x.size, _scale, self.x, np.float64(1 / self._factor), x)
        if is_solved:
            lost, size = self.operator.group.sum(*terms)
            if not lost <= max(self.tolerance, float(np.finfo(x.dtype).eps)) * size:
                raise ValueError(
                    f"The solution is too large or too small for {x.dtype}. Rescale the matrix or the right-hand side."
                )
