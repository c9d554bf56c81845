"""The type of a message's elements, which travels with it so that its bits are never read as another's."""

from __future__ import annotations

import functools
import zlib
from typing import Any

import numpy as np

from towpath.mpi._core.library import MPI

LABEL_SIZE = 8
_MARK = b"\xa7"  # It starts every label, and is unlikely in that place of a message that has none.
BYTES_LABEL = _MARK + b"bytes  "  # It matches any other.
FAILED_LABEL = _MARK + b"failed "  # on a message that brings its sender's error in place of data
BYTE_DATATYPES = MPI.BYTE, MPI.PACKED, MPI.CHAR


@functools.lru_cache(maxsize=256)
def label_of(dtype: np.dtype[Any]) -> bytes:
    """NumPy's code for the type, or a digest where that is too long or says too little."""
    code = dtype.str[1:]
    if dtype.names or len(code) >= LABEL_SIZE:
        fields = [(leaf.str, offset) for leaf, offset in _leaves(dtype)]
        code = f"#{zlib.crc32(repr((code, fields)).encode()) >> 8:06x}"
    return _MARK + code.ljust(LABEL_SIZE - 1).encode()


def _leaves(dtype: np.dtype[Any], offset: int = 0) -> list[tuple[np.dtype[Any], int]]:
    """The plain fields of a structured type, with their offsets."""
    fields = dtype.base.fields
    if not fields:
        return [(dtype.base, offset)]
    return [leaf for field in fields.values() for leaf in _leaves(field[0], offset + field[1])]


def is_label(label: bytes) -> bool:
    return len(label) == LABEL_SIZE and label.startswith(_MARK) and label[1:].isascii()


def name_of(label: bytes) -> str:
    code = label[1:].decode().strip()
    if code.startswith("#"):
        return f"a structured type ({code})"
    return code if label == BYTES_LABEL else str(np.dtype(code))


def differ(sent: bytes, received: bytes) -> bool:
    return sent != received and BYTES_LABEL not in (sent, received)


def mismatch(sender: str, sent: bytes, receiver: str, received: bytes) -> ValueError:
    return ValueError(
        f"{sender} holds {name_of(sent)}, but {receiver} holds {name_of(received)}, and MPI converts nothing.\n"
        "Give both the same dtype, with astype. To move the bits as they are, pass [array, MPI.BYTE] at one end."
    )


def check_describes(datatype: MPI.Datatype, dtype: np.dtype[Any], call: str) -> None:
    """Raises unless the array's elements are of the datatype that comes with it, or are made of those."""
    named = np.dtype(datatype.typestr)
    if named == dtype:
        return
    parts = {leaf for leaf, _ in _leaves(dtype)}
    if named.kind == "V":  # one of the pairs of MINLOC, as records or as plain integers
        fits = (dtype.kind == "V" and dtype.itemsize == named.itemsize) or (
            datatype == MPI.TWOINT and parts == {np.dtype(np.intc)}
        )
    else:
        fits = all(named in (part, _made_of(part)) for part in parts)
    if not fits:
        raise ValueError(
            f"{call}: the array holds {dtype}, but its datatype is {datatype.name}, and MPI converts nothing.\n"
            "Leave the datatype out, or convert the array with astype. To move the bits as they are, give MPI.BYTE."
        )


def _made_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype({"c": f"f{dtype.itemsize // 2}", "m": "i8", "M": "i8", "U": "U1"}.get(dtype.kind, dtype))
