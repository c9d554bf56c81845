"""The product of two sparse matrices: its pattern first, and then its values, which can be computed again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from towpath.arrays.core.creation import empty
from towpath.compressed.hashing import home_slot
from towpath.compressed.product_batches import Pattern
from towpath.compressed.product_pattern import product_pattern
from towpath.compressed.rows import last_not_above, teams_on
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for

if TYPE_CHECKING:
    from .csr import CsrMatrix

_TEAM_SIZES = {7: 4, 20: 8, 128: 32}  # by the most entries in B's mean row, as measured on an H100
_HINT_SLOTS = 1024


def multiply(a: CsrMatrix, b: CsrMatrix) -> CsrMatrix:
    start, column = product_pattern(Pattern(*a._rows[:2]), Pattern(*b._rows[:2]), b.shape[1])
    value = empty(len(column), np.result_type(a.dtype, b.dtype), device=a.device)
    product = a.of_sorted_rows((a.shape[0], b.shape[1]), start, column, value)
    multiply_values(a, b, product)
    return product


def multiply_values(a: CsrMatrix, b: CsrMatrix, product: CsrMatrix) -> None:
    """Overwrites the values of `product` with A @ B. Its pattern must contain that of A @ B, which is not checked."""
    mean_row_of_b = b.nnz / max(b.shape[0], 1)
    team_size = next((size for most, size in _TEAM_SIZES.items() if mean_row_of_b <= most), 128)
    teams = teams_on(a.device, a.shape[0], team_size)
    # A GPU hides the latency of binary searches, and its small teams can have no scratch.
    parallel_for(teams, _multiply_row, a._rows, b._rows, product._rows, _HINT_SLOTS if teams.size == 1 else None)


@kernel(check=False, independent=True, fma=True)
def _multiply_row(team: Any, a: Any, b: Any, product: Any, hint_slots: Any) -> None:
    """The team shares one row of B at a time. Its columns differ, so every sum is in A's order, without atomics."""
    (a_start, a_column, a_value), (b_start, b_column, b_value), (start, column, value) = a, b, product
    first, stop = start[team.index], start[team.index + 1]
    hints = None if hint_slots is None else team.scratch(hint_slots, start.dtype.type)
    for k in team.range(first, stop):
        value[k] = 0
        if hints is not None:
            hints[home_slot(column[k], len(hints))] = k
    for p in range(a_start[team.index], a_start[team.index + 1]):
        row, factor = a_column[p], a_value[p]
        for q in team.range(b_start[row], b_start[row + 1]):
            value[_position(column, first, stop, b_column[q], hints)] += factor * b_value[q]


def _position(column: Any, first: int, stop: int, j: int, hints: Any) -> int:
    """Where column j is in a row. `hints` is a hash table of positions, in which the last of a collision wins."""
    if hints is not None:
        hint = int(hints[home_slot(j, len(hints))])
        if column[hint] == j:
            return hint
    return last_not_above(column, first, stop, j)
