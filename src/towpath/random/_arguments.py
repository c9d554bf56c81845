"""Checks a draw's size, dtype, device and parameters, and gives its result NumPy's form."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core.access import as_nonscalar
from towpath.arrays.core.array import Array, as_shape
from towpath.arrays.core.creation import Place, Shape, asarray
from towpath.arrays.core.elementwise import as_result, laid_out
from towpath.arrays.core.masked import host_array
from towpath.errors import DeviceError
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine


def finished(numbers: Any, size: Shape | None) -> Any:
    """The draw as NumPy gives it: row-major whatever its parameters are, and a scalar only if there was no size."""
    if not isinstance(numbers, Array):
        return numbers
    return laid_out(as_result(numbers) if size is None else as_nonscalar(numbers), None)


def checked_size(size: Shape) -> tuple[int, ...]:
    shape = as_shape(size)
    if min(shape, default=0) < 0:
        raise ValueError(f"size is {size}, but cannot be negative.")
    return shape


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    if (element := np.dtype(dtype)) not in (np.float32, np.float64):
        raise TypeError(f"dtype is {element}, but random floats are float32 or float64.")
    return element


def as_operand(value: Any) -> Any:
    return value if isinstance(value, Array | int | float) else host_array(value)


def engine_for(device: Place, *operands: Any) -> Engine:
    places = {operand.device for operand in operands if isinstance(operand, Array)}
    if device is not None or not places:
        places.add(current_engine(device).device)
    if len(places) > 1:
        names = " and ".join(sorted(map(str, places)))
        raise DeviceError(f"A draw and its parameters share one device, not {names}. Move them with to_device.")
    return current_engine(places.pop())


def broadcast_parameters(
    size: Shape | None, device: Place, dtype: Any, *values: Any
) -> tuple[tuple[int, ...] | None, Place, list[Any]]:
    """The draw's shape and device, and its parameters as numbers or as arrays on that device.

    `dtype` is that of them all, or a list of one for each.
    """
    operands = [as_operand(value) for value in values]
    if any(np.iscomplexobj(operand) for operand in operands):
        raise TypeError("A distribution's parameters are real. Draw the real and imaginary parts separately.")
    dtypes = map(np.dtype, dtype if isinstance(dtype, list) else [dtype] * len(values))
    is_array = [isinstance(operand, Array) or np.ndim(operand) > 0 for operand in operands]
    if any(is_array):
        device = engine_for(device, *operands).device
        common = np.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in operands))
        size = common if size is None else size
        if np.broadcast_shapes(common, checked_size(size)) != checked_size(size):
            raise ValueError(f"Parameters of shape {common} do not broadcast to size {size}.")
    converted = [
        asarray(operand, device=device).astype(to, copy=False)
        if array
        else (float if to.kind == "f" else to.type)(operand)
        for operand, array, to in zip(operands, is_array, dtypes, strict=True)
    ]
    return None if size is None else checked_size(size), device, converted


def check_out(out: Any, size: Shape | None, dtype: DTypeLike) -> None:
    if not isinstance(out, Array) or out.dtype != dtype:
        raise TypeError(f"out must be a Towpath array of {np.dtype(dtype)}, which is the dtype asked for.")
    if size is not None and checked_size(size) != out.shape:
        raise ValueError(f"size is {size}, but out has shape {out.shape}. Leave size out.")
