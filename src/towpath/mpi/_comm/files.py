"""MPI's files, for any array. Device memory goes through a copy on the host."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from towpath.mpi._collectives.movement import call_mpi, on_host
from towpath.mpi._core import progress
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import BYTE, MPI, Status
from towpath.mpi._core.spans import profiled
from towpath.mpi._data import layouts
from towpath.mpi._data.buffers import NO_BUFFER, Buffer, buffer
from towpath.mpi._data.memory import (
    Data,
    as_mpi_buffer,
    copy,
    empty_on_host,
    is_column_major,
    is_contiguous,
    ready_for_mpi,
)
from towpath.mpi._messages.requests import Posted, Request, fill_status

_TRANSFER = re.compile(r"I?(read|write)(_at)?(_all|_shared|_ordered)?", re.IGNORECASE)
_COLLECTIVE = "Close", "Sync", "Set_view", "Set_size", "Preallocate", "Seek_shared", "Set_atomicity", "Set_info"


class File(MPI.File):
    """mpi4py's `File`, whose reads and writes take any array, and are ordered with Towpath's work."""

    _split_status: Status  # of the split collective that has begun

    @classmethod
    def Open(cls, *args: Any, **options: Any) -> Any:
        return progress.blocking(super().Open, *args, **options)


def keeping_messages_moving(method: Callable[..., Any]) -> Callable[..., Any]:
    """One of mpi4py's methods that waits for other ranks, which may first need this one to take a message."""

    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        return progress.blocking(method, *args, **options)

    return profiled(call)


class _Transfer(Request):
    def __init__(self, request: MPI.Request, run: Data, then: Callable[[], None] | None) -> None:
        super().__init__(Posted([request], run), then)
        self._request, self._status = request, Status()

    def _is_ready(self) -> bool:
        return not self._request or bool(in_context(self._request.Test, self._status))

    def _complete(self, status: Status | None) -> None:
        progress.until(self._is_ready)
        super()._complete(None)
        fill_status(status, self._status)


def _element(given: Buffer) -> MPI.Datatype:
    """The datatype to give MPI, which converts by it in a portable representation. Records go as bytes."""
    is_number = given.data.dtype.kind in "biufc" and given.data.dtype.char != "e"
    return given.datatype if is_number or given.given_type else BYTE


def _transfer(name: str, *args: Any, status: Status | None) -> Request | None:
    """`args` are the file, its offset if the call has one, and the buffer."""
    *place, spec = args
    method, reads, blocks = getattr(MPI.File, name), "read" in name.lower(), not name.startswith("I")
    try:
        given = buffer(spec, name, reads)
        if is_column_major(given.data) and given.rows != layouts.FLAT_ROWS:  # A datatype has its own order.
            raise layouts.column_major(f"{name}: the array is column-major.")
        # A read starts from the array's values, as the file may end early.
        run = on_host(packed := given.packed())
        if run is packed and not blocks:
            copy(run := empty_on_host(given.size, False), packed)
        memory = [as_mpi_buffer(run) if blocks else ready_for_mpi(run), _element(given)]
    except Exception:
        is_collective = name.endswith(("_all", "_ordered"))  # If so, the others need this rank to take part.
        if is_collective and (request := progress.blocking(method, *place, [NO_BUFFER.data, BYTE])):
            Request(Posted([request])).Free()
        raise
    if not blocks:
        return _Transfer(in_context(method, *place, memory), run, (lambda: given.store(run)) if reads else None)
    call_mpi([] if reads else [run], [run] if reads else [], lambda: method(*place, memory, status))
    if reads and not (run is packed and is_contiguous(given.data)):
        given.store(run)
    return None


def _method(name: str, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, with mpi4py's signature: an offset only for the calls that have `_at` in their names."""

    def at_pointer(self: File, buf: Any, status: Status | None = None) -> Any:
        return run(self, buf, status=status)

    def at_offset(self: File, offset: int, buf: Any, status: Status | None = None) -> Any:
        return run(self, offset, buf, status=status)

    method: Callable[..., Any] = at_offset if "_at" in name else at_pointer
    method.__name__ = name
    return profiled(method)


def _begin(name: str, file: File, *args: Any, status: None) -> None:
    """MPI lets a split collective do all its work when it begins."""
    file._split_status = Status()
    _transfer(name, file, *args, status=file._split_status)


def _end(self: File, buf: Any, status: Status | None = None) -> None:
    fill_status(status, self._split_status)


for _name in filter(_TRANSFER.fullmatch, dir(MPI.File)):
    setattr(File, _name, _method(_name, functools.partial(_transfer, _name)))
    if hasattr(MPI.File, f"{_name}_begin"):
        setattr(File, f"{_name}_begin", _method(f"{_name}_begin", functools.partial(_begin, _name)))
        setattr(File, f"{_name}_end", _end)
for _name in _COLLECTIVE:
    setattr(File, _name, keeping_messages_moving(getattr(MPI.File, _name)))
