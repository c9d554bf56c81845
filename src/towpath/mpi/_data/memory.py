"""Helpers for data in NumPy's memory or Towpath's. A *run* is a contiguous one-dimensional array of bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from towpath.arrays.core import assignment
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import BYTE, MPI
from towpath.runtime.core.devices import CPU
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.submission.transfers import Host, copy_bytes, on_host

Data = View | Host
BYTES = np.dtype(np.uint8)


def gpu_engine(data: Data) -> Engine | None:
    return data.engine if isinstance(data, View) and data.engine.target.is_gpu else None


def is_contiguous(data: Data) -> bool:
    return data.contiguous if isinstance(data, View) else data.flags.c_contiguous


def is_column_major(data: Data) -> bool:
    """Whether mpi4py would take it, but with its elements in another order."""
    if len(data.shape) < 2 or is_contiguous(data):
        return False
    if isinstance(data, View):
        return data.reshaped(data.shape[::-1], data.strides[::-1]).contiguous
    return data.flags.f_contiguous


def flat(data: Data, dtype: np.dtype[Any] = BYTES) -> Data:
    """Contiguous data, as one dimension of another dtype."""
    if isinstance(data, View):
        count = data.size * data.dtype.itemsize // dtype.itemsize
        return View(data.engine, data.buffer, dtype, (count,), (1,), data.offset)
    return data.reshape(-1).view(dtype)


def part(run: Data, start: int, size: int) -> Data:
    """`size` bytes of a run from `start`, or fewer if the run ends first."""
    if not start and size >= run.size:
        return run
    if isinstance(run, View):
        return run.reshaped((max(0, min(size, run.size - start)),), (1,), start)
    return run[start : start + size]


def parts(run: Data, size: int) -> list[Data]:
    return [part(run, start, size) for start in range(0, run.size, size)]


def empty_beside(data: Data, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Data:
    engine = gpu_engine(data)
    return assignment.new_view(engine, shape, dtype) if engine else np.empty(shape, dtype)


def empty_on_host(size: int, for_gpu: bool) -> Data:
    """A new run on the host. For a GPU it comes from the pinned pool, and is pinned when a copy first uses it."""
    return engine_of(CPU).new_view((size,), BYTES, None, pinned=True) if for_gpu else np.empty(size, BYTES)


def copy(destination: Data, source: Data) -> None:
    if isinstance(destination, View):
        if not isinstance(source, View):
            assignment.assign_from_host(destination, source)
        elif _is_plain_copy(destination, source):
            copy_bytes(destination, source)  # An assignment's kernel would move a run a byte at a time.
        else:
            assignment.assign(destination, source)
    elif isinstance(source, View):
        assignment.read(source, destination)
    else:
        destination[...] = source


def _is_plain_copy(destination: View, source: View) -> bool:
    """Whether a GPU can copy them as one range of bytes."""
    return (
        gpu_engine(destination) is source.engine
        and (destination.shape, destination.dtype) == (source.shape, source.dtype)
        and source.size > 0
        and destination.contiguous
        and source.contiguous
        and not destination.overlaps(source)
    )


def call_in_order(reads: Sequence[Data], writes: Sequence[Data], call: Callable[[], Any]) -> None:
    """Makes an MPI call on this memory, ordered like any other work of the host."""
    read = [data for data in reads if isinstance(data, View)]
    written = [data for data in writes if isinstance(data, View)]
    if views := read + written:
        on_host("MPI", views[0].engine, read, written, call)
    else:
        call()


def ready_for_mpi(run: Data) -> Any:
    """Waits for the device's work on a run that only the caller holds, and returns it in a form that MPI takes."""
    if isinstance(run, View):
        on_host("MPI", run.engine, (), (run,), lambda: None)
    return as_mpi_buffer(run)


def as_mpi_buffer(run: Data) -> Any:
    """The run in a form that MPI takes. This waits for nothing, and the caller must keep the run alive."""
    if not isinstance(run, View):
        return run
    return device_buffer(run.address, run.size) if run.engine.target.is_gpu else run.as_numpy()


def device_buffer(address: int, size: int) -> Any:
    return MPI.buffer.fromaddress(address, size)


def post_chunk(start: Callable[..., MPI.Request], chunk: Data, peer: int, tag: int) -> MPI.Request:
    """Calls `start`, an Isend or Irecv, on a chunk. For device memory it makes that GPU's context current."""
    engine = gpu_engine(chunk)
    call = engine.gpu.call if engine and engine.gpu else in_context
    request: MPI.Request = call(start, [as_mpi_buffer(chunk), BYTE], peer, tag)
    return request
