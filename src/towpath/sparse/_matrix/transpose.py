"""The transpose of a sparse matrix: a stable sort of its entries by column."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, empty_like
from towpath.compressed.rows import group_by, index_dtype, row_of_entries
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for

if TYPE_CHECKING:
    from .csr import CsrMatrix


def transposed(matrix: CsrMatrix, conjugate: bool = False) -> tuple[CsrMatrix, Array]:
    """The transpose, and the position in `matrix` of every one of its entries."""
    (rows, columns), (start, column, value) = matrix.shape, matrix._rows
    new_start, order = group_by(column, columns)
    new_column = empty(matrix.nnz, index_dtype(matrix.nnz, rows, columns), device=matrix.device)
    new_value, row = empty_like(value), row_of_entries(start, matrix.nnz)
    parallel_for(matrix.nnz, _permute, order, row, value, conjugate, new_column, new_value)
    return matrix.of_sorted_rows((columns, rows), new_start, new_column, new_value), order


@kernel(check=False)
def _permute(k: int, order: Any, row: Any, value: Any, conjugate: bool, new_column: Any, new_value: Any) -> None:
    found = value[order[k]]
    new_column[k], new_value[k] = row[order[k]], found.conjugate() if conjugate else found
