"""Probes and matched receives."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from towpath.mpi._core import progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import ANY_SOURCE, ANY_TAG, BYTE, MPI, PROC_NULL, Status
from towpath.mpi._core.spans import profiled
from towpath.mpi._data.buffers import NO_BUFFER, message

from . import probed
from .headers import ENDING, ROOM
from .probed import Probed
from .receiving import Receive, check_source
from .requests import NOTHING, Request, fill_status


def until_found(look: Callable[[], Any]) -> Any:
    while not (found := look()):
        os.sched_yield()
    return found


def probe(channel: Channel, comm: MPI.Comm, source: int, tag: int, status: Status | None) -> bool:
    """Whether a message has come. It is taken from MPI only if its size is wanted, and it may be an array's."""
    check_source(channel, source)
    progress.advance()
    with progress.lock:
        if probed.find(channel, source, tag) is None:
            if not in_context(comm.Iprobe, source, tag, status):
                return False
            if status is None or not ENDING <= status.Get_elements(BYTE) <= ROOM:
                return True
        if found := probed.look(channel, comm, source, tag):
            fill_status(status, found.status, found.size)
        return found is not None


def match(channel: Channel, comm: MPI.Comm, source: int, tag: int, status: Status | None) -> Message | None:
    """Takes a message that has come, so that no other receive can."""
    check_source(channel, source)
    progress.advance()
    with progress.lock:
        if source == PROC_NULL:
            (nobody := Status()).source = PROC_NULL
            found: Probed | None = Probed(nobody, NO_BUFFER.data)
        else:
            found = probed.look(channel, comm, source, tag) and probed.take(channel, source, tag)
    if found is None:
        return None
    fill_status(status, found.status, found.size)
    return Message(channel, found)


class _Object(Request):
    """The receive of a Python object that has come already."""

    def __init__(self, early: Probed) -> None:
        super().__init__(NOTHING)
        self._early = early

    def _complete(self, status: Status | None) -> None:
        fill_status(status, self._early.status)

    def wait(self, status: Status | None = None) -> Any:
        pickled: Any = self._early.first if self else NO_BUFFER.data
        self.Wait(status)
        return MPI.pickle.loads(memoryview(pickled)) if pickled.size else None


class Message:
    """What `Mprobe` returns: a message that only this object can receive, once. `Message()` is a null one."""

    def __init__(self, channel: Channel | None = None, early: Probed | None = None) -> None:
        self._channel, self._early = channel, early

    def __bool__(self) -> bool:
        return self._early is not None

    def __eq__(self, other: object) -> bool:
        if self._early and self._early.status.source == PROC_NULL and isinstance(other, MPI.Message):
            return other == MPI.MESSAGE_NO_PROC
        return self is other or (not self and isinstance(other, Message | MPI.Message) and not other)

    __hash__ = object.__hash__

    def _unreceived(self) -> tuple[Channel, Probed]:
        if self._channel is None or self._early is None:
            raise ValueError("This message has been received already. Call Mprobe for the next.")
        return self._channel, self._early

    @profiled
    def Irecv(self, buf: Any) -> Request:
        channel, early = self._unreceived()
        try:
            request = Receive(channel, message(buf, early.status.source, "Irecv", True))
        except MemoryError:  # as after any receive that fails, the sender finishes
            self._early = None
            Receive(channel, NO_BUFFER).take(early).Free()
            raise
        self._early = None
        return request.take(early).give_to_user()

    @profiled
    def Recv(self, buf: Any, status: Status | None = None) -> None:
        self.Irecv(buf).Wait(status)

    def irecv(self) -> Request:
        request, self._early = _Object(self._unreceived()[1]), None
        return request

    def recv(self, status: Status | None = None) -> Any:
        return self.irecv().wait(status)

    @staticmethod
    def Probe(comm: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Any:
        return comm.Mprobe(source, tag, status)

    @staticmethod
    def Iprobe(comm: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Any:
        return comm.Improbe(source, tag, status)

    probe, iprobe = Probe, Iprobe
