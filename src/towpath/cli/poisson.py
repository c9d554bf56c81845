"""`poisson:N`: the 7-point Laplacian on N³ points, with zero boundary values."""

import re
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from towpath.sparse._files.limits import memory_shortfall

MAX_SIDE = 674  # the last whose 7 N³ - 6 N² entries an int32 can count


def parse_side(text: str, share: float = 1) -> int:
    """Return the N that follows `poisson:`, if this share of that matrix can be built."""
    if not re.fullmatch(r"0*[1-9][0-9]*", text):
        raise ValueError(
            f"poisson:{text}: N must be a whole number from 1 to {MAX_SIDE}, as in poisson:100. "
            "It is the number of points along an edge of the cube."
        )
    if float(text) > MAX_SIDE:
        raise ValueError(f"poisson:{text} has N³ rows, and the limit is N = {MAX_SIDE}. Use a smaller N.")
    side = int(text.lstrip("0"))
    # The matrix on the host and on the device, and about eight vectors.
    if shortfall := memory_shortfall(int((2 * (7 * 12 + 4) + 8 * 8) * side**3 * share)):
        raise ValueError(f"poisson:{side} {shortfall}. Use a smaller N.")
    return side


def poisson(side: int, rows: slice = slice(None)) -> "scipy.sparse.csr_array[np.float64, tuple[int, int]]":
    """Build these rows of the matrix in place, plane by plane, so that no temporary is larger than a plane."""
    area, n = side**2, side**3
    first, last, _ = rows.indices(n)
    indptr = np.zeros(last - first + 1, np.int32)
    indices = np.empty(min(7 * (last - first), 7 * n - 6 * area), np.int32)
    data = np.empty(len(indices))
    start = 0
    for k in range(first // area, -(-last // area)):
        if k in (first // area, 1, side - 1):  # The inner planes differ only by a shift of their columns.
            row_starts, columns, values = _plane(side, below=k > 0, above=k < side - 1)
        low, high = max(first - k * area, 0), min(last - k * area, area)
        entries, row = slice(row_starts[low], row_starts[high]), k * area - first
        stop = start + entries.stop - entries.start
        np.add(row_starts[low + 1 : high + 1], start - entries.start, out=indptr[row + low + 1 : row + high + 1])
        np.add(columns[entries], k * area, out=indices[start:stop])
        data[start:stop] = values[entries]
        start = stop
    matrix = scipy.sparse.csr_array((data[:start], indices[:start], indptr), shape=(last - first, n))
    matrix.has_canonical_format = True
    return matrix


def _plane(side: int, *, below: bool, above: bool) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return one plane's row starts, its columns relative to its first row, and its values."""
    area = side**2
    points = np.arange(area, dtype=np.int32)
    j, i = np.divmod(points, side)
    offsets = np.array([-area, -side, -1, 0, 1, side, area], np.int32)
    present = np.stack(np.broadcast_arrays(below, j > 0, i > 0, True, i < side - 1, j < side - 1, above), axis=1)
    values = np.broadcast_to(np.where(offsets == 0, 6.0, -1.0), present.shape)
    row_starts = np.cumsum(np.append(0, present.sum(axis=1)), dtype=np.int32)
    return row_starts, (points[:, np.newaxis] + offsets)[present], values[present]
