"""Sorting, and searching what is sorted."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import as_arrays, where
from towpath.arrays.core.indexing import permuted
from towpath.arrays.core.masked import host_array
from towpath.arrays.core.statements import new_array
from towpath.arrays.core.upper_layers import keyed
from towpath.arrays.interop.delegation import delegate, promoted
from towpath.runtime.interop import libraries
from towpath.runtime.interop.libraries import Routine

from .selection import take, take_along_axis

__all__ = ["argpartition", "argsort", "lexsort", "partition", "searchsorted", "sort", "sort_complex"]

_INDEX = np.dtype(np.int64)
_KINDS = {"quicksort": False, "heapsort": False, "mergesort": True, "stable": True}  # whether each is stable


def _keys(x: Array, descending: bool) -> Array:
    """What is to be sorted. CuPy sorts floats by their bits, so for it every NaN is made positive."""
    keys = _reversed_order(x) if descending else x
    return where(keys != keys, math.nan, keys) if x.dtype.kind == "f" and libraries.uses_cupy(x._engine) else keys


def _sort(stable: bool, axis: int, library: Any, x: Any) -> None:
    # NumPy's unstable sort is much the quicker, and only the signs of zeros could tell the two apart.
    if library is np and stable and (x.dtype.kind == "c" or (x.dtype.kind == "f" and np.signbit(x[x == 0]).any())):
        x.sort(axis, kind="stable")
    else:
        x.sort(axis)


def _argsort(axis: int, stable: bool, library: Any, x: Any, out: Any) -> Any:
    return x.argsort(axis, kind="stable") if stable and library is np else x.argsort(axis)


def _reversed_order(x: Array) -> Any:
    """Keys that sort in the opposite order, with NaN still last. Applied twice, it gives the values back."""
    return -x if x.dtype.kind in "fc" else ~x


def _prepare(
    x: Array, axis: int | None, kind: str | None, stable: bool | None, order: None = None
) -> tuple[Array, int, bool]:
    if order is not None:
        raise ValueError("order= names fields, and this array has none. Leave it out.")
    if kind is not None and kind not in _KINDS:
        raise ValueError(f"There is no sort of the kind {kind!r}. Use one of {', '.join(_KINDS)}.")
    if axis is None:
        x, axis = x.reshape(-1), 0
    return x, normalize_axis_index(axis, x.ndim), bool(stable) if kind is None else _KINDS[kind]


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Array:
    """A sorted copy. NaN comes last, whichever the direction."""
    array, axis, stable = _prepare(as_arrays(x)[0], axis, kind, stable, order)
    result = _rearranged(array, descending, axis, "sort", functools.partial(_sort, stable))
    return _reversed_order(result) if descending else result


def _rearranged(array: Array, descending: bool, axis: int, name: str, in_place: Callable[..., None]) -> Array:
    """A copy of the keys, after `in_place(axis, library, copy)`, or else sorted by our own kernels."""
    order = layouts.of_copy(*array._strided) if array.ndim > 1 else None
    result: Array = new_array(array._engine, array.shape, array.dtype, order)
    if libraries.lacks_library(array._engine):
        keyed.merge_sort(result, _keys(array, descending), axis, gives_order=False)
        return result
    result[...] = _keys(array, descending)
    if result.size:  # A library takes row-major memory, so the axes are permuted to match.
        view, axis = (permuted(result._view, order), order.index(axis)) if order else (result._view, axis)
        libraries.run(Routine(name, functools.partial(in_place, axis)), (), (view,))
    return result


def _order(routine: Routine, keys: Array, axis: int) -> Array:
    """The indexes that the library's routine gives, or else those that our own kernels sort."""
    if not libraries.lacks_library(keys._engine):
        return delegate(routine, [keys], (keys.shape, _INDEX))[0]
    order: Array = new_array(keys._engine, keys.shape, _INDEX, None)
    keyed.merge_sort(order, keys, axis, gives_order=True)
    return order


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Array:
    """The indexes that sort `x`. NaN comes last, whichever the direction."""
    (array,) = as_arrays(x)
    array, axis, stable = _prepare(array if array.ndim else array.reshape(1), axis, kind, stable, order)
    routine = Routine("argsort", functools.partial(_argsort, axis, stable))
    return _order(routine, _keys(array, descending), axis)


def sort_complex(a: Any) -> Array:
    (x,) = as_arrays(a)
    return sort(x).astype(x.dtype if x.dtype.kind == "c" else "F" if x.dtype.char in "bhBH" else "D", copy=False)


def lexsort(keys: Any, axis: int = -1) -> Array:
    """The indexes that sort by the last key, then by the one before it, and so on."""
    if not len(keys):
        raise TypeError("lexsort needs at least one key.")
    first, *others = as_arrays(*keys)
    if shapes := {key.shape for key in others} - {first.shape}:
        raise ValueError(f"lexsort: the keys must have one shape, and these have {first.shape} and {shapes.pop()}.")
    if not first.ndim:
        return argsort(first)[0]
    order = argsort(first, axis)
    for key in others:  # Each sort is stable, so it keeps the order of the keys that matter less.
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def _ranks(kth: Any, x: Array, axis: int, kind: str) -> Any:
    """The places that a partition settles, checked on the host."""
    if kind != "introselect":
        raise ValueError(f'There is no partition of the kind {kind!r}. Use "introselect".')
    ranks, length = np.array(host_array(kth)), x.shape[axis]
    if ranks.dtype.kind not in "iu":
        raise TypeError(f"A partition's kth holds integers, not {ranks.dtype}.")
    if ranks.ndim > 1 or (x.size and ((ranks < -length) | (ranks >= length)).any()):
        raise ValueError(f"kth is {kth}, and must be one or more places in an axis of length {length}.")
    return ranks.astype(np.int64)


def partition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    """A copy with each `kth` element in its sorted place, and none greater before it. A GPU sorts the whole axis."""
    array, axis, _ = _prepare(as_arrays(a)[0], axis, None, None)
    ranks = _ranks(kth, array, axis, kind)
    return _rearranged(
        array, False, axis, "partition", lambda at, library, x: x.partition(ranks, at) if library is np else x.sort(at)
    )


def argpartition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    """The indexes that partition `a`."""
    (array,) = as_arrays(a)
    array, at, _ = _prepare(array if array.ndim else array.reshape(1), axis, None, None)
    ranks = _ranks(kth, array, at, kind)
    routine = Routine(
        "argpartition", lambda library, x, _: x.argpartition(ranks, at) if library is np else x.argsort(at)
    )
    return _order(routine, _keys(array, False), at)


def comparable_arrays(x1: Any, x2: Any) -> list[Array]:
    """Both as arrays. A Python int that fits the other's integer dtype takes it, and so stays exact."""

    def narrowed(value: Any, other: Any) -> Any:
        dtype = getattr(other, "dtype", None)
        if type(value) is int and isinstance(dtype, np.dtype) and dtype.kind in "iu":
            return dtype.type(value) if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else value
        return value

    return list(as_arrays(narrowed(x1, x2), narrowed(x2, x1)))


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Array:
    """Where each of `x2` would go in the sorted `x1`."""
    if side not in ("left", "right"):
        raise ValueError(f'searchsorted: side is "left" or "right", not {side!r}.')
    ordered, wanted = promoted(*comparable_arrays(x1, x2))
    if ordered.ndim != 1:
        raise ValueError(f"searchsorted searches an array of one dimension, and this has shape {ordered.shape}.")
    if sorter is not None:
        _, order = as_arrays(ordered, sorter)
        if order.dtype.kind not in "iu":
            raise TypeError(f"searchsorted: sorter holds indexes, so it cannot be {order.dtype}.")
        if order.shape != ordered.shape:
            raise ValueError(f"searchsorted: sorter has shape {order.shape}, and must have {ordered.shape}.")
        ordered = take(ordered, order, axis=0)
    if libraries.lacks_library(ordered._engine):
        found: Array = new_array(ordered._engine, wanted.shape, _INDEX, None)
        keyed.bisect(found, ordered, wanted, after_equals=side == "right")
        return found if found.ndim else found[()]
    routine = Routine("searchsorted", lambda library, a, values, _: library.searchsorted(a, values, side))
    return delegate(routine, [ordered, wanted], (wanted.shape, _INDEX))[0]
