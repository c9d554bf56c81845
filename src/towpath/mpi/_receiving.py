"""Receives. The first message lands on the host. If it is a header, the data is then fetched."""

from __future__ import annotations

from typing import Any

from towpath.runtime import ipc

from . import _header, _library, _paths, _progress, _replies
from ._buffers import Buffer
from ._channel import Channel
from ._header import Header
from ._library import ANY_SOURCE, BYTE, MPI, PROC_NULL, Status
from ._memory import (
    BYTES,
    Data,
    copy,
    empty_beside,
    empty_on_host,
    exposed,
    gpu_engine,
    in_context,
    is_contiguous,
    lend,
    part,
    parts,
    settled,
)
from ._requests import Request


def too_small(room: int, status: Status, size: int | None = None) -> ValueError:
    length = "is longer" if size is None else f"has {size:,}"
    sender = f" from rank {status.source} with tag {status.tag}" * (status.source >= 0)
    return ValueError(
        f"The receive buffer is too small: it has {room:,} bytes, and the message{sender} {length}.\n"
        "Receive into an array with the sender's dtype, and at least as many elements."
    )


class Receive(Request):
    def __init__(self, channel: Channel, buffer: Buffer, landing: Data | None = None) -> None:
        """`landing` is the buffer's own memory, if the caller has claimed that."""
        super().__init__()
        self.channel, self._buffer, self._in_place = channel, buffer, landing is not None
        if landing is None:
            landing = empty_on_host(max(buffer.size, _header.SIZE), buffer.on_gpu)
            settled(landing)
        self._landing = landing
        self._status = Status()
        self._header: Header | None = None
        self._error: Exception | None = None

    def post(self, comm: MPI.Comm, source: int, tag: int) -> Receive:
        if not (0 <= source < self.channel.size or source in (ANY_SOURCE, PROC_NULL)):
            raise ValueError(f"There is no rank {source} to receive from. This communicator has {self.channel.size}.")
        with _progress.lock:
            self._first = comm.Irecv([exposed(part(self._landing, 0, _library.LARGEST)), BYTE], source, tag)
            self._source = source
            _progress.expecting[self] = None
        return self

    def look(self) -> None:
        try:
            if not self._first.Test(self._status):
                return
            if self._source == PROC_NULL:  # MPICH leaves these unset.
                self._status.source, self._status.tag = PROC_NULL, MPI.ANY_TAG
            self.arrived(exposed(self._landing), self._status)
        except Exception as error:  # It belongs to whoever waits for this request.
            truncated = isinstance(error, MPI.Exception) and error.error_class == MPI.ERR_TRUNCATE
            self._error = too_small(self._buffer.size, self._status) if truncated else error
        del _progress.expecting[self]

    def arrived(self, first: Any, status: Status) -> None:
        self._status, size = status, status.Get_count(BYTE)
        header = self._header = Header.unpack(first) if size == _header.SIZE else None
        self._size = size = header.size if header else size
        if size > self._buffer.size:
            self._error = too_small(self._buffer.size, status, size)
        if header and header.chunk:
            self._post_chunks(header)

    def _post_chunks(self, header: Header) -> None:
        engine = gpu_engine(self._buffer.data)
        if self._error:  # The sender must not be left waiting.
            self._landing = empty_on_host(header.size, False)
        elif header.direct and engine and _paths.takes_memory_of(engine.device.kind):
            self._landing = empty_beside(self._buffer.data, (header.size,), BYTES)
            settled(self._landing)
        run = self._posted.memory = part(self._landing, 0, header.size)
        start, peer = self.channel.private.Irecv, self._status.source
        for chunk in parts(run, header.chunk):
            self._posted.requests.append(in_context(run, start, [exposed(chunk), BYTE], peer, header.ticket))

    def Cancel(self) -> None:
        """Wait for it afterwards. The status then says whether it was in time."""
        with _progress.lock:
            if self in _progress.expecting:
                self._first.Cancel()

    cancel = Cancel

    def _is_ready(self) -> bool:
        return self not in _progress.expecting and self._posted.attempt()

    def _complete(self, status: Status | None) -> None:
        _progress.until(lambda: self not in _progress.expecting)
        header, peer = self._header, self._status.source
        if header and header.mailbox and (header.chunk or self._error):
            _replies.send(self.channel, peer, header, self._answer(header.mailbox))
        if self._error:
            self._posted.finish()
            raise self._error
        cancelled = self._status.Is_cancelled()
        if self._size and not cancelled:
            self._deliver(header)
        self._landing = empty_on_host(0, False)
        if status is not None:
            status.source, status.tag, status.error = peer, self._status.tag, MPI.SUCCESS
            status.Set_elements(BYTE, 0 if cancelled else self._size)
            status.Set_cancelled(cancelled)

    def _answer(self, offer: ipc.Address) -> int:
        engine = gpu_engine(self._buffer.data)
        if engine is None or self._error:  # Opening it would start CUDA, perhaps for nothing.
            return _replies.ASK_AGAIN
        return _replies.DONE if ipc.can_open(engine, offer) else _replies.REFUSED

    def _deliver(self, header: Header | None) -> None:
        if header and header.mailbox and not header.chunk:
            with self._buffer.written(header.size) as target:
                place = header.mailbox, header.offset, header.size
                reading = ipc.take(gpu_engine(target), *place, lambda slot: copy(target, slot))
                _replies.Owed(self.channel, self._status.source, header, reading)
        elif self._in_place:
            self._posted.finish()
        elif header is None:
            self._buffer.store(part(self._landing, 0, self._size))
        else:
            run = part(self._landing, 0, header.size)
            with self._buffer.written(header.size) as target:
                chunks = parts(target, header.chunk), parts(run, header.chunk)
                for request, into, chunk in zip(self._posted.requests, *chunks, strict=True):
                    _progress.wait(request, run)
                    copy(into, chunk)


def receive(channel: Channel, comm: MPI.Comm, buffer: Buffer, source: int, tag: int, status: Status | None) -> None:
    if buffer.on_gpu or buffer.size < _header.SIZE or not is_contiguous(buffer.data):
        Receive(channel, buffer).post(comm, source, tag).Wait(status)
    else:
        run = buffer.packed()
        own = exposed(run)
        lend([], [run], lambda: Receive(channel, Buffer.of(own), own).post(comm, source, tag).Wait(status))
