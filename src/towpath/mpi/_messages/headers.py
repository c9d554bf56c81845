"""The message that stands in for data that travels another way."""

from __future__ import annotations

import functools
import struct
from typing import Any, NamedTuple

from towpath.mpi._data import layouts
from towpath.mpi._data.type_labels import LABEL_SIZE

from .ipc import Address

# A first message ends in its array's row code and the label of its elements' type. A header has this mark for a label.
MARK = b"towpath2"
ENDING = layouts.PACKED.size + LABEL_SIZE
# Longer data gets a header, and every first message is given this much room. So MPI never truncates one, which
# Open MPI does by writing past the end of the buffer.
INLINE = 32 << 10
ROOM = INLINE + ENDING
_DATA, _MAILBOX = struct.Struct(f"=q{LABEL_SIZE}siiq?"), struct.Struct("=4sqiiq64s2x")
_NO_MAILBOX = bytes(_MAILBOX.size)
# Its last field before the ending is whether there is a mailbox.
_PLAIN = struct.Struct(f"{_DATA.format}?{_MAILBOX.size - 1}x{ENDING}s")


class Header(NamedTuple):
    size: int
    label: bytes
    ticket: int  # the tag of the chunks. Replies have the next two
    chunk: int  # 0 if the data is in the mailbox
    offset: int = 0  # in the mailbox
    direct: bool = False  # whether the chunks come from device memory
    mailbox: Address | None = None  # With chunks, it is an offer for later messages.

    def pack(self, rows: bytes) -> bytes:
        mailbox = _MAILBOX.pack(self.mailbox.kind.encode(), *self.mailbox[1:]) if self.mailbox else _NO_MAILBOX
        return _DATA.pack(*self[:6]) + mailbox + rows + MARK

    @staticmethod
    def unpack(memory: Any) -> Header:
        size, label, ticket, chunk, offset, direct = _DATA.unpack_from(memory)
        mailbox = _address(memory[_DATA.size : _DATA.size + _MAILBOX.size].tobytes())
        return Header(size, label, ticket, chunk, offset, direct, mailbox)


@functools.lru_cache(maxsize=64)
def _address(packed: bytes) -> Address | None:
    kind, *rest = _MAILBOX.unpack(packed)
    return Address(kind.rstrip(b"\0").decode(), *rest) if kind[0] else None


def for_one_chunk(size: int, rows: bytes, label: bytes, ticket: int) -> bytes:
    return _PLAIN.pack(size, label, ticket, size, 0, False, False, rows + MARK)


def ticket_of_one_chunk(memory: Any, room: int, wanted: bytes) -> int:
    """0 unless the header is one of those, and its data is as wanted. These two are quicker than a `Header`."""
    size, label, ticket, chunk, _, direct, has_mailbox, _ = _PLAIN.unpack_from(memory)
    return ticket if size <= chunk and size <= room and label == wanted and not (direct or has_mailbox) else 0
