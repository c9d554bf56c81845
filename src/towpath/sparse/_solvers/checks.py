"""Finds, on the device, an entry that is not finite or that keeps a matrix from being Hermitian."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.interop.host import to_numpy
from towpath.compressed.rows import last_not_above
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce
from towpath.sparse._matrix.csr import CsrMatrix, entry
from towpath.sparse._matrix.long_rows import ROW_LIMIT

# Assembly in floating point leaves a symmetric matrix slightly unsymmetric.
_ASYMMETRY_IN_EPSILONS = {"float32": 64, "float64": 4096}


class BadEntry(NamedTuple):
    """An entry and its mirror image. They sort in the order to report them: NaN and infinity before asymmetry."""

    finite: bool
    row: int
    column: int
    value: Any
    twin: Any


def is_bad(rows: Any, i: int, k: int, diagonal: Any, tolerance: float) -> Any:
    _, column, value = rows
    j = column[k]
    difference = abs(value[k] - entry(rows, j, i).conjugate())
    if difference == 0:
        return False
    scale = max(abs(value[k]), np.sqrt(abs(diagonal[i])) * np.sqrt(abs(diagonal[j])))
    return not np.isfinite(value[k]) or difference > tolerance * scale


@kernel
def _first_bad_in_row(i: int, rows: Any, limit: Any, diagonal: Any, tolerance: float) -> int:
    start, column, _ = rows
    if limit is None or start[i + 1] - start[i] <= limit:
        for k in range(start[i], start[i + 1]):
            if is_bad(rows, i, k, diagonal, tolerance):
                return int(k)
    return len(column)


@kernel
def _first_not_finite(k: int, value: Any) -> int:
    return len(value) if np.isfinite(value[k]) else k


@kernel(independent=True)
def _look_up(_: int, rows: Any, k: int, pair: Any) -> Any:
    """Returns entry k's row and column, and sets `pair` to it and its mirror image."""
    start, column, value = rows
    i, j = last_not_above(start, 0, len(start) - 1, k), int(column[k])
    pair[0], pair[1] = value[k], entry(rows, j, i)
    return i, j


@kernel
def _first_bad_in_segment(team: Any, segments: Any, rows: Any, diagonal: Any, tolerance: float) -> Any:
    segment = segments[team.index]
    row, first, stop = segment[0], segment[1], segment[2]
    return team.min(k for k in team.range(first, stop) if is_bad(rows, row, k, diagonal, tolerance))


def asymmetry_tolerance(dtype: np.dtype[Any]) -> float:
    precision = np.finfo(dtype)
    return _ASYMMETRY_IN_EPSILONS[precision.dtype.name] * float(precision.eps)


def find_bad_entry(matrix: CsrMatrix, diagonal: Array) -> BadEntry | None:
    first_bad = _first_bad_entry(matrix, diagonal, asymmetry_tolerance(matrix.dtype))
    if first_bad >= matrix.nnz:
        return None
    broken = int(parallel_reduce(matrix.nnz, _first_not_finite, matrix.data, op="min"))
    is_finite, pair = broken >= matrix.nnz, empty(2, matrix.dtype, device=matrix.device)
    i, j = parallel_reduce(1, _look_up, matrix._rows, first_bad if is_finite else broken, pair)
    return BadEntry(is_finite, int(i), int(j), *to_numpy(pair))


def _first_bad_entry(matrix: CsrMatrix, diagonal: Array, tolerance: float) -> int:
    """Its position among the entries, or a position beyond them if all are sound."""
    rows, long = matrix._rows, matrix._long_rows
    # Small teams only multiply, so here a thread takes every row that has no segment.
    limit = ROW_LIMIT if long and len(long.segments) else None
    first = int(parallel_reduce(diagonal.size, _first_bad_in_row, rows, limit, diagonal, tolerance, op="min"))
    if long and limit:
        arguments = (long.segments, rows, diagonal, tolerance)
        first = min(first, int(parallel_reduce(long.segment_teams, _first_bad_in_segment, *arguments, op="min")))
    return first


def describe(bad: BadEntry, dtype: np.dtype[Any]) -> str:
    finite, i, j, value, twin = bad
    found = f"row {i + 1}, column {j + 1} (counting from 1) is {value}"
    if not finite:
        return f"The matrix holds NaN or infinity: {found}. Every entry must be a finite number."
    needed = "Hermitian" if dtype.kind == "c" else "symmetric"
    return (
        f"The matrix is not {needed}: {found}, but row {j + 1}, column {i + 1} is {twin}.\n"
        f"Conjugate gradients and MINRES need a {needed} matrix. Use GMRES or BiCGStab, or let solve choose."
    )
