"""A Krylov method's products and sums across ranks. The sums pass through the host, where the ranks add them up."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce
from towpath.sparse._matrix.csr import row_product
from towpath.sparse._solvers.operator import Gate, MatrixOperator, Operator, Sums, real_dot

from .halo import Exchange
from .matrix import RowBlocks


@kernel(fma=True, independent=True)
def _add_halo_product(k: int, rows: Any, limit: Any, halo: Any, long_sums: Any, places: Any, other: Any, y: Any) -> Any:
    product = row_product(rows, limit, k, halo, long_sums)
    y[places[k]] += product
    return real_dot(other[places[k]], product)


class RankOperator(Operator):
    """Gives the same sums on every rank, bit for bit."""

    def __init__(self, matrix: RowBlocks, dtype: np.dtype[Any]) -> None:
        super().__init__(matrix._own.shape[0], dtype, matrix.device)
        self.group, self._own, self._halo = matrix._group, MatrixOperator(matrix._own, dtype), matrix._halo
        self._exchange = Exchange(matrix._halo, matrix._group.comm, dtype)
        self._long_sums = empty(matrix._halo.rows.size, dtype, device=matrix.device)

    def multiply(self, x: Array, y: Array, gate: Gate | None = None) -> None:
        with self._exchange.in_flight(x):
            self._own.multiply(x, y)
        self._add_halo(y, x)

    def multiply_and_sum(self, x: Array, y: Array, term: Any, other: Array, gate: Gate, out: Sums) -> None:
        if term is not real_dot or isinstance(out, tuple):
            return super().multiply_and_sum(x, y, term, other, gate, out)
        # This sum is linear in y, so the own columns and the halo can each add their part as they multiply.
        with self._exchange.in_flight(x):
            self._own.multiply_and_sum(x, y, real_dot, other, None, out)
        self._store_totals([float(self._add_halo(y, other)) + float(out)], (out,))

    def sum(self, function: Any, *arguments: Any, out: Sums) -> None:
        super().sum(function, *arguments, out=out)
        cells = out if isinstance(out, tuple) else (out,)
        self._store_totals([cell.item() for cell in cells], cells)

    def _add_halo(self, y: Array, other: Array) -> Any:
        """Adds the product of the other ranks' columns to y, and returns its real dot product with `other`."""
        matrix, places, received = self._halo.matrix, self._halo.rows, self._exchange.received
        if not places.size:
            return 0.0
        if matrix._long_rows:
            matrix._long_rows.multiply(matrix._rows, received, self._long_sums)
        operands = (matrix._rows, matrix._row_limit, received, self._long_sums, places, other, y)
        return parallel_reduce(places.size, _add_halo_product, *operands)

    def _store_totals(self, terms: list[Any], cells: tuple[Array, ...]) -> None:
        totals = self.group.sum(*(part for term in terms for part in (term.real, term.imag)))
        with np.errstate(over="ignore"):  # The solver reports it as a breakdown.
            for cell, real, imaginary in zip(cells, totals[::2], totals[1::2], strict=True):
                cell[...] = cell.dtype.type(complex(real, imaginary) if cell.dtype.kind == "c" else real)
