"""NumPy's objects that build an array from an index, as in `mgrid[0:1:5j, :3]` and `r_[0, x, 1]`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.creation import asarray
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.namespace.creating.creation import meshgrid
from towpath.arrays.namespace.creating.ranges import arange
from towpath.arrays.namespace.shapes.joining import concat, stack
from towpath.arrays.namespace.shapes.manipulation import atleast_1d, broadcast_arrays

__all__ = ["c_", "mgrid", "ogrid", "r_"]


class _BuiltByIndexing:
    __iter__ = None  # Python would otherwise index it for ever.

    def __init__(self, build: Callable[[Any], Any]) -> None:
        self._build = build

    def __getitem__(self, key: Any) -> Any:
        return self._build(key)


def _counts_up(part: Any) -> bool:
    if type(part) is not slice or part.step is not None or type(part.stop) is not int:
        return False
    return (part.start is None or type(part.start) is int) and -(2**53) < (part.start or 0) <= part.stop < 2**53


def _open_grid(key: Any) -> Any:
    """`ogrid[key]`. Vectors of anything but Python's integers are computed on the host, and uploaded."""
    if type(key) is tuple and all(map(_counts_up, key)):
        return meshgrid(*[arange(part.start or 0, part.stop) for part in key], copy=False, sparse=True, indexing="ij")
    axes = np.ogrid[key]
    return tuple(map(asarray, axes)) if isinstance(key, tuple) else asarray(axes)


def _dense_grid(key: Any) -> Any:
    return stack(broadcast_arrays(*_open_grid(key))) if isinstance(key, tuple) else _open_grid(key)


def _pieces(key: Any) -> list[Any]:
    """The parts of `r_[key]` as arrays of one dtype, which Python's numbers do not widen."""
    given = [np.ogrid[item] if isinstance(item, slice) else item for item in (key if type(key) is tuple else (key,))]
    if any(isinstance(item, str) for item in given):
        raise TypeError("Towpath's r_ and c_ take no directives. Use concatenate, which has an axis.")
    arrays = as_arrays(*given)
    python_numbers = (int, float, complex)
    dtype = np.result_type(
        *(raw if type(raw) in python_numbers else array.dtype for raw, array in zip(given, arrays, strict=True))
    )
    return [atleast_1d(array.astype(dtype, copy=False)) for array in arrays]


ogrid, mgrid = _BuiltByIndexing(_open_grid), _BuiltByIndexing(_dense_grid)
r_ = _BuiltByIndexing(lambda key: concat(_pieces(key)))
c_ = _BuiltByIndexing(
    lambda key: concat([piece[:, None] if piece.ndim == 1 else piece for piece in _pieces(key)], axis=-1)
)
