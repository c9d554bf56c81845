"""The conjugate gradient recurrence: three kernels an iteration, with every scalar on the device.

Each iteration writes its scalars to its own row of a small log, and the host reads the log a batch at a
time, while the next batch runs. Once the residual is small enough the kernels do nothing. So the solution
is that of the exact iteration at which it converged, however late the host finds out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, empty_like, pinned, zeros
from towpath.arrays.interop.host import to_numpy
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.runtime.core.devices import target_of
from towpath.runtime.submission.recordings.recording import Recording, record

from ._matrix.csr import CsrMatrix, row_product

BATCH = 16
CURVATURE, RESIDUAL = 0, 1  # the log's columns for p·Ap and r·r. The third has r·z.


def dot(a: Any, b: Any) -> Any:
    return (a.conjugate() * b).real


def preconditioned(inverse: Any, i: int, residual: Any) -> Any:
    return residual if inverse is None else inverse[i] * residual


@kernel(fma=True)
def _restart(i: int, rows: Any, limit: Any, b: Any, x: Any, inverse: Any, r: Any, p: Any) -> Any:
    residual = b[i] - row_product(rows, limit, i, x, r)
    z = preconditioned(inverse, i, residual)
    r[i], p[i] = residual, z
    return dot(residual, residual), dot(residual, z)


@kernel(fma=True)
def _product(i: int, rows: Any, limit: Any, p: Any, q: Any, rr: Any, goal: float) -> Any:
    if not rr > goal:
        return 0.0
    product = row_product(rows, limit, i, p, q)
    q[i] = product
    return dot(p[i], product)


@kernel(fma=True)
def _update_residual(i: int, q: Any, r: Any, inverse: Any, pq: Any, rz: Any) -> Any:
    if pq == 0:
        return 0.0, 0.0
    residual = r[i] - rz / pq * q[i]
    r[i] = residual
    return dot(residual, residual), dot(residual, preconditioned(inverse, i, residual))


@kernel(fma=True)
def _update_direction(i: int, r: Any, inverse: Any, x: Any, p: Any, pq: Any, rz: Any, new_rz: Any) -> None:
    if pq != 0:
        direction = p[i]
        x[i] += rz / pq * direction
        p[i] = preconditioned(inverse, i, r[i]) + new_rz / rz * direction


class Recurrence:
    def __init__(self, matrix: CsrMatrix, b: Array, inverse: Array | None, goal: float) -> None:
        """It stops once r·r is at most `goal`."""
        self._rows, self._b, self._inverse, self._goal = matrix._rows, b, inverse, goal
        self._long_rows, self._row_limit = matrix._long_rows, matrix._row_limit
        self.x = zeros(b.size, b.dtype, device=b.device)
        self._r, self._p, self._q = (empty_like(b) for _ in range(3))
        # A batch starts from the last row, which the batch before it wrote.
        self._log = empty((BATCH, 3), np.finfo(b.dtype).dtype, device=b.device)
        self._scalars = [[self._log[row, column, ...] for column in range(3)] for row in range(BATCH)]
        self._batch: Recording | None = None

    def restart(self) -> float:
        """Starts afresh from `x`, and returns its true r·r."""
        _, rr, rz = self._scalars[-1]
        vectors = (self._b, self.x, self._inverse, self._r, self._p)
        if self._long_rows:
            self._long_rows.multiply(self._rows, self.x, self._r)
        parallel_reduce(self.x.size, _restart, self._rows, self._row_limit, *vectors, out=(rr, rz))
        return float(rr)

    def run(self, iterations: int) -> Iterator[Any]:
        """Yields the log of each batch."""
        logs = [pinned(self._log.shape, self._log.dtype) for _ in range(2)]
        waiting: Array | None = None
        for number, first in enumerate(range(0, iterations, BATCH)):
            count = min(BATCH, iterations - first)
            self._submit_batch(count)
            logs[number % 2][...] = self._log
            if waiting is not None:
                yield to_numpy(waiting)
            waiting = logs[number % 2][:count]
            if not target_of(self.x.device).is_gpu:  # The batch has already run, so there is nothing to overlap.
                yield to_numpy(waiting)
                waiting = None
        if waiting is not None:
            yield to_numpy(waiting)

    def _submit_batch(self, count: int) -> None:
        if count < BATCH:
            self._submit_iterations(count)
            return
        if self._batch is None:
            with record() as batch:
                self._submit_iterations(BATCH)
            self._batch = batch
        self._batch.replay()

    def _submit_iterations(self, count: int) -> None:
        n, r, p, q, inverse = self.x.size, self._r, self._p, self._q, self._inverse
        for row in range(count):
            (_, rr, rz), (pq, new_rr, new_rz) = self._scalars[row - 1], self._scalars[row]
            if self._long_rows:
                self._long_rows.multiply(self._rows, p, q, gate=(rr, self._goal))
            parallel_reduce(n, _product, self._rows, self._row_limit, p, q, rr, self._goal, out=pq)
            parallel_reduce(n, _update_residual, q, r, inverse, pq, rz, out=(new_rr, new_rz))
            parallel_for(n, _update_direction, r, inverse, self.x, p, pq, rz, new_rz)
