"""Reductions and scans of runs of equal keys, and the methods of ufuncs that are made of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays import namespace
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, full, zeros
from towpath.arrays.core.elementwise import as_arrays, as_result, into
from towpath.arrays.core.masked import host_array
from towpath.arrays.core.requirements import refuse
from towpath.arrays.core.statements import reduced_axes

from .folds import Fold, can_be_regrouped, fold_for
from .ranges import reduce_ranges
from .runs import reduce_runs, scan_runs


def reduce_by_key(keys: Any, values: Any, op: Any = "sum", *, axis: int = 0, dtype: Any = None) -> tuple[Array, Array]:
    """The key of each run of equal neighbours, and the combination by `op` of its values. It waits for their number.

    `keys` has one key for each place along that axis of `values`. `op` is "sum", "prod", "min", "max", "any", "all",
    a `Reducer`, or a ufunc such as `bitwise_or`.
    """
    keys, values = as_arrays(keys, values)
    axis, fold = keyed_axis("reduce_by_key", keys, values, axis), fold_for("reduce_by_key", op, values, dtype)
    if not len(keys):
        return keys.copy(), values.astype(fold.dtype)
    if values.ndim == 1:
        run_keys, totals = reduce_runs(keys, fold.operand(values), fold)
        return run_keys, totals.astype(fold.dtype, copy=False)
    starts = namespace.pad(namespace.flatnonzero(keys[1:] != keys[:-1]) + 1, (1, 0))
    return namespace.take(keys, starts), _reduced_from(starts, values, axis, fold)


def scan_by_key(
    keys: Any, values: Any, op: Any = "sum", *, axis: int = 0, dtype: Any = None, exclusive: bool = False
) -> Any:
    """The combination of each run's values up to each one or, if `exclusive`, before it. See `reduce_by_key`."""
    keys, values = as_arrays(keys, values)
    axis, fold = keyed_axis("scan_by_key", keys, values, axis), fold_for("scan_by_key", op, values, dtype)
    if not values.size:
        return values.astype(fold.dtype)
    lines = namespace.moveaxis(fold.operand(values), axis, -1)
    totals = scan_runs(keys, lines.reshape(-1, len(keys)), fold, exclusive).astype(fold.dtype, copy=False)
    return namespace.moveaxis(totals.reshape(lines.shape), -1, axis)


def _title(ufunc: np.ufunc, method: str) -> str:
    """The method's name for messages. It raises if the ufunc's terms would have to be taken one by one."""
    title = f"{ufunc.__name__}.{method}"
    if not can_be_regrouped(ufunc):
        raise TypeError(f"{title} is not available for Towpath arrays. Write a kernel, or use tp.to_numpy(x).")
    return title


def reduce(
    ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """For the ufuncs that have no reduction of their own, such as `bitwise_or`."""
    title, (values,) = _title(ufunc, "reduce"), as_arrays(array)
    fold, axes = fold_for(title, ufunc, values, dtype), reduced_axes(values, axis)
    kept = [at for at in range(values.ndim) if at not in axes]
    shape = [1 if at in axes else values.shape[at] for at in (range(values.ndim) if keepdims else kept)]
    if length := math.prod(values.shape[at] for at in axes):
        rows = namespace.permute_dims(values, (*kept, *axes)).reshape(math.prod(shape), length)
        totals = _reduced_from(zeros(1, np.int64, device=values.device), rows, 1, fold).reshape(shape)
    elif ufunc.identity is None:
        raise ValueError(f"{title} of no elements has no value: the array has shape {values.shape}.")
    else:
        totals = full(shape, fold.identity, fold.dtype, device=values.device)
    return into(out, as_result(totals), "unsafe")


def accumulate(ufunc: np.ufunc, /, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    _title(ufunc, "accumulate")
    (values,) = as_arrays(array)
    one_run = zeros(values.shape[normalize_axis_index(axis, values.ndim)], np.bool_, device=values.device)
    return into(out, scan_by_key(one_run, values, ufunc, axis=axis, dtype=dtype), "unsafe")


def reduceat(ufunc: np.ufunc, /, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    title = _title(ufunc, "reduceat")
    given = indices if isinstance(indices, Array) else host_array(indices)
    if given.ndim != 1:
        raise ValueError(f"{title}: indices has shape {given.shape}, but must have one dimension.")
    if given.size and given.dtype.kind not in "biu":
        raise TypeError(f"{title}: indices must be integers, not {given.dtype}.")
    values, starts = as_arrays(array, given)
    axis, fold = normalize_axis_index(axis, values.ndim), fold_for(title, ufunc, values, dtype)
    length, shape = values.shape[axis], (*values.shape[:axis], len(starts), *values.shape[axis + 1 :])
    if out is not None and getattr(out, "shape", None) != shape:
        raise ValueError(f"{title}: out must be an array of the result's shape, {shape}.")
    if out is not None and dtype is None and ufunc in (np.add, np.multiply):
        fold = fold_for(title, ufunc, values, np.result_type(fold.dtype, out.dtype))
    is_outside = (given < 0) | (given >= length) if length else bool(given.size)
    refuse(is_outside, f"{title}: an index is negative, or beyond the end of the axis.", IndexError)
    return into(out, _reduced_from(starts.astype(np.int64, copy=False), values, axis, fold), "unsafe")


def _reduced_from(starts: Array, values: Array, axis: int, fold: Fold) -> Array:
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if not (values.size and starts.size):
        return empty((*before, len(starts), *after), fold.dtype, device=values.device)
    stacked = fold.operand(values).reshape(math.prod(before), -1, math.prod(after))
    return reduce_ranges(stacked, starts, fold).reshape(*before, len(starts), *after).astype(fold.dtype, copy=False)


def keyed_axis(caller: str, keys: Array, values: Array, axis: int) -> int:
    axis = normalize_axis_index(axis, values.ndim)
    if keys.shape != (values.shape[axis],):
        raise ValueError(
            f"{caller}: keys has shape {keys.shape}, and values has {values.shape}.\n"
            f"Give one key for each of the {values.shape[axis]} places along axis {axis}."
        )
    return axis
