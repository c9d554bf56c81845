"""Differences between neighbouring elements."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import apply, as_arrays
from towpath.arrays.namespace.shapes.joining import concat
from towpath.arrays.namespace.shapes.manipulation import along, broadcast_to

__all__ = ["diff"]


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """The differences along an axis, taken `n` times, after `prepend` and `append` have been joined on."""
    if operator.index(n) < 0:
        raise ValueError(f"diff: n is {n}, and cannot be negative.")
    parts = as_arrays(*(each for each in (prepend, x, append) if each is not None))
    result = parts[prepend is not None]
    if not n:
        return result
    axis = normalize_axis_index(axis, result.ndim)
    if len(parts) > 1:
        end = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
        result = concat([each if each.ndim else broadcast_to(each, end) for each in parts], axis)
    difference = np.not_equal if result.dtype.kind == "b" else np.subtract
    for _ in range(n):
        result = apply(difference, result[along(result, axis, slice(1, None))], result[along(result, axis, slice(-1))])
    return result
