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


def criteria_for(terms: Any, i: int, p: int) -> Any:
    """For kernels: what `passes` needs to know of A's block p, in row i."""
    lowest = np.int32(i if terms.upper else 0)
    if terms.is_filtered:
        return terms.filter.a_norms[p], terms.filter.floors[i], lowest
    return np.float64(0), np.float64(0), lowest


def block_of_b(terms: Any, q: Any) -> Any:
    """For kernels: what `passes` needs to know of B's block q. Its column comes first."""
    return terms.b.column[q], terms.filter.b_norms[q] if terms.is_filtered else np.float64(0)


def passes(terms: Any, criteria: Any, block: Any) -> Any:
    """For kernels: whether the product of those two blocks is computed."""
    (norm, floor, lowest), (j, other_norm) = criteria, block
    return (not terms.is_filtered or norm * other_norm >= floor) and j >= lowest


def _is_computed(terms: Any, i: int, p: int, q: int) -> Any:
    return passes(terms, criteria_for(terms, i, p), block_of_b(terms, q))


def product_pattern(terms: Terms, work: RowWork) -> Pattern:
    start, column = gather_columns(terms.a, terms.b, work, None, _is_computed, terms)
    if len(unsorted := np.flatnonzero(work.origin < 0)):
        sort_rows(start, column, asarray(unsorted, device=start.device))
    return Pattern.of(terms.a.rows, terms.b.columns, start, column)
