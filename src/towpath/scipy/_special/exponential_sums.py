"""Sums of exponentials, which are shifted by the largest exponent so that none overflows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from towpath.arrays import namespace
from towpath.arrays.core.elementwise import apply, as_arrays, where
from towpath.arrays.interop.delegation import inexact

Axes = int | tuple[int, ...] | None


def _real_arrays(caller: str, *given: Any) -> list[Any]:
    arrays = inexact(*as_arrays(*given))
    if arrays[0].dtype.kind == "c":
        raise TypeError(f"{caller} is available only for real numbers.")
    return arrays


def softmax(x: Any, axis: Axes = None) -> Any:
    (x,) = _real_arrays("softmax", x)
    weights: Any = apply(np.exp, x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x: Any, axis: Axes = None) -> Any:
    (x,) = _real_arrays("log_softmax", x)
    largest = x.max(axis, keepdims=True)
    shifted = x - where(apply(np.isfinite, largest), largest, 0)
    return shifted - apply(np.log, apply(np.exp, shifted).sum(axis, keepdims=True))


def logsumexp(a: Any, axis: Axes = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    if b is None:
        (a,), b = _real_arrays("logsumexp", a), 1
    else:
        is_number = type(b) in (int, float)  # which takes the precision of `a`
        arrays = _real_arrays("logsumexp", a, *([] if is_number else [b]))
        a, b = (arrays[0], b) if is_number else namespace.broadcast_arrays(*arrays)
        a = where(b == 0, -math.inf, a)
    a = a if a.ndim else a.reshape(1)
    largest = a.max(axis, keepdims=True, initial=-math.inf)
    # The largest terms are added on their own, so that log1p keeps what the others add.
    is_largest, zero = a == largest, a.dtype.type(0)
    head = where(is_largest, b, zero).sum(axis, keepdims=True)
    rest = where(is_largest, zero, b * apply(np.exp, a - largest)).sum(axis, keepdims=True)
    total = where(largest == -math.inf, zero, head + rest)
    by_parts = apply(np.log1p, rest / head) + apply(np.log, abs(head))
    size = largest + where(abs(rest) < abs(head), by_parts, apply(np.log, abs(total)))
    results = [size, apply(np.sign, total)] if return_sign else [where(total < 0, math.nan, size)]
    results = [result if keepdims else namespace.squeeze(result, axis)[()] for result in results]
    return tuple(results) if return_sign else results[0]
