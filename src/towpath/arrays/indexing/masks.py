"""The elements where a mask is true. The host waits for their number."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core import assignment, elementwise
from towpath.arrays.core.array import Array
from towpath.arrays.core.fusion import folding
from towpath.runtime.core.views import Value, View, row_major


def nonzero(x: Array) -> tuple[Array, ...]:
    if not x.ndim:
        raise ValueError("nonzero takes an array of at least one dimension. Reshape this one first.")
    flat = compressed(x, elementwise.ramp(x.shape, row_major(x.shape), x._engine))
    if x.ndim == 1:
        return (flat,)
    return tuple(
        flat // (stride or 1) % (extent or 1) for extent, stride in zip(x.shape, row_major(x.shape), strict=True)
    )


def compressed(mask: Array, values: Any) -> Array:
    """The values where the mask, of their shape, is true. The host waits for their number."""
    mask = mask if mask.dtype == bool else mask != 0
    return Array(chosen_values(mask._value, values._value))


def chosen_values(mask: Value, values: Value) -> View:
    """As `compressed`, for a mask of booleans."""
    if 0 < mask.size <= mask.engine.small:
        return folding.choose_in_numpy(mask, values)
    counts = Array(assignment.new_view(mask.engine, mask.shape, np.dtype(np.int32 if mask.size < 2**31 else np.int64)))
    if mask.size:
        folding.scan(mask, "sum", None, counts._view)
    result = assignment.new_view(mask.engine, (int(counts[(-1,) * mask.ndim]) if mask.size else 0,), values.dtype)
    if result.size:
        places = elementwise.build(np.subtract, (counts, np.int64(1)))
        folding.scatter(result, mask.shape, places._value, values, mask)
    return result
