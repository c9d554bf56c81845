"""Which products of two blocks count, and the pattern that they give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty
from towpath.blocks._storage.pattern import Pattern
from towpath.compressed.product_batches import RowWork, gather_columns
from towpath.compressed.rows import sort_rows


class Filter(NamedTuple):
    a_norms: Array
    b_norms: Array
    floors: Array  # for each row: a product is skipped if that of its two norms is smaller


@dataclass(frozen=True, eq=False)
class Terms:
    a: Pattern
    b: Pattern
    filter: Filter
    is_filtered: bool  # If not, the filter is not read. With None in its place, every kernel would compile twice.
    upper: bool  # whether blocks below the diagonal are left out

    @staticmethod
    def of(a: Pattern, b: Pattern, filter: Filter | None, upper: bool) -> Terms:
        if filter is not None:
            return Terms(a, b, filter, True, upper)
        unused = empty(0, np.float64, device=a.device)
        return Terms(a, b, Filter(unused, unused, unused), False, upper)


def is_computed(terms: Any, i: int, p: int, q: int) -> Any:
    """For kernels: whether the product of A's block p, in row i, and B's block q is computed."""
    if terms.is_filtered and not terms.filter.a_norms[p] * terms.filter.b_norms[q] >= terms.filter.floors[i]:
        return False
    return not terms.upper or terms.b.column[q] >= i


def product_pattern(terms: Terms, work: RowWork) -> Pattern:
    start, column = gather_columns(terms.a, terms.b, work, None, is_computed, terms)
    if len(unsorted := np.flatnonzero(work.origin < 0)):
        sort_rows(start, column, asarray(unsorted, device=start.device))
    return Pattern.of(terms.a.rows, terms.b.columns, start, column)
