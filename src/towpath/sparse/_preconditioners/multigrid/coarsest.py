"""The coarsest level's solver: a dense inverse, which the host computes and the device applies."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty
from towpath.arrays.interop.host import to_numpy
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.sparse._matrix.csr import CsrMatrix

from .layout import Layout

MOST_ROWS = 300  # The host inverts this many in a few milliseconds.


@kernel(fma=True)
def _multiply(team: Any, inverse: Any, b: Any, x: Any) -> None:
    x[team.index] = team.sum(inverse[team.index, j] * b[j] for j in team.range(len(b)))


class DenseInverse:
    """This rank's rows of a small matrix's inverse or, if that is singular, of its pseudo-inverse."""

    def __init__(self, matrix: CsrMatrix, layout: Layout) -> None:
        self._matrix, self._layout = matrix, layout
        self._inverse = empty(matrix.shape, matrix.dtype, device=matrix.device)

    def update(self, noise: Array) -> None:
        """Follows the matrix's values, whose rows have rounding errors of the size of `noise`."""
        start, column, value = map(to_numpy, self._matrix._rows)
        own = np.zeros(self._matrix.shape, np.result_type(value, np.float64))
        own[np.repeat(np.arange(len(own)), np.diff(start)), column] = value
        whole, sizes = map(np.concatenate, zip(*self._layout.group.gather((own, to_numpy(noise))), strict=True))
        rows = self._layout.rows
        self._inverse[...] = _pseudo_inverse(whole, sizes)[rows.start : rows.stop].astype(value.dtype)

    def solve(self, b: Array, out: Array) -> None:
        if self._layout.group.size > 1:
            b = asarray(np.concatenate(self._layout.group.gather(to_numpy(b))), device=b.device)
        parallel_for(Teams(len(out), 32), _multiply, self._inverse, b, out)


def _pseudo_inverse(matrix: Any, noise: Any) -> Any:
    """In units of the noise, singular values below 1 are rounding errors of zeros."""
    inverse, used = np.zeros_like(matrix), np.flatnonzero(noise > 0)
    scale = 1 / np.sqrt(noise[used])
    scaled = scale[:, None] * matrix[np.ix_(used, used)] * scale
    part = None
    with suppress(np.linalg.LinAlgError):
        part = np.linalg.inv(scaled)
    if part is None or not np.linalg.norm(part) < 1:
        left, values, right = np.linalg.svd(scaled)
        kept = values > 1
        part = (right[kept].conj().T / values[kept]) @ left[:, kept].conj().T
    inverse[np.ix_(used, used)] = scale[:, None] * part * scale
    return inverse
