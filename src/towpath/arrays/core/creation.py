"""Functions that create arrays. They go to `device`, else to the current queue's, else to the default one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.runtime.core.devices import CPU, Device, parse
from towpath.runtime.core.views import View
from towpath.runtime.devices.lifecycle import engine_of, open_default_engine
from towpath.runtime.submission import transfers
from towpath.runtime.submission.queues import current_engine, refuse_in_recording
from towpath.runtime.submission.transfers import Host

from . import assignment, layouts
from .array import Array, as_shape, checked_dtype, first_array
from .masked import host_array
from .protocols import adoption
from .resolving import holds_records, is_structured
from .statements import UNSPECIFIED, checked_layout, fill_with_parts, filled, new_array, new_like
from .unusual_operands import NUMBERS
from .upper_layers import records

Shape = int | Sequence[int]
Place = str | Device | None
_ON_THE_HOST = (np.ndarray, list, tuple)


def empty(shape: Shape, dtype: DTypeLike | None = None, order: str = "C", *, device: Place = None) -> Array:
    """An array whose values are unspecified."""
    return filled(current_engine(device), shape, dtype, order, UNSPECIFIED)


def empty_in_order(shape: Shape, dtype: DTypeLike | None, order: layouts.Order, device: Place) -> Array:
    return new_array(current_engine(device), *checked_layout(shape, dtype), order)


def _strided(x: Array | View | Host) -> layouts.Strided:
    if isinstance(x, np.ndarray):
        return x.shape, tuple([stride // (x.itemsize or 1) for stride in x.strides])
    return x._strided if isinstance(x, Array) else (x.shape, x.strides)


def full(
    shape: Shape, fill_value: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: Place = None
) -> Array:
    if holds_arrays(fill_value) and not is_structured(dtype):
        fill_value = asarray(fill_value, dtype)
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, Array) else np.asarray(fill_value).dtype
    return filled(current_engine(device), shape, dtype, order, fill_value)


def zeros(shape: Shape, dtype: DTypeLike | None = None, order: str = "C", *, device: Place = None) -> Array:
    return filled(current_engine(device), shape, dtype, order, 0)


def ones(shape: Shape, dtype: DTypeLike | None = None, order: str = "C", *, device: Place = None) -> Array:
    return filled(current_engine(device), shape, dtype, order, 1)


def empty_like(
    x: Any,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    *,
    shape: Shape | None = None,
    device: Place = None,
) -> Array:
    """On the device of `x`, unless `device` says otherwise."""
    if type(x) is Array and dtype is None and order == "K" and shape is None and device is None:
        return new_like(x)
    x = asarray(x) if holds_arrays(x) else x
    if holds_records(x) or is_structured(dtype):
        device = x.device if device is None and isinstance(x, Array | records.RecordArray) else device
        return empty(np.shape(x) if shape is None else shape, x.dtype if dtype is None else dtype, device=device)
    if isinstance(x, Array):
        x._engine.check_open()
        device = x.device if device is None else device
    elif source := adoption.source_view(x):
        x = source
    else:
        x = np.asarray(x)
    extents = x.shape if shape is None else as_shape(shape)
    axes = layouts.of_copy(*_strided(x), layouts.checked_letter(order, "K"), extents)
    return empty_in_order(extents, x.dtype if dtype is None else dtype, axes, device)


def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    *,
    shape: Shape | None = None,
    device: Place = None,
) -> Array:
    array = empty_like(x, dtype, order, shape=shape, device=device)
    array[...] = fill_value
    return array


def zeros_like(
    x: Any,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    *,
    shape: Shape | None = None,
    device: Place = None,
) -> Array:
    return full_like(x, 0, dtype, order, shape=shape, device=device)


def ones_like(
    x: Any,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    *,
    shape: Shape | None = None,
    device: Place = None,
) -> Array:
    return full_like(x, 1, dtype, order, shape=shape, device=device)


def holds_arrays(obj: Any) -> bool:
    """Whether it is a list or tuple with a Towpath array somewhere in it, which NumPy would bring to the host."""
    return isinstance(obj, (list, tuple)) and first_array(obj) is not None


def _assembled(items: Sequence[Any], dtype: DTypeLike | None, device: Place) -> Array:
    parts = [item if isinstance(item, Array) else asarray(item, dtype, device=device) for item in items]
    shapes = {part.shape for part in parts}
    if len(shapes) > 1:
        raise ValueError(f"asarray: the items of a sequence must have one shape, and these have {sorted(shapes)}.")
    element = np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype
    array = empty((len(parts), *shapes.pop()), element, device=device)
    fill_with_parts(array, 0, parts)
    return array


def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: Place = None,
    copy: bool | None = None,
) -> Array:
    """A Towpath array is returned as it is where that will do. Anything else is copied, unless `copy=False`."""
    if type(obj) is Array and dtype is None and order is None and device is None and not copy and not obj._is_scalar:
        obj._engine.check_open()
        return obj
    letter = "K" if order is None else layouts.checked_letter(order, "K")
    if letter == "A" and not (copy and (dtype is None or getattr(obj, "dtype", dtype) == dtype)):
        letter = "K"  # NumPy heeds "A" only for a plain copy.
    if type(obj) is not Array and type(obj) not in _ON_THE_HOST and holds_records(obj):
        return records.as_records(obj, dtype, device, copy)  # type: ignore[no-any-return]
    if copy is False:
        shared = share(obj)
        if not isinstance(shared, Array):
            raise ValueError(f"asarray: a {type(obj).__name__} has no memory to share. Leave copy=False out.")
        _refuse_copy("asarray", shared, dtype, device)
        if not shared._satisfies(letter):
            raise ValueError(f"asarray: putting this array in order {order!r} takes a copy. Leave copy=False out.")
        return shared
    if isinstance(obj, Array):
        obj._engine.check_open()
        engine = obj._engine if device is None else current_engine(device)
        element = obj.dtype if dtype is None else checked_dtype(dtype)
        if engine is not obj._engine:
            return Array(assignment.copy_of(obj._view, engine, element, _order_for(obj, letter, copy)))
        if not copy and element == obj.dtype and obj._satisfies(letter):
            return obj._to_view()
        converted = obj.astype(element, letter)
        converted._is_scalar = False
        return converted
    if type(obj) not in _ON_THE_HOST and (source := adoption.source_view(obj)):
        element = source.dtype if dtype is None else checked_dtype(dtype)
        return Array(assignment.copy_of(source, current_engine(device), element, _order_for(source, letter, copy)))
    if isinstance(obj, NUMBERS):
        return full((), obj, dtype, device=device)
    if isinstance(obj, (list, tuple)) and obj and holds_records(obj[0]):
        return records.as_records(obj, dtype, device, copy)  # type: ignore[no-any-return]
    if isinstance(obj, (list, tuple)) and (first := first_array(obj)) is not None and not is_structured(dtype):
        assembled = _assembled(obj, dtype, first.device if device is None else device)
        return assembled.copy("F") if letter == "F" else assembled
    refuse_in_recording("Using NumPy data")
    values = host_array(obj, dtype)
    if values.dtype.names is not None:
        return records.as_records(values, None, device, copy)  # type: ignore[no-any-return]
    array = empty_in_order(values.shape, values.dtype, _order_for(values, letter, copy), device)
    assignment.assign_from_host(array._view, values)
    return array


def _order_for(source: Array | View | Host, letter: str, copy: bool | None) -> layouts.Order:
    """Where NumPy would have made no copy, ours acts in later work as the source would have."""
    if len(source.shape) < 2:
        return None
    if letter == "K" and not copy:
        return layouts.of_view(*_strided(source))
    return layouts.of_copy(*_strided(source), letter)


def share(obj: Any) -> Any:
    """Another library's array as a Towpath array on the same memory. Anything else is returned as it is."""
    view = None if isinstance(obj, Array) else adoption.view_of(obj)
    return obj if view is None else Array(view)


def _refuse_copy(caller: str, array: Array, dtype: DTypeLike | None, device: Place) -> None:
    array._engine.check_open()
    wanted = array.dtype if dtype is None else checked_dtype(dtype), array.device if device is None else parse(device)
    if wanted != (array.dtype, array.device):
        raise ValueError(
            f"{caller}: the array is {array.dtype} on {array.device}, so {wanted[0]} on {wanted[1]} takes a copy. "
            "Leave copy=False out."
        )


def from_dlpack(x: Any, /, *, device: Place = None, copy: bool | None = None) -> Array:
    """An array on the memory of `x`, unless `copy=True` or another `device` asks for a copy."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack takes an array that has __dlpack__, not a {type(x).__name__}. Try tp.asarray.")
    shared: Array = share(x)
    if copy is False:
        _refuse_copy("from_dlpack", shared, None, device)
    return asarray(shared, device=device, copy=copy)


def pinned(shape: Shape, dtype: DTypeLike | None = None) -> Array:
    """A `cpu` array, with unspecified values, whose copies to and from a GPU are asynchronous."""
    view = engine_of(CPU).new_view(*checked_layout(shape, dtype), None, pinned=True)
    # Pinning needs a context, and must not create one. Without one it happens at the first copy.
    if (engine := open_default_engine()) and engine.target.is_gpu:
        transfers.pin(view, engine)
    return Array(view)
