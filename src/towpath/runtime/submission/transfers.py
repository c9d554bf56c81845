"""Moves the bytes of contiguous views between devices, and to and from NumPy."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from towpath.backends.contract import Copy, Direction, Graphs, PitchedCopy
from towpath.backends.gpu.device import Stream
from towpath.runtime.core import events
from towpath.runtime.core.claims import while_open
from towpath.runtime.core.deferred import submit_stores, submit_unchecked
from towpath.runtime.core.devices import CPU
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.memory.sources import unpin

from .queues import current_lane, current_scope, refuse_in_recording
from .submit import Operation, OperationKind, submit

Host = np.ndarray[Any, Any]

# Up to this size, NumPy data passes through pinned memory, so that the host need not wait for the queue.
_LARGEST_STAGED = 1 << 20


def on_host(
    name: str,
    engine: Engine,
    reads: Sequence[View],
    writes: Sequence[View],
    run: Callable[[], Any],
    launches: int = 0,
    kind: OperationKind = "operation",
) -> None:
    """Submits work that the host carries out. For a recording's sake, `run` must not hold the views."""
    submit(Operation(name, engine, kind=kind, run=lambda _: run(), launches=launches), reads, writes, None)


def pin(view: View, engine: Engine) -> bool:
    """Whether this engine's GPU can reach the view's host memory while the host goes on."""
    block, gpu = view.block, engine.gpu
    assert gpu is not None

    def register() -> None:
        with pool.lock:
            if not block.mapped_address:
                view.engine.check_open()
                unpin(block)
                block.pinned_for, view.engine.has_pinned = gpu, True
                block.mapped_address = gpu.register(block.address, block.size, block.memory)

    if block.pinnable and not block.mapped_address:
        _, pool = view.engine.pools  # the second holds pinned memory
        pool.with_room(f"pinning {block.size:,} bytes", lambda: while_open(engine, register))
    return block.pinned_for is not None and block.pinned_for.driver is gpu.driver


def connect(first: Engine, second: Engine) -> None:
    """Enables peer access before a copy between two GPUs. Each can have only a few peers, so it is not done sooner."""
    near, far = first.gpu, second.gpu
    if near and far and near is not far and far.ordinal not in near.peers:
        second.check_open()
        way = "directly" if while_open(first, lambda: near.connect(far)) else "through the host"
        events.emit(events.DEVICES, "device", f"{first.device} and {second.device} copy {way}")


def copy_bytes(destination: View, source: View) -> None:
    """Submits a copy between contiguous views that do not overlap. At least one is on a GPU."""
    into, out_of = destination.engine.gpu, source.engine.gpu
    direction: Direction = "device" if into and out_of else "upload" if into else "download"
    copy = Copy(direction, destination.address, source.address, source.stop - source.start)
    engine, host = (destination.engine, source) if into else (source.engine, destination)
    gpu = engine.gpu
    assert gpu is not None
    if into is out_of or (direction != "device" and pin(host, engine)):
        marked, nodes = direction == "download", _copy_nodes if engine.offers(Graphs) else None
        operation = Operation(f"copy ({direction})", engine, kind="copy", start=_start_copy, nodes=nodes, marked=marked)
        submit(operation, (source,), (destination,), copy)
    elif into is None or out_of is None:
        on_host(f"copy ({direction})", engine, (source,), (destination,), lambda: gpu.copy_now(copy), kind="copy")
    elif into.driver is out_of.driver:
        connect(destination.engine, source.engine)
        if current_lane(source.engine) is not source.engine.default_lane:
            engine = source.engine
        operation = Operation(
            "copy (peer)", engine, kind="copy", start=lambda stream, _, copy: stream.copy_from_peer(copy, into, out_of)
        )
        submit(operation, (source,), (destination,), copy)
    else:
        between = engine_of(CPU).new_view(source.shape, source.dtype, None)
        copy_bytes(between, source)
        copy_bytes(destination, between)


def copy_pitched(engine: Engine, destination: View, source: View, copy: PitchedCopy) -> None:
    """Submits a 2-d copy. One view is on the engine's GPU, and the other is pinned for it or on a peer GPU."""
    assert engine.gpu is not None
    ends = destination.engine.gpu or engine.gpu, source.engine.gpu or engine.gpu
    connect(destination.engine, source.engine)
    operation = Operation(
        f"copy ({copy.direction})",
        engine,
        kind="copy",
        start=lambda stream, *_: stream.copy_pitched(copy, *ends),
        marked=True,
    )
    submit(operation, (source,), (destination,), None)


def _start_copy(stream: Stream, number: int, copy: Copy) -> None:
    stream.copy(copy)


def _copy_nodes(stream: Stream, copy: Copy) -> list[Copy]:
    return [copy]


def address_of(array: Host) -> int:
    return int(array.__array_interface__["data"][0])


def upload(destination: View, values: Host) -> None:
    """Copies contiguous `values` to a GPU view of the same dtype and size. They may be changed once it returns."""
    refuse_in_recording("Using NumPy data")
    gpu = destination.engine.gpu
    assert gpu is not None
    if values.nbytes <= _LARGEST_STAGED:
        staging = engine_of(CPU).new_view(values.shape, values.dtype, None, pinned=True)
        on_host("staging", staging.engine, (), (staging,), lambda: np.copyto(staging.as_numpy(), values), kind="copy")
        copy_bytes(destination, staging)
    else:
        copy = Copy("upload", destination.address, address_of(values), values.nbytes)
        on_host("copy (upload)", destination.engine, (), (destination,), lambda: gpu.copy_now(copy), kind="copy")


def download(source: View, into: Host) -> None:
    """Waits, and copies a GPU view to a contiguous NumPy array of the same dtype and size."""
    gpu = source.engine.gpu
    assert gpu is not None
    copy = Copy("download", address_of(into), source.address, into.nbytes)
    on_host("copy (download)", source.engine, (source,), (), lambda: gpu.copy_now(copy), kind="copy")


def read_number(view: View) -> Any:
    """The final value of a view of one element, as a Python number."""
    if current_scope():
        refuse_in_recording("Reading a value")
    submit_stores()
    submit_unchecked()
    block, lane = view.block, view.mirror_lane
    if lane and block.last_writer is lane and block.last_write == view.mirror_number and not lane.adopted:
        value = None if block.shared else lane.await_sum(view.mirror_number, view.mirror_term, view.dtype, view)
        if value is not None:
            return value
    return np.frombuffer(read_bytes(view), view.dtype).item()


def read_bytes(view: View) -> bytearray:
    """The final values of all the bytes that the view spans."""
    data: bytearray = submit(Operation("read", view.engine, run=_read_bytes), (view,), (), view)
    return data


def _read_bytes(view: View) -> bytearray:
    data = bytearray(view.stop - view.start)
    source, destination = view.block.address + view.start, ctypes.addressof(ctypes.c_char.from_buffer(data))
    if view.engine.target.is_gpu:
        view.engine.copy_now(Copy("download", destination, source, len(data)))
    else:
        ctypes.memmove(destination, source, len(data))
    return data
