"""Device memory that travels in pinned chunks, so that copying overlaps with sending.

A blocking call has only a few chunks in flight, and the pool hands the same memory round, which stays in the
processor's cache. A non-blocking call posts them all, as the other end must not depend on when this one waits.
"""

from __future__ import annotations

from collections import deque

from towpath.runtime.views import View

from . import _progress
from ._channel import Channel
from ._header import Header
from ._library import BYTE
from ._memory import Data, copy, empty_on_host, part, settled
from ._requests import Posted

CHUNK = 8 << 20
# MPI interleaves the messages that are in flight, so with many they would all end together.
_SENT_AT_ONCE = 2
_AWAITED_AT_ONCE = 2


class Outgoing(Posted):
    def __init__(self, run: View) -> None:
        """Returns when the first chunk is on the host, so a kernel's fault is raised before the header is sent."""
        self._run, self._chunks = run, deque[Data]()
        super().__init__([], None, self._chunks)
        settled(self._download(0))

    def _download(self, start: int) -> Data:
        source = part(self._run, start, CHUNK)
        copy(chunk := empty_on_host(source.size, True), source)
        self._chunks.append(chunk)
        return chunk

    def send(self, channel: Channel, peer: int, header: Header, may_block: bool) -> None:
        for start in range(0, header.size, CHUNK):
            chunk = self._chunks[-1]
            if may_block and len(self._chunks) > _SENT_AT_ONCE:
                _progress.wait(self.requests[-_SENT_AT_ONCE])
                self._chunks.popleft()
            if start + CHUNK < header.size:
                self._download(start + CHUNK)
            self.requests.append(channel.private.Isend([settled(chunk), BYTE], peer, header.ticket))
        del self._run


class Incoming(Posted):
    def __init__(self, channel: Channel, peer: int, header: Header, may_block: bool) -> None:
        self._chunks: dict[int, Data] = {}
        super().__init__([], None, self._chunks)
        self._channel, self._peer, self._header, self._may_block = channel, peer, header, may_block
        self._count = -(-header.size // header.chunk)
        self._post_up_to(_AWAITED_AT_ONCE if may_block else self._count)

    def _post_up_to(self, count: int, for_gpu: bool = True) -> None:
        header = self._header
        for at in range(len(self.requests), min(count, self._count)):
            chunk = self._chunks[at] = empty_on_host(min(header.chunk, header.size - at * header.chunk), for_gpu)
            self.requests.append(self._channel.private.Irecv([settled(chunk), BYTE], self._peer, header.ticket))

    def upload(self, target: Data) -> None:
        for at in range(self._count):
            _progress.wait(self.requests[at])
            self._post_up_to(at + 1 + _AWAITED_AT_ONCE)
            copy(part(target, at * self._header.chunk, self._header.chunk), self._chunks[at])
            if self._may_block:
                del self._chunks[at]

    def attempt(self) -> bool:
        self._post_up_to(self._count, for_gpu=False)  # If an upload failed, the sender must not be left waiting.
        return super().attempt()
