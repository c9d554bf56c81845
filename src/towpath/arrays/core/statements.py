"""The bodies of the commonest array functions that are not element-wise. The namespace has their public forms."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_C64
from cython.cimports.towpath.support.capacities import MOST_AXES
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from towpath.compiler.ir.types import C_NAMES, DType, Scalar, sum_dtype
from towpath.runtime.core import scopes

from . import elementwise, indexing, layouts

if not cython.compiled:
    from towpath.runtime.core.views import EngineState, Value, View
    from towpath.runtime.submission.submit import lane_for

    from .array import Array
    from .elementwise import in_one_place
    from .fusion.folding import reduce
    from .fusion.graph import order_of, strided
    from .fusion.schedule import store_on
    from .handle import Handle, as_shape, checked_dtype, wrap
    from .operators import assign_value

UNSPECIFIED = object()
IDENTITIES = {"sum": 0, "prod": 1, "any": False, "all": True}
_FLOAT64 = np.dtype(np.float64)
_SUM_DTYPES = [sum_dtype(Scalar(dtype)) for dtype in C_NAMES]
_FIRST_AXES = [tuple(range(count)) for count in range(MOST_AXES + 1)]
_current_scope = cython.declare(object, scopes.current_scope)


def checked_layout(shape: Any, dtype: Any) -> tuple[tuple[int, ...], Any]:
    extents, element = as_shape(shape), _FLOAT64 if dtype is None else checked_dtype(dtype)
    size: Any = element.itemsize
    for extent in extents:
        if extent < 0 or len(extents) > MOST_AXES:
            raise ValueError(f"{extents} is not a shape: it has at most {MOST_AXES} sizes, none negative.")
        size *= extent or 1
    if size >> 56:
        raise MemoryError(f"An array of shape {extents} is larger than any device's memory.")
    return extents, element


def new_array(engine: EngineState, shape: Any, dtype: Any, order: Any = None) -> Array:
    """With unspecified values, for use on the current queue. The shape and the dtype have been checked."""
    return wrap(_new_view(engine, shape, dtype, order))


@cython.cfunc
def _new_view(engine: EngineState, shape: Any, dtype: Any, order: Any) -> View:
    view: View = engine.view_of_shape(shape, dtype, lane_for(engine, _current_scope()), False)
    return view if order is None else view.reshaped(shape, layouts.dense_strides(shape, order))


def new_like(x: Handle) -> Array:
    """With unspecified values, and the layout of a copy."""
    return wrap(_view_like(x.operand()))


@cython.cfunc
def _view_like(value: Value) -> View:
    value.engine.require_open()
    if value.ndim < 2 or (type(value) is View and cython.cast(View, value).is_contiguous()):
        return value.engine.view_like(value, lane_for(value.engine, _current_scope()))
    return _new_view(value.engine, value.shape, value.dtype, layouts.of_copy(*strided(value)))


def filled(engine: EngineState, shape: Any, dtype: Any, order: Any, value: Any) -> Array:
    """`full`. The value is a number or an array that broadcasts, or `UNSPECIFIED` for `empty`."""
    extents, element = checked_layout(shape, dtype)
    axes = None if order == "C" else layouts.of_copy(extents, extents, layouts.checked_letter(order, "C", "CF"))
    view: View = _new_view(engine, extents, element, axes)
    if value is not UNSPECIFIED:
        assign_value(view, value)
    return wrap(view)


def copied_array(x: Handle, order: Any) -> Array:
    """With its axes in this order in memory."""
    source: Value = x.operand()
    if type(source) is not View:
        return x._in_kind(elementwise.copied(x, order))
    source.engine.require_open()
    view: View = _new_view(source.engine, source.shape, source.dtype, order)
    store_on(source.engine, view, source)
    return x._in_kind(wrap(view))


def reshaped(x: Handle, shape: Any) -> Array:
    """In row-major order. It is a view where the layout allows one, and else a copy."""
    source: View = x.submitted()
    source.engine.require_open()
    shape, view = indexing.reshape(source, as_shape(shape))
    if x._is_scalar and not source.ndim:
        return reshaped(elementwise.cast(x, source.dtype), shape) if shape else x
    return reshaped(copied_array(x, None), shape) if view is None else wrap(view)


def joined(arrays: Any, axis: Any, dtype: Any, casting: Any) -> Array:
    """`concatenate`. Each part is computed straight into its place."""
    parts: list[Any] = in_one_place(arrays)
    first: Value = cython.cast(Handle, parts[0]).operand()
    if not first.ndim:
        raise ValueError("0-d arrays have no axis to be joined along. Use stack.")
    along: i64 = _axis(axis, first.ndim)
    length: i64 = 0
    is_one_dtype: bool = dtype is None
    is_row_major: bool = True
    part: Handle
    value: Value
    at: i64
    for part in parts:
        value = part.operand()
        for at in range(first.ndim):
            if value.ndim != first.ndim or (at != along and value.extents[at] != first.extents[at]):
                raise ValueError(
                    f"Shapes {first.shape} and {value.shape} cannot be joined: only axis {along} may differ."
                )
        length += value.extents[along]
        is_one_dtype &= value.code == first.code
        is_row_major &= value.ndim < 2 or (type(value) is View and cython.cast(View, value).is_contiguous())
    shape = tuple([length if at == along else first.extents[at] for at in range(first.ndim)])
    order = None if is_row_major else layouts.of_joined(shape, [part._strided for part in parts])
    dtype = first.dtype if is_one_dtype else joined_dtype(parts, dtype, casting)
    whole: View = _new_view(first.engine, shape, dtype, order)
    start: i64 = 0
    for part in parts:
        length = part.operand().extents[along]
        assign_value(_section(whole, along, start, length), part)
        start += length
    return wrap(whole)


def joined_dtype(parts: Any, dtype: Any, casting: Any) -> DType:
    dtypes = {part.dtype for part in parts}
    dtype = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
    for given in dtypes:
        if not np.can_cast(given, dtype, casting):
            raise TypeError(f"casting={casting!r} does not allow {given} to become {dtype}. Use astype first.")
    return checked_dtype(dtype)


@cython.cfunc
def _axis(axis: Any, ndim: i64) -> i64:
    return axis if type(axis) is int and 0 <= axis < ndim else normalize_axis_index(axis, ndim)


@cython.cfunc
def _section(view: View, axis: i64, start: i64, length: i64) -> View:
    section: View = view.blank(view.ndim)
    at: i64
    for at in range(view.ndim):
        section.extents[at], section.steps[at] = length if at == axis else view.extents[at], view.steps[at]
    return section.finished(start * view.steps[axis])


def rolled(x: Handle, shift: Any, axis: Any) -> Array:
    """`roll`, along these axes."""
    shifts, axes = as_shape(shift), as_shape(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: there are {len(shifts)} shifts for {len(axes)} axes. Give one, or one for each.")
    source: View = x.submitted()
    totals: list[Any] = [0] * source.ndim
    at: i64
    for at in range(len(axes) if len(shifts) == 1 else len(shifts)):
        totals[_axis(axes[at % len(axes)], source.ndim)] += shifts[at % len(shifts)]
    result: View = _view_like(source)
    if source.size:
        _roll_into(result, source, totals, 0)
    return wrap(result)


@cython.cfunc
def _roll_into(result: View, source: View, shifts: list[Any], axis: i64) -> cython.void:
    if axis == source.ndim:
        store_on(source.engine, result, source)
        return
    extent: i64 = source.extents[axis]
    shift: i64 = shifts[axis] % extent
    rest: i64 = extent - shift
    _roll_into(_section(result, axis, shift, rest), _section(source, axis, 0, rest), shifts, axis + 1)
    if shift:
        _roll_into(_section(result, axis, 0, shift), _section(source, axis, rest, shift), shifts, axis + 1)


def reduced_axes(x: Handle, axis: Any) -> Any:
    """A reduction's `axis=`, as a sorted tuple."""
    ndim: i64 = x.operand().ndim
    if axis is None or (not ndim and axis in (0, -1)):  # NumPy lets a 0-d array have that one axis.
        return _FIRST_AXES[ndim]
    if type(axis) is int:
        return (_axis(axis, ndim),)
    if type(axis) is tuple:
        chosen = {_axis(one, ndim) for one in axis}
        if len(chosen) == len(axis):
            return tuple([one for one in _FIRST_AXES[ndim] if one in chosen])
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def total_dtype(x: Handle, dtype: Any, out: Any) -> Any:
    """Of a sum or a product."""
    if dtype is not None:
        return checked_dtype(dtype)
    own = _SUM_DTYPES[x.operand().code]
    return own if out is None else np.promote_types(own, out.dtype)


def reduced_order(x: Handle, axes: Any, shape: Any) -> Any:
    """Of a reduction's result, whose axes lie as they do in `x`."""
    if len(shape) < 2 or (order := order_of(x.operand())) is None:
        return None
    kept = [axis for axis in range(x.ndim) if len(shape) == x.ndim or axis not in axes]
    return layouts.as_order(shape, [kept.index(axis) for axis in order if axis in kept])


def reduced(x: Handle, op: Any, axes: Any, dtype: Any, keepdims: Any) -> Any:
    """Submits a reduction, which absorbs the expression that it is given."""
    value: Value = x.operand()
    extents: list[Any] = []
    terms: i64 = 1
    axis: i64
    for axis in range(value.ndim):
        if len(axes) < value.ndim and axis not in axes:
            extents.append(value.extents[axis])
        else:
            terms *= value.extents[axis]
            if keepdims:
                extents.append(1)
    shape = tuple(extents)
    if not terms and op not in IDENTITIES:
        raise ValueError(f"{op} of no elements has no value: the array has shape {x.shape}, and the axes are {axes}.")
    if value.code >= TP_C64 and dtype.kind not in "bc" and op in IDENTITIES:
        x = elementwise.cast(x, dtype)
    result: Handle
    if not value.size:
        result = wrap(_new_view(value.engine, shape, dtype, None))
        assign_value(result.submitted(), IDENTITIES.get(op, 0))
    elif terms == 1 and value.size > 1:
        result = elementwise.cast(x, dtype)
        result = result if result.shape == shape else result.reshape(shape)
    else:
        result = wrap(
            reduce(x.operand(), op, axes, dtype, shape, None if len(shape) < 2 else reduced_order(x, axes, shape))
        )
    result._is_scalar = not shape
    return result
