"""What the compiled operators call for an operand that is neither a Towpath array on their device nor a number."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.runtime.core import neighbours
from towpath.runtime.core.views import View

from . import assignment
from .handle import Handle
from .nesting import nested_instances
from .protocols import adoption

NUMBERS = (int, float, complex, np.number, np.bool_)
_OPERANDS = (Handle, int, float, complex, np.generic, np.ndarray, list, tuple, range)


def is_operand(other: Any) -> bool:
    """Anything else gets its turn at the operator, as does a type that declines NumPy's ufuncs."""
    is_array = isinstance(other, _OPERANDS) or hasattr(other, "__dlpack__") or neighbours.is_pyopencl_array(other)
    return is_array and getattr(other, "__array_ufunc__", True) is not None and not isinstance(other, str | bytes)


def accepts(ufunc: np.ufunc, array: Handle, other: Any) -> bool:
    """Whether a binary operator takes the other operand."""
    if ufunc is np.multiply and isinstance(other, list | tuple) and array._is_scalar and array.dtype.kind in "iu":
        return False  # `[0] * x.sum()` repeats the list, as it does with one of NumPy's integer scalars.
    if ufunc is np.multiply and isinstance(other, np.matrix) and array.shape:
        raise TypeError(
            "With an np.matrix, * is a matrix product, and Towpath's arrays multiply element by element.\n"
            "Write @ for the first, or tp.multiply for the second."
        )
    return is_operand(other)


def assign_other(destination: View, value: Any) -> None:
    if source := adoption.source_view(value):
        assignment.assign(destination, source)
    elif isinstance(value, list | tuple) and next(nested_instances(value, Handle), None) is not None:
        from .creation import asarray

        assignment.assign(destination, asarray(value, destination.dtype)._view)
    else:
        assignment.assign_from_host(destination, value)
