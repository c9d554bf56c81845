"""The communicator."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core import pickling
from towpath.runtime.core import events
from towpath.runtime.submission.queues import current_scope

from ._collectives import iallreduce, movement, reductions
from ._collectives.agreement import ARGUMENT_ERRORS, refuse
from ._core import job, library, progress
from ._core.channel import Channel, channel_of
from ._core.context import bindings, in_context
from ._core.library import ANY_SOURCE, ANY_TAG, BYTE, IN_PLACE, MPI, SUM, Status
from ._core.progress import polled_requests
from ._core.spans import is_outermost, timed
from ._data import layouts
from ._data.buffers import NO_BUFFER, PLAIN_LABELS, Buffer, RankParts, buffer, equal_parts, message, rank_parts
from ._data.type_labels import LABEL_SIZE
from ._messages import headers
from ._messages.headers import ENDING, INLINE
from ._messages.receiving import Receive, check_source, receive
from ._messages.requests import Posted, Request
from ._messages.sending import Sender

# mpi4py's other methods that would read a buffer unordered, see a header, or give a bare communicator.
_UNWRAPPED = re.compile(
    r"(?=[A-Z])(?i:.*(send|recv|probe|cast|gather|scatter|alltoall|reduce|scan).*)|(i?m|i)?probe|Idup.*"
)
_NEVER_WAITS = re.compile(r"(Get|Set|Is)_.*|Shift|Abort")
_UNUSED = NO_BUFFER.data  # in place of a buffer that only the root gives

_FLAT = layouts.PACKED.pack(0)

job.end_job_on_failure()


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


def _is_in_place(spec: Any) -> bool:
    """Whether a collective's buffer means IN_PLACE, as None also does in mpi4py."""
    return spec is IN_PLACE or spec is None


def _operands(call: str, sendbuf: Any, recvbuf: Any, op: Any, receives: bool = True) -> tuple[Buffer, Buffer | None]:
    """A reduction's source and target."""
    if not isinstance(op, MPI.Op):
        raise TypeError(f"{call}: op must be an MPI operation, such as mpi.SUM, not a {type(op).__name__}.")
    if not receives:
        return buffer(sendbuf, call), None
    target = buffer(recvbuf, call, True)
    source = target if _is_in_place(sendbuf) else buffer(sendbuf, call)
    reductions.check_alike(call, source, target)
    return source, target


class Comm:
    """An mpi4py communicator, by default `COMM_WORLD`, whose buffer methods take any array, wherever it is.

    The first wrapping of a communicator is collective. Both ends of a message must use a `Comm`.
    """

    def __init__(self, mpi4py_comm: MPI.Intracomm | Comm | None = None) -> None:
        comm = MPI.COMM_WORLD if mpi4py_comm is None else _unwrapped(mpi4py_comm)
        if not (isinstance(comm, MPI.Intracomm) and comm):
            raise TypeError(f"mpi.Comm wraps a live mpi4py intracommunicator, such as MPI.COMM_WORLD, not {comm!r}.")
        self.mpi4py_comm: MPI.Intracomm = comm
        self._channel = channel_of(comm)
        self.rank, self.size = self._channel.rank, self._channel.size
        events.emit(events.OPERATIONS, "communicator", f"rank {self.rank} of {self.size}")

    def __repr__(self) -> str:
        return f"<towpath.mpi.Comm: rank {self.rank} of {self.size}>"

    def __eq__(self, other: object) -> bool:
        return bool(self.mpi4py_comm == _unwrapped(other))

    def __hash__(self) -> int:
        return id(self._channel)

    def __bool__(self) -> bool:
        return bool(self.mpi4py_comm)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "mpi4py_comm":
            raise AttributeError(name)
        found = getattr(self.mpi4py_comm, name)
        if _UNWRAPPED.fullmatch(name):
            raise AttributeError(
                f"mpi.Comm has no {name}, and mpi4py's would not be ordered with Towpath's work or messages.\n"
                f"For NumPy arrays, call comm.mpi4py_comm.{name}, and use mpi4py_comm at the other end too."
            )
        if not callable(found) or _NEVER_WAITS.fullmatch(name):
            return found
        return functools.partial(_forward, found)

    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        if events.tracer and is_outermost():
            return timed("Send", Comm.Send, self, buf, dest, tag)
        if not ((label := _plain_label(buf)) and 0 <= dest < self.size):
            Sender(self._channel, self.mpi4py_comm, dest, tag).send(message(buf, dest, "Send"))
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
            return timed("Recv", Comm.Recv, self, buf, source, tag, status)
        label = _plain_label(buf)
        if not (label and buf.flags.writeable and (0 <= source < self.size or source == ANY_SOURCE)):
            receive(self._channel, self.mpi4py_comm, message(buf, source, "Recv", True), source, tag, status)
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
            return timed("Isend", Comm.Isend, self, buf, dest, tag)
        return Sender(self._channel, self.mpi4py_comm, dest, tag).start(message(buf, dest, "Isend"))

    def Irecv(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        if events.tracer and is_outermost():
            return timed("Irecv", Comm.Irecv, self, buf, source, tag)
        request = Receive(self._channel, message(buf, source, "Irecv", True))
        return request.post(self.mpi4py_comm, source, tag).give_to_user()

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
            return timed("Sendrecv", Comm.Sendrecv, self, sendbuf, dest, sendtag, recvbuf, source, recvtag, status)
        outgoing, incoming = message(sendbuf, dest, "Sendrecv"), message(recvbuf, source, "Sendrecv", True)
        check_source(self._channel, source)
        sending = Sender(self._channel, self.mpi4py_comm, dest, sendtag).start(outgoing)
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
            return timed("Sendrecv_replace", Comm.Sendrecv_replace, self, buf, dest, sendtag, source, recvtag, status)
        self.Sendrecv(buf, dest, sendtag, buf, source, recvtag, status)

    def Ibarrier(self) -> Request:
        if events.tracer and is_outermost():
            return timed("Ibarrier", Comm.Ibarrier, self)
        return Request(Posted([in_context(self.mpi4py_comm.Ibarrier)]))

    def Bcast(self, buf: Any, root: int = 0) -> None:
        if events.tracer and is_outermost():
            return timed("Bcast", Comm.Bcast, self, buf, root)
        channel, writes, mistake = self._live_channel(), not self._is_root(root), None
        try:
            given = buffer(buf, "Bcast", writes)
        except ARGUMENT_ERRORS as error:
            given, mistake = NO_BUFFER, error
        movement.broadcast(channel, given, root, mistake)

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM, root: int = 0) -> None:
        if events.tracer and is_outermost():
            return timed("Reduce", Comm.Reduce, self, sendbuf, recvbuf, op, root)
        channel, receives = self._live_channel(), self._is_root(root)
        try:
            source, target = _operands("Reduce", sendbuf, recvbuf, op, receives)
        except ARGUMENT_ERRORS as error:
            refuse(channel, "Reduce", error)
        reductions.reduce(channel, source, target, op, root)

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> None:
        if events.tracer and is_outermost():
            return timed("Allreduce", Comm.Allreduce, self, sendbuf, recvbuf, op)
        channel = self._live_channel()
        try:
            source, target = _operands("Allreduce", sendbuf, recvbuf, op)
        except ARGUMENT_ERRORS as error:
            refuse(channel, "Allreduce", error)
        reductions.reduce(channel, source, target, op, None)

    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = SUM) -> Request:
        if events.tracer and is_outermost():
            return timed("Iallreduce", Comm.Iallreduce, self, sendbuf, recvbuf, op)
        channel = self._live_channel()
        try:
            source, target = _operands("Iallreduce", sendbuf, recvbuf, op)
        except ARGUMENT_ERRORS:
            iallreduce.report_mistake(channel)
            raise
        assert target is not None
        return iallreduce.start(channel, source, target, op)

    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._gather("Gather", sendbuf, recvbuf, root)

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._gather("Gatherv", sendbuf, recvbuf, root)

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        self._gather("Allgather", sendbuf, recvbuf, None)

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._gather("Allgatherv", sendbuf, recvbuf, None)

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._scatter("Scatter", sendbuf, recvbuf, root)

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._scatter("Scatterv", sendbuf, recvbuf, root)

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        self._all_to_all("Alltoall", sendbuf, recvbuf)

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._all_to_all("Alltoallv", sendbuf, recvbuf)

    def _is_root(self, root: int) -> bool:
        if not 0 <= root < self.size:
            raise ValueError(f"There is no rank {root} to be the root. This communicator has {self.size}.")
        return root == self.rank

    def _rank_parts(self, call: str, spec: Any, writes: bool) -> RankParts:
        return (rank_parts if call.endswith("v") else equal_parts)(spec, self.size, call, writes)

    def _own_part(self, among: RankParts) -> Buffer:
        return among.whole._replace(start=among.starts[self.rank], size=among.sizes[self.rank])

    def _gather(self, call: str, sendbuf: Any, recvbuf: Any, root: int | None) -> None:
        if events.tracer and is_outermost():
            return timed(call, Comm._gather, self, call, sendbuf, recvbuf, root)
        channel, receives = self._live_channel(), root is None or self._is_root(root)
        try:
            target = self._rank_parts(call, recvbuf if receives else _UNUSED, True)
            source = self._own_part(target) if _is_in_place(sendbuf) and receives else buffer(sendbuf, call)
        except ARGUMENT_ERRORS as error:
            refuse(channel, call, error)
        movement.redistribute(channel, call, source, target, root)

    def _scatter(self, call: str, sendbuf: Any, recvbuf: Any, root: int) -> None:
        if events.tracer and is_outermost():
            return timed(call, Comm._scatter, self, call, sendbuf, recvbuf, root)
        channel, sends = self._live_channel(), self._is_root(root)
        try:
            source = self._rank_parts(call, sendbuf if sends else _UNUSED, False)
            if _is_in_place(recvbuf) and sends:  # The root's array may be read-only, so its part goes to a spare one.
                target = Buffer.of(np.empty(source.sizes[root], np.uint8))
            else:
                target = buffer(recvbuf, call, True)
        except ARGUMENT_ERRORS as error:
            refuse(channel, call, error)
        movement.redistribute(channel, call, source, target, root)

    def _all_to_all(self, call: str, sendbuf: Any, recvbuf: Any) -> None:
        if events.tracer and is_outermost():
            return timed(call, Comm._all_to_all, self, call, sendbuf, recvbuf)
        channel = self._live_channel()
        try:
            target = self._rank_parts(call, recvbuf, True)
            source = target if _is_in_place(sendbuf) else self._rank_parts(call, sendbuf, False)
        except ARGUMENT_ERRORS as error:
            refuse(channel, call, error)
        movement.redistribute(channel, call, source, target, None)

    def _live_channel(self) -> Channel:
        """Raises if the communicator was freed. MPI would not notice, as collectives use a private duplicate."""
        if not self.mpi4py_comm:
            raise ValueError("This communicator has been freed. Call Free after its last use.")
        return self._channel


def _unwrapped(value: Any) -> Any:
    return value.mpi4py_comm if isinstance(value, Comm) else value


def _forward(method: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if events.tracer and is_outermost():
        return timed(method.__name__, _forward, method, *args, **options)
    named = {name: _unwrapped(value) for name, value in options.items()}
    before = pickling.for_another_rank.set(True)
    try:
        result = progress.blocking(method, *map(_unwrapped, args), **named)
    finally:
        pickling.for_another_rank.reset(before)
    return Comm(result) if isinstance(result, MPI.Intracomm) and result else result
