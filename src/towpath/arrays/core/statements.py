"""The bodies of the commonest array functions that are not element-wise. The namespace has their public forms."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_C64
from cython.cimports.towpath.support.capacities import MOST_AXES, MOST_STORES
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from towpath.compiler.ir.types import C_NAMES, DType, Scalar, sum_dtype

from . import elementwise, indexing, layouts, resolving
from .upper_layers import records

if not cython.compiled:
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import DTYPE_CODES, EngineState, Value, View
    from towpath.runtime.submission.submit import lane_for

    from .array import Array
    from .elementwise import in_one_place, waiting
    from .fusion.folding import fold_node, reduce_into
    from .fusion.graph import Node, new_node_like, order_of, resolved, strided
    from .fusion.index_maps import can_be_joined, can_be_mapped, join_node, roll_node
    from .fusion.masking import chosen_or, is_selection, ones_where_chosen
    from .fusion.opcodes import CASTS
    from .fusion.schedule import defer, evaluate_one
    from .fusion.stores import store_on, store_parts
    from .handle import Handle, as_shape, checked_dtype, wrap
    from .operators import assign_value, source_for

UNSPECIFIED = object()
IDENTITIES = {"sum": 0, "prod": 1, "any": False, "all": True}
_MOST_JOINED = 4
_FLOAT64 = np.dtype(np.float64)
_SUM_DTYPES = [sum_dtype(Scalar(dtype)) for dtype in C_NAMES]
_FIRST_AXES = [tuple(range(count)) for count in range(MOST_AXES + 1)]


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
    view: View = engine.view_of_shape(shape, dtype, lane_for(engine, scope_now()), False)
    return view if order is None else view.reshaped(shape, layouts.dense_strides(shape, order))


def new_like(x: Handle) -> Array:
    """With unspecified values, and the layout of a copy."""
    return wrap(_view_like(x.operand()))


@cython.cfunc
def _view_like(value: Value) -> View:
    value.engine.require_open()
    if value.ndim < 2 or (type(value) is View and cython.cast(View, value).is_contiguous()):
        return value.engine.view_like(value, lane_for(value.engine, scope_now()))
    return _new_view(value.engine, value.shape, value.dtype, layouts.of_copy(*strided(value)))


def filled(engine: EngineState, shape: Any, dtype: Any, order: Any, value: Any) -> Array:
    """`full`. The value is a number or an array that broadcasts, or `UNSPECIFIED` for `empty`."""
    try:
        extents, element = checked_layout(shape, dtype)
    except TypeError:
        if not resolving.is_structured(dtype):
            raise
        extents = None
    if extents is None:
        return records.filled(engine, shape, dtype, order, value)
    axes = None if order == "C" else layouts.of_copy(extents, extents, layouts.checked_letter(order, "C", "CF"))
    view: View = _new_view(engine, extents, element, axes)
    return wrap(view) if value is UNSPECIFIED else _holding(view, axes, value)


@cython.cfunc
def _holding(room: View, order: Any, value: Any) -> Any:
    """The array in this new memory. Outside a queue's block, a fill or a copy waits as an expression does."""
    may_wait: bool = room.ndim > 0 and room.size > room.engine.tiny and scope_now() is None
    source: Value | None = source_for(room, value, False) if may_wait else None
    if source is None:
        assign_value(room, value)
        return wrap(room)
    # A part is often copied in order to let go of the whole.
    is_part: bool = type(source) is View and source.size * source.itemsize < cython.cast(View, source).buffer.size
    if is_part or source.ndim > room.ndim:
        store_on(room.engine, room, source)
        return wrap(room)
    node: Node = new_node_like(CASTS[room.code], room, source, None)
    node.order, node.room = order, room
    return waiting(node)


def copied_array(x: Handle, order: Any) -> Array:
    """With its axes in this order in memory."""
    source: Value = x.operand()
    if type(source) is not View:
        return x._in_kind(elementwise.copied(x, order))
    source.engine.require_open()
    return x._in_kind(_holding(_new_view(source.engine, source.shape, source.dtype, order), order, x))


def reshaped(x: Handle, shape: Any) -> Array:
    """In row-major order. It is a view where the layout allows one, and else a copy."""
    source: View = x.layout()
    source.engine.require_open()
    shape, view = indexing.reshape(source, as_shape(shape))
    if x._is_scalar and not source.ndim:
        return reshaped(elementwise.cast(x, source.dtype), shape) if shape else x._in_kind(x)
    return reshaped(copied_array(x, None), shape) if view is None else x.viewing(view)


def joined(arrays: Any, axis: Any, dtype: Any, casting: Any) -> Array:
    """`concatenate`. A few cheap parts fuse into what uses them. Others are computed straight into their places."""
    parts: list[Any] = in_one_place(arrays)
    first: Value = cython.cast(Handle, parts[0]).operand()
    if not first.ndim:
        raise ValueError("0-d arrays have no axis to be joined along. Use stack.")
    along: i64 = _axis(axis, first.ndim)
    length: i64 = 0
    size: i64 = 0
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
        length, size = length + value.extents[along], size + value.size
        is_one_dtype &= value.code == first.code
        is_row_major &= value.ndim < 2 or (type(value) is View and cython.cast(View, value).is_contiguous())
    shape = tuple([length if at == along else first.extents[at] for at in range(first.ndim)])
    order = None if is_row_major else layouts.of_joined(shape, [part._strided for part in parts])
    dtype = first.dtype if is_one_dtype else joined_dtype(parts, dtype, casting)
    node: Node | None = _joining(parts, along, DTYPE_CODES[dtype], size)
    if node is not None:
        node.order = order
        return waiting(node)
    whole: View = _new_view(first.engine, shape, dtype, order)
    start: i64 = 0
    for part in parts:
        length = part.operand().extents[along]
        assign_value(_section(whole, along, start, length), part)
        start += length
    return wrap(whole)


@cython.cfunc
def _joining(parts: list[Any], axis: i64, code: cython.int, size: i64) -> Node | None:
    if not 1 < len(parts) <= _MOST_JOINED or size <= cython.cast(Handle, parts[0]).operand().engine.tiny:
        return None
    whole: Any = None
    is_pending: bool = False
    part: Handle
    for part in parts:
        value: Value = part.operand()
        if not (value.size and can_be_joined(value)) or (value.code >= TP_C64 and code < TP_C64):
            return None
        is_pending |= type(value) is Node
        whole = value if whole is None else join_node(whole, value, axis, code)
    node: Node = whole
    # The CPU copies parts that are in memory faster than a kernel can choose among them.
    return node if is_pending or node.engine.default_lane is not None else None


def fill_with_parts(whole: Handle, axis: i64, parts: list[Any]) -> None:
    """Assigns each part to its index along an axis of a new array. A few expressions share one kernel."""
    view: View = whole.submitted()
    places = [indexing.select(view, (slice(None),) * axis + (at, ...)) for at in range(len(parts))]
    part: Handle
    is_worth_sharing: bool = False
    is_alike: bool = len(parts) <= MOST_STORES
    for part in parts:
        is_worth_sharing |= type(part.operand()) is Node and part.operand().ndim > 0
        is_alike &= part.operand().engine is view.engine and part.operand().code == view.code
    if is_worth_sharing and is_alike:
        store_parts(places, [cython.cast(Handle, given).operand() for given in parts])
        return
    for place, given in zip(places, parts, strict=True):
        assign_value(place, given)


def bordered(x: Handle, widths: Any, sides: Any, order: Any) -> Any:
    """`pad` with a number on each side of each axis, as work that fuses. None if that would not pay."""
    whole: Any = x.operand()
    on_gpu: bool = whole.engine.default_lane is not None
    if whole.size <= whole.engine.tiny or not (on_gpu or type(whole) is Node):
        return None
    axis: i64
    for axis in range(len(widths)):
        if (widths[axis][0] or widths[axis][1]) and not can_be_joined(whole):
            return None
        for side in range(2):
            if widths[axis][side]:
                number: Value | None = source_for(whole, sides[axis][side], False)
                if number is None or number.ndim:
                    return None
                border: Node = new_node_like(CASTS[x.operand().code], whole, number, None)
                border.extents[axis] = widths[axis][side]
                border.count_elements()
                first, second = (whole, border) if side else (border, whole)
                whole = join_node(first, second, axis, border.code)
    if whole is x.operand():
        return None
    whole.order = order
    return waiting(whole)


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
    value: Value = x.operand()
    totals: list[Any] = [0] * value.ndim
    at: i64
    for at in range(len(axes) if len(shifts) == 1 else len(shifts)):
        totals[_axis(axes[at % len(axes)], value.ndim)] += shifts[at % len(shifts)]
    if type(value) is Node and not can_be_mapped(value):
        evaluate_one(value, "it is rolled, and is too much to work out at each new place")
        value = resolved(value)
    if can_be_mapped(value):
        node: Node = roll_node(value, totals)
        node.order = None if order_of(value) is None else layouts.of_copy(*strided(value))
        return waiting(node)
    source: View = x.submitted()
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
    ndim: i64 = 1 if is_selection(x.latest()) else x.latest().ndim
    if axis is None or (not ndim and axis in (0, -1)):  # NumPy lets a 0-d array have that one axis.
        return _FIRST_AXES[ndim]
    if type(axis) is int:
        return (_axis(axis, ndim),)
    if type(axis) is tuple:
        chosen = {_axis(one, ndim) for one in axis}
        if len(chosen) == len(axis):
            return tuple([one for one in _FIRST_AXES[ndim] if one in chosen])
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def count_of_terms(x: Handle, axes: Any) -> Any:
    """Along these axes. If a mask decides that, it is a 0-d array, so that the host need not wait."""
    if is_selection(x.latest()) and axes:
        return reduced(wrap(ones_where_chosen(x.latest())), "sum", axes, np.dtype(np.int64), False)
    value: Value = x.operand()
    count: i64 = 1
    axis: i64
    for axis in axes:
        count *= value.extents[axis]
    return count


def total_dtype(x: Handle, dtype: Any, out: Any) -> Any:
    """Of a sum or a product."""
    if dtype is not None:
        return checked_dtype(dtype)
    own = _SUM_DTYPES[x.latest().code]
    return own if out is None else np.promote_types(own, out.dtype)


def reduced_order(x: Handle, axes: Any, shape: Any) -> Any:
    """Of a reduction's result, whose axes lie as they do in `x`."""
    if len(shape) < 2 or (order := order_of(x.operand())) is None:
        return None
    kept = [axis for axis in range(x.ndim) if len(shape) == x.ndim or axis not in axes]
    return layouts.as_order(shape, [kept.index(axis) for axis in order if axis in kept])


def reduced(x: Handle, op: Any, axes: Any, dtype: Any, keepdims: Any) -> Any:
    """A reduction, which absorbs the expression that it is given."""
    if op in IDENTITIES and len(axes) == 1 and not keepdims and is_selection(x.latest()):
        x = wrap(chosen_or(x.latest(), IDENTITIES[op]))
        axes = _FIRST_AXES[x.ndim]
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
    elif op.startswith("arg"):
        result = wrap(_new_view(value.engine, shape, dtype, None))
        reduce_into(value, op, result.submitted())
    else:
        order = None if len(shape) < 2 else reduced_order(x, axes, shape)
        node: Node = fold_node(x.operand(), op, axes, dtype, shape, order)
        result = wrap(node)
        if value.size > value.engine.tiny:
            defer(node)
        else:
            evaluate_one(node)
    result._is_scalar = not shape
    return result
