"""Comparing whole arrays, and questions about what an array is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import iscomplexobj, isrealobj  # which read only the dtype

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import full
from towpath.arrays.core.elementwise import apply, as_arrays, as_result
from towpath.arrays.core.records import RecordArray
from towpath.arrays.namespace.summaries import reductions
from towpath.compiler.passes.races.placements import address_only

__all__ = [
    "allclose", "array_equal", "array_equiv", "isclose", "iscomplexobj", "isfortran", "isrealobj", "isscalar",
    "may_share_memory", "shares_memory",
]  # fmt: skip


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    # A Python number stays one, so that it is compared in the other's precision.
    if type(b) in (int, float, complex):
        (a,), b = as_arrays(a), b * 1.0
        finite: Any = bool(np.isfinite(b))
    else:
        a, b = (a, *as_arrays(b)) if type(a) in (int, float, complex) else as_arrays(a, b)
        b = b.astype(np.result_type(b.dtype, 1.0), copy=False)
        finite = apply(np.isfinite, b)
    close: Array = (abs(a - b) <= atol + rtol * abs(b)) & finite | (a == b)
    return close | (a != a) & (b != b) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Whether all elements are close, as a 0-d array, so that nothing waits until it is tested."""
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """Whether the shapes and elements are equal, as a 0-d array, so that nothing waits until it is tested."""
    a, b = as_arrays(a1, a2)
    if a.shape != b.shape:
        return as_result(full((), False, device=a.device))
    return reductions.all((a == b) | (a != a) & (b != b) if equal_nan else a == b)


def array_equiv(a1: Any, a2: Any) -> Any:
    """As `array_equal`, for arrays that may have to be broadcast."""
    a, b = as_arrays(a1, a2)
    fit = all(1 in pair or pair[0] == pair[1] for pair in zip(a.shape[::-1], b.shape[::-1], strict=False))
    return reductions.all(a == b) if fit else array_equal(a, b)


def isfortran(a: Any) -> bool:
    return bool(a.flags.fnc)


def isscalar(element: Any) -> bool:
    """NumPy's `isscalar`, but also true of the 0-d arrays that Towpath gives where NumPy gives a scalar."""
    return element._is_scalar if isinstance(element, Array) else np.isscalar(element)


def shares_memory(a: Any, b: Any, /) -> bool:
    return _overlap(np.shares_memory, a, b)


def may_share_memory(a: Any, b: Any, /) -> bool:
    """Whether the ranges of addresses that the two span overlap."""
    return _overlap(np.may_share_memory, a, b)


def _overlap(test: Callable[[Any, Any], bool], a: Any, b: Any) -> bool:
    for one, other in ((a, b), (b, a)):
        if isinstance(one, RecordArray):
            return any(_overlap(test, field, other) for field in one._fields.values())
    devices = {str(array.device) if isinstance(array, Array) else "cpu" for array in (a, b)}
    return len(devices) == 1 and test(_same_addresses(a), _same_addresses(b))


def _same_addresses(x: Any) -> Any:
    if not isinstance(x, Array):
        return x
    return address_only(x._view.address, x.dtype.itemsize, x.shape, x.strides) if x.size else np.empty(0)
