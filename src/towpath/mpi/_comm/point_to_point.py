"""The communicator's methods for messages between two ranks."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from towpath.mpi._collectives.exchanges import start_without_copies
from towpath.mpi._core import library, progress
from towpath.mpi._core.context import bindings, in_context
from towpath.mpi._core.library import ANY_SOURCE, ANY_TAG, BYTE, MPI, Status
from towpath.mpi._core.progress import polled_requests
from towpath.mpi._core.spans import is_outermost, profiled, timed
from towpath.mpi._data import layouts
from towpath.mpi._data.buffers import NO_BUFFER, PLAIN_LABELS, Buffer, buffer, message
from towpath.mpi._data.type_labels import LABEL_SIZE
from towpath.mpi._messages import headers, matching, probed
from towpath.mpi._messages.composites import Several
from towpath.mpi._messages.headers import ENDING, INLINE
from towpath.mpi._messages.matching import Message
from towpath.mpi._messages.receiving import Receive, check_source, receive
from towpath.mpi._messages.requests import NOTHING, Request
from towpath.mpi._messages.sending import Sender, SynchronousSender
from towpath.runtime.core import events
from towpath.runtime.submission.queues import current_scope

from .wrapper import Wrapper

_FLAT = layouts.PACKED.pack(layouts.FLAT_ROWS)


class _Scratch(threading.local):
    def __init__(self) -> None:
        memory = bytearray(headers.ROOM)
        # The first is quicker to compare, and the second to copy from.
        self.first = memory, memoryview(memory), [memory, BYTE], Status()


_scratch = _Scratch()


def _plain_label(array: Any) -> bytes | None:
    """The type label of an array that a blocking call can hand straight to MPI. None for any other."""
    is_plain = (
        type(array) is np.ndarray
        and array.flags.c_contiguous
        and 0 < array.nbytes <= library.LARGEST
        and not (polled_requests or bindings)
        and current_scope() is None
    )
    return PLAIN_LABELS.get(array.dtype) if is_plain else None


class PointToPoint(Wrapper):
    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        if events.tracer and is_outermost():
            return timed("Send", PointToPoint.Send, self, buf, dest, tag)
        if not ((label := _plain_label(buf)) and 0 <= dest < self.size):
            Sender(self._channel, self.mpi4py_comm, dest, tag).send(self._outgoing(buf, dest, tag, "Send"))
            return
        rows = _FLAT if buf.ndim < 2 else layouts.PACKED.pack(2 * buf.shape[-1])
        if buf.nbytes > INLINE:
            base_tag = self._channel.next_base_tag()
            self.mpi4py_comm.Send([headers.for_one_chunk(buf.nbytes, rows, label, base_tag), BYTE], dest, tag)
            self._channel.private.Send([buf, BYTE], dest, base_tag)
        else:
            self.mpi4py_comm.Send([b"".join((buf, rows, label)), BYTE], dest, tag)

    def Recv(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> None:
        if events.tracer and is_outermost():
            return timed("Recv", PointToPoint.Recv, self, buf, source, tag, status)
        label = self._channel.probed is None and _plain_label(buf)
        if not (label and buf.flags.writeable and (0 <= source < self.size or source == ANY_SOURCE)):
            receive(self._channel, self.mpi4py_comm, self._incoming(buf, source, tag, "Recv"), source, tag, status)
            return
        memory, first, landing, found = _scratch.first
        if status is not None:
            found = status
        self.mpi4py_comm.Recv(landing, source, tag, found)
        end = found.count
        size = end - ENDING
        ending = b"" if size < 0 or memory[size] & 1 else memory[end - LABEL_SIZE : end]  # not from a column-major one
        if ending == label and size <= buf.nbytes:
            MPI.buffer(buf)[:size] = first[:size]
            if status is not None:
                status.Set_elements(BYTE, size)
        elif ending == headers.MARK and (base_tag := headers.tag_of_one_chunk(first, buf.nbytes, label)):
            tag = found.tag
            self._channel.private.Recv([buf, BYTE], found.source, base_tag, found)
            found.tag = tag
        else:
            rest = Receive(self._channel, buffer(buf, "Recv", True), in_place=True)
            rest.arrived(np.array(first), found)
            rest.Wait(status)

    def Isend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        if events.tracer and is_outermost():
            return timed("Isend", PointToPoint.Isend, self, buf, dest, tag)
        return Sender(self._channel, self.mpi4py_comm, dest, tag).start(self._outgoing(buf, dest, tag, "Isend"))

    def Irecv(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        if events.tracer and is_outermost():
            return timed("Irecv", PointToPoint.Irecv, self, buf, source, tag)
        request = Receive(self._channel, self._incoming(buf, source, tag, "Irecv"))
        return request.post(self.mpi4py_comm, source, tag).give_to_user()

    def _start_without_copies(self, outgoing: list[tuple[int, Any]], incoming: list[tuple[int, Any]]) -> list[Request]:
        """For Towpath's libraries, on a communicator of their own. Each list has pairs of a rank and an array."""
        return start_without_copies(self._channel, outgoing, incoming, self.mpi4py_comm)

    def _outgoing(self, buf: Any, dest: int, tag: int, call: str) -> Buffer:
        try:
            return message(buf, dest, call)
        except MemoryError as error:  # An array that is still to be computed gets its memory only now.
            Sender(self._channel, self.mpi4py_comm, dest, tag).send_error(error)
            raise

    def _incoming(self, buf: Any, source: int, tag: int, call: str) -> Buffer:
        try:
            return message(buf, source, call, True)
        except MemoryError:
            self._discard(source, tag)
            raise

    def _discard(self, source: int, tag: int) -> None:
        """Takes the place of a receive that failed, as the source may be waiting for its send to end."""
        Receive(self._channel, NO_BUFFER).post(self.mpi4py_comm, source, tag).Free()

    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        if events.tracer and is_outermost():
            return timed(
                "Sendrecv", PointToPoint.Sendrecv, self, sendbuf, dest, sendtag, recvbuf, source, recvtag, status
            )
        sending, incoming = self._send_first("Sendrecv", sendbuf, dest, sendtag, recvbuf, source, recvtag)
        receive(self._channel, self.mpi4py_comm, incoming, source, recvtag, status)
        sending.Wait()

    def Sendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        if events.tracer and is_outermost():
            return timed(
                "Sendrecv_replace", PointToPoint.Sendrecv_replace, self, buf, dest, sendtag, source, recvtag, status
            )
        self.Sendrecv(buf, dest, sendtag, buf, source, recvtag, status)

    Rsend, Irsend = Send, Isend

    @profiled
    def Ssend(self, buf: Any, dest: int, tag: int = 0) -> None:
        outgoing = self._outgoing(buf, dest, tag, "Ssend")
        SynchronousSender(self._channel, self.mpi4py_comm, dest, tag).send(outgoing)

    @profiled
    def Issend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        outgoing = self._outgoing(buf, dest, tag, "Issend")
        return SynchronousSender(self._channel, self.mpi4py_comm, dest, tag).start(outgoing)

    @profiled
    def Bsend(self, buf: Any, dest: int, tag: int = 0) -> None:
        self.Isend(buf, dest, tag).Free()  # which has made its own copy

    @profiled
    def Ibsend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        self.Bsend(buf, dest, tag)
        return Request(NOTHING)

    @profiled
    def Isendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        sending, incoming = self._send_first("Isendrecv", sendbuf, dest, sendtag, recvbuf, source, recvtag)
        return Several(
            [Receive(self._channel, incoming).post(self.mpi4py_comm, source, recvtag), sending], reports=True
        )

    @profiled
    def Isendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        return self.Isendrecv(buf, dest, sendtag, buf, source, recvtag)

    def _send_first(
        self, call: str, sendbuf: Any, dest: int, sendtag: int, recvbuf: Any, source: int, recvtag: int
    ) -> tuple[Request, Buffer]:
        """Checks both halves of a Sendrecv, and starts its send. Returns that, and the receive buffer."""
        check_source(self._channel, source)
        sender = Sender(self._channel, self.mpi4py_comm, dest, sendtag)
        try:
            outgoing, incoming = message(sendbuf, dest, call), message(recvbuf, source, call, True)
        except MemoryError as error:
            sender.send_error(error)
            self._discard(source, recvtag)
            raise
        try:
            return sender.start(outgoing), incoming
        except MPI.Exception:  # a bad tag, so nothing was sent
            raise
        except Exception:
            self._discard(source, recvtag)
            raise

    @profiled
    def Iprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> bool:
        return matching.probe(self._channel, self.mpi4py_comm, source, tag, status)

    @profiled
    def Probe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> bool:
        return bool(matching.until_found(lambda: self.Iprobe(source, tag, status)))

    @profiled
    def Improbe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Message | None:
        return matching.match(self._channel, self.mpi4py_comm, source, tag, status)

    @profiled
    def Mprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Message:
        found: Message = matching.until_found(lambda: self.Improbe(source, tag, status))
        return found

    probe, iprobe, mprobe, improbe = Probe, Iprobe, Mprobe, Improbe

    # A Python object's message may be among those that probes have taken from MPI.

    @profiled
    def recv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Any:
        if self._channel.probed is None:
            return self._forward(self.mpi4py_comm.recv, buf, source, tag, status)
        return self.Mprobe(source, tag).recv(status)

    @profiled
    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Any:
        with progress.lock:
            if early := probed.take(self._channel, source, tag):
                return Message(self._channel, early).irecv()
            return in_context(self.mpi4py_comm.irecv, buf, source, tag)

    @profiled
    def sendrecv(
        self,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        if self._channel.probed is None:
            return self._forward(self.mpi4py_comm.sendrecv, sendobj, dest, sendtag, recvbuf, source, recvtag, status)
        sending = self.isend(sendobj, dest, sendtag)
        received = self.recv(recvbuf, source, recvtag, status)
        progress.wait(sending)
        return received
