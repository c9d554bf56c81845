"""Set functions, by sorting. The host waits only to learn how many different values there are."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import full, ones
from towpath.arrays.core.elementwise import apply, as_arrays, laid_out
from towpath.arrays.interop.delegation import promoted
from towpath.arrays.namespace.shapes.joining import concat
from towpath.arrays.namespace.shapes.manipulation import moveaxis
from towpath.arrays.namespace.summaries import reductions

from .selection import nonzero, take
from .sorting import argsort, comparable_arrays, lexsort, searchsorted, sort

__all__ = [
    "UniqueAllResult", "UniqueCountsResult", "UniqueInverseResult", "intersect1d", "isin", "setdiff1d", "setxor1d",
    "union1d", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


UniqueAllResult.__module__ = UniqueCountsResult.__module__ = UniqueInverseResult.__module__ = "towpath"


def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None) -> Any:
    """Whether each element of `x1` is among those of `x2`. It sorts, whichever `kind` is asked for."""
    if kind not in (None, "sort", "table"):
        raise ValueError(f'isin: kind is "sort", "table" or None, not {kind!r}.')
    wanted, known = comparable_arrays(x1, x2)
    if {wanted.dtype.kind, known.dtype.kind} == {"i", "u"} and np.result_type(wanted.dtype, known.dtype).kind == "f":
        # Floats would round them. As int64 the two agree below 2⁶³, and the rest, which cannot match, is negative.
        wanted, known = wanted.astype(np.int64, copy=False), known.astype(np.int64, copy=False)
        found = isin(wanted, known) & (wanted >= 0)
        return laid_out(~found if invert else found, None)._to_view()
    wanted, known = promoted(wanted, known)
    known = sort(known, axis=None, stable=False)
    if not known.size:
        return full(wanted.shape, bool(invert), device=wanted.device)
    nearest = known[searchsorted(known[:-1], wanted)]
    return laid_out(nearest != wanted if invert else nearest == wanted, None)._to_view()


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """NumPy's `unique`. The values are always sorted."""
    (x,) = as_arrays(ar)
    if axis is None or (x.ndim == 1 and axis in (0, -1)):
        items, axis = x.reshape(-1), None
        order = argsort(items) if return_index or return_inverse else None
        items = sort(items) if order is None else items[order]
    else:
        items = moveaxis(x, axis, 0)
        order = _order_of_rows(items)
        items = items[order]
    is_first = ones(len(items), np.bool_, device=x.device)
    is_first[1:] = _differ(items[1:], items[:-1], equal_nan and axis is None)
    (starts,) = nonzero(is_first)
    results = [items[starts] if axis is None else moveaxis(take(items, starts, axis=0), 0, axis)]
    if order is not None and return_index:
        results.append(order[starts])
    if order is not None and return_inverse:
        inverse = order.copy()
        inverse[order] = reductions.cumulative_sum(is_first, dtype=np.int64) - 1
        results.append(inverse.reshape(x.shape) if axis is None else inverse)
    if return_counts:
        results.append(concat([starts, full(1, len(items), device=x.device)])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _order_of_rows(items: Array) -> Array:
    """The indexes that sort the rows lexicographically."""
    rows = items.reshape((len(items), math.prod(items.shape[1:])))
    if not rows.shape[1]:
        return argsort(ones(len(rows), np.bool_, device=rows.device))
    return lexsort(rows.T[::-1])


def _differ(later: Array, earlier: Array, equal_nan: bool) -> Any:
    if later.ndim > 1:
        return reductions.any(later != earlier, axis=tuple(range(1, later.ndim)))
    if equal_nan and later.dtype.kind in "fc":  # Only NaN follows NaN.
        return (later != earlier) & ~apply(np.isnan, earlier)
    return later != earlier


def unique_all(x: Any, /) -> UniqueAllResult:
    """The different values, where each first comes, which one each element is, and how often each comes."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any, /) -> UniqueCountsResult:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any, /) -> Array:
    """The different values, sorted. Each NaN counts as different."""
    values: Array = unique(x, equal_nan=False)
    return values


def _distinct(ar1: Any, ar2: Any, assume_unique: bool) -> list[Array]:
    return [x.reshape(-1) if assume_unique else unique(x) for x in as_arrays(ar1, ar2)]


def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(concat([ar1, ar2], axis=None))


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The sorted values that are in both. With `return_indices`, also where each first comes in either."""
    if not return_indices:
        both = sort(concat(_distinct(ar1, ar2, assume_unique)))
        return both[:-1][both[1:] == both[:-1]]
    (first, in_first), (second, in_second) = (unique(x, return_index=True) for x in as_arrays(ar1, ar2))
    both = concat([first, second])
    order = argsort(both)
    both, places = both[order], concat([in_first, in_second])[order]
    (pairs,) = nonzero(both[1:] == both[:-1])
    return both[pairs], places[pairs], places[pairs + 1]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first, second = as_arrays(ar1, ar2)
    first = first.reshape(-1) if assume_unique else unique(first)
    return first[isin(first, second, invert=True)]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = sort(concat(_distinct(ar1, ar2, assume_unique)))
    is_boundary = ones(len(both) + 1, np.bool_, device=both.device)
    is_boundary[1:-1] = both[1:] != both[:-1]
    return both[is_boundary[:-1] & is_boundary[1:]]
