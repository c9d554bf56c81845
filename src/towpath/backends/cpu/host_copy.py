"""Copies large matrices within host memory, on the CPU's thread pool and past its caches."""

from __future__ import annotations

import functools
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from towpath.errors import CompileError

from . import c_compiler
from .device import Cpu

_LEAST_BYTES = 8 << 20  # A smaller matrix does better to stay in the cache.
_PARTS = {False: 0, True: 1, None: 2}  # from `lower` to the C file's UPPER, LOWER and WHOLE


def copy(into: np.ndarray[Any, Any], values: np.ndarray[Any, Any], lower: bool | None) -> bool:
    """Copies a matrix or one triangle. Does nothing and returns False if it is small, strided or of another dtype."""
    size = into.itemsize
    suits = into.nbytes >= _LEAST_BYTES and into.dtype == values.dtype and into.strides[0] == values.strides[0] == size
    if not (suits and (run := _load())):
        return False
    ends = into.ctypes.data, values.ctypes.data, into.strides[1], values.strides[1]
    run(struct.pack("=8q", *ends, len(into) * size, into.shape[1], size, _PARTS[lower]))
    return True


@functools.cache
def _load() -> Callable[[bytes], object] | None:
    """Compiles the copy routine. None without a C compiler, which a program that uses only GPUs need not have."""
    try:
        library = c_compiler.load(Path(__file__).with_suffix(".c").read_text(encoding="utf-8"), c_compiler.FAST)
        return functools.partial(library.code.tp_copy, Cpu().load_pool().tp_share)
    except CompileError as error:
        warnings.warn(f"NumPy will copy the tiles of BLAS's operands, more slowly. {error}", RuntimeWarning, 1)
        return None
