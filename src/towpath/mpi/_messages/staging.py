"""Device memory that travels in pinned chunks, so that copying overlaps with sending.

A blocking call has only a few chunks in flight, and the pool hands the same memory round, which stays in the
processor's cache. A non-blocking call posts them all, as the other end must not depend on when this one waits.
"""

from __future__ import annotations

from collections.abc import Callable

from towpath.mpi._core import progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import BYTE, MPI
from towpath.mpi._data.memory import Data, copy, empty_on_host, part, ready_for_mpi
from towpath.runtime.core.views import View

from .headers import Header
from .requests import Posted

CHUNK = 8 << 20
# MPI interleaves the messages that are in flight, so with many they would all end together.
_SENT_AT_ONCE = 2
_AWAITED_AT_ONCE = 2
_DOWNLOADS_AHEAD = 1


def spans(size: int, chunk: int) -> list[tuple[int, int]]:
    """Each chunk's start and size."""
    return [(start, min(chunk, size - start)) for start in range(0, size, chunk)]


class Outgoing(Posted):
    def __init__(self, run: View) -> None:
        """Returns when the first chunk is on the host, so a kernel's fault is raised before the header is sent."""
        self._run, self._spans, self._downloaded = run, spans(run.size, CHUNK), 0
        self._chunks: dict[int, Data] = {}
        super().__init__([], None, self._chunks)
        self._download_up_to(_DOWNLOADS_AHEAD)
        ready_for_mpi(self._chunks[0])

    def _download_up_to(self, count: int) -> None:
        for start, size in self._spans[self._downloaded : count]:
            copy(chunk := empty_on_host(size, True), part(self._run, start, size))
            self._chunks[self._downloaded] = chunk
            self._downloaded += 1

    def send(self, start: Callable[..., MPI.Request], peer: int, header: Header, may_block: bool) -> None:
        for at in range(len(self._spans)):
            if may_block and at >= _SENT_AT_ONCE:
                progress.wait(self.requests[-_SENT_AT_ONCE])
                del self._chunks[at - _SENT_AT_ONCE]
            self._download_up_to(at + 1 + _DOWNLOADS_AHEAD)
            memory = [ready_for_mpi(self._chunks[at]), BYTE]
            self.requests.append(in_context(start, memory, peer, header.base_tag))
        del self._run


class Incoming(Posted):
    def __init__(self, channel: Channel, peer: int, header: Header, may_block: bool) -> None:
        self._chunks: dict[int, Data] = {}
        super().__init__([], None, self._chunks)
        self._channel, self._peer, self._header, self._may_block = channel, peer, header, may_block
        self._spans = spans(header.size, header.chunk)
        self._count = len(self._spans)

    def post(self) -> None:
        self._post_up_to(_AWAITED_AT_ONCE if self._may_block else self._count)

    def _post_up_to(self, count: int, for_gpu: bool = True) -> None:
        header = self._header
        for at in range(len(self.requests), min(count, self._count)):
            chunk = self._chunks[at] = empty_on_host(self._spans[at][1], for_gpu)
            memory = [ready_for_mpi(chunk), BYTE]
            self.requests.append(in_context(self._channel.private.Irecv, memory, self._peer, header.base_tag))

    def upload(self, target: Data) -> None:
        for at in range(self._count):
            progress.wait(self.requests[at])
            self._post_up_to(at + 1 + _AWAITED_AT_ONCE)
            copy(part(target, *self._spans[at]), self._chunks[at])
            if self._may_block:
                del self._chunks[at]

    def try_finish(self) -> bool:
        self._post_up_to(self._count, for_gpu=False)  # If an upload failed, the sender must not be left waiting.
        return super().try_finish()
