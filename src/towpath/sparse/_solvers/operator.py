"""The products and sums that a Krylov method needs, for a matrix on one device or for the user's own operator."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray
from towpath.arrays.interop.host import to_numpy
from towpath.groups.group import ALONE, Group
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.runtime.core.devices import Device
from towpath.sparse._matrix.csr import CsrMatrix, row_product
from towpath.sparse._matrix.long_rows import is_idle

# The squared residual, as a 0-d array, and its goal. Kernels do nothing unless the first is the greater.
Gate = tuple[Array, float]
Sums = Array | tuple[Array, ...]


def dot(a: Any, b: Any) -> Any:
    return a.conjugate() * b


def real_dot(a: Any, b: Any) -> Any:
    return dot(a, b).real


@kernel(fma=True)
def _product(i: int, rows: Any, limit: Any, x: Any, y: Any, gate: Any) -> None:
    if not is_idle(gate):
        y[i] = row_product(rows, limit, i, x, y)


@kernel(fma=True)
def _product_and_terms(i: int, rows: Any, limit: Any, x: Any, y: Any, term: Any, other: Any, gate: Any) -> Any:
    if is_idle(gate):
        return term(0.0, 0.0)
    product = row_product(rows, limit, i, x, y)
    y[i] = product
    return term(x[i] if other is None else other[i], product)


@kernel(fma=True)
def terms(i: int, term: Any, x: Any, y: Any, gate: Any) -> Any:
    return term(0.0, 0.0) if is_idle(gate) else term(x[i], y[i])


class Operator:
    """A square matrix, as it acts on this rank's `size` rows of vectors of one dtype."""

    group: Group = ALONE
    is_recordable = False

    def __init__(self, size: int, dtype: np.dtype[Any], device: Device) -> None:
        self.size, self.dtype, self.device = size, dtype, device

    def multiply(self, x: Array, y: Array, gate: Gate | None = None) -> None:
        """Sets y = A x. If the gate is shut, y is unspecified."""
        raise NotImplementedError

    def multiply_and_sum(self, x: Array, y: Array, term: Any, other: Array, gate: Gate, out: Sums) -> None:
        """Sets y = A x, and `out` to the sum of `term(other[i], y[i])`, or to zero if the gate is shut."""
        self.multiply(x, y, gate)
        self.sum(terms, term, other, y, gate, out=out)

    def sum(self, function: Any, *arguments: Any, out: Sums) -> None:
        """Runs a kernel on every row, and sets `out` to the sum of what it returns on all ranks."""
        parallel_reduce(self.size, function, *arguments, out=out)


class MatrixOperator(Operator):
    is_recordable = True

    def __init__(self, matrix: CsrMatrix, dtype: np.dtype[Any]) -> None:
        super().__init__(matrix.shape[0], dtype, matrix.device)
        self._matrix = matrix
        self._rows, self._long_rows, self._limit = matrix._rows, matrix._long_rows, matrix._row_limit

    def multiply(self, x: Array, y: Array, gate: Gate | None = None) -> None:
        if gate is None:
            return self._matrix._multiply_into(x, y)
        if self._long_rows:
            self._long_rows.multiply(self._rows, x, y, gate)
        if not (self._long_rows and self._long_rows.takes_every_row):
            parallel_for(self.size, _product, self._rows, self._limit, x, y, gate)

    def multiply_and_sum(self, x: Array, y: Array, term: Any, other: Array, gate: Gate | None, out: Sums) -> None:
        if self._long_rows:
            self._long_rows.multiply(self._rows, x, y, gate)
        self.sum(_product_and_terms, self._rows, self._limit, x, y, term, None if other is x else other, gate, out=out)


class MatrixFreeOperator(Operator):
    """Any object with `shape`, `dtype` and `@`. Its Python runs for every product."""

    def __init__(self, source: Any, dtype: np.dtype[Any], device: Device) -> None:
        super().__init__(source.shape[0], dtype, device)
        self._source = source

    def multiply(self, x: Array, y: Array, gate: Gate | None = None) -> None:
        call_into(lambda vector: self._source @ vector, x, y, "A @ x", on_host=is_scipy_operator(self._source))


def is_scipy_operator(source: Any) -> bool:
    linalg = sys.modules.get("scipy.sparse.linalg")
    return linalg is not None and isinstance(source, linalg.LinearOperator)


def call_into(function: Callable[[Any], Any], x: Array, y: Array, name: str, *, on_host: bool) -> None:
    """Sets y to the user's function of x. The function gets a copy, which it may change or keep."""
    result = function(to_numpy(x).copy() if on_host else x.copy())
    if np.shape(result) != x.shape:
        raise ValueError(f"{name} gave shape {np.shape(result)}, but must return a vector of shape {x.shape}.")
    result = asarray(result, device=y.device)
    if result.dtype.kind == "c" and y.dtype.kind != "c":
        raise ValueError(f"{name} gave complex numbers for a real system. Make the right-hand side complex.")
    y[...] = result
