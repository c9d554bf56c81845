"""BLAS and small Cholesky factors as Towpath's own kernels, for GPUs whose backend has no BLAS.

A triangular routine halves its triangle until that is small, so nearly all its arithmetic is matrix products.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.parallel.dense import LOWER, UPPER, WHOLE, Matrices, multiply, number
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.core.views import View

SMALL_ORDER = 32


def call(
    routine: str,
    views: tuple[View, View, View],
    alpha: complex,
    beta: complex,
    trans_a: str = "N",
    trans_b: str = "N",
    side: str = "L",
    uplo: str = "L",
    diag: str = "N",
) -> None:
    """Does what a `BlasCall` with these fields does."""
    a, b, c = map(Matrices.of, views)
    triangle, hermitian = LOWER if uplo == "L" else UPPER, routine.startswith("he")
    if routine == "geam":
        _copy(_applied(trans_a, a), c)
    elif routine == "gemm":
        multiply(_applied(trans_a, a), _applied(trans_b, b), c, alpha, beta)
    elif routine in ("symm", "hemm"):
        a = a._replace(triangle=triangle, hermitian=hermitian)
        multiply(*((a, b) if side == "L" else (b, a)), c, alpha, beta)
    elif routine in ("trmm", "trsm"):
        if routine == "trmm" and (views[1].address, b.across) != (views[2].address, c.across):
            _copy(b, c)
        a = _applied(trans_a, a._replace(triangle=triangle))
        a, c = (a, c) if side == "L" else (a.transposed(), c.transposed())
        if a.triangle == UPPER:
            a, c = _upside_down(_upside_down(a).transposed()).transposed(), _upside_down(c)
        _apply_lower(a._replace(triangle=WHOLE), c, alpha, diag == "U", routine == "trsm")
    else:
        a, b = _applied(trans_a, a), _applied(trans_a, a if routine.endswith("rk") else b)
        c, mirror = c._replace(triangle=triangle, hermitian=hermitian), "C" if hermitian else "T"
        multiply(a, _applied(mirror, b), c, alpha, beta)
        if routine.endswith("2k"):
            multiply(b, _applied(mirror, a), c, alpha.conjugate() if hermitian else alpha, 1)


def factor_lower(view: View) -> None:
    """Replaces the lower triangle of a small matrix by its Cholesky factor. A pivot that has no root becomes NaN."""
    parallel_for(Teams(1, 64), _factor, Matrices.of(view))


def _applied(trans: str, x: Matrices) -> Matrices:
    return x if trans == "N" else x.transposed() if trans == "T" else x.adjoint()


def _upside_down(x: Matrices) -> Matrices:
    return x._replace(start=x.place(x.rows - 1, 0), down=-x.down)


def _part(x: Matrices, rows: range, columns: range) -> Matrices:
    return x._replace(start=x.place(rows.start, columns.start), rows=len(rows), columns=len(columns))


def _copy(values: Matrices, into: Matrices) -> None:
    parallel_for((into.columns, into.rows), _copy_element, values, into)


def _apply_lower(a: Matrices, c: Matrices, alpha: complex, unit_diagonal: bool, solves: bool) -> None:
    """Multiplies `c` in place by `alpha`, and by the lower triangle of `a` or, if it `solves`, by its inverse."""
    if a.rows <= SMALL_ORDER:
        return parallel_for(c.columns, _apply_to_column, a, c, number(c.memory.dtype, alpha), unit_diagonal, solves)
    half = SMALL_ORDER * -(-a.rows // (2 * SMALL_ORDER))
    first, second = range(half), range(half, a.rows)
    top, bottom = (_part(c, rows, range(c.columns)) for rows in (first, second))
    if solves:
        _apply_lower(_part(a, first, first), top, alpha, unit_diagonal, solves)
        multiply(_part(a, second, first), top, bottom, -1, alpha)
        _apply_lower(_part(a, second, second), bottom, 1, unit_diagonal, solves)
    else:
        _apply_lower(_part(a, second, second), bottom, alpha, unit_diagonal, solves)
        multiply(_part(a, second, first), top, bottom, alpha, 1)
        _apply_lower(_part(a, first, first), top, alpha, unit_diagonal, solves)


def _read(x: Any, row: int, column: int) -> Any:
    value = x.memory[x.place(row, column)]
    return value.conjugate() if x.conjugated else value


@kernel(check=False, independent=True)
def _copy_element(column: int, row: int, values: Any, into: Any) -> None:
    into.memory[into.place(row, column)] = _read(values, row, column)


@kernel(fma=True, check=False, independent=True)
def _apply_to_column(column: int, a: Any, c: Any, alpha: Any, unit_diagonal: bool, solves: bool) -> None:
    above = np.zeros(SMALL_ORDER, c.memory.dtype)  # the solution so far, or the values that were overwritten
    for row in range(a.rows):
        given, total = alpha * c.memory[c.place(row, column)], c.memory.dtype.type(0)
        for k in range(row):
            total += _read(a, row, k) * above[k]
        if solves:
            value = given - total if unit_diagonal else (given - total) / _read(a, row, row)
        else:
            value = total + (given if unit_diagonal else _read(a, row, row) * given)
        above[row] = value if solves else given
        c.memory[c.place(row, column)] = value


@kernel(fma=True, check=False, independent=True)
def _factor(team: Any, a: Any) -> None:
    for k in range(a.rows):
        pivot = a.memory[a.place(k, k)].real
        root = math.sqrt(pivot) if pivot > 0 else math.nan
        for row in team.range(k, a.rows):
            a.memory[a.place(row, k)] = root if row == k else a.memory[a.place(row, k)] / root
        for row in team.range(k + 1, a.rows):
            for column in range(k + 1, row + 1):
                a.memory[a.place(row, column)] -= a.memory[a.place(row, k)] * a.memory[a.place(column, k)].conjugate()
