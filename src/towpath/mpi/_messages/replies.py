"""What a receiver tells a mailbox's owner: whether it could open it, that a slot is read, and that it has closed it."""

from __future__ import annotations

from collections.abc import Callable

from towpath.mpi._core import library, progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import BYTE

from . import ipc

# After OPENED, a notice follows when the receiver closes the mailbox.
REFUSED, OPEN_ALREADY, OPENED, ASK_AGAIN = b"n", b"y", b"o", b"?"
_REPLY, _NOTICE = 1, 2  # added to the ticket


class Awaited:
    """Keeps the mailbox until the receiver has answered and, if it opened it, has closed it again."""

    def __init__(self, channel: Channel, peer: int, ticket: int, hold: ipc.Hold, then: Callable[[bytes], None]) -> None:
        self._channel, self._peer, self._ticket, self._hold, self._then = channel, peer, ticket, hold, then
        self._answer, self._is_open = bytearray(1), False
        self._request = in_context(channel.private.Irecv, [self._answer, BYTE], peer, ticket + _REPLY)
        progress.chores[self] = None

    def attempt(self) -> bool:
        if (self._is_open and not self._hold.is_orphaned) or not self._request.Test():
            return False
        if not self._is_open:
            self._then(bytes(self._answer))
            if self._answer == OPENED:
                self._is_open = True
                self._channel.lasting_tickets.add(self._ticket)
                self._request = self._channel.private.Irecv([self._answer, BYTE], self._peer, self._ticket + _NOTICE)
                return self.attempt()
        self._hold.release()
        return True

    def withdraw(self) -> None:
        """For a header that was never sent."""
        with progress.lock:
            del progress.chores[self]
            in_context(self._cancel)
        self._then(ASK_AGAIN)
        self._hold.release()

    def finish(self) -> None:
        if not self.attempt():
            self._cancel()
            progress.keep_for_ever(self._hold)

    def _cancel(self) -> None:
        self._request.Cancel()
        self._request.Wait()


class Owed:
    """The reply to a header that names a mailbox."""

    def __init__(self, channel: Channel, peer: int, ticket: int) -> None:
        self._channel, self._peer, self._ticket = channel, peer, ticket
        self.answer = ASK_AGAIN
        self.after: ipc.Reading | None = None

    def opened(self) -> None:
        self.answer = OPENED

    def closed(self) -> None:
        if library.is_running():
            self._send(OPENED, _NOTICE)
            progress.settle()

    def attempt(self) -> bool:
        if done := self.after is None or self.after.done():
            self._send(self.answer, _REPLY)
        return done

    def finish(self) -> None:
        if self.after:
            self.after.wait()

    def _send(self, answer: bytes, kind: int) -> None:
        """The answers are constants, so they outlive the request."""
        in_context(self._channel.private.Isend, [answer, BYTE], self._peer, self._ticket + kind).Free()
