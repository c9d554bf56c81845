"""Atomic operations. Kernels compile them, and in plain Python they work on NumPy arrays.

Each takes an array and an index, or a tuple of indexes, and returns the element's old value. With fewer indexes than
dimensions, each element of that row is changed by itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.compiler.ir.types import convert


def _update(array: Any, index: Any, change: Callable[..., Any], *operands: Any) -> Any:
    old = array[index]
    if isinstance(old, np.ndarray) and old.ndim:
        columns = [np.broadcast_to(np.array(operand, object), old.shape) for operand in operands]
        olds = [_update(old, at, change, *(column[at] for column in columns)) for at in np.ndindex(old.shape)]
        return np.array(olds).reshape(old.shape)
    with np.errstate(all="ignore"):
        array[index] = change(old, *(convert(operand, array.dtype) for operand in operands))
    return old


def atomic_add(array: Any, index: Any, value: Any, /) -> Any:
    return _update(array, index, np.add, value)


def atomic_min(array: Any, index: Any, value: Any, /) -> Any:
    return _update(array, index, np.minimum, value)


def atomic_max(array: Any, index: Any, value: Any, /) -> Any:
    return _update(array, index, np.maximum, value)


def atomic_and(array: Any, index: Any, value: Any, /) -> Any:
    return _update(array, index, np.bitwise_and, value)


def atomic_or(array: Any, index: Any, value: Any, /) -> Any:
    return _update(array, index, np.bitwise_or, value)


def atomic_xor(array: Any, index: Any, value: Any, /) -> Any:
    return _update(array, index, np.bitwise_xor, value)


def atomic_exchange(array: Any, index: Any, value: Any, /) -> Any:
    return _update(array, index, lambda old, new: new, value)


def atomic_cas(array: Any, index: Any, expected: Any, value: Any, /) -> Any:
    """Compare and swap: stores `value` if the element has the same bits as `expected`."""
    return _update(
        array, index, lambda old, like, new: new if old.tobytes() == like.tobytes() else old, expected, value
    )


# The kinds of 32-bit and 64-bit number that each works on.
KINDS: dict[Callable[..., Any], str] = {
    **dict.fromkeys((atomic_add, atomic_min, atomic_max, atomic_exchange, atomic_cas), "iuf"),
    **dict.fromkeys((atomic_and, atomic_or, atomic_xor), "iu"),
}
