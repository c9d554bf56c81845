"""Indexing with masks and arrays of integers, by NumPy's rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core import elementwise, indexing
from towpath.arrays.core.array import Array
from towpath.arrays.core.fusion import folding
from towpath.arrays.core.masked import refuse_masked

from .masks import chosen_values, nonzero
from .selection import Selection, gather, is_mask, normal_keys

__all__ = ["chosen_values", "gather", "nonzero", "scatter"]


def scatter(x: Any, key: Any, value: Any) -> None:
    keys = normal_keys(x, key)
    if not isinstance(value, Array):
        value = elementwise.as_arrays(value if hasattr(value, "__cuda_array_interface__") else _as(value, x), x)[0]
    value = value.to_device(x.device)
    value = value if value.dtype == x.dtype else elementwise.cast(value, x.dtype)
    is_one_mask = len(keys) == 1 and is_mask(keys[0]) and keys[0].shape == x.shape[: keys[0].ndim]
    if is_one_mask and keys[0].ndim == x.ndim and value.ndim > 1:
        raise TypeError(f"A mask of a whole array takes a number or a 1-d array, not values of shape {value.shape}.")
    if is_one_mask and value.size == 1:
        mask = elementwise.as_arrays(keys[0], x)[0]  # The host need not know how many there are.
        mask = mask if mask.ndim == x.ndim else mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        x[...] = elementwise.choice(mask, value if not value.ndim else value.reshape(()), x)
        return
    selection = Selection(x, keys)
    indexing.check_broadcast(value.shape, selection.shape)
    if value.ndim > len(selection.shape):
        value = value.reshape(value.shape[value.ndim - len(selection.shape) :])
    if selection.size:
        wins = None if value.size == 1 else selection.comes_last()
        folding.scatter(selection.flat, selection.shape, selection.offsets(), value._value, wins)
    else:
        selection.check()


def _as(value: Any, x: Array) -> Any:
    refuse_masked(value)
    holder = np.empty(np.shape(value), x.dtype)
    holder[...] = value  # NumPy says what fits
    return holder[()]
