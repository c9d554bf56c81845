"""What a receiver tells an outbox's owner: whether it could open it, that a slot is read, and that it has closed it."""

from __future__ import annotations

from collections.abc import Callable

from towpath.mpi._core import library, progress
from towpath.mpi._core.channel import Channel
from towpath.mpi._core.context import in_context
from towpath.mpi._core.library import BYTE

from . import ipc

# After OPENED, a notice follows when the receiver closes the outbox.
REFUSED, OPEN_ALREADY, OPENED, ASK_AGAIN = b"n", b"y", b"o", b"?"
_REPLY, _NOTICE = 1, 2  # added to the base tag


class ExpectedReply:
    """A reply that the sender expects. It keeps the outbox alive until the receiver has answered and unmapped it."""

    def __init__(
        self, channel: Channel, peer: int, base_tag: int, keep_alive: ipc.KeepAlive, then: Callable[[bytes], None]
    ) -> None:
        self._channel, self._peer, self._base_tag = channel, peer, base_tag
        self._keep_alive, self._then = keep_alive, then
        self._answer, self._is_open = bytearray(1), False
        self._request = in_context(channel.private.Irecv, [self._answer, BYTE], peer, base_tag + _REPLY)
        progress.tasks[self] = None

    def try_finish(self) -> bool:
        if (self._is_open and not self._keep_alive.is_orphaned) or not self._request.Test():
            return False
        if not self._is_open:
            self._then(bytes(self._answer))
            if self._answer == OPENED:
                self._is_open = True
                self._channel.reserved_tags.add(self._base_tag)
                self._request = self._channel.private.Irecv([self._answer, BYTE], self._peer, self._base_tag + _NOTICE)
                return self.try_finish()
        self._keep_alive.release()
        return True

    def withdraw(self) -> None:
        """Stops expecting the reply, because its header was never sent."""
        with progress.lock:
            del progress.tasks[self]
            in_context(self._cancel)
        self._then(ASK_AGAIN)
        self._keep_alive.release()

    def finish(self) -> None:
        if not self.try_finish():
            self._cancel()
            progress.leak(self._keep_alive)

    def _cancel(self) -> None:
        self._request.Cancel()
        self._request.Wait()


class PendingReply:
    """A reply that the receiver still has to send, for a header that names an outbox."""

    def __init__(self, channel: Channel, peer: int, base_tag: int) -> None:
        self._channel, self._peer, self._base_tag = channel, peer, base_tag
        self.answer = ASK_AGAIN
        self.after: ipc.SlotReads | None = None

    def opened(self) -> None:
        self.answer = OPENED

    def closed(self) -> None:
        if library.is_running():
            self._send(OPENED, _NOTICE)
            progress.try_poll_tasks()

    def try_finish(self) -> bool:
        if done := self.after is None or self.after.done():
            self._send(self.answer, _REPLY)
        return done

    def finish(self) -> None:
        if self.after:
            self.after.wait()

    def _send(self, answer: bytes, kind: int) -> None:
        """Sends without waiting, which is safe because the answers are constants that outlive the request."""
        in_context(self._channel.private.Isend, [answer, BYTE], self._peer, self._base_tag + kind).Free()
