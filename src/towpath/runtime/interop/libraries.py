"""Runs a tuned library's routine on views, in order on the current queue: NumPy's, or CuPy's on a GPU."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from towpath.backends.contract import Bytes, LibraryRoutines, Span
from towpath.backends.cuda.nvrtc import HOW_TO_INSTALL
from towpath.backends.gpu.device import Stream
from towpath.backends.registry import has_cuda_memory
from towpath.errors import DeviceError
from towpath.runtime.core.views import View
from towpath.runtime.submission.queues import current_queue
from towpath.runtime.submission.submit import Operation, submit
from towpath.runtime.submission.transfers import on_host

from .foreign import foreign_block


class Routine(NamedTuple):
    name: str
    # Takes `numpy` or `cupy`, then the operands and the outputs as its arrays. Operands have any strides and must be
    # left as they are. It either fills the outputs and returns None, or returns their values.
    call: Callable[..., Any]
    # The message, if it can raise LinAlgError. The host then waits to learn whether it did.
    failure: str = ""


def run(routine: Routine, reads: Sequence[View], writes: Sequence[View]) -> None:
    """Submits the routine. The views are on one device. Those written are contiguous, and overlap no other."""
    engine = writes[0].engine
    failures: list[Exception] = []

    def call(library: Any, arrays: Sequence[Any]) -> None:
        try:
            with np.errstate(all="ignore"):  # as on a GPU
                values = routine.call(library, *arrays)
        except np.linalg.LinAlgError as error:
            if not routine.failure:
                raise
            failures.append(error)
        else:
            if values is not None:
                values = values if isinstance(values, tuple) else (values,)
                for output, value in zip(arrays[len(reads) :], values, strict=True):
                    library.copyto(output, value)

    if not engine.target.is_gpu:
        on_host(routine.name, engine, reads, writes, lambda: call(np, [view.as_numpy() for view in (*reads, *writes)]))
    elif engine.gpu and isinstance(driver := engine.gpu.driver, LibraryRoutines):
        _run_in_driver(driver, routine.name, call, reads, writes)
    elif has_cuda_memory(engine.device.kind):
        _run_in_cupy(routine, call, reads, writes)
    else:
        raise DeviceError(f'{engine.device} has no library for {routine.name}.\nMove the arrays with to_device("cpu").')
    if routine.failure:
        current_queue(engine).wait()
        if failures:
            raise np.linalg.LinAlgError(routine.failure)


Call = Callable[[Any, Sequence[Any]], None]


def _run_in_driver(
    driver: LibraryRoutines, name: str, call: Call, reads: Sequence[View], writes: Sequence[View]
) -> None:
    # Queued work must not keep buffers alive, so it holds their layouts and not the views.
    layouts = [
        (view.shape, view.dtype, view.offset - view.start, view.byte_strides, view.size) for view in (*reads, *writes)
    ]
    spans = [
        Span(view.block.address + view.start, view.block.address + view.stop, written)
        for views, written in ((reads, False), (writes, True))
        for view in views
        if view.size
    ]

    def call_later(memories: list[Bytes]) -> None:
        memory = iter(memories)
        arrays = [
            np.ndarray(shape, dtype, next(memory), offset, strides) if size else np.empty(shape, dtype)
            for shape, dtype, offset, strides, size in layouts
        ]
        call(np, arrays)

    def start(stream: Stream, number: int, payload: None) -> None:
        stream.gpu.call(driver.call_library, name, spans, call_later, stream.handle)

    submit(Operation(name, writes[0].engine, start=start), reads, writes, None)


def _run_in_cupy(routine: Routine, call: Call, reads: Sequence[View], writes: Sequence[View]) -> None:
    cupy, cupyx = _import_cupy(routine.name)

    def attempt() -> None:
        with (
            foreign_block(reads, writes, "stream", routine.name),
            cupyx.errstate(linalg="raise" if routine.failure else "ignore"),
        ):
            call(cupy, [_as_cupy(cupy, view) for view in (*reads, *writes)])

    with contextlib.suppress(MemoryError):
        return attempt()
    # CuPy takes its workspace from a pool of its own, which cannot reach what ours keeps idle.
    writes[0].engine.pools[0].trim()
    attempt()


def _import_cupy(needed_by: str) -> tuple[Any, Any]:
    try:
        return importlib.import_module("cupy"), importlib.import_module("cupyx")
    except ImportError as error:
        reason = str(error).strip().partition("\n")[0]
        raise DeviceError(
            f"{needed_by} on a GPU needs CuPy, which could not be imported ({reason}).\n{HOW_TO_INSTALL}"
        ) from error


def _as_cupy(cupy: Any, view: View) -> Any:
    if not view.size:
        return cupy.empty(view.shape, view.dtype)
    start, size = view.block.address + view.start, view.stop - view.start
    memory = cupy.cuda.UnownedMemory(start, size, None, view.engine.device.index)
    first = cupy.cuda.MemoryPointer(memory, view.offset - view.start)
    return cupy.ndarray(view.shape, view.dtype, first, None if view.contiguous else view.byte_strides)
