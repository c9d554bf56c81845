"""NumPy's shorthands for choosing and assigning elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray
from towpath.arrays.core.elementwise import as_arrays, cast, laid_out, ramp

from . import selection

__all__ = ["copyto", "fill_diagonal", "select"]

_WEAK = (int, float, complex)


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select needs a choice for each condition, and got {len(choicelist)} for {len(condlist)}.")
    given = [*choicelist, default]
    arrays = iter(as_arrays(*condlist, *(each for each in given if type(each) not in _WEAK)))
    conditions = [next(arrays) for _ in range(len(condlist))]
    if any(each.dtype != bool for each in conditions):
        raise TypeError("select: each condition must be an array of bools, such as x > 0.")
    choices: list[Any] = [each if type(each) in _WEAK else next(arrays) for each in given]
    dtype = np.result_type(*(getattr(each, "dtype", each) for each in choices))
    *choices, chosen = (dtype.type(each) if type(each) in _WEAK else cast(each, dtype) for each in choices)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        chosen = selection.where(condition, choice, chosen)
    return laid_out(chosen, None)


def copyto(
    dst: Array,
    src: Any,
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "same_kind",
    where: Any = True,
) -> None:
    if not isinstance(dst, Array):
        raise TypeError(f"copyto fills a Towpath array, not a {type(dst).__name__}. Use tp.to_numpy(src, out=dst).")
    if type(src) in _WEAK:
        src = np.result_type(dst.dtype, src).type(src)
    src = asarray(src, device=dst.device)
    if not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"copyto cannot cast {src.dtype} to {dst.dtype} with casting={casting!r}. Use astype first.")
    dst[...] = src if where is True else selection.where(where, cast(src, dst.dtype), dst)


def fill_diagonal(a: Array, val: Any) -> None:
    """Values that are too few are repeated."""
    if not isinstance(a, Array):
        raise TypeError(f"fill_diagonal changes a Towpath array, not a {type(a).__name__}. Use tp.asarray first.")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal takes a matrix, or an array with all sides equal, not shape {a.shape}.")
    diagonal = a._viewing(a._view.reshaped((min(a.shape),), (sum(a._view.strides),)))
    if not np.isscalar(val):
        val = asarray(val, device=a.device).reshape(-1)
        if not val.size:
            return
        if 1 < len(val) != len(diagonal):
            val = selection.take(val, ramp(diagonal.shape, (1,), a._engine) % len(val))
    diagonal[...] = val
