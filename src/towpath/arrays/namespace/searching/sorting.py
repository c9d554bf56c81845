"""Sorting, and searching what is sorted."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import as_arrays, where
from towpath.arrays.core.indexing import permuted
from towpath.arrays.core.statements import new_array
from towpath.arrays.interop.delegation import delegate, promoted
from towpath.runtime.interop import libraries
from towpath.runtime.interop.libraries import Routine

from .selection import take

__all__ = ["argsort", "searchsorted", "sort"]

_INDEX = np.dtype(np.int64)
_KINDS = {"quicksort": False, "heapsort": False, "mergesort": True, "stable": True}  # whether each is stable


def _keys(x: Array, descending: bool) -> Array:
    """What a library is to sort. CuPy sorts floats by their bits, so on a GPU every NaN is made positive."""
    keys = _reversed_order(x) if descending else x
    return where(keys != keys, math.nan, keys) if x.dtype.kind == "f" and x._engine.target.is_gpu else keys


def _sort(axis: int, stable: bool, library: Any, x: Any) -> None:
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


def _prepare(x: Array, axis: int | None, kind: str | None, stable: bool | None) -> tuple[Array, int, bool]:
    if kind is not None and kind not in _KINDS:
        raise ValueError(f"There is no sort of the kind {kind!r}. Use one of {', '.join(_KINDS)}.")
    if axis is None:
        x, axis = x.reshape(-1), 0
    return x, normalize_axis_index(axis, x.ndim), bool(stable) if kind is None else _KINDS[kind]


def sort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Array:
    """A sorted copy. NaN comes last, whichever the direction."""
    array, axis, stable = _prepare(as_arrays(x)[0], axis, kind, stable)
    order = layouts.of_copy(*array._strided) if array.ndim > 1 else None
    result = new_array(array._engine, array.shape, array.dtype, order)
    result[...] = _keys(array, descending)
    if result.size:  # A library takes row-major memory, so the axes are permuted to match.
        view, axis = (permuted(result._view, order), order.index(axis)) if order else (result._view, axis)
        libraries.run(Routine("sort", functools.partial(_sort, axis, stable)), (), (view,))
    return _reversed_order(result) if descending else result


def argsort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Array:
    """The indexes that sort `x`. NaN comes last, whichever the direction."""
    (array,) = as_arrays(x)
    array, axis, stable = _prepare(array if array.ndim else array.reshape(1), axis, kind, stable)
    routine = Routine("argsort", functools.partial(_argsort, axis, stable))
    return delegate(routine, [_keys(array, descending)], (array.shape, _INDEX))[0]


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
    routine = Routine("searchsorted", lambda library, a, values, _: library.searchsorted(a, values, side))
    return delegate(routine, [ordered, wanted], (wanted.shape, _INDEX))[0]
