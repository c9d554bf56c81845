"""Receives. The first message lands on the host. If it is a header, the data is then fetched."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np

from towpath.mpi._core import job, paths, progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import ContextBinding, in_context
from towpath.mpi._core.failures import Failure
from towpath.mpi._core.library import ANY_SOURCE, BYTE, MPI, PROC_NULL, Status
from towpath.mpi._data import layouts, memory, type_labels
from towpath.mpi._data.buffers import NO_BUFFER, Buffer
from towpath.mpi._data.memory import BYTES, Data, copy, empty_on_host, gpu_engine, part, parts
from towpath.mpi._data.type_labels import BYTES_LABEL, FAILED_LABEL, LABEL_SIZE
from towpath.runtime.core.views import View
from towpath.runtime.submission.transfers import copy_bytes

from . import headers, ipc, probed, replies, staging
from .headers import ENDING, Header
from .requests import NOTHING, Posted, Request, fill_status


def refusal(buffer: Buffer, source: int, tag: int | None, size: int, label: bytes, rows: int) -> ValueError | None:
    """Why the buffer cannot take that message, if it cannot."""
    if size == buffer.size and label == buffer.label and (rows == buffer.rows or not layouts.differ(rows, buffer.rows)):
        return None
    message = f"the message from rank {source}" + ("" if tag is None else f" with tag {tag}")
    if not type_labels.is_label(label):
        return ValueError(f"No mpi.Comm sent {message}. Use one at both ends, or mpi4py's own at both.")
    if size and type_labels.differ(label, buffer.label):
        return type_labels.mismatch("The receive buffer", buffer.label, message, label)
    if size > buffer.size:
        return ValueError(
            f"The receive buffer is too small: it has {buffer.size:,} bytes, and {message} has {size:,}.\n"
            "Receive into an array with the sender's dtype, and at least as many elements."
        )
    if 0 < size < buffer.size and memory.is_column_major(buffer.data):
        return layouts.column_major(f"The receive buffer is column-major, and {message} fills only a part of it.")
    if size and layouts.differ(rows, buffer.rows):
        return layouts.mismatch("The receive buffer", message)
    return None


def check_source(channel: Channel, source: int) -> None:
    if not (0 <= source < channel.size or source in (ANY_SOURCE, PROC_NULL)):
        raise ValueError(f"There is no rank {source} to receive from. This communicator has {channel.size}.")


class Receive(Request):
    _size = 0  # of the message, once it has come
    _is_user_owned = False  # to wait for

    def __init__(self, channel: Channel, buffer: Buffer, in_place: bool = False, may_block: bool = False) -> None:
        """With `in_place`, chunks land straight in the buffer, which is contiguous host memory claimed by the caller.

        One that `may_block` is waited for as soon as it is posted.
        """
        super().__init__(NOTHING)
        self._reply: replies.PendingReply | None = None
        self._channel, self._buffer, self._in_place, self._may_block = channel, buffer, in_place, may_block
        self._landing: Data = np.empty(headers.ROOM, BYTES)
        self._status, self._is_collective = Status(), False
        self._header: Header | None = None
        self._error: Exception | None = None
        self._binding: ContextBinding | None = None
        engine = channel.may_go_direct and gpu_engine(buffer.data)
        if engine and paths.takes_memory_of(engine.device.kind):
            # Another thread may fetch the data, while this one is inside an MPI call that it began before then.
            self._binding = ContextBinding(engine, outlasts_finalize=False)

    def post(self, comm: MPI.Comm, source: int, tag: int) -> Receive:
        check_source(self._channel, source)
        channel = self._channel
        self._room = self._buffer.size
        self._is_collective = comm is channel.private or comm is channel.background
        with progress.lock:
            if channel.probed and not self._is_collective and (early := probed.take(channel, source, tag)):
                return self.take(early)
            self._first, self._source = in_context(comm.Irecv, [self._landing, BYTE], source, tag), source
            progress.polled_requests[self] = None
        return self

    def take(self, early: probed.Probed) -> Receive:
        """Takes the place of `post`, for a message that a probe has matched."""
        in_context(self.arrived, early.first, early.status)
        return self

    def check_filled(self) -> None:
        """Call it once the request has been waited for."""
        if self._size < self._room:
            raise ValueError(
                f"The receive buffer has {self._room:,} bytes, and the message from rank {self._status.source} only "
                f"{self._size:,}. In a reduction, give the same number of elements on every rank."
            )

    def give_to_user(self) -> Receive:
        self._is_user_owned = True
        return self

    def poll(self) -> None:
        try:
            if not self._first.Test(self._status):
                return
            if self._source == PROC_NULL:  # MPICH leaves these unset.
                self._status.source, self._status.tag = PROC_NULL, MPI.ANY_TAG
            self.arrived(self._landing, self._status)
        except Exception as error:  # It belongs to whoever waits for this request.
            self._error = error
        was_freed = not self
        del progress.polled_requests[self]
        if was_freed:
            self.Free()

    def arrived(self, first: Any, status: Status) -> None:
        size, source = status.Get_count(BYTE) - ENDING, status.source
        ending = first[size : size + ENDING].tobytes()  # empty, if the message is shorter
        label, rows, header = ending[-LABEL_SIZE:], layouts.PACKED.unpack_from(ending)[0] if ending else 0, None
        if source == PROC_NULL or status.Is_cancelled():
            size, label = 0, BYTES_LABEL
        elif label == headers.MARK:
            header = Header.unpack(first)
            size, label = header.size, header.label
        self._landing, self._status, self._header, self._size = first, status, header, size
        if label == FAILED_LABEL:
            self._error = Failure.unpack(first[:size].tobytes()).raised_on(source, "which was sending to this one")
        else:
            self._error = refusal(self._buffer, source, None if self._is_collective else status.tag, size, label, rows)
        if header and header.outbox:
            self._reply = replies.PendingReply(self._channel, status.source, header.base_tag)
        if header and header.chunk:
            try:
                self._post_chunks(header)
            except Exception as error:
                self._error = error
                with job.others_waiting():  # Either takes the rest of the message into plain memory, to discard it.
                    self._post_chunks(header) if self._posted is NOTHING else self._posted.try_finish()

    def _post_chunks(self, header: Header) -> None:
        engine = gpu_engine(self._buffer.data)
        if (
            self._error or not (self and header.size) or (engine and engine.closed)
        ):  # The sender must not be left waiting.
            run = empty_on_host(header.size, False)
        elif self._in_place:
            run = part(self._buffer.packed(), 0, header.size)
        elif header.direct and engine and paths.takes_memory_of(engine.device.kind):
            run = memory.empty_beside(self._buffer.data, (header.size,), BYTES)
        elif engine:
            self._posted = incoming = staging.Incoming(self._channel, self._status.source, header, self._may_block)
            incoming.post()
            return
        else:
            run = empty_on_host(header.size, False)
        memory.ready_for_mpi(run)
        self._landing, self._posted = run, Posted([], run)
        start, peer = self._channel.private.Irecv, self._status.source
        for chunk in parts(run, header.chunk) or [run]:
            self._posted.requests.append(memory.post_chunk(start, chunk, peer, header.base_tag))

    def __del__(self) -> None:
        is_lost = self._active and self._is_user_owned and self._size and self._outcome is None
        self.Free()
        if is_lost:
            warnings.warn(
                f"The message from rank {self._status.source} with tag {self._status.tag} was discarded, as the "
                "request of its Irecv was dropped. Keep the request and Wait for it, or call Free to discard it.",
                RuntimeWarning,
                stacklevel=1,
            )

    def Cancel(self) -> None:
        with progress.lock:
            if self in progress.polled_requests:
                in_context(self._first.Cancel)

    def Free(self) -> None:
        # Another thread may be acting on the header. A finaliser must not wait for the lock, and need not.
        with progress.lock if self in progress.polled_requests else nullcontext():
            super().Free()

    def _retire(self) -> None:
        """Lets go of the memory. Whatever became of the message, the sender hears that its slot is free."""
        super()._retire()
        if self not in progress.polled_requests:
            self._buffer, self._landing, self._binding = NO_BUFFER, NO_BUFFER.data, None
        if self._reply:
            progress.tasks[self._reply], self._reply = None, None

    def _is_ready(self) -> bool:
        return self not in progress.polled_requests and self._posted.try_finish()

    def _complete(self, status: Status | None) -> None:
        data = self._buffer.data  # What can be is worked out now, while nothing has come.
        whole = data if isinstance(data, View) and data.engine.target.is_gpu and data.contiguous else None
        progress.poll_tasks()
        progress.until(lambda: self not in progress.polled_requests)
        header = self._header
        if self._error:
            self._posted.finish()
            raise self._error
        if header and header.outbox and header.chunk and self._reply:
            self._answer(self._reply, header.outbox)
        cancelled = self._status.Is_cancelled()
        if self._size and not cancelled:
            self._deliver(header, whole)
        elif header:
            self._posted.finish()
        if status is not None:
            fill_status(status, self._status, 0 if cancelled else self._size)

    def _answer(self, reply: replies.PendingReply, offer: ipc.Address) -> None:
        if engine := gpu_engine(self._buffer.data):  # Otherwise, opening it would start CUDA, perhaps for nothing.
            engine.check_open()
            reply.answer = replies.OPEN_ALREADY
            if ipc.try_to_open(engine, offer, reply) is None:
                reply.answer = replies.REFUSED
        self._reply = None
        reply.try_finish()

    def _deliver(self, header: Header | None, whole: View | None) -> None:
        """Moves the data into the receive buffer. `whole` is that buffer's view, if it is contiguous device memory."""
        if header and header.outbox and not header.chunk and (reply := self._reply):
            place = header.outbox, header.offset, header.size, reply
            if whole and whole.stop - whole.start == header.size:
                whole.engine.check_open()
                reply.after = ipc.take(whole.engine, *place, lambda slot: copy_bytes(whole, slot))
            else:
                with self._buffer.written(header.size) as target:
                    reply.after = ipc.take(gpu_engine(target), *place, lambda slot: copy(target, slot))
        elif header is None:
            self._buffer.store(part(self._landing, 0, self._size))
        elif self._in_place:
            self._posted.finish()
        elif isinstance(self._posted, staging.Incoming):
            with self._buffer.written(header.size) as target:
                self._posted.upload(target)
        else:
            run = self._landing
            with self._buffer.written(header.size) as target:
                chunks = parts(target, header.chunk), parts(run, header.chunk)
                for request, into, chunk in zip(self._posted.requests, *chunks, strict=True):
                    progress.wait(request)
                    copy(into, chunk)


def receive(channel: Channel, comm: MPI.Comm, buffer: Buffer, source: int, tag: int, status: Status | None) -> None:
    if buffer.on_gpu or buffer.size <= headers.INLINE or not memory.is_contiguous(buffer.data):
        Receive(channel, buffer, may_block=True).post(comm, source, tag).Wait(status)
    else:
        run = buffer.packed()
        own = Buffer.of(memory.as_mpi_buffer(run), buffer.label, None, buffer.rows)
        memory.call_in_order(
            [], [run], lambda: Receive(channel, own, in_place=True).post(comm, source, tag).Wait(status)
        )
