"""`y[...] = x`, for any layouts, dtypes and devices."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

from towpath.compiler.ir.types import ArrayType, DType, Scalar
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission import transfers
from towpath.runtime.submission.programs import Program
from towpath.runtime.submission.queues import current_lane, refuse_in_recording
from towpath.runtime.submission.submit import submit
from towpath.runtime.submission.transfers import Host

from . import layouts
from .indexing import broadcast, check_broadcast
from .layouts import Order
from .masked import host_array


def new_view(engine: Engine, shape: tuple[int, ...], dtype: DType, order: Order = None) -> View:
    view = engine.new_view(shape, dtype, current_lane(engine))
    return view if order is None else view.reshaped(shape, layouts.dense_strides(shape, order))


def copy_of(source: View, engine: Engine | None = None, dtype: DType | None = None, order: Order = None) -> View:
    """A copy with no gaps, which is row-major unless `order` says otherwise."""
    copy = new_view(engine or source.engine, source.shape, source.dtype if dtype is None else dtype, order)
    assign(copy, source)
    return copy


def assign(destination: View, source: View) -> None:
    check_broadcast(source.shape, destination.shape)
    destination.engine.check_open()
    source.engine.check_open()
    if source.dtype.kind == "c" and destination.dtype.kind not in "bc":
        warnings.warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 3)
    is_itself = (destination.engine, destination.packed, destination.dtype) == (
        source.engine,
        source.packed,
        source.dtype,
    )
    if destination.size and not is_itself:  # as it is at the end of `x[1:] += y`
        _assign(destination, source)


def _assign(destination: View, source: View) -> None:
    if not (destination.engine.target.is_gpu or source.engine.target.is_gpu):
        target, values = destination.as_numpy(), source.as_numpy()
        transfers.on_host(
            "copy", destination.engine, (source,), (destination,), lambda: _assign_on_host(target, values), kind="copy"
        )
    elif destination.overlaps(source):
        _assign_on_gpu(destination, copy_of(source))
    else:
        _assign_on_gpu(destination, source)


def _assign_on_host(target: Host, values: Host) -> None:
    with np.errstate(all="ignore"):  # A GPU does not warn of values that do not fit, so neither does the CPU.
        # NumPy's own care about overlap misses one-dimensional views with different strides.
        values = values.copy() if np.may_share_memory(target, values) else values
        target[...] = values.real if target.dtype.kind not in "bc" else values


def _assign_on_gpu(destination: View, source: View) -> None:
    into, out_of = destination.engine.target.is_gpu, source.engine.target.is_gpu
    if destination.shape == source.shape and (order := layouts.of_view(destination.shape, destination.strides)):
        destination, source = layouts.permuted(destination, order), layouts.permuted(source, order)
    same_bytes = destination.dtype == source.dtype and destination.size == source.size
    if same_bytes and destination.contiguous and source.contiguous:
        transfers.copy_bytes(destination, source)
    elif into and (destination.engine is source.engine or transfers.pin(source, destination.engine)):
        _copy_by_kernel(destination.engine, destination, source)
    elif out_of and transfers.pin(destination, source.engine):
        _copy_by_kernel(source.engine, destination, source)
    else:
        arrived = new_view(destination.engine, source.shape, source.dtype)
        transfers.copy_bytes(arrived, source if source.contiguous else copy_of(source))
        _assign(destination, arrived)


def _copy_by_kernel(engine: Engine, destination: View, source: View) -> None:
    views = _for_kernel(destination, broadcast(source, destination.shape))
    program = _program(engine, views[0].signature.type, views[1].signature.type._replace(writable=True))
    packed = (view.packed_for(engine) for view in views)
    submit(program.operation, (source,), (destination,), program.payload(views[0].shape, *packed))


def _for_kernel(*views: View) -> list[View]:
    """Views of one shape, with as few axes as will do, in the order that the first has in memory."""
    shape: list[int] = []
    strides: list[list[int]] = [[] for _ in views]
    first = views[0]
    for axis in sorted(range(len(first.shape)), key=lambda axis: -abs(first.strides[axis])):
        extent = first.shape[axis]
        if extent > 1:
            if shape and all(
                kept[-1] == view.strides[axis] * extent for kept, view in zip(strides, views, strict=True)
            ):
                extent *= shape.pop()
                strides = [kept[:-1] for kept in strides]
            shape.append(extent)
            strides = [[*kept, view.strides[axis]] for kept, view in zip(strides, views, strict=True)]
    return [view.reshaped(tuple(shape or [1]), tuple(kept or [1])) for kept, view in zip(strides, views, strict=True)]


@functools.lru_cache(maxsize=256)
def _program(engine: Engine, destination: ArrayType, source: ArrayType | Scalar) -> Program:
    from towpath.compiler.fused.copying import assignment_kernel  # Importing Towpath does not need the compiler.

    return Program(engine, assignment_kernel(destination, source))


def fill(destination: View, number: Any) -> None:
    holder = np.empty((), destination.dtype)
    holder[()] = number  # NumPy says what fits
    engine = destination.engine
    engine.check_open()
    if not destination.size:
        return
    if not engine.target.is_gpu:
        target = destination.as_numpy()
        transfers.on_host("fill", engine, (), (destination,), lambda: np.copyto(target, holder), kind="kernel")
        return
    (view,) = _for_kernel(destination)
    program = _program(engine, view.signature.type, Scalar(view.dtype))
    value: Any = holder.item()
    parts = (value.real, value.imag) if view.dtype.kind == "c" else (value,)
    submit(program.operation, (), (destination,), program.payload(view.shape, view.packed, *parts))


def assign_from_host(destination: View, data: Any) -> None:
    """Has finished with the data on return."""
    refuse_in_recording("Using NumPy data")
    values = host_array(data, destination.dtype)
    check_broadcast(values.shape, destination.shape)
    engine = destination.engine
    engine.check_open()
    if not destination.size:
        return
    if not engine.target.is_gpu:
        transfers.on_host(
            "copy", engine, (), (destination,), lambda: _assign_on_host(destination.as_numpy(), values), kind="copy"
        )
        return
    if values.shape == destination.shape and (order := layouts.of_view(destination.shape, destination.strides)):
        destination, values = layouts.permuted(destination, order), values.transpose(order)
    direct = destination.contiguous and values.size == destination.size
    arrived = destination if direct else new_view(engine, values.shape, values.dtype)
    transfers.upload(arrived, np.asarray(values, order="C"))
    if not direct:
        assign(destination, arrived)


def host_like(view: View) -> Host:
    """An empty NumPy array with the view's shape and dtype, and with its axes in the same order in memory."""
    if len(view.shape) < 2 or (order := layouts.of_view(view.shape, view.strides)) is None:
        return np.empty(view.shape, view.dtype)
    return np.empty([view.shape[axis] for axis in order], view.dtype).transpose(np.argsort(order))


def read(source: View, out: Host) -> None:
    """Waits, and copies the view's final values into a NumPy array of its shape."""
    refuse_in_recording("Reading a value")
    source.engine.check_open()
    if not source.size:
        return
    if not source.engine.target.is_gpu:
        transfers.on_host("copy", source.engine, (source,), (), lambda: np.copyto(out, source.as_numpy()), kind="copy")
        return
    if not out.flags.c_contiguous and (order := layouts.of_view(out.shape, out.strides)):
        source, out = layouts.permuted(source, order), out.transpose(order)
    arrived = out if out.flags.c_contiguous and out.dtype == source.dtype else np.empty(source.shape, source.dtype)
    transfers.download(source if source.contiguous else copy_of(source), arrived)
    if arrived is not out:
        np.copyto(out, arrived)
