"""One rank's view of a matrix that is spread by row blocks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray
from towpath.groups.ranks import Ranks
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.runtime.submission.queues import refuse_in_recording
from towpath.sparse._matrix.csr import CsrMatrix, is_sparse

from .halo import Exchange, Halo


@kernel(independent=True)
def _add_to_rows(k: int, rows: Any, terms: Any, y: Any) -> None:
    y[rows[k]] += terms[k]


class RowBlocks(CsrMatrix):
    _group: Ranks

    def __init__(self, own: CsrMatrix, halo: Halo, bounds: list[int], nnz: int, group: Ranks) -> None:
        """`own` is the square part of the block, in this rank's own columns. Rank r's rows start at `bounds[r]`."""
        super().__init__((bounds[-1], bounds[-1]), own._rows, own._long_rows)
        self._own, self._halo, self._bounds, self._nnz, self._group = own, halo, bounds, nnz, group

    @property
    def nnz(self) -> int:
        return self._nnz

    @property
    def local_rows(self) -> slice:
        return slice(self._bounds[self._group.rank], self._bounds[self._group.rank + 1])

    def __repr__(self) -> str:
        rows, group = self.local_rows, self._group
        return f"{super().__repr__()[:-1]}; rank {group.rank} of {group.size} has rows {rows.start}:{rows.stop}>"

    def diagonal(self) -> Array:
        return self._own.diagonal()

    def __matmul__(self, x: Any) -> Array:
        with self._group.together():
            refuse_in_recording("A product across ranks")
            if is_sparse(x) or np.ndim(x) == 2:
                raise TypeError("A matrix that is spread over ranks multiplies only vectors, one at a time.")
            x = self._vector(x, self.shape[1], "x")
        x = asarray(x, np.result_type(*self._group.gather(x.dtype)), device=self.device)
        exchange = Exchange(self._halo, self._group.comm, x.dtype)
        with exchange.in_flight(x):
            y: Array = self._own @ x
        if self._halo.rows.size:
            parallel_for(self._halo.rows.size, _add_to_rows, self._halo.rows, self._halo.matrix @ exchange.received, y)
        return y

    def _map_values(self, function: Callable[[Array], Array]) -> CsrMatrix:
        halo = self._halo._replace(matrix=self._halo.matrix._map_values(function))
        return RowBlocks(self._own._map_values(function), halo, self._bounds, self._nnz, self._group)

    def _value_arrays(self) -> list[Array]:
        return [self._own.data, self._halo.matrix.data]

    def _vector(self, x: Any, size: int, name: str) -> Array:
        """This rank's rows of x, which may hold only those or the whole vector."""
        count = self._own.shape[0]
        if np.shape(x) == (size,):
            x = x[self.local_rows]
        elif np.shape(x) != (count,):
            raise ValueError(
                f"{name} has shape {np.shape(x)} on rank {self._group.rank}, which has {count} of the matrix's "
                f"{size} rows. Give a vector of those {count} values, or of all {size}."
            )
        return self._own._vector(x, count, name)
