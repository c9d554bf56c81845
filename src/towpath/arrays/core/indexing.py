"""NumPy's basic indexing, broadcasting and reshaping, as new views of the same buffer."""

from __future__ import annotations

import operator
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_BOOL, TP_F16
from cython.cimports.towpath.support.capi import PyLong_AsLongLongAndOverflow, PySlice_AdjustIndices, PySlice_Unpack

from towpath.runtime.core.views import row_major

from .masked import refuse_masked

if not cython.compiled:
    from towpath.runtime.core.views import Value, View

    from .handle import Handle

_INTEGER = cython.declare(type, np.integer)
_PARTS: dict[Any, Any] = {np.dtype(np.complex64): np.dtype(np.float32), np.dtype(np.complex128): np.dtype(np.float64)}
_SEQUENCES = (bool, np.bool_, list, tuple, range)


def is_advanced(key: Any) -> bool:
    """Whether one index is a mask or an array. A 0-d array of integers counts as its value."""
    if type(key) is int or type(key) is slice or key is None or key is Ellipsis or isinstance(key, _INTEGER):
        return False
    if isinstance(key, Handle):
        value: Value = cython.cast(Handle, key).operand()
        return value.ndim > 0 or not TP_BOOL < value.code < TP_F16
    if getattr(key, "ndim", 0) == 0 and getattr(getattr(key, "dtype", None), "kind", "") in ("i", "u"):
        return False
    return isinstance(key, _SEQUENCES) or hasattr(key, "__dlpack__")


def select(view: View, keys: tuple[Any, ...]) -> View:
    """The view that basic indexes select."""
    given: i64 = 0
    ellipses: i64 = 0
    ndim: i64 = view.ndim
    for key in keys:
        ellipses += key is Ellipsis
        given += key is not Ellipsis and key is not None
        ndim += 1 if key is None else 0 if key is Ellipsis or type(key) is slice else -1
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis (...)")
    if given > view.ndim:
        raise IndexError(f"too many indexes: the array has {view.ndim} dimensions, and {given} were given")
    chosen: View = view.blank(ndim)
    axis: i64 = 0
    place: i64 = 0
    skip: i64 = 0
    start: i64 = 0
    stop: i64 = 0
    step: i64 = 0
    for key in keys:
        if type(key) is slice:
            PySlice_Unpack(key, cython.address(start), cython.address(stop), cython.address(step))
            length: i64 = PySlice_AdjustIndices(view.extents[axis], cython.address(start), cython.address(stop), step)
            chosen.extents[place], chosen.steps[place] = length, view.steps[axis] * (step if length > 1 else 1)
            skip += start * view.steps[axis]
            axis, place = axis + 1, place + 1
        elif key is None:
            chosen.extents[place], chosen.steps[place] = 1, 0
            place += 1
        elif key is Ellipsis:
            for _ in range(view.ndim - given):
                chosen.extents[place], chosen.steps[place] = view.extents[axis], view.steps[axis]
                axis, place = axis + 1, place + 1
        else:
            skip += _position(key, axis, view.extents[axis]) * view.steps[axis]
            axis += 1
    while place < ndim:
        chosen.extents[place], chosen.steps[place] = view.extents[axis], view.steps[axis]
        axis, place = axis + 1, place + 1
    return chosen.finished(skip)


@cython.cfunc
def _position(key: Any, axis: i64, extent: i64) -> i64:
    if type(key) is not int:
        if not isinstance(key, Handle) and not isinstance(key, _INTEGER):
            refuse_masked(key)
        try:
            key = operator.index(key)
        except TypeError:
            raise IndexError(
                f"a {type(key).__name__} cannot index an array. Use integers, slices, None, ..., or arrays of indexes."
            ) from None
    overflow = cython.declare(cython.int, 0)
    index: i64 = PyLong_AsLongLongAndOverflow(key, cython.address(overflow))
    if overflow or not -extent <= index < extent:
        raise IndexError(f"index {key} is out of bounds for axis {axis} with size {extent}")
    return index + extent if index < 0 else index


def check_fits(source: Value, destination: Value) -> None:
    """`check_broadcast`, for the shapes of two values."""
    if source.ndim and not source.has_shape_of(destination):
        check_broadcast(source.shape, destination.shape)


def check_broadcast(source: Any, shape: Any) -> None:
    """Assignment's rule, which also lets the source have extra leading ones."""
    back: i64
    for back in range(1, len(source) + 1):
        if source[-back] != 1 and (back > len(shape) or source[-back] != shape[-back]):
            raise ValueError(f"values of shape {source} cannot be assigned to an array of shape {shape}")


def broadcast(view: View, shape: Any) -> View:
    if view.shape == shape:
        return view
    strides = [0] * len(shape) + [
        0 if extent == 1 else stride for extent, stride in zip(view.shape, view.strides, strict=True)
    ]
    return view.reshaped(shape, tuple(strides[len(strides) - len(shape) :]))


def read_only(view: View) -> View:
    result: View = view.reshaped(view.shape, view.strides)
    result.writable = False
    return result


def permuted(view: View, axes: Any) -> View:
    """With these of its axes, which have been checked, or with all in reverse if they are None."""
    result: View = view.blank(view.ndim if axes is None else len(axes))
    place: i64
    for place in range(result.ndim):
        axis: i64 = view.ndim - 1 - place if axes is None else axes[place] % view.ndim
        result.extents[place], result.steps[place] = view.extents[axis], view.steps[axis]
    return result.finished(0)


def reshape(view: View, wanted: Any) -> tuple[tuple[int, ...], View | None]:
    """The shape with any -1 worked out, and the view, unless that takes a copy."""
    known: Any = 1
    unknown: i64 = 0
    is_valid: bool = True
    for extent in wanted:
        unknown += extent == -1
        known *= 1 if extent == -1 else extent
        is_valid &= extent >= -1
    shape = wanted
    if unknown == 1 and known:
        shape = tuple([view.size // known if extent == -1 else extent for extent in wanted])
        known *= view.size // known
    if not is_valid or known != view.size or (unknown and shape is wanted):
        raise ValueError(f"an array of size {view.size} cannot be reshaped to {wanted}")
    if view.is_contiguous():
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
    dtype, strides = _PARTS[view.dtype], [2 * stride for stride in view.strides]
    offset = view.offset + which * dtype.itemsize if view.size else 0
    return View(view.engine, view.buffer, dtype, view.shape, strides, offset, view.writable)
