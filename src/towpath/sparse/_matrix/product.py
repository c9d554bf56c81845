"""The product of two sparse matrices: its pattern first, and then its values, which can be computed again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from towpath.arrays.core.creation import empty
from towpath.compressed.product_pattern import product_pattern
from towpath.compressed.rows import last_not_above
from towpath.compressed.wide_rows import Pattern
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams

if TYPE_CHECKING:
    from .csr import CsrMatrix


def multiply(a: CsrMatrix, b: CsrMatrix) -> CsrMatrix:
    start, column = product_pattern(Pattern(*a._rows[:2]), Pattern(*b._rows[:2]), b.shape[1])
    value = empty(len(column), np.result_type(a.dtype, b.dtype), device=a.device)
    product = a.of_sorted_rows((a.shape[0], b.shape[1]), start, column, value)
    multiply_values(a, b, product)
    return product


def multiply_values(a: CsrMatrix, b: CsrMatrix, product: CsrMatrix) -> None:
    """Overwrites the values of `product` with A @ B. Its pattern must contain that of A @ B, which is not checked."""
    mean_row_of_b = b.nnz / max(b.shape[0], 1)
    team_size = 4 if mean_row_of_b <= 5 else 8 if mean_row_of_b <= 12 else 32
    parallel_for(Teams(a.shape[0], team_size), _multiply_row, a._rows, b._rows, product._rows)


@kernel(check=False, independent=True, fma=True)
def _multiply_row(team: Any, a: Any, b: Any, product: Any) -> None:
    """The team shares one row of B at a time. Its columns differ, so every sum is in A's order, without atomics."""
    (a_start, a_column, a_value), (b_start, b_column, b_value), (start, column, value) = a, b, product
    first, stop = start[team.index], start[team.index + 1]
    for k in team.range(first, stop):
        value[k] = 0
    for p in range(a_start[team.index], a_start[team.index + 1]):
        row, factor = a_column[p], a_value[p]
        for q in team.range(b_start[row], b_start[row + 1]):
            value[last_not_above(column, first, stop, b_column[q])] += factor * b_value[q]
