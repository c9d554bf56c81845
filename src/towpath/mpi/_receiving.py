"""Receives. The first message lands on the host. If it is a header, the data is then fetched."""

from __future__ import annotations

from towpath.runtime import ipc

from . import _header, _paths, _progress, _replies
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


def too_small(room: int, status: Status, size: int) -> ValueError:
    return ValueError(
        f"The receive buffer is too small: it has {room:,} bytes, and the message from rank {status.source} with tag "
        f"{status.tag} has {size:,}.\nReceive into an array with the sender's dtype, and at least as many elements."
    )


class Receive(Request):
    def __init__(self, channel: Channel, buffer: Buffer, in_place: bool = False) -> None:
        """`in_place` is for contiguous host memory that the caller has claimed, where chunks can land at once."""
        super().__init__()
        self._channel, self._buffer, self._in_place = channel, buffer, in_place
        self._landing = empty_on_host(_header.INLINE, False)
        self._status = Status()
        self._header: Header | None = None
        self._error: Exception | None = None

    def post(self, comm: MPI.Comm, source: int, tag: int) -> Receive:
        if not (0 <= source < self._channel.size or source in (ANY_SOURCE, PROC_NULL)):
            raise ValueError(f"There is no rank {source} to receive from. This communicator has {self._channel.size}.")
        with _progress.lock:
            self._first = comm.Irecv([self._landing, BYTE], source, tag)
            self._source = source
            _progress.expecting[self] = None
        return self

    def look(self) -> None:
        try:
            if not self._first.Test(self._status):
                return
            if self._source == PROC_NULL:  # MPICH leaves these unset.
                self._status.source, self._status.tag = PROC_NULL, MPI.ANY_TAG
            self.arrived(self._landing, self._status)
        except Exception as error:  # It belongs to whoever waits for this request.
            self._error = error
        del _progress.expecting[self]

    def arrived(self, first: Data, status: Status) -> None:
        self._landing, self._status, size = first, status, status.Get_count(BYTE)
        header = self._header = Header.unpack(first) if size == _header.SIZE else None
        self._size = size = header.size if header else size
        if size > self._buffer.size:
            self._error = too_small(self._buffer.size, status, size)
        if header and header.chunk:
            self._post_chunks(header)

    def _post_chunks(self, header: Header) -> None:
        engine = gpu_engine(self._buffer.data)
        if self._error:  # The sender must not be left waiting.
            run = empty_on_host(header.size, False)
        elif self._in_place:
            run = part(self._buffer.packed(), 0, header.size)
        elif header.direct and engine and _paths.takes_memory_of(engine.device.kind):
            run = empty_beside(self._buffer.data, (header.size,), BYTES)
        else:
            run = empty_on_host(header.size, engine is not None)
        settled(run)
        self._landing = self._posted.memory = run
        start, peer = self._channel.private.Irecv, self._status.source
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
            _replies.send(self._channel, peer, header, self._answer(header.mailbox))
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
                _replies.Owed(self._channel, self._status.source, header, reading)
        elif header is None:
            self._buffer.store(part(self._landing, 0, self._size))
        elif self._in_place:
            self._posted.finish()
        else:
            run = self._landing
            with self._buffer.written(header.size) as target:
                chunks = parts(target, header.chunk), parts(run, header.chunk)
                for request, into, chunk in zip(self._posted.requests, *chunks, strict=True):
                    _progress.wait(request, run)
                    copy(into, chunk)


def receive(channel: Channel, comm: MPI.Comm, buffer: Buffer, source: int, tag: int, status: Status | None) -> None:
    if buffer.on_gpu or buffer.size <= _header.INLINE or not is_contiguous(buffer.data):
        Receive(channel, buffer).post(comm, source, tag).Wait(status)
    else:
        run = buffer.packed()
        own = exposed(run)
        lend([], [run], lambda: Receive(channel, Buffer.of(own), in_place=True).post(comm, source, tag).Wait(status))
