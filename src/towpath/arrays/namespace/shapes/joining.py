"""Functions that join arrays. Each part is computed straight into its place in the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from towpath.arrays.core import layouts, records, statements
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty_in_order
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.core.resolving import holds_records
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.compiler.ir.types import DType
from towpath.runtime.core.views import MOST_DIMENSIONS

from .manipulation import atleast_1d, atleast_2d, atleast_3d, reshape
from .of_records import taking_records

__all__ = ["append", "block", "column_stack", "concat", "concatenate", "dstack", "hstack", "stack", "vstack"]


def _parts(arrays: Any) -> Sequence[Array]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(f"The arrays to join come in a list or a tuple, not in a {type(arrays).__name__}.")
    if not len(arrays):
        raise ValueError("There are no arrays to join. Give at least one.")
    return as_arrays(*arrays)


def _joined_dtype(parts: Sequence[Array], out: Array | None, dtype: DTypeLike | None, casting: Any) -> DType:
    if out is not None and dtype is not None:
        raise TypeError("Give out= or dtype=, not both.")
    return statements.joined_dtype(parts, out.dtype if isinstance(out, Array) else dtype, casting)


def concat(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Array | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Array:
    """Joins along an axis that the arrays have. With `axis=None` they are flattened first."""
    try:
        is_usual = type(arrays) in (list, tuple) and arrays and axis is not None and out is None
        parts, along = arrays if is_usual else _parts(arrays), axis
        if axis is None:
            parts, along = [reshape(part, -1) for part in parts], 0
        if out is None:
            return statements.joined(parts, along, dtype, casting)
    except TypeError:
        if out is None and dtype is None and isinstance(arrays, list | tuple) and any(map(holds_records, arrays)):
            return records.joined(arrays, axis)  # type: ignore[no-any-return]
        raise
    into_same_shape(out, statements.joined(parts, along, _joined_dtype(parts, out, dtype, casting), casting))
    return out


concatenate = concat


@taking_records
def stack(
    arrays: Any,
    /,
    axis: int = 0,
    out: Array | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Array:
    """Joins arrays of one shape along a new axis."""
    parts = _parts(arrays)
    first = parts[0]
    for part in parts:
        if part.shape != first.shape:
            raise ValueError(f"Arrays that are stacked have one shape, and these have {first.shape} and {part.shape}.")
    axis = normalize_axis_index(axis, first.ndim + 1)
    shape = (*first.shape[:axis], len(parts), *first.shape[axis:])
    widened = [tuple((*sizes[:axis], 1, *sizes[axis:]) for sizes in part._strided) for part in parts]
    order = layouts.of_joined(shape, widened) if first.ndim > 1 else None  # type: ignore[arg-type]
    joined = empty_in_order(shape, _joined_dtype(parts, out, dtype, casting), order, first.device)
    statements.fill_with_parts(joined, axis, list(parts))
    return into_same_shape(out, joined)  # type: ignore[no-any-return]


def _can_be_stacked(parts: Sequence[Array], ndim: int) -> bool:
    """Whether all have one shape of `ndim` axes. Stacking such parts needs no views, so their expressions fuse."""
    return all(part.shape == parts[0].shape for part in parts) and parts[0].ndim == ndim


@taking_records
def hstack(tup: Any, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Array:
    parts = [atleast_1d(part) for part in _parts(tup)]
    return concat(parts, min(parts[0].ndim - 1, 1), dtype=dtype, casting=casting)


@taking_records
def vstack(tup: Any, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Array:
    parts = _parts(tup)
    if _can_be_stacked(parts, 1):
        return stack(parts, dtype=dtype, casting=casting)
    return concat([atleast_2d(part) for part in parts], dtype=dtype, casting=casting)


def dstack(tup: Any) -> Array:
    parts = _parts(tup)
    return stack(parts, 2) if _can_be_stacked(parts, 2) else concat([atleast_3d(part) for part in parts], 2)


def column_stack(tup: Any) -> Array:
    parts = _parts(tup)
    if _can_be_stacked(parts, 1):
        return stack(parts, 1)
    return concat([part if part.ndim > 1 else atleast_2d(part).T for part in parts], 1)


@taking_records
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concat((arr, values), axis)


def block(arrays: Any) -> Array:
    """Joins nested lists of blocks: the innermost along the last axis, the next along the one before, and so on."""
    found = list(_blocks_in(arrays, 0))
    if len(depths := {depth for _, depth in found}) > 1:
        raise ValueError(f"block: every block must be in equally many lists, and these are in {sorted(depths)}.")
    parts, levels = as_arrays(*(part for part, _ in found)), depths.pop()
    ndim, remaining = max(levels, *(part.ndim for part in parts)), iter(parts)

    def joined(item: Any, axis: int) -> Array:
        if axis:
            return concat([joined(inner, axis + 1) for inner in item], axis)
        part = next(remaining)
        return part if part.ndim == ndim else part[(None,) * (ndim - part.ndim)]

    return joined(arrays, -levels) if levels else parts[0]._to_view().copy()


def _blocks_in(item: Any, depth: int) -> Iterator[tuple[Any, int]]:
    if isinstance(item, tuple):
        raise TypeError("block arranges its blocks by lists, not by tuples.")
    if type(item) is not list:
        yield item, depth
        return
    if not item or depth == MOST_DIMENSIONS:
        raise ValueError(f"block: no list can be empty, or be nested more than {MOST_DIMENSIONS} deep.")
    for inner in item:
        yield from _blocks_in(inner, depth + 1)
