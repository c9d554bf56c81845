"""Sends. Each puts one message on the program's communicator, so MPI does the matching: the data, or a header."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from towpath.backends.contract import Ipc
from towpath.mpi._core import library, paths, progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import BYTE, MPI, PROC_NULL
from towpath.mpi._data import layouts
from towpath.mpi._data.buffers import Buffer
from towpath.mpi._data.memory import (
    BYTES,
    Data,
    copy,
    empty_beside,
    empty_on_host,
    exposed,
    lend,
    parts,
    post_chunk,
    settled,
)
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine

from . import ipc, replies, staging
from .headers import INLINE, Header
from .requests import NOTHING, Posted, Request

_SMALLEST_FORCED = 127  # bytes, from which TOWPATH_MPI_PATH is followed


class Sender:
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
            run = self._take(buffer)
            lend([run], [], lambda: self._from_host(run).finish())

    def start(self, buffer: Buffer, may_block: bool = False) -> Request:
        """Has finished with the buffer on return, as far as later operations can tell."""
        if self._peer == PROC_NULL:
            return Request(NOTHING)
        run = self._take(buffer)
        if isinstance(run, View) and run.engine.target.is_gpu:
            request = Request(self._from_device(run, may_block))
        elif run.size <= INLINE and not isinstance(run, View):
            request = Request(self._from_host(run))  # which copies it
        else:
            copy(snapshot := empty_on_host(run.size, False), run)
            request = Request(self._from_host(snapshot))
        progress.do_chores()  # Earlier copies have probably ended by now, and dropped requests must not pile up.
        return request

    def _from_host(self, run: Data) -> Posted:
        paths.note("host", run.size, self._peer)
        if run.size <= INLINE:
            return self._inline(exposed(run))
        return self._in_chunks(run, Header(run.size, self._label, self._channel.ticket(), library.LARGEST))

    def _inline(self, memory: Any) -> Posted:
        labelled = b"".join((memory, self._rows, self._label))
        return Posted([self._post(labelled)], None, labelled)

    def _from_device(self, run: View, may_block: bool) -> Posted:
        channel, path = self._channel, "staged"
        # One small staged message is quicker than a header and what follows it.
        if run.size >= (INLINE if channel.choice == "auto" else _SMALLEST_FORCED):
            can_map = self._peer in channel.neighbours and run.engine.offers(Ipc)
            path = paths.for_device(channel.choice, run.engine.device.kind, can_map)
        if path == "direct":
            paths.note(path, run.size, self._peer)
            copy(snapshot := empty_beside(run, run.shape, BYTES), run)
            settled(snapshot)
            header = Header(run.size, self._label, channel.ticket(), library.LARGEST, direct=True)
            return self._in_chunks(snapshot, header)
        if path == "ipc" and (mailbox := ipc.mailbox_of(run.engine, progress.settle)):
            key = self._peer, mailbox.address.number
            if channel.opened.get(key) and (slot := mailbox.put(run)):
                return self._by_mailbox(mailbox, slot)
            progress.do_chores()  # Replies may have come since the last message.
            if key not in channel.opened:
                return self._staged(run, may_block, offer=mailbox)
            if channel.opened.get(key) and (slot := mailbox.put(run)):
                return self._by_mailbox(mailbox, slot)
        return self._staged(run, may_block)

    def _by_mailbox(self, mailbox: ipc.Mailbox, slot: ipc.Slot) -> Posted:
        paths.note("ipc", slot.view.size, self._peer)
        header = Header(
            slot.view.size, self._label, self._channel.ticket(), 0, slot.view.offset, mailbox=mailbox.address
        )
        # The receiver is idle until it hears, so all else is done while the copy runs.
        packed = header.pack(self._rows)
        with self._awaiting(header, ipc.Hold(slot.view.engine, mailbox.buffer), lambda _: slot.release()):
            slot.wait()
            return Posted([self._post(packed)])

    def _staged(self, run: View, may_block: bool, offer: ipc.Mailbox | None = None) -> Posted:
        paths.note("staged", run.size, self._peer)
        if offer is None and run.size <= INLINE:
            copy(pinned := empty_on_host(run.size, True), run)
            return self._inline(settled(pinned))
        mailbox = offer.address if offer else None
        header = Header(run.size, self._label, self._channel.ticket(), staging.CHUNK, mailbox=mailbox)
        chunks = staging.Outgoing(run)
        with self._offering(header, run.engine, offer) if offer else nullcontext():
            chunks.requests.append(self._post(header.pack(self._rows)))
        chunks.send(self._channel, self._peer, header, may_block)
        return chunks

    def _offering(self, header: Header, engine: Engine, mailbox: ipc.Mailbox) -> AbstractContextManager[None]:
        opened, key = self._channel.opened, (self._peer, mailbox.address.number)

        def note(answer: bytes) -> None:
            if answer == replies.ASK_AGAIN:
                opened.pop(key, None)
            else:
                opened[key] = answer != replies.REFUSED

        opened[key] = None
        return self._awaiting(header, ipc.Hold(engine, mailbox.buffer), note)

    @contextmanager
    def _awaiting(self, header: Header, hold: ipc.Hold, then: Callable[[bytes], None]) -> Iterator[None]:
        """The block sends the header."""
        reply = replies.Awaited(self._channel, self._peer, header.ticket, hold, then)
        try:
            yield
        except BaseException:
            reply.withdraw()
            raise

    def _in_chunks(self, run: Data, header: Header) -> Posted:
        posted, start = Posted([], run), self._channel.private.Isend
        posted.requests.append(self._post(header.pack(self._rows)))
        for chunk in parts(run, header.chunk):
            posted.requests.append(post_chunk(start, chunk, self._peer, header.ticket))
        return posted

    def _post(self, memory: object) -> MPI.Request:
        request: MPI.Request = in_context(self._comm.Isend, [memory, BYTE], self._peer, self._tag)
        return request
