"""Refuses NumPy's masked arrays where they hide an element, since the value under the mask would be used."""

from __future__ import annotations

import sys
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.runtime.submission.transfers import Host

from .nesting import nested_instances


def refuse_masked(value: Any) -> None:
    """Raises if the value, or anything in its lists, tuples and deques, is an array with a masked element."""
    if type(value) is np.ndarray or "numpy.ma" not in sys.modules:
        return
    for array in nested_instances(value if isinstance(value, deque) else (value,), np.ma.MaskedArray):
        if np.ma.flatten_mask(array.mask).any() if array.dtype.names else np.ma.is_masked(array):
            raise TypeError(
                "This NumPy array has a mask that hides some of its elements, and Towpath arrays have no mask.\n"
                "Say what those elements are with .filled(value), or leave them out with .compressed()."
            )


def host_array(value: Any, dtype: DTypeLike | None = None) -> Host:
    """`np.asarray` for a user's argument, except that it raises where NumPy would silently drop a mask."""
    refuse_masked(value)
    if not isinstance(value, np.ndarray) and hasattr(value, "__array__"):
        value = np.asanyarray(value, dtype)  # A netCDF variable gives a masked array.
        refuse_masked(value)
    return np.asarray(value, dtype)
