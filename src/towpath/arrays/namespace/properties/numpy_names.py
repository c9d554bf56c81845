"""NumPy's own constants, types and helpers, for those that hold no array data or only print it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray

_NAMES = """
    byte short intc int_ long longlong ubyte ushort uintc uint uintp ulong ulonglong half single double csingle cdouble
    True_ False_ euler_gamma little_endian typecodes s_ index_exp ndindex iterable geterr
    common_type mintypecode promote_types typename
    array2string array_repr array_str base_repr binary_repr format_float_positional format_float_scientific
""".split()
__all__ = ["min_scalar_type", "ndenumerate"]

globals().update({name: getattr(np, name) for name in _NAMES})
__all__.extend(_NAMES)


def min_scalar_type(a: Any, /) -> np.dtype[Any]:
    """The smallest dtype that holds a number. For an array with dimensions, its own."""
    return a.dtype if isinstance(a, Array) and a.ndim else np.min_scalar_type(np.asarray(a))


def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each index with its element, in row-major order."""
    array = asarray(arr)
    return zip(np.ndindex(array.shape), array.flat, strict=True)
