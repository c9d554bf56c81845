"""Sends. Each puts one message on the program's communicator, so MPI does the matching: the data, or a header."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from towpath.backends.contract import Ipc
from towpath.mpi._core import job, library, paths, progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.failures import Failure
from towpath.mpi._core.library import BYTE, MPI, PROC_NULL
from towpath.mpi._data import layouts, memory
from towpath.mpi._data.buffers import NO_BUFFER, Buffer
from towpath.mpi._data.memory import BYTES, Data, copy, parts
from towpath.mpi._data.type_labels import FAILED_LABEL
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine

from . import ipc, replies, staging
from .headers import INLINE, Header
from .requests import NOTHING, Posted, Request

_SMALLEST_FORCED = 127  # bytes, from which TOWPATH_MPI_PATH is followed


class Sender:
    """Sends one message. If its data cannot be had, as after a kernel's fault, the receiver is sent the error."""

    _is_synchronous = False
    _is_announced = False

    def __init__(self, channel: Channel, comm: MPI.Comm, peer: int, tag: int) -> None:
        if not (0 <= peer < channel.size or peer == PROC_NULL):
            raise ValueError(f"There is no rank {peer} to send to. This communicator has {channel.size}.")
        self._channel, self._comm, self._peer, self._tag = channel, comm, peer, tag

    def _take(self, buffer: Buffer) -> Data:
        self._label, self._rows = buffer.label, layouts.PACKED.pack(buffer.rows)
        return buffer.packed()

    def send(self, buffer: Buffer) -> None:
        if buffer.on_gpu:
            self.start(buffer, may_block=True).Wait()
        elif self._peer != PROC_NULL:
            try:
                run = self._take(buffer)
                memory.call_in_order([run], [], lambda: self._from_host(run).finish())
            except Exception as error:
                self.send_error(error)
                raise

    def send_error(self, error: Exception) -> None:
        """Sends an error in place of the message, unless that is on its way."""
        if not self._is_announced and self._peer != PROC_NULL:
            self._label, self._rows = FAILED_LABEL, layouts.PACKED.pack(layouts.ANY_ROWS)
            Request(self._inline(Failure.of(error).pack())).Free()

    def start(self, buffer: Buffer, may_block: bool = False, is_snapshot: bool = False) -> Request:
        """Starts a non-blocking send. Later operations may overwrite the buffer at once, unless it `is_snapshot`."""
        if self._peer == PROC_NULL:
            return Request(NOTHING)
        try:
            run = self._take(buffer)
            if isinstance(run, View) and run.engine.target.is_gpu:
                request = Request(self._from_device(run, may_block))
            elif is_snapshot:
                memory.call_in_order([run], [], lambda: None)  # A GPU's copy may still be writing it.
                request = Request(self._from_host(run))
            elif run.size <= INLINE and not (isinstance(run, View) or self._is_synchronous):
                request = Request(self._from_host(run))  # which copies a small one
            else:
                copy(snapshot := memory.empty_on_host(run.size, False), run)
                request = Request(self._from_host(snapshot))
        except Exception as error:
            self.send_error(error)
            raise
        progress.poll_tasks()  # Earlier copies have probably ended by now, and dropped requests must not pile up.
        return request

    def _from_host(self, run: Data) -> Posted:
        paths.note("host", run.size, self._peer)
        if run.size <= INLINE and not self._is_synchronous:
            return self._inline(memory.as_mpi_buffer(run))
        return self._in_chunks(run, Header(run.size, self._label, self._channel.next_base_tag(), library.LARGEST))

    def _inline(self, payload: Any) -> Posted:
        labelled = b"".join((payload, self._rows, self._label))
        return Posted([self._post(labelled)], None, labelled)

    def _from_device(self, run: View, may_block: bool) -> Posted:
        channel, path = self._channel, "staged"
        # One small staged message is quicker than a header and what follows it.
        if run.size >= (INLINE if channel.choice == "auto" else _SMALLEST_FORCED):
            can_map = self._peer in channel.neighbours and run.engine.offers(Ipc) and not self._is_synchronous
            path = paths.for_device(channel.choice, run.engine.device.kind, can_map)
        if path == "direct":
            paths.note(path, run.size, self._peer)
            copy(snapshot := memory.empty_beside(run, run.shape, BYTES), run)
            memory.ready_for_mpi(snapshot)
            header = Header(run.size, self._label, channel.next_base_tag(), library.LARGEST, direct=True)
            return self._in_chunks(snapshot, header)
        if path == "ipc" and (outbox := ipc.outbox_of(run.engine, progress.try_poll_tasks)):
            key = self._peer, outbox.address.number
            if channel.opened.get(key) and (slot := outbox.put(run)):
                return self._by_outbox(outbox, slot)
            progress.poll_tasks()  # Replies may have come since the last message.
            if key not in channel.opened:
                return self._staged(run, may_block, offer=outbox)
            if channel.opened.get(key) and (slot := outbox.put(run)):
                return self._by_outbox(outbox, slot)
        return self._staged(run, may_block)

    def _by_outbox(self, outbox: ipc.Outbox, slot: ipc.Slot) -> Posted:
        paths.note("ipc", slot.view.size, self._peer)
        header = Header(
            slot.view.size, self._label, self._channel.next_base_tag(), 0, slot.view.offset, outbox=outbox.address
        )
        # The receiver is idle until it hears, so all else is done while the copy runs.
        packed = header.pack(self._rows)
        with self._awaiting(header, ipc.KeepAlive(slot.view.engine, outbox.buffer), lambda _: slot.release()):
            slot.wait()
            return Posted([self._post(packed)])

    def _staged(self, run: View, may_block: bool, offer: ipc.Outbox | None = None) -> Posted:
        paths.note("staged", run.size, self._peer)
        if offer is None and run.size <= INLINE and not self._is_synchronous:
            copy(pinned := memory.empty_on_host(run.size, True), run)
            return self._inline(memory.ready_for_mpi(pinned))
        outbox = offer.address if offer else None
        header = Header(run.size, self._label, self._channel.next_base_tag(), staging.CHUNK, outbox=outbox)
        chunks = staging.Outgoing(run)
        with self._offering(header, run.engine, offer) if offer else nullcontext():
            chunks.requests.append(self._post(header.pack(self._rows)))
        with job.others_waiting():
            chunks.send(self._start_chunk(), self._peer, header, may_block)
        return chunks

    def _offering(self, header: Header, engine: Engine, outbox: ipc.Outbox) -> AbstractContextManager[None]:
        opened, key = self._channel.opened, (self._peer, outbox.address.number)

        def note(answer: bytes) -> None:
            if answer == replies.ASK_AGAIN:
                opened.pop(key, None)
            else:
                opened[key] = answer != replies.REFUSED

        opened[key] = None
        return self._awaiting(header, ipc.KeepAlive(engine, outbox.buffer), note)

    @contextmanager
    def _awaiting(self, header: Header, keep_alive: ipc.KeepAlive, then: Callable[[bytes], None]) -> Iterator[None]:
        """Expects a reply to the header that the `with` block sends, unless that block raises."""
        reply = replies.ExpectedReply(self._channel, self._peer, header.base_tag, keep_alive, then)
        try:
            yield
        except BaseException:
            reply.withdraw()
            raise

    def _in_chunks(self, run: Data, header: Header) -> Posted:
        posted, start = Posted([], run), self._start_chunk()
        posted.requests.append(self._post(header.pack(self._rows)))
        for chunk in parts(run, header.chunk) or [run]:
            posted.requests.append(memory.post_chunk(start, chunk, self._peer, header.base_tag))
        return posted

    def _start_chunk(self) -> Callable[..., MPI.Request]:
        private = self._channel.private
        return private.Issend if self._is_synchronous else private.Isend

    def _post(self, payload: object) -> MPI.Request:
        self._is_announced = True
        request: MPI.Request = in_context(self._comm.Isend, [payload, BYTE], self._peer, self._tag)
        return request


class SynchronousSender(Sender):
    """Always sends a header, and then chunks that end only when a receive asks for them. A probe does not ask."""

    _is_synchronous = True

    def _take(self, buffer: Buffer) -> Data:
        run = super()._take(buffer)
        return run if run.size else NO_BUFFER.data  # One empty chunk, from the host.
