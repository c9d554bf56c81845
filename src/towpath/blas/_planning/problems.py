"""Every routine as one scheme: a tile of the result is the sum of steps along an inner dimension."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from towpath.blas._operands.matrix import Matrix


class Step(NamedTuple):
    """One BLAS routine on tiles, with `a` on the left. `lower` is the triangle of `a`, or of a rank update's result."""

    routine: str
    a: Matrix
    b: Matrix
    alpha: complex
    lower: bool = False
    unit_diagonal: bool = False


@dataclass
class Product:
    """`out = alpha * a @ b + beta * out`. A tile's first step applies `beta`."""

    routine: str
    a: Matrix
    b: Matrix
    out: Matrix
    alpha: complex
    beta: complex
    lower: bool = False
    unit_diagonal: bool = False

    rows_are_independent = True
    columns_are_independent = True
    writes_a_triangle = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """The result's rows and columns, and the inner dimension."""
        rows, columns = self.out.shape
        return rows, columns, self.a.shape[1]

    @property
    def hermitian(self) -> bool:
        return self.routine.startswith("he")

    @property
    def backwards(self) -> bool:
        """Whether rows and the inner dimension must be taken from the last to the first."""
        return False

    @property
    def initial(self) -> Matrix | None:
        """What `beta` multiplies."""
        return self.out if self.beta else None

    @property
    def panels(self) -> tuple[list[Matrix], list[Matrix]]:
        """The operands with a tile for each row of the result, and those with one for each column."""
        return [self.a], [self.b]

    def writes(self, rows: range, columns: range) -> bool:
        return True

    def finishes_early(self, rows: range, inner: range) -> bool:
        """Whether these rows have no steps beyond this one, though the inner dimension may go on."""
        return False

    def steps(self, rows: range, columns: range, inner: range) -> list[Step]:
        return [Step("gemm", self.a.part(rows, inner), self.b.part(inner, columns), self.alpha)]

    def _in_triangle(self, rows: range, columns: range) -> bool:
        return rows.start >= columns.start if self.lower else rows.start <= columns.start


class SymmetricProduct(Product):
    def steps(self, rows: range, columns: range, inner: range) -> list[Step]:
        stored = self._in_triangle(rows, inner)
        a = self.a.part(rows, inner) if stored else self.a.part(inner, rows).mirrored(self.hermitian)
        return [Step(self.routine if rows == inner else "gemm", a, self.b.part(inner, columns), self.alpha, self.lower)]


class RankUpdate(Product):
    """The syrk and herk family. `a` and `b` both have a row for each of the result's."""

    writes_a_triangle = True

    @property
    def panels(self) -> tuple[list[Matrix], list[Matrix]]:
        return ([self.a, self.b], [self.b, self.a]) if self.routine.endswith("2k") else super().panels

    def writes(self, rows: range, columns: range) -> bool:
        return self._in_triangle(rows, columns)

    def steps(self, rows: range, columns: range, inner: range) -> list[Step]:
        if rows == columns:
            return [Step(self.routine, self.a.part(rows, inner), self.b.part(rows, inner), self.alpha, self.lower)]
        factors = self.alpha, self.alpha.conjugate() if self.hermitian else self.alpha
        return [
            Step("gemm", left.part(rows, inner), right.part(columns, inner).mirrored(self.hermitian), factor)
            for left, right, factor in zip(*self.panels, factors, strict=False)
        ]


class TriangularProduct(Product):
    """trmm. `out` may be `b`: a row is overwritten only after those that need it."""

    rows_are_independent = False

    @property
    def backwards(self) -> bool:
        return self.lower

    def steps(self, rows: range, columns: range, inner: range) -> list[Step]:
        if not self._in_triangle(rows, inner):
            return []
        a, b = self.a.part(rows, inner), self.b.part(inner, columns)
        return [Step("trmm" if rows == inner else "gemm", a, b, self.alpha, self.lower, self.unit_diagonal)]


class TriangularSolve(Product):
    """`a @ out = beta * b`. A tile starts as that of `b`, loses the terms of the rows solved so far, and is solved."""

    rows_are_independent = False

    @property
    def backwards(self) -> bool:
        return not self.lower

    @property
    def initial(self) -> Matrix:
        return self.b

    @property
    def panels(self) -> tuple[list[Matrix], list[Matrix]]:
        return [self.a], [self.out]

    def finishes_early(self, rows: range, inner: range) -> bool:
        return rows == inner

    def steps(self, rows: range, columns: range, inner: range) -> list[Step]:
        if not self._in_triangle(rows, inner):
            return []
        a, solved = self.a.part(rows, inner), self.out.part(inner, columns)
        return [Step("trsm" if rows == inner else "gemm", a, solved, -1, self.lower, self.unit_diagonal)]


class Cholesky(TriangularSolve):
    """The upper triangular `out` for which `a @ out = b`, where `a` is the adjoint of `out` itself."""

    columns_are_independent = False
    writes_a_triangle = True

    @property
    def backwards(self) -> bool:
        return False

    def writes(self, rows: range, columns: range) -> bool:
        return self._in_triangle(rows, columns)

    def steps(self, rows: range, columns: range, inner: range) -> list[Step]:
        if inner.start > rows.start:
            return []
        a, solved = self.a.part(rows, inner), self.out.part(inner, columns)
        if rows != columns:
            return [Step("trsm" if rows == inner else "gemm", a, solved, -1, lower=True)]
        return [Step("potrf" if rows == inner else "herk" if a.conjugated else "syrk", a, a, -1)]
