"""The message that stands in for data that travels another way."""

from __future__ import annotations

import functools
import struct
from typing import Any, NamedTuple

from towpath.runtime.ipc import Address

SIZE = 127  # Data of just this size gets a header too, so that the size tells the two apart.
# Longer data gets a header, and every first message is given this much room. So MPI never truncates one, which
# Open MPI does by writing past the end of the buffer.
INLINE = 32 << 10
_MARK = b"towpath1"
_DATA, _MAILBOX = struct.Struct("=8sqiiq?"), struct.Struct("=4sqiiq64s2x")
_NO_MAILBOX = bytes(_MAILBOX.size)
_PLAIN = struct.Struct(f"{_DATA.format}?{_MAILBOX.size - 1}x")  # ends with whether there is a mailbox


def is_needed(size: int) -> bool:
    return size > INLINE or size == SIZE


class Header(NamedTuple):
    size: int
    ticket: int  # the tag of the chunks. Replies have the next two
    chunk: int  # 0 if the data is in the mailbox
    offset: int = 0  # in the mailbox
    direct: bool = False  # whether the chunks come from device memory
    mailbox: Address | None = None  # With chunks, it is an offer for later messages.

    def pack(self) -> bytes:
        mailbox = _MAILBOX.pack(self.mailbox.kind.encode(), *self.mailbox[1:]) if self.mailbox else _NO_MAILBOX
        return _DATA.pack(_MARK, *self[:5]) + mailbox

    @staticmethod
    def unpack(memory: Any) -> Header | None:
        mark, size, ticket, chunk, offset, direct = _DATA.unpack_from(memory)
        if mark != _MARK:
            return None
        return Header(size, ticket, chunk, offset, direct, _address(memory[_DATA.size : SIZE].tobytes()))


@functools.lru_cache(maxsize=64)
def _address(packed: bytes) -> Address | None:
    kind, *rest = _MAILBOX.unpack(packed)
    return Address(kind.rstrip(b"\0").decode(), *rest) if kind[0] else None


def for_one_chunk(size: int, ticket: int) -> bytes:
    return _PLAIN.pack(_MARK, size, ticket, size, 0, False, False)


def ticket_of_one_chunk(memory: Any, room: int) -> int:
    """0 unless the header is one of those, and its data fits. These two are quicker than a `Header`."""
    mark, size, ticket, chunk, _, direct, has_mailbox = _PLAIN.unpack_from(memory)
    return ticket if mark == _MARK and size <= chunk and size <= room and not (direct or has_mailbox) else 0
