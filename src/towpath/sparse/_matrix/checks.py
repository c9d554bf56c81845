"""Finds, on the device, what makes a system unfit for conjugate gradients."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.interop.host import to_numpy
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce

from .csr import CsrMatrix, entry
from .long_rows import ROW_LIMIT

# Assembly in floating point leaves a symmetric matrix slightly unsymmetric.
_ASYMMETRY_IN_EPSILONS = {"float32": 64, "float64": 4096}

_sound: weakref.WeakSet[CsrMatrix] = weakref.WeakSet()


class BadEntry(NamedTuple):
    """The least is the one to name: NaN and infinity come before asymmetry."""

    finite: bool
    row: int
    column: int
    value: Any
    twin: Any


def is_bad(rows: Any, i: int, k: int, diagonal: Any, tolerance: float) -> Any:
    _, column, value = rows
    j = column[k]
    scale = max(abs(value[k]), np.sqrt(abs(diagonal[i])) * np.sqrt(abs(diagonal[j])))
    return not np.isfinite(value[k]) or abs(value[k] - entry(rows, j, i).conjugate()) > tolerance * scale


@kernel
def _find_bad_entries(i: int, rows: Any, limit: Any, diagonal: Any, tolerance: float, first_bad: Any) -> Any:
    start = rows[0]
    if limit is None or start[i + 1] - start[i] <= limit:
        for k in range(start[i], start[i + 1]):
            if is_bad(rows, i, k, diagonal, tolerance):
                first_bad[i] = k
                return 1
    first_bad[i] = -1
    return 0


@kernel
def _first_bad_in_segment(team: Any, segments: Any, rows: Any, diagonal: Any, tolerance: float) -> Any:
    segment = segments[team.index]
    row, first, stop = segment[0], segment[1], segment[2]
    return team.min(k for k in team.range(first, stop) if is_bad(rows, row, k, diagonal, tolerance))


@kernel
def _invert_diagonal(i: int, diagonal: Any, inverse: Any) -> Any:
    inverse[i] = 1 / diagonal[i].real
    return not np.isfinite(inverse[i])


def check_matrix(matrix: CsrMatrix, find: Callable[[Any], BadEntry | None]) -> None:
    rows, columns = matrix.shape
    if rows != columns:
        raise ValueError(
            f"The matrix is {rows} × {columns}, which is not square. Conjugate gradients need a square one."
        )
    if matrix in _sound:
        return
    if bad := find(matrix):
        raise ValueError(_describe(bad, matrix.dtype))
    _sound.add(matrix)


def asymmetry_tolerance(dtype: np.dtype[Any]) -> float:
    precision = np.finfo(dtype)
    return _ASYMMETRY_IN_EPSILONS[precision.dtype.name] * float(precision.eps)


def find_bad_entry(matrix: CsrMatrix) -> BadEntry | None:
    first_bad = _first_bad_entry(matrix, asymmetry_tolerance(matrix.dtype))
    if first_bad >= matrix.nnz:
        return None
    start, column, value = map(to_numpy, matrix._rows)
    broken = np.flatnonzero(~np.isfinite(value))
    k = broken[0] if broken.size else first_bad
    i, j = int(np.searchsorted(start, k, side="right")) - 1, int(column[k])
    row = slice(start[j], start[j + 1])
    return BadEntry(not broken.size, i, j, value[k], value[row][column[row] == i].sum())


def _first_bad_entry(matrix: CsrMatrix, tolerance: float) -> int:
    """Its position among the entries, or a position beyond them if all are sound."""
    rows, diagonal, first = matrix._rows, matrix.diagonal(), matrix.nnz
    in_each_row = empty(diagonal.size, np.int64, device=matrix.device)
    long = matrix._long_rows
    # Small teams only multiply, so here a thread takes every row that has no segment.
    limit = ROW_LIMIT if long and len(long.segments) else None
    if parallel_reduce(diagonal.size, _find_bad_entries, rows, limit, diagonal, tolerance, in_each_row):
        found = to_numpy(in_each_row)
        first = int(found[found >= 0][0])
    if long and limit:
        arguments = (long.segments, rows, diagonal, tolerance)
        first = min(first, int(parallel_reduce(long.segment_teams, _first_bad_in_segment, *arguments, op="min")))
    return first


def _describe(bad: BadEntry, dtype: np.dtype[Any]) -> str:
    finite, i, j, value, twin = bad
    found = f"row {i + 1}, column {j + 1} (counting from 1) is {value}"
    if not finite:
        return f"The matrix holds NaN or infinity: {found}. Every entry must be a finite number."
    needed = "Hermitian" if dtype.kind == "c" else "symmetric"
    return (
        f"The matrix is not {needed}: {found}, but row {j + 1}, column {i + 1} is {twin}.\n"
        f"Conjugate gradients need a {needed} positive definite matrix. Others need a solver such as GMRES."
    )


def inverse_diagonal(matrix: CsrMatrix, dtype: np.dtype[Any]) -> Array:
    diagonal = matrix.diagonal()
    inverse = empty(diagonal.size, dtype, device=matrix.device)
    if parallel_reduce(diagonal.size, _invert_diagonal, diagonal, inverse):
        row = matrix.local_rows.start + np.flatnonzero(~np.isfinite(to_numpy(inverse)))[0]
        raise ValueError(
            f"The matrix has a zero on its diagonal, in row {row + 1} (counting from 1), and Jacobi divides by it.\n"
            "Such a matrix is not positive definite. You can still try it with no preconditioner."
        )
    return inverse
