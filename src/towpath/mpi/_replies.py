"""A receiver's answers about a mailbox: whether it could open it, and that it has emptied a slot."""

from __future__ import annotations

from collections.abc import Callable

from towpath.runtime.ipc import Reading

from . import _progress
from ._channel import Channel
from ._header import Header
from ._library import BYTE

REFUSED, DONE, ASK_AGAIN = range(3)


class Awaited:
    def __init__(self, channel: Channel, peer: int, header: Header, then: Callable[[int], None]) -> None:
        self._answer, self._then = bytearray(1), then
        self._request = channel.private.Irecv([self._answer, BYTE], peer, header.ticket + 1)
        _progress.chores[self] = None

    def attempt(self) -> bool:
        if came := self._request.Test():
            self._then(self._answer[0])
        return came

    def withdraw(self) -> None:
        with _progress.lock:
            del _progress.chores[self]
            self.finish()

    def finish(self) -> None:
        self._request.Cancel()
        self._request.Wait()


class Owed:
    def __init__(self, channel: Channel, peer: int, header: Header, after: Reading) -> None:
        self.channel, self._peer, self._header, self._after = channel, peer, header, after
        _progress.chores[self] = None

    def attempt(self) -> bool:
        if done := self._after.done():
            send(self.channel, self._peer, self._header, DONE)
        return done

    def finish(self) -> None:
        self._after.wait()


def send(channel: Channel, peer: int, header: Header, answer: int) -> None:
    """Its receive was posted before the header was sent, so this does not wait."""
    channel.private.Send([bytes([answer]), BYTE], peer, header.ticket + 1)
