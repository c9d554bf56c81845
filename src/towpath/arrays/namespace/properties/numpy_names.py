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
    array2string array_repr array_str base_repr binary_repr
""".split()
__all__ = ["format_float_positional", "format_float_scientific", "min_scalar_type", "ndenumerate"]

globals().update({name: getattr(np, name) for name in _NAMES})
__all__.extend(_NAMES)


def _number(x: Any) -> Any:
    """As NumPy's scalar, since a float32 has fewer digits than the float that it converts to."""
    return np.asarray(x)[()]


def format_float_positional(x: Any, *args: Any, **options: Any) -> str:
    return np.format_float_positional(_number(x), *args, **options)


def format_float_scientific(x: Any, *args: Any, **options: Any) -> str:
    return np.format_float_scientific(_number(x), *args, **options)


def min_scalar_type(a: Any, /) -> np.dtype[Any]:
    """The smallest dtype that holds a number. For an array with dimensions, its own."""
    return a.dtype if isinstance(a, Array) and a.ndim else np.min_scalar_type(np.asarray(a))


def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each index with its element, in row-major order."""
    array = asarray(arr)
    return zip(np.ndindex(array.shape), array.flat, strict=True)
