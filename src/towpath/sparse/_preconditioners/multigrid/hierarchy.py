"""The levels of multigrid, and the cycle through them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty
from towpath.arrays.interop.host import to_numpy
from towpath.groups.group import ALONE
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce
from towpath.sparse._matrix.csr import CsrMatrix

from ..base import NOT_FINITE, Preconditioner, square_matrix
from .coarsening import Coarsening, Modes, coarsen
from .coarsest import MOST_ROWS, DenseInverse
from .layout import Layout, Operator
from .prolongation import node_width
from .smoothing import Smoother, skewness, weigh

# Of the Jacobi step that smooths P. On coarse levels and in systems, the rows' 1-norms overstate the eigenvalues.
_FINEST_DAMPING, _COARSE_DAMPING, _SYSTEM_FACTOR = 1.4, 1.7, 1.25
_TOO_SKEW = 0.3  # Beyond this, smoothing P makes the coarse matrices unstable.
_MOST_LEVELS_VISITED_ONCE = 4


def amg(A: Any, near_nullspace: Any = None) -> Preconditioner:
    """Algebraic multigrid for a square matrix, by smoothed aggregation, set up and applied on A's device.

    `near_nullspace` has, as its columns, the vectors that A nearly takes to zero, such as an elastic body's rigid
    motions. The default is the constant vector, which suits diffusion. On MPI ranks, every rank calls this, with its
    own rows of those vectors or all of them.
    """
    matrix = square_matrix(A, "amg")
    return Multigrid(matrix, _checked_modes(near_nullspace, matrix))


def _checked_modes(given: Any, matrix: CsrMatrix) -> Modes:
    group, own, vectors = matrix._group, matrix.local_rows, None
    with group.together():
        if given is not None:
            vectors = asarray(given, device=matrix.device)
            if (
                vectors.ndim not in (1, 2)
                or len(vectors) not in (matrix.shape[0], own.stop - own.start)
                or 0 in vectors.shape[1:]
            ):
                raise ValueError(
                    f"near_nullspace has shape {vectors.shape}, but needs a row for each of the matrix's "
                    f"{matrix.shape[0]}, and a column for each vector."
                )
            if vectors.dtype.kind == "c" and matrix.dtype.kind != "c":
                raise ValueError(
                    "near_nullspace is complex, but the matrix is real. Give its real and imaginary parts."
                )
            vectors = vectors[own] if len(vectors) == matrix.shape[0] else vectors
            vectors = vectors[:, None] if vectors.ndim == 1 else vectors
            vectors = vectors.astype(np.result_type(matrix.dtype, np.float64), order="C")
            if not np.isfinite(vectors).all():
                raise ValueError("near_nullspace holds NaN or infinity. Make it finite.")
    if len(set(group.gather(None if vectors is None else vectors.shape[1]))) > 1:
        raise ValueError("The ranks differ in near_nullspace's number of columns. Give the same vectors on every rank.")
    if vectors is None:
        return Modes(None)
    return Modes(vectors, max(group.gather(node_width(to_numpy(vectors[:60])))))


class _Level(NamedTuple):
    operator: Operator
    layout: Layout
    entries: int  # on all ranks
    smoother: Smoother
    coarsening: Coarsening | None


def _added_to(i: int, product: Any, base: Any, sign: int) -> Any:
    return base[i] + sign * product


@kernel
def _differs(k: int, first: Any, second: Any) -> Any:
    return first[k] != second[k]


def _check_pattern(kept: CsrMatrix, given: CsrMatrix) -> None:
    for old, new in zip(kept._rows[:2], given._rows[:2], strict=True):
        if old is not new and (len(old) != len(new) or parallel_reduce(len(old), _differs, old, new, op="any")):
            raise ValueError(
                "update got a matrix with another pattern of entries. Keep the pattern, with zeros where need be, "
                "or call sparse.amg again."
            )


class Multigrid(Preconditioner):
    name, is_symmetric = "amg", True

    def __init__(self, matrix: CsrMatrix, modes: Modes) -> None:
        super().__init__(matrix)
        if self._group is ALONE:
            layout = Layout(matrix.shape[0])
        else:
            from .ranks import layout_of

            layout = layout_of(matrix)
        with self._group.together():
            rows = layout.own_rows(matrix)
        operator = layout.operator(rows)
        self._check_values(operator.matrix)
        self._levels: list[_Level] = []
        skew, is_system = 1.0, modes.per_aggregate > 1
        while True:
            is_finest, entries = not self._levels, sum(self._group.gather(operator.matrix.nnz))
            if skew > 1e-6:  # R A P is Hermitian if A is.
                skew = skewness(operator.with_whole_columns(), layout)
            damping = 0.0 if skew > _TOO_SKEW else _FINEST_DAMPING if is_finest else _COARSE_DAMPING
            damping *= _SYSTEM_FACTOR if is_system else 1
            step, modes = coarsen(operator, layout, modes, damping) if layout.size > MOST_ROWS else (None, modes)
            self._levels.append(_Level(operator, layout, entries, Smoother(operator, is_finest, is_system, skew), step))
            if step is None:
                break
            operator, layout = step.coarse, step.layout
        self._inverse = DenseInverse(operator.with_whole_columns(), layout) if layout.size <= MOST_ROWS else None
        self._update_solvers()

    def _check_values(self, matrix: CsrMatrix) -> None:
        with self._group.together():
            weight = empty(matrix.shape[0], self.dtype, device=self.device)
            is_broken, row = map(int, weigh(matrix, False, None, weight)[1])
            if is_broken > 0:
                raise ValueError(NOT_FINITE)
            if row >= 0:
                raise ValueError(
                    f"The matrix has a zero on its diagonal, in row {self._local_rows.start + row + 1} (counting "
                    'from 1), which multigrid cannot take.\nUse the preconditioner "ilu" or the method "direct".'
                )

    def _take_values(self, matrix: CsrMatrix) -> None:
        finest = self._levels[0]
        with self._group.together():
            rows = finest.layout.own_rows(matrix)
            _check_pattern(finest.operator.with_whole_columns(), rows)
        self._check_values(finest.operator.matrix.with_data(rows.data))
        finest.operator.matrix.data[...] = rows.data
        del rows
        for level in self._levels:
            if level.coarsening:
                level.coarsening.update()
        self._update_solvers()

    def _update_solvers(self) -> None:
        inherited = None
        for level in self._levels:
            noise = level.smoother.update(inherited)
            inherited = level.coarsening.coarse_noise(noise) if level.coarsening else None
        if self._inverse:
            self._inverse.update(noise)

    def apply(self, r: Array, out: Array) -> None:
        self._cycle(0, r, self._levels[0].smoother.first_step(r), 1, out)

    def _cycle(self, depth: int, b: Array, x: Array, taken: int, out: Array | None = None) -> Array:
        """A better solution of the level's A x = b than x, which has had `taken` of the smoother's steps."""
        operator, _, _, smoother, coarsening = self._levels[depth]
        if coarsening is None and self._inverse:
            return self._inverse.operator.multiply(b, out=out)
        x = smoother.smooth(b, x, taken)
        if coarsening:
            coarser = self._levels[depth + 1].smoother
            coarse_b, correction = coarser.restrict(coarsening.restriction, operator.multiply(x, _added_to, b, -1))
            correction = self._cycle(depth + 1, coarse_b, correction, 1)
            # Errors add up over a deep hierarchy, unless every other level repeats its correction.
            if depth % 2 and len(self._levels) - depth > _MOST_LEVELS_VISITED_ONCE:
                correction = self._cycle(depth + 1, coarse_b, correction, 0)
            x = coarsening.prolongation.multiply(correction, _added_to, x, 1)
        return smoother.smooth(b, x, 0, out)

    def __repr__(self) -> str:
        ranks = f", on {self._group.size} ranks" if self._group.size > 1 else ""
        lines = [f"Algebraic multigrid of {self.dtype} on {self.device}{ranks}", "level         rows        entries"]
        lines += [f"{depth:5} {level.layout.size:12,} {level.entries:14,}" for depth, level in enumerate(self._levels)]
        ratio = sum(level.entries for level in self._levels) / max(self._levels[0].entries, 1)
        last = "inverted" if self._inverse else "only smoothed"
        return "\n".join([*lines, f"The levels have {ratio:.2f} times the matrix's entries. The last is {last}."])
