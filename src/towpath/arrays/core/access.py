"""What Towpath's other packages may ask of an array. These are functions, so that users do not see them on `Array`."""

from __future__ import annotations

from towpath.runtime.core.views import View

from .array import Array
from .layouts import Strided


def view_of(array: Array) -> View:
    """The array's memory. If its values are still a pending expression, this submits that."""
    return array._view


def shape_and_strides(array: Array) -> Strided:
    """The strides are in elements. Unlike `view_of`, this submits nothing."""
    return array._strided


def as_nonscalar(array: Array) -> Array:
    """The array itself, or an ordinary 0-d copy if it stands for one of NumPy's scalars."""
    return array._to_view()
