"""NumPy's `searchsorted` and `interp` in the kernel language. The sorted array may have any length."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.compiler.ir.values import Unsupported


def _comes_before(a: Any, b: Any) -> Any:
    """NumPy's order, in which NaN is last."""
    return (a < b) | ((b != b) & (a == a))


def _count_before(a: Any, v: Any, takes_equals: bool) -> int:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        if (not _comes_before(v, a[middle])) if takes_equals else _comes_before(a[middle], v):
            low = middle + 1
        else:
            high = middle
    return low


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right") or np.ndim(a) != 1:
        raise Unsupported("this takes a 1-d array, and side='left' or 'right'.")
    if np.ndim(v) == 0:
        # As an array's element, a Python float is not rounded to float32.
        return np.int64(_count_before(a, np.array([v])[0], side == "right"))
    else:
        return np.array([_count_before(a, item, side == "right") for item in np.array(v).ravel()]).reshape(np.shape(v))


def _interpolated(x: float, xp: Any, fp: Any, left: Any, right: Any) -> Any:
    one, last = np.float64(1), len(xp) - 1
    below = _count_before(xp, one * x, True) - 1
    if x != x and last > 0:
        return one * fp[0] * x
    if below < 0:
        return one * (fp[0] if left is None else left)
    if below == last and x > xp[last]:
        return one * (fp[last] if right is None else right)
    if below == last or xp[below] == x:
        return one * fp[below]
    x0, x1, y0, y1 = one * xp[below], one * xp[below + 1], one * fp[below], one * fp[below + 1]
    slope = (y1 - y0) / (x1 - x0)
    result = slope * (x - x0) + y0
    if result != result:  # One end is infinite.
        result = slope * (x - x1) + y1
    return y0 if result != result and y0 == y1 else result


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if np.ndim(xp) != 1 or np.ndim(fp) != 1:
        raise Unsupported("xp and fp must have one dimension.")
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("interp needs xp and fp of one length, which is not 0.")
    if np.ndim(x) == 0:
        return _interpolated(np.float64(x), xp, fp, left, right)
    else:
        points = np.array(x, np.float64)
        return np.array([_interpolated(point, xp, fp, left, right) for point in points.ravel()]).reshape(points.shape)
