"""Sorting by key, and the largest few. Equal keys keep their order, and NaN comes last in either direction."""

from __future__ import annotations

import math
import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays import namespace
from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import as_arrays, where
from towpath.arrays.core.records import RecordArray

from .operations import keyed_axis

_SORTED_WHOLE = 2048  # elements in all, up to which finding the best blocks first takes longer


def sort_by_key(keys: Any, *values: Any, axis: int = 0, descending: bool = False) -> tuple[Array, ...]:
    """The sorted keys, and then each array of values in their order.

    One row of keys orders that axis of the values. Keys of more dimensions have the values' shape, and each of their
    lines along the axis is sorted on its own.
    """
    keys, *numbers = as_arrays(keys, *(x for x in values if not isinstance(x, RecordArray)))
    arrays: list[Any] = [x if isinstance(x, RecordArray) else numbers.pop(0) for x in values]
    if keys.ndim == 1:
        axes = [keyed_axis("sort_by_key", keys, array, axis) for array in arrays]
        order = namespace.argsort(keys, descending=descending)
        return tuple(namespace.take(x, order, axis=at) for x, at in zip([keys, *arrays], [0, *axes], strict=True))
    for array in arrays:
        if array.shape != keys.shape:
            raise ValueError(f"sort_by_key: keys has shape {keys.shape}, so values needs that too, not {array.shape}.")
    order = namespace.argsort(keys, normalize_axis_index(axis, keys.ndim), descending=descending)
    return tuple(namespace.take_along_axis(x, order, axis=axis) for x in [keys, *arrays])


def top_k(x: Any, k: int, /, *, axis: int | None = -1, largest: bool = True) -> tuple[Array, Array]:
    """The `k` largest or smallest values along an axis, from the most extreme on, and their indexes."""
    (x,), k = as_arrays(x), operator.index(k)
    if x.dtype.kind == "c":
        raise TypeError("top_k: complex numbers have no order. Take their abs() or .real first.")
    lines = x.reshape(-1) if axis is None else namespace.moveaxis(x, axis, -1)
    if not 0 <= k <= lines.shape[-1]:
        raise ValueError(f"top_k: k is {k}, but must be from 0 to the length of the axis, {lines.shape[-1]}.")
    places = _best_places(lines, k, largest)
    values, indexes = (namespace.moveaxis(part, -1, axis or 0).copy("C") for part in (_at(lines, places), places))
    return values, indexes


def _best_places(lines: Array, k: int, largest: bool) -> Array:
    """The best k elements lie in the k blocks whose best are best, so only about 2 √(k n) elements are sorted."""
    *leading, length = lines.shape
    width = math.isqrt(length // max(k, 1))
    if width < 4 or lines.size <= _SORTED_WHOLE:
        return namespace.argsort(lines, descending=largest)[..., :k]
    whole = length - length % width
    best = _best_of(lines[..., :whole].reshape(*leading, -1, width), largest)
    starts = namespace.sort(namespace.argsort(best, descending=largest)[..., :k]) * width
    within = (starts[..., None] + namespace.arange(width, device=lines.device)).reshape(*leading, k * width)
    rest = namespace.broadcast_to(namespace.arange(whole, length, device=lines.device), (*leading, length - whole))
    candidates = namespace.concatenate([within, rest], axis=-1)
    return _at(candidates, namespace.argsort(_at(lines, candidates), descending=largest)[..., :k])


def _best_of(blocks: Any, largest: bool) -> Any:
    extreme = namespace.max if largest else namespace.min
    if blocks.dtype.kind != "f":
        return extreme(blocks, axis=-1)
    is_nan = blocks != blocks
    best = extreme(where(is_nan, -math.inf if largest else math.inf, blocks), axis=-1)
    return where(is_nan.all(axis=-1), math.nan, best)


def _at(lines: Array, places: Array) -> Array:
    return namespace.take_along_axis(lines, places, axis=-1)
