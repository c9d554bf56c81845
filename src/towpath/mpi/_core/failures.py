"""How one rank's error is told to the others."""

from __future__ import annotations

from typing import NamedTuple

from towpath.errors import DeviceError

_KINDS = TypeError, ValueError, BufferError, IndexError, MemoryError, DeviceError, RuntimeError
_LONGEST = 4096  # bytes of text


class Failure(NamedTuple):
    """An exception in a form that any rank can raise."""

    kind: int
    text: str

    @staticmethod
    def of(error: Exception) -> Failure:
        for at, kind in enumerate(_KINDS):
            if isinstance(error, kind):
                return Failure(at, str(error))
        return Failure(_KINDS.index(RuntimeError), f"{type(error).__name__}: {error}")

    def pack(self) -> bytes:
        return bytes([self.kind]) + self.text.encode(errors="replace")[:_LONGEST]

    @staticmethod
    def unpack(packed: bytes) -> Failure:
        return Failure(packed[0], packed[1:].decode(errors="replace"))

    def raised_on(self, rank: int, consequence: str = "and is raised on every rank") -> Exception:
        return _KINDS[self.kind](f"{self.text}\nThis happened on rank {rank}, {consequence}.")
