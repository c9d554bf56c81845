"""`y[...] = x`, for any layouts, dtypes and devices."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.backends.contract import MappedMemory
from towpath.compiler.ir.types import DType
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission import transfers
from towpath.runtime.submission.queues import current_lane, refuse_in_recording
from towpath.runtime.submission.transfers import Host

from . import layouts
from .elementwise import warn_of_discarded_parts
from .fusion.stores import store
from .indexing import check_broadcast, permuted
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
        warn_of_discarded_parts()
    if destination.engine is source.engine:
        store(destination, source)
    elif destination.size:
        _transfer(destination, source)


def _transfer(destination: View, source: View) -> None:
    """Between two devices."""
    if destination.shape == source.shape and (order := layouts.of_view(destination.shape, destination.strides)):
        destination, source = permuted(destination, order), permuted(source, order)
    same_bytes = destination.dtype == source.dtype and destination.size == source.size
    if same_bytes and destination.contiguous and source.contiguous:
        transfers.copy_bytes(destination, source)
    elif destination.engine.offers(MappedMemory) and transfers.pin(source, destination.engine):
        store(destination, source)
    elif source.engine.offers(MappedMemory) and transfers.pin(destination, source.engine):
        store(destination, source, source.engine)
    else:
        arrived = new_view(destination.engine, source.shape, source.dtype)
        transfers.copy_bytes(arrived, source if source.contiguous else copy_of(source))
        store(destination, arrived)


def _assign_on_host(target: Host, values: Host) -> None:
    # NumPy's own care about overlap misses one-dimensional views with different strides.
    target[...] = values.copy() if np.may_share_memory(target, values) else values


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
        destination, values = permuted(destination, order), values.transpose(order)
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
        source, out = permuted(source, order), out.transpose(order)
    arrived = out if out.flags.c_contiguous and out.dtype == source.dtype else np.empty(source.shape, source.dtype)
    transfers.download(source if source.contiguous else copy_of(source), arrived)
    if arrived is not out:
        np.copyto(out, arrived)
