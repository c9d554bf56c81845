"""NumPy's objects that build an array from an index, as in `mgrid[0:1:5j, :3]` and `r_[0, x, 1]`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.creation import asarray
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.namespace.shapes.joining import concat, stack
from towpath.arrays.namespace.shapes.manipulation import atleast_1d, broadcast_arrays

__all__ = ["c_", "mgrid", "ogrid", "r_"]


class _BuiltByIndexing:
    __iter__ = None  # Python would otherwise index it for ever.

    def __init__(self, build: Callable[[Any], Any]) -> None:
        self._build = build

    def __getitem__(self, key: Any) -> Any:
        return self._build(key)


def _open_grid(key: Any) -> Any:
    """`ogrid[key]`. Its vectors are computed on the host, and uploaded."""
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
