"""The header: a small message sent in place of large data, which says how that data will travel."""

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
_DATA, _OUTBOX = struct.Struct(f"=q{LABEL_SIZE}siiq?"), struct.Struct("=4sqiiq64s2x")
_NO_OUTBOX = bytes(_OUTBOX.size)
# Its last field before the ending is whether there is an outbox.
_PLAIN = struct.Struct(f"{_DATA.format}?{_OUTBOX.size - 1}x{ENDING}s")


class Header(NamedTuple):
    size: int
    label: bytes
    base_tag: int  # the tag of the chunks. Replies have the next two
    chunk: int  # 0 if the data is in the outbox
    offset: int = 0  # in the outbox
    direct: bool = False  # whether the chunks come from device memory
    outbox: Address | None = None  # With chunks, it is an offer for later messages.

    def pack(self, rows: bytes) -> bytes:
        outbox = _OUTBOX.pack(self.outbox.kind.encode(), *self.outbox[1:]) if self.outbox else _NO_OUTBOX
        return _DATA.pack(*self[:6]) + outbox + rows + MARK

    @staticmethod
    def unpack(memory: Any) -> Header:
        size, label, base_tag, chunk, offset, direct = _DATA.unpack_from(memory)
        outbox = _address(memory[_DATA.size : _DATA.size + _OUTBOX.size].tobytes())
        return Header(size, label, base_tag, chunk, offset, direct, outbox)


@functools.lru_cache(maxsize=64)
def _address(packed: bytes) -> Address | None:
    kind, *rest = _OUTBOX.unpack(packed)
    return Address(kind.rstrip(b"\0").decode(), *rest) if kind[0] else None


def for_one_chunk(size: int, rows: bytes, label: bytes, base_tag: int) -> bytes:
    return _PLAIN.pack(size, label, base_tag, size, 0, False, False, rows + MARK)


def tag_of_one_chunk(memory: Any, room: int, wanted: bytes) -> int:
    """The data's tag, if a header from `for_one_chunk` fits the buffer, or else 0. It is quicker than `Header`."""
    size, label, base_tag, chunk, _, direct, has_outbox, _ = _PLAIN.unpack_from(memory)
    return base_tag if size <= chunk and size <= room and label == wanted and not (direct or has_outbox) else 0
