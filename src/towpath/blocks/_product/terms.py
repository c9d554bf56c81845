"""Which products of two blocks count, and the pattern that they give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from towpath.arrays.core.array import Array
from towpath.blocks._storage.pattern import Pattern
from towpath.compressed.product_batches import RowWork, gather_columns
from towpath.compressed.rows import sort_rows


@dataclass(frozen=True, eq=False)
class Terms:
    a: Pattern
    b: Pattern
    a_norms: Array
    b_norms: Array
    floors: Array  # for each row: a product is skipped if that of its two norms is smaller
    upper: bool  # whether blocks below the diagonal are left out


def is_computed(terms: Any, i: int, p: int, q: int) -> Any:
    """For kernels: whether the product of A's block p, in row i, and B's block q is computed."""
    return terms.a_norms[p] * terms.b_norms[q] >= terms.floors[i] and (terms.b.column[q] >= i or not terms.upper)


def product_pattern(terms: Terms, work: RowWork) -> Pattern:
    start, column = gather_columns(terms.a, terms.b, work, None, is_computed, terms)
    sort_rows(start, column)
    return Pattern.of(terms.a.rows, terms.b.columns, start, column)
