"""Which of a level's rows this process holds. Here it holds all, and `ranks` has the classes for several processes.

A rank's rows of a matrix have the whole matrix's column numbers while products are formed. To be multiplied by
vectors, they are made local: the rank's own columns are numbered from 0, and other ranks' (the ghosts) follow.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.groups.group import ALONE, Group
from towpath.sparse._matrix.csr import CsrMatrix
from towpath.sparse._matrix.transpose import transposed


class Ghosts:
    """The other ranks' elements that a local matrix reads. Every rank makes each call."""

    def extend(self, x: Array) -> Array:
        """This rank's part of a vector, followed by the ghosts."""
        return x

    def extend_rows(self, matrix: CsrMatrix) -> CsrMatrix:
        """This rank's rows of a matrix, followed by the ghosts' rows."""
        return matrix


class Operator(NamedTuple):
    """A local matrix, with the means to get the ghosts that it reads."""

    matrix: CsrMatrix
    ghosts: Ghosts

    def __matmul__(self, x: Array) -> Array:
        y = empty(self.matrix.shape[0], x.dtype, device=x.device)
        self.multiply_into(x, y)
        return y

    def multiply_into(self, x: Array, y: Array) -> None:
        self.matrix._multiply_into(self.ghosts.extend(x), y)

    def begin_product(self, x: Array, y: Array) -> tuple[Any, ...]:
        """Leaves the long rows of A x in y, and gives what a kernel needs to finish it with `row_product`."""
        x, matrix = self.ghosts.extend(x), self.matrix
        if matrix._long_rows:
            matrix._long_rows.multiply(matrix._rows, x, y)
        return matrix._rows, matrix._row_limit, x, y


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

    def own_columns_transposed(self, matrix: CsrMatrix) -> tuple[CsrMatrix, Array]:
        """This rank's rows of the conjugate transpose, and their entries' places in `matrix`."""
        return transposed(matrix, conjugate=True)
