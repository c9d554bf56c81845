"""Which of a level's rows this process holds. Here it holds all, and `ranks` has the classes for several processes.

A rank's rows of a matrix have the whole matrix's column numbers while products are formed. To be multiplied by
vectors, they are made local: the rank's own columns are numbered from 0, and other ranks' (the ghosts) follow.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.groups.group import ALONE, Group
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.core.devices import target_of
from towpath.sparse._matrix.csr import CsrMatrix, row_product
from towpath.sparse._matrix.long_rows import small_team_size
from towpath.sparse._matrix.transpose import transposed


class Ghosts:
    """The other ranks' elements that a local matrix reads. Every rank makes each call."""

    def extend(self, x: Array) -> Array:
        """This rank's part of a vector, followed by the ghosts."""
        return x

    def extend_rows(self, matrix: CsrMatrix) -> CsrMatrix:
        """This rank's rows of a matrix, followed by the ghosts' rows."""
        return matrix

    def with_whole_columns(self, matrix: CsrMatrix) -> CsrMatrix:
        """A local matrix with the whole matrix's column numbers again. This call alone needs no other rank."""
        return matrix


@kernel(check=False, fma=True)
def _by_threads(i: int, rows: Any, limit: Any, x: Any, out: Any, finish: Any, operands: Any) -> None:
    out[i] = finish(i, row_product(rows, limit, i, x, out), *operands)


@kernel(check=False, fma=True)
def _by_teams(team: Any, rows: Any, x: Any, out: Any, finish: Any, operands: Any) -> None:
    (start, column, value), i = rows, team.index
    out[i] = finish(i, team.sum(value[k] * x[column[k]] for k in team.range(start[i], start[i + 1])), *operands)


def _unchanged(i: int, product: Any) -> Any:
    return product


class Operator(NamedTuple):
    """A local matrix, with the means to get the ghosts that it reads."""

    matrix: CsrMatrix
    ghosts: Ghosts

    def with_whole_columns(self) -> CsrMatrix:
        return self.ghosts.with_whole_columns(self.matrix)

    def multiply(self, x: Array, finish: Any = _unchanged, *operands: Any, out: Array | None = None) -> Array:
        """The vector whose element i is `finish(i, (A x)[i], *operands)`. It is one launch, unless a row is huge."""
        x, rows, long_rows = self.ghosts.extend(x), self.matrix._rows, self.matrix._long_rows
        out = empty(self.matrix.shape[0], x.dtype, device=x.device) if out is None else out
        if long_rows and long_rows.slots:
            long_rows.multiply(rows, x, out)
            parallel_for(len(out), _by_threads, rows, long_rows.row_limit, x, out, finish, operands)
        elif target_of(x.device).is_gpu and (team_size := small_team_size(self.matrix.nnz, len(out))):
            parallel_for(Teams(len(out), team_size), _by_teams, rows, x, out, finish, operands)
        else:
            parallel_for(len(out), _by_threads, rows, None, x, out, finish, operands)
        return out


class Layout:
    group: Group = ALONE

    def __init__(self, size: int) -> None:
        self.size, self.rows = size, range(size)

    def coarser(self, own_rows: int) -> Layout:
        """The layout of a level of which this rank holds so many rows."""
        return Layout(own_rows)

    def own_rows(self, matrix: CsrMatrix) -> CsrMatrix:
        """A copy of this rank's values of the user's matrix, with the whole matrix's column numbers."""
        return matrix.with_data(matrix.data.copy())

    def operator(self, matrix: CsrMatrix) -> Operator:
        """Makes local a matrix whose columns have this layout. The two share their values."""
        return Operator(matrix, Ghosts())

    def rows_with_entries_in(self, columns: Layout, matrix: CsrMatrix) -> Ghosts:
        """The other ranks' rows of a matrix that have entries in this rank's part of `columns`."""
        return Ghosts()

    def own_columns_transposed(self, matrix: CsrMatrix) -> tuple[CsrMatrix, Array]:
        """This rank's rows of the conjugate transpose, and their entries' places in `matrix`."""
        return transposed(matrix, conjugate=True)
