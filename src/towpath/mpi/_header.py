"""The message that stands in for data that travels another way."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from towpath.runtime.ipc import Address

SIZE = 127  # Data of just this size gets a header too, so that the size tells the two apart.
_MARK = b"towpath1"
_LAYOUT = struct.Struct("=8sqiiq?4sqii64s10x")
_NOWHERE = Address("", 0, 0, 0, b"")


class Header(NamedTuple):
    size: int
    ticket: int  # the tag of the chunks. The reply has the next
    chunk: int  # 0 if the data is in the mailbox
    offset: int = 0  # in the mailbox
    direct: bool = False  # whether the chunks come from device memory
    mailbox: Address | None = None  # With chunks, it is an offer for later messages.

    def pack(self) -> bytes:
        kind, *rest = self.mailbox or _NOWHERE
        return _LAYOUT.pack(_MARK, *self[:5], str(kind).encode(), *rest)

    @staticmethod
    def unpack(memory: Any) -> Header | None:
        mark, size, ticket, chunk, offset, direct, kind, *rest = _LAYOUT.unpack_from(memory)
        kind = kind.rstrip(b"\0").decode() if mark == _MARK else ""
        mailbox = Address(kind, *rest) if kind else None
        return Header(size, ticket, chunk, offset, direct, mailbox) if mark == _MARK else None
