"""NumPy's reductions as loops in the kernel language, for views that are too long to write out or whose length varies.

Each is named as NumPy names it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.compiler.ir.values import Unsupported

__all__ = ["argmax", "argmin", "dot", "max", "mean", "min", "norm", "sum"]


def _zero(like: Any) -> Any:
    """The start of a running total. Floats are added in double precision, or the error would grow with the length."""
    return like * np.float64(0) if like.dtype.kind in "fc" else like


def sum(a: Any) -> Any:
    like = np.zeros(1, a.dtype).sum()
    total = _zero(like)
    for at in np.ndindex(a.shape):
        total += a[at]
    return total.astype(like.dtype)


def mean(a: Any) -> Any:
    like = np.zeros(1, a.dtype).mean()
    total = _zero(like)
    for at in np.ndindex(a.shape):
        total += a[at]
    return (total / a.size).astype(like.dtype)


def dot(a: Any, b: Any) -> Any:
    if np.ndim(a) != 1 or np.ndim(b) != 1:
        raise Unsupported("a product of more than 64 elements, or of a varying number, takes two vectors. Use loops.")
    if len(a) != len(b):
        raise ValueError("the vectors of a product have different lengths.")
    like = np.zeros(1, a.dtype) @ np.zeros(1, b.dtype)
    total = _zero(like)
    for x, y in zip(a, b):  # noqa: B905
        total += x.astype(total.dtype) * y
    return total.astype(like.dtype)


def norm(a: Any) -> Any:
    total = np.float64(0)
    for at in np.ndindex(a.shape):
        item = a[at] * np.float64(1)
        total += item.real * item.real + item.imag * item.imag
    return np.sqrt(total).astype(np.linalg.norm(np.zeros(1, a.dtype)).dtype)


def _extreme(a: Any, is_highest: bool) -> tuple[Any, Any]:
    """The first highest or lowest element, and its place. NaN wins."""
    if a.size == 0:
        raise ValueError("an empty array has no minimum or maximum.")
    best, place = a[(0,) * a.ndim], 0
    count = 0
    for at in np.ndindex(a.shape):
        rival = a[at]
        if best == best and (rival != rival or (rival > best if is_highest else rival < best)):
            best, place = rival, count
        count += 1  # noqa: SIM113
    return best, np.int64(place)


def min(a: Any) -> Any:
    return _extreme(a, False)[0]


def max(a: Any) -> Any:
    return _extreme(a, True)[0]


def argmin(a: Any) -> Any:
    return _extreme(a, False)[1]


def argmax(a: Any) -> Any:
    return _extreme(a, True)[1]
