"""NumPy's older functions for picking and assigning elements, which indexing can also do."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import elementwise
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray
from towpath.arrays.core.requirements import refuse
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.arrays.namespace.shapes.joining import stack
from towpath.arrays.namespace.shapes.manipulation import broadcast_arrays
from towpath.arrays.namespace.summaries import reductions

from .positions import flatnonzero
from .selection import brought_into_range, cycled, in_common_dtype, integers, take, where

__all__ = ["choose", "compress", "extract", "place", "put", "putmask"]


def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    """At each position, the element of the choice that `a` names there."""
    if not len(choices):
        raise ValueError("choose needs at least one choice.")
    if isinstance(choices, list | tuple):
        (a,), items = in_common_dtype([a], choices)
        table = stack(broadcast_arrays(*elementwise.as_arrays(a, *items)[1:]))
    else:
        a, table = elementwise.as_arrays(a, choices)
    which = brought_into_range(integers(a, "choose"), len(table), mode)
    if mode == "raise":
        refuse((which < 0) | (which >= len(table)), "choose: an entry names no choice.")
    shape = table.shape[1:]
    elementwise.broadcast_shapes(which.shape, shape)
    within = elementwise.ramp((table.size // len(table),), (1,), table._engine).reshape(shape)
    return into_same_shape(out, take(table, which * within.size + within, mode="clip"), "unsafe")


def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    """The slices along an axis for which the condition holds. The host waits for their number."""
    condition, a = elementwise.as_arrays(condition, a)
    if condition.ndim != 1:
        raise ValueError(f"compress takes a 1-d condition, and this has shape {condition.shape}.")
    a = a if a.ndim else a.reshape(1)
    return take(a, flatnonzero(condition), None if axis is None else normalize_axis_index(axis, a.ndim), out)


def extract(condition: Any, arr: Any) -> Any:
    condition, arr = elementwise.as_arrays(condition, arr)
    return take(arr, flatnonzero(condition))


def _values_for(name: str, target: Array, values: Any) -> Array:
    if not isinstance(target, Array):
        raise TypeError(f"{name} changes a Towpath array, not a {type(target).__name__}. Use tp.asarray first.")
    return asarray(values, target.dtype, device=target.device).reshape(-1)


def _mask_for(name: str, target: Array, mask: Any) -> Array:
    mask = elementwise.as_arrays(target, mask)[1]
    if mask.size != target.size:
        raise ValueError(f"{name}: the mask has {mask.size} elements, and must have the array's {target.size}.")
    return elementwise.cast(mask, np.bool_).reshape(target.shape)


def put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    """`a.flat[ind] = v`. If there are too few values, they are repeated."""
    values = _values_for("put", a, v)
    indexes = integers(elementwise.as_arrays(a, ind)[1], "put").reshape(-1)
    if values.size:
        a.flat[brought_into_range(indexes, a.size, mode)] = values if values.size == 1 else cycled(values, len(indexes))


def putmask(a: Array, /, mask: Any, values: Any) -> None:
    """Where the mask holds, takes the value at the same position. If there are too few, they are repeated."""
    values, mask = _values_for("putmask", a, values), _mask_for("putmask", a, mask)
    if values.size:
        a[...] = where(mask, cycled(values, a.size).reshape(a.shape), a)


def place(arr: Array, mask: Any, vals: Any) -> None:
    """Where the mask holds, takes the next of the values. If there are too few, they are repeated."""
    values, mask = _values_for("place", arr, vals), _mask_for("place", arr, mask)
    if not values.size:
        return refuse(mask, "place: the mask chooses some elements, and there are no values for them.")
    arr[...] = where(mask, take(values, reductions.cumsum(mask) - 1, mode="wrap").reshape(arr.shape), arr)
