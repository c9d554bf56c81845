"""NumPy's basic indexing, broadcasting and reshaping, as new views of the same buffer."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from towpath.runtime.core.views import View, row_major

from .masked import refuse_masked

Ints = tuple[int, ...]

_BASIC = (int, slice, type(None), type(Ellipsis))


def is_advanced(key: Any) -> bool:
    """Whether one index is a mask or an array. A 0-d array of integers counts as its value."""
    if type(key) in _BASIC:
        return False
    is_integer = getattr(key, "ndim", 0) == 0 and getattr(getattr(key, "dtype", None), "kind", "") in ("i", "u")
    return not is_integer and (isinstance(key, bool | np.bool_ | list | tuple | range) or hasattr(key, "__dlpack__"))


def select(view: View, keys: tuple[Any, ...]) -> View:
    (shape, strides), skip = layout_of(view.shape, view.strides, keys)
    return view.reshaped(shape, strides, skip)


def layout_of(extents: Ints, steps: Ints, keys: tuple[Any, ...]) -> tuple[tuple[Ints, Ints], int]:
    """The shape and strides that basic indexes select, and how many elements further on they start."""
    ellipses = given = 0
    for key in keys:
        if key is Ellipsis:
            ellipses += 1
        elif key is not None:
            given += 1
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis (...)")
    if given > len(extents):
        raise IndexError(f"too many indexes: the array has {len(extents)} dimensions, and {given} were given")
    shape: list[int] = []
    strides: list[int] = []
    axis = skip = 0
    for each in keys if ellipses else (*keys, Ellipsis):
        if each is None:
            shape.append(1)
            strides.append(0)
        elif each is Ellipsis:
            end = axis + len(extents) - given
            shape += extents[axis:end]
            strides += steps[axis:end]
            axis = end
        else:
            extent, stride = extents[axis], steps[axis]
            if isinstance(each, slice):
                chosen = range(extent)[each]
                shape.append(len(chosen))
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
                skip += chosen.start * stride
            else:
                skip += _position(each, axis, extent) * stride
            axis += 1
    return (tuple(shape), tuple(strides)), skip


def _position(key: Any, axis: int, extent: int) -> int:
    if type(key) is not int:
        refuse_masked(key)
    try:
        index = operator.index(key)
    except TypeError:
        raise IndexError(
            f"a {type(key).__name__} cannot index an array. Use integers, slices, None, ..., or arrays of indexes."
        ) from None
    if not -extent <= index < extent:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return index % extent


def check_broadcast(source: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Assignment's rule, which also lets the source have extra leading ones."""
    padded = (1,) * (len(source) - len(shape)) + shape
    if any(have not in (1, want) for have, want in zip(reversed(source), reversed(padded), strict=False)):
        raise ValueError(f"values of shape {source} cannot be assigned to an array of shape {shape}")


def broadcast(view: View, shape: tuple[int, ...]) -> View:
    if view.shape == shape:
        return view
    strides = [0] * len(shape) + [
        0 if extent == 1 else each for extent, each in zip(view.shape, view.strides, strict=True)
    ]
    return view.reshaped(shape, tuple(strides[len(strides) - len(shape) :]))


def reshape(view: View, wanted: tuple[int, ...]) -> tuple[tuple[int, ...], View | None]:
    """The shape with any -1 worked out, and the view, unless that takes a copy."""
    known = math.prod([extent for extent in wanted if extent != -1])
    shape = tuple([view.size // known if extent == -1 and known else extent for extent in wanted])
    if wanted.count(-1) > 1 or min(shape, default=0) < 0 or math.prod(shape) != view.size:
        raise ValueError(f"an array of size {view.size} cannot be reshaped to {wanted}")
    if view.contiguous:
        return shape, view.reshaped(shape, row_major(shape))
    # Axes that follow on from each other in memory form a run, and each run can be split anew.
    runs: list[tuple[int, int]] = []
    for extent, stride in zip(reversed(view.shape), reversed(view.strides), strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * extent, runs[-1][1]
        elif extent > 1:
            runs.append((extent, stride))
    strides, left, stride = [], 1, 1
    for extent in reversed(shape):
        if left == 1 and runs:
            left, stride = runs.pop(0)
        if left % extent:
            return shape, None
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return shape, view.reshaped(shape, tuple(reversed(strides)))


def part(view: View, which: int) -> View:
    """The real parts of complex numbers, or with 1 their imaginary parts."""
    dtype, strides = np.finfo(view.dtype).dtype, tuple(2 * each for each in view.strides)
    offset = view.offset + which * dtype.itemsize if view.size else 0
    return View(view.engine, view.buffer, dtype, view.shape, strides, offset, view.writable)
