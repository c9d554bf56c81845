"""Views with strides of the caller's choosing, whose elements may overlap."""

from __future__ import annotations

from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from towpath.arrays.core import indexing
from towpath.arrays.core.array import Array, as_shape
from towpath.arrays.core.creation import Shape, asarray, checked_layout
from towpath.compiler.passes.races.placements import may_repeat_elements

from .manipulation import Axes

__all__ = ["sliding_window_view"]


def sliding_window_view(
    x: Any, window_shape: Shape, axis: Axes | None = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    """A read-only view of every window of that shape. The windows' own axes come last."""
    if writeable:
        raise ValueError("sliding_window_view: windows overlap, so they are read-only. Write to the array itself.")
    array, window = asarray(x), as_shape(window_shape)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    if len(window) != len(axes):
        raise ValueError(f"sliding_window_view: the window {window} needs a length for each of {len(axes)} axes.")
    view, shape = array._view, list(array.shape)
    for at, length in zip(axes, window, strict=True):
        if not 0 <= length <= shape[at]:
            raise ValueError(f"sliding_window_view: a window of {length} does not fit an axis of length {shape[at]}.")
        shape[at] -= length - 1
    strides = (*view.strides, *(view.strides[at] for at in axes))
    return array._viewing(indexing.read_only(view.reshaped((*shape, *window), strides)))


def as_strided(
    x: Any, shape: Shape | None = None, strides: Shape | None = None, subok: bool = False, writeable: bool = True
) -> Array:
    """A view with these strides in bytes, within the memory that `x` spans. It is read-only if elements may overlap."""
    array = asarray(x)
    whole, (extents, _) = array._view, checked_layout(array.shape if shape is None else shape, array.dtype)
    steps = array.strides if strides is None else as_shape(strides)
    if len(steps) != len(extents) or any(step % array.itemsize for step in steps):
        raise ValueError(
            f"as_strided: shape {extents} needs a multiple of {array.itemsize} for each stride, not {steps}."
        )
    reaches = [step * (extent - 1) for step, extent in zip(steps, extents, strict=True)]
    first, last = (whole.offset + sum(side(reach, 0) for reach in reaches) for side in (min, max))
    if all(extents) and not whole.start <= first <= last < whole.stop:
        raise ValueError(f"as_strided: shape {extents} with strides {steps} reaches outside the array.")
    view = whole.reshaped(extents, tuple(step // array.itemsize for step in steps))
    return array._viewing(
        view if writeable and not may_repeat_elements(extents, view.strides) else indexing.read_only(view)
    )
