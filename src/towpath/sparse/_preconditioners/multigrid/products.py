"""Sparse products whose right operand's columns come in whole, aligned groups: one for each near-null vector.

A group is treated as one column that holds a short vector, which saves most of the hashing and searching.
"""

from __future__ import annotations

from typing import Any

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.compressed.product_batches import Pattern
from towpath.compressed.product_pattern import product_pattern
from towpath.compressed.rows import index_dtype
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix import product
from towpath.sparse._matrix.csr import CsrMatrix

_WIDEST = 16  # A kernel keeps a group in registers.


@kernel(check=False, independent=True)
def _regroup(k: int, start: Any, column: Any, old: int, new: int, new_start: Any, new_column: Any) -> None:
    """Turns every `old` consecutive columns into `new`."""
    if k < len(start):
        new_start[k] = int(start[k]) // old * new
    if k * old < len(column):
        first = int(column[k * old]) // old * new
        for place in range(new):
            new_column[k * new + place] = first + place


def _regrouped(start: Array, column: Array, old: int, new: int, index: Any) -> Pattern:
    sizes = len(start), len(column) // old * new
    found = Pattern(*(empty(size, index, device=start.device) for size in sizes))
    parallel_for(max(len(start), len(column) // old), _regroup, start, column, old, new, *found)
    return found


def _grouped(matrix: CsrMatrix, width: int) -> CsrMatrix:
    """It shares the matrix's values, as a row for each group."""
    start, column, value = matrix._rows
    pattern = _regrouped(start, column, width, 1, start.dtype)
    return CsrMatrix((matrix.shape[0], matrix.shape[1] // width), (*pattern, value.reshape(len(pattern.column), width)))


def empty_product(a: Pattern, b: CsrMatrix, width: int) -> CsrMatrix:
    """A matrix with the pattern of A @ B, and no values yet."""
    shape, pattern = (len(a.start) - 1, b.shape[1]), Pattern(*b._rows[:2])
    if width == 1:
        pattern = product_pattern(a, pattern, shape[1])
    else:
        groups = product_pattern(a, _regrouped(*pattern, width, 1, pattern.start.dtype), shape[1] // width)
        pattern = _regrouped(*groups, 1, width, index_dtype(len(groups.column) * width, *shape))
    return CsrMatrix.of_sorted_rows(shape, *pattern, empty(len(pattern.column), b.dtype, device=b.device))


def multiply(a: CsrMatrix, b: CsrMatrix, width: int) -> CsrMatrix:
    result = empty_product(Pattern(*a._rows[:2]), b, width)
    multiply_values(a, b, result, width)
    return result


def multiply_values(a: CsrMatrix, b: CsrMatrix, result: CsrMatrix, width: int) -> None:
    """Overwrites the values of a `result` that came from `multiply`."""
    if 1 < width <= _WIDEST:
        b, result = _grouped(b, width), _grouped(result, width)
    product.multiply_values(a, b, result)
