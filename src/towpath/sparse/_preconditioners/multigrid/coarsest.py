"""The coarsest level's solver: a dense inverse, which the host computes and the device applies."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.interop.host import to_numpy
from towpath.sparse._matrix.csr import CsrMatrix, with_pattern

from .layout import Layout

MOST_ROWS = 300  # The host inverts this many in a few milliseconds.


class DenseInverse:
    """This rank's rows of a small matrix's inverse or, if that is singular, of its pseudo-inverse."""

    def __init__(self, matrix: CsrMatrix, layout: Layout) -> None:
        self._matrix, self._layout = matrix, layout
        rows, columns = matrix.shape
        start, column = np.arange(rows + 1) * columns, np.tile(np.arange(columns), rows)
        value = empty(rows * columns, matrix.dtype, device=matrix.device)
        self.operator = layout.operator(with_pattern(value, matrix.shape, start, column))

    def update(self, noise: Array) -> None:
        """Follows the matrix's values, whose rows have rounding errors of the size of `noise`."""
        start, column, value = map(to_numpy, self._matrix._rows)
        own = np.zeros(self._matrix.shape, np.result_type(value, np.float64))
        own[np.repeat(np.arange(len(own)), np.diff(start)), column] = value
        whole, sizes = map(np.concatenate, zip(*self._layout.group.gather((own, to_numpy(noise))), strict=True))
        rows = self._layout.rows
        self.operator.matrix.data = _pseudo_inverse(whole, sizes)[rows.start : rows.stop].astype(value.dtype).ravel()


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
