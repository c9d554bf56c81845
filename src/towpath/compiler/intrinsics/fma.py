"""The fused multiply-add. Kernels compile it, and in plain Python it is the C library's."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np


def fma(a: Any, b: Any, c: Any, /) -> Any:
    """`a * b + c` of real numbers, rounded once, with the type that the expression has."""
    with np.errstate(all="ignore"):
        plain = a * b + c
    if isinstance(plain, int | np.integer | np.bool_):
        return plain
    if not isinstance(plain, float | np.float32 | np.float16):
        raise TypeError(f"fma takes real numbers, and these give a {type(plain).__name__}. Write a * b + c.")
    with np.errstate(all="ignore"):
        return type(plain)(_from_libm(not isinstance(plain, np.float32))(*map(type(plain), (a, b, c))))


@functools.cache
def _from_libm(double: bool) -> Any:
    number = ctypes.c_double if double else ctypes.c_float
    return ctypes.CFUNCTYPE(number, number, number, number)(("fma" if double else "fmaf", ctypes.CDLL(None)))
