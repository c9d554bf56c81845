"""The conjugate gradient recurrence across ranks. Its scalars pass through the host, where the ranks add them up."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, empty_like, zeros
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.sparse._matrix.csr import row_product
from towpath.sparse._recurrence import BATCH, _update_direction, _update_residual, dot, preconditioned

from .halo import Exchange
from .matrix import RowBlocks


@kernel(fma=True)
def _own_product(i: int, rows: Any, limit: Any, p: Any, q: Any) -> Any:
    product = row_product(rows, limit, i, p, q)
    q[i] = product
    return dot(p[i], product)


@kernel(fma=True, independent=True)
def _halo_product(k: int, rows: Any, limit: Any, received: Any, long_sums: Any, places: Any, p: Any, q: Any) -> Any:
    product = row_product(rows, limit, k, received, long_sums)
    q[places[k]] += product
    return dot(p[places[k]], product)


@kernel(fma=True)
def _restart_from_product(i: int, b: Any, inverse: Any, r: Any, p: Any) -> Any:
    residual = b[i] - r[i]
    z = preconditioned(inverse, i, residual)
    r[i], p[i] = residual, z
    return dot(residual, residual), dot(residual, z)


class RankRecurrence:
    """Has the methods of `Recurrence`, and gives the same numbers on every rank."""

    def __init__(self, matrix: RowBlocks, b: Array, inverse: Array | None, goal: float) -> None:
        self._matrix, self._b, self._inverse, self._goal = matrix, b, inverse, goal
        self.x = zeros(b.size, b.dtype, device=b.device)
        self._r, self._p, self._q = (empty_like(b) for _ in range(3))
        self._exchange = Exchange(matrix._halo, matrix._group.comm, b.dtype)
        self._long_sums = empty(matrix._halo.rows.size, b.dtype, device=b.device)
        self._real = np.finfo(b.dtype).dtype.type
        self._rz: Any = None

    def restart(self) -> float:
        self._multiply(self.x, self._r)
        terms = parallel_reduce(self.x.size, _restart_from_product, self._b, self._inverse, self._r, self._p)
        rr, self._rz = self._sum(*terms)
        return float(rr)

    def run(self, iterations: int) -> Iterator[Any]:
        log = []
        for left in reversed(range(iterations)):
            pq, rr, _ = scalars = self._iterate()
            log.append(scalars)
            ended = not (left and pq != 0 and rr > self._goal and np.isfinite(scalars).all())
            if ended or len(log) == BATCH:
                yield np.array(log)
                log = []
            if ended:
                return

    def _iterate(self) -> tuple[Any, Any, Any]:
        n, r, p, q, inverse, rz = self.x.size, self._r, self._p, self._q, self._inverse, self._rz
        (pq,) = self._sum(sum(map(float, self._multiply(p, q))))
        rr, self._rz = self._sum(*parallel_reduce(n, _update_residual, q, r, inverse, pq, rz))
        parallel_for(n, _update_direction, r, inverse, self.x, p, pq, rz, self._rz)
        return pq, rr, self._rz

    def _multiply(self, p: Array, q: Array) -> list[Array]:
        """Sets q = A p, and returns this rank's terms of p·q."""
        own, halo, received = self._matrix._own, self._matrix._halo, self._exchange.received
        with self._exchange.in_flight(p):
            if own._long_rows:
                own._long_rows.multiply(own._rows, p, q)
            terms = [parallel_reduce(p.size, _own_product, own._rows, own._row_limit, p, q)]
        if halo.rows.size:
            if halo.matrix._long_rows:
                halo.matrix._long_rows.multiply(halo.matrix._rows, received, self._long_sums)
            operands = (halo.matrix._rows, halo.matrix._row_limit, received, self._long_sums, halo.rows, p, q)
            terms.append(parallel_reduce(halo.rows.size, _halo_product, *operands))
        return terms

    def _sum(self, *terms: Any) -> list[Any]:
        totals = self._matrix._group.sum(*terms)
        with np.errstate(over="ignore"):  # The solver reports it as a breakdown.
            return [self._real(total) for total in totals]
