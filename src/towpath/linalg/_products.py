"""Powers, and the products whose `linalg` forms differ from NumPy's older ones."""

from __future__ import annotations

import operator
from typing import Any

from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.namespace.creating.creation import eye
from towpath.arrays.namespace.mathematics import products
from towpath.arrays.namespace.shapes import manipulation

from ._checks import check_matrices
from ._solvers import inv


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of three elements."""
    return products.cross(x1, x2, axis=axis)


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """A read-only view of each matrix's diagonal."""
    return manipulation.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Any:
    """The sum of each matrix's diagonal."""
    return products.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any, /) -> Any:
    a, b = as_arrays(x1, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError(f"linalg.outer takes two vectors, not shapes {a.shape} and {b.shape}. tp.outer flattens.")
    return products.outer(a, b)


def matrix_power(x: Any, n: int, /) -> Array:
    """The matrix to an integer power, by repeated squaring. A negative power is that of the inverse."""
    (a,), n = as_arrays(x), operator.index(n)
    check_matrices("matrix_power", a, square=True)
    if n == 0:
        return manipulation.broadcast_to(eye(a.shape[-1], dtype=a.dtype, device=a.device), a.shape).copy()
    if n == 1:
        return a
    power = base = inv(a) if n < 0 else a
    for digit in f"{abs(n):b}"[1:]:
        power = power @ power
        if digit == "1":
            power = power @ base
    return power
