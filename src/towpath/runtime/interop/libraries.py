"""Runs a tuned library's routine on views, in order on the current queue: NumPy's, or CuPy's on a GPU.

On a GPU that has no library, NumPy's runs on host copies, with the warning that every such fallback gives.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from towpath.backends.contract import Bytes, Copy, LibraryRoutines, Span
from towpath.backends.cuda.nvrtc import HOW_TO_INSTALL
from towpath.backends.gpu.device import Gpu, Stream
from towpath.backends.registry import has_cuda_memory
from towpath.compiler.ir.types import DType
from towpath.errors import DeviceError
from towpath.runtime.core import neighbours
from towpath.runtime.core.claims import wait_for_lane
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_lane, current_recording
from towpath.runtime.submission.submit import Operation, submit
from towpath.runtime.submission.transfers import address_of

_cupy_stream = functools.lru_cache(maxsize=64)(neighbours.cupy_stream)  # It holds only the handle.


class HostFallbackWarning(UserWarning):
    """A function ran on the host, on copies of its Towpath arrays, because Towpath has none for that call."""

    __module__ = "towpath"


def warn_of_fallback(name: str, reason: str) -> None:
    """The warning names the innermost line that is outside Towpath."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] == "towpath":
        frame, level = frame.f_back, level + 1
    warnings.warn(
        f"{name} ran on the host, on a copy of the Towpath data. {reason.rstrip('.')}.\n"
        "To ask for that, and have no warning, call NumPy's or SciPy's on tp.to_numpy(x).",
        HostFallbackWarning,
        stacklevel=level,
    )


class Routine(NamedTuple):
    name: str
    # Takes `numpy` or `cupy`, then the operands and the outputs as its arrays. Operands have any strides and must be
    # left as they are. It either fills the outputs and returns None, or returns their values.
    call: Callable[..., Any]
    # The message, if it can raise LinAlgError. The host then waits to learn whether it did.
    failure: str = ""


class _Operand(NamedTuple):
    """A view of a GPU's memory. Queued or recorded work must not keep buffers alive, so it holds this instead."""

    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None  # in bytes, unless it is contiguous
    start: int
    stop: int
    skip: int  # from the start to the first element


def _operand(view: View) -> _Operand:
    base, strides = view.block.address, None if view.contiguous else view.byte_strides
    return _Operand(view.shape, view.dtype, strides, base + view.start, base + view.stop, view.offset - view.start)


class _Call:
    """One use of a routine, with a method for each way of running it."""

    def __init__(self, routine: Routine, inputs: int) -> None:
        self._routine, self._inputs, self.has_failed = routine, inputs, False

    def _in_library(self, library: Any, arrays: Sequence[Any]) -> None:
        try:
            values = self._routine.call(library, *arrays)
        except np.linalg.LinAlgError:
            if not self._routine.failure:
                raise
            self.has_failed = True
        else:
            if values is not None:
                values = values if isinstance(values, tuple) else (values,)
                for output, value in zip(arrays[self._inputs :], values, strict=True):
                    library.copyto(output, value)

    @np.errstate(all="ignore")  # as on a GPU
    def in_numpy(self, arrays: Sequence[Any]) -> None:
        self._in_library(np, arrays)

    def _spans(self, operands: Sequence[_Operand]) -> list[Span]:
        return [Span(x.start, x.stop, at >= self._inputs) for at, x in enumerate(operands) if all(x.shape)]

    def _on_bytes(self, operands: Sequence[_Operand], memories: list[Bytes]) -> None:
        memory = iter(memories)
        held = [(x.shape, x.dtype, next(memory) if all(x.shape) else None, x.skip, x.strides) for x in operands]
        self.in_numpy([np.ndarray(*parts) for parts in held])

    def in_driver(self, stream: Stream, operands: Sequence[_Operand]) -> None:
        driver, call_later = stream.gpu.driver, functools.partial(self._on_bytes, operands)
        assert isinstance(driver, LibraryRoutines)
        stream.gpu.call(driver.call_library, self._routine.name, self._spans(operands), call_later, stream.handle)

    def on_host_copies(self, gpu: Gpu, operands: Sequence[_Operand]) -> None:
        spans = self._spans(operands)
        memories = [np.empty(span.stop - span.start, np.uint8) for span in spans]
        for span, memory in zip(spans, memories, strict=True):  # An output may be updated in place.
            gpu.copy_now(Copy("download", address_of(memory), span.start, memory.size))
        self._on_bytes(operands, memories)
        for span, memory in zip(spans, memories, strict=True):
            if span.writes:
                gpu.copy_now(Copy("upload", span.start, address_of(memory), memory.size))

    def in_cupy(self, stream: Stream, operands: Sequence[_Operand]) -> None:
        stream.gpu.call(self._in_context, stream.gpu.ordinal, stream.handle, operands)

    def _in_context(self, ordinal: int, stream: int, operands: Sequence[_Operand]) -> None:
        """CuPy's current device is that of the current context."""
        cupy = sys.modules["cupy"]
        with _cupy_stream(cupy, stream, ordinal):
            arrays = [_as_cupy(cupy, ordinal, operand) for operand in operands]
            if not self._routine.failure:
                return self._in_library(cupy, arrays)
            with sys.modules["cupyx"].errstate(linalg="raise"):
                return self._in_library(cupy, arrays)


def uses_cupy(engine: Engine) -> bool:
    return engine.target.is_gpu and not engine.offers(LibraryRoutines) and has_cuda_memory(engine.device.kind)


def lacks_library(engine: Engine) -> str:
    """Why its routines run on host copies, or "" if they do not."""
    if not engine.target.is_gpu or engine.offers(LibraryRoutines) or has_cuda_memory(engine.device.kind):
        return ""
    return f"{engine.device} has no library for it"


def is_put_off(engine: Engine) -> bool:
    """Whether a routine is called later, and not before `run` returns."""
    return bool(current_recording()) or (engine.target.is_gpu and engine.offers(LibraryRoutines))


def wait_for_queue(engine: Engine, reason: str) -> None:
    if lane := current_lane(engine):
        wait_for_lane(engine, lane, lane.end(), reason)


def run(routine: Routine, reads: Sequence[View], writes: Sequence[View], engine: Engine | None = None) -> None:
    """Submits the routine. The views are on one device. Those written are contiguous, and overlap no other."""
    engine, call, views = engine or writes[0].engine, _Call(routine, len(reads)), (*reads, *writes)
    if not engine.target.is_gpu:
        submit(Operation(routine.name, engine, run=call.in_numpy), reads, writes, [view.as_numpy() for view in views])
    elif engine.offers(LibraryRoutines):
        submit(Operation(routine.name, engine, call=call.in_driver), reads, writes, [*map(_operand, views)])
    elif lack := lacks_library(engine):
        assert engine.gpu is not None
        warn_of_fallback(routine.name, lack)
        on_copies = functools.partial(call.on_host_copies, engine.gpu)
        submit(Operation(routine.name, engine, run=on_copies), reads, writes, [*map(_operand, views)])
    else:
        _import_cupy(routine.name)
        neighbours.keep_context(engine)
        _submit_with_room(Operation(routine.name, engine, call=call.in_cupy), reads, writes, [*map(_operand, views)])
    if routine.failure:
        wait_for_queue(engine, routine.name)
    if call.has_failed:
        raise np.linalg.LinAlgError(routine.failure)


def _submit_with_room(operation: Operation, reads: Sequence[View], writes: Sequence[View], payload: Any) -> None:
    with contextlib.suppress(MemoryError):
        submit(operation, reads, writes, payload)
        return
    # CuPy takes its workspace from a pool of its own, which cannot reach what ours keeps idle.
    operation.engine.pools[0].trim()
    submit(operation, reads, writes, payload)


def _import_cupy(needed_by: str) -> None:
    try:
        for name in ("cupy", "cupyx"):
            importlib.import_module(name)
    except ImportError as error:
        reason = str(error).strip().partition("\n")[0]
        raise DeviceError(
            f"{needed_by} on a GPU needs CuPy, which could not be imported ({reason}).\n{HOW_TO_INSTALL}"
        ) from error


def _as_cupy(cupy: Any, ordinal: int, operand: _Operand) -> Any:
    if not all(operand.shape):
        return cupy.empty(operand.shape, operand.dtype)
    memory = cupy.cuda.UnownedMemory(operand.start, operand.stop - operand.start, None, ordinal)
    return cupy.ndarray(operand.shape, operand.dtype, cupy.cuda.MemoryPointer(memory, operand.skip), operand.strides)
