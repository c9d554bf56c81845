"""Blocks of memory, the buffers that lease them, and views over those."""

from __future__ import annotations

import ctypes
import itertools
import math
import struct
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from towpath.compiler.ir.arguments import array_slots, byte_range
from towpath.compiler.ir.types import ArrayType, DType

from .state import lock

if TYPE_CHECKING:
    from towpath.backends.contract import Bytes
    from towpath.backends.gpu.device import Gpu
    from towpath.runtime.devices.engines import Engine
    from towpath.runtime.memory.imports import Origin

    from .lanes import Lane
    from .submitters import Submitter

FEW_STAMPS = 8

buffer_numbers = itertools.count(1)


class Stamp:
    """The latest submission of one lane that read, or wrote, these bytes of a block."""

    __slots__ = ("buffer_number", "clear_for", "lane", "number", "start", "stop", "submitter", "writes")

    def __init__(self, lane: Lane, start: int, stop: int, writes: bool) -> None:
        self.lane, self.start, self.stop, self.writes = lane, start, stop, writes
        self.number = 0
        # Who made it, and through which buffer. They decide which threads get a fault of that submission.
        self.submitter: Submitter | None = None
        self.buffer_number = 0
        # The lane, until anyone else makes a conflicting use. Till then its submitter may repeat the use unchecked.
        self.clear_for: Lane | None = None


class MemoryBlock:
    """Memory as the backend gave it. Its stamps outlive a buffer, which is how a free is ordered as a write."""

    __slots__ = (
        *("__weakref__", "address", "exports", "has_readers", "mapped_address", "memory", "pinnable", "pinned_for"),
        *("is_freed", "is_spent", "most_stamps", "shared", "size", "stamps", "used_by_unknown_stream", "unreplayed"),
    )

    def __init__(self, address: int, size: int, memory: Bytes | None = None, pinnable: bool = False) -> None:
        self.address, self.size, self.memory, self.pinnable = address, size, memory, pinnable
        self.stamps: list[Stamp] = []
        self.pinned_for: Gpu | None = None  # set whenever it may be pinned, even if Ctrl-C hid the outcome
        self.mapped_address = 0  # where kernels see it, once it is sure to be pinned
        # What other libraries hold of it. The value is False for a loan, which needs no ordering.
        self.exports: dict[weakref.ref[Any], bool] = {}
        self.shared = False  # stays set until a use finds the exports gone, and has ordered itself after them
        self.has_readers = False  # whether deferred work may have yet to read it
        self.used_by_unknown_stream = False  # whether it was exported to a stream that we cannot follow
        self.is_spent = False  # whether it is fit only to be given back
        self.is_freed = False  # whether the driver has been asked to take it
        self.unreplayed: object = None  # a mark, which counts while it is in `unreplayed.marks`
        self.most_stamps = FEW_STAMPS  # of one lane's unfinished reads, or writes

    def is_exported(self, loans_too: bool) -> bool:
        """Under the lock."""
        self.exports = {holder: shares for holder, shares in self.exports.items() if holder() is not None}
        return any(shares or loans_too for shares in self.exports.values())


class Buffer:
    """One allocation. Its pool takes the block back when the token is gone."""

    __slots__ = ("__weakref__", "block", "heir", "number", "size", "token")
    origin: Origin | None = None

    def __init__(self, block: MemoryBlock, size: int, token: object = None) -> None:
        self.block, self.size, self.token = block, size, token
        self.number = next(buffer_numbers)
        self.heir: Buffer | None = None

    def keeper(self) -> Buffer:
        """A buffer that keeps the memory from being reused, yet lets this one be seen to die."""
        with lock:
            if self.heir is None:
                heir = self._twin()
                heir.number, self.heir = self.number, heir
            return self.heir

    def _twin(self) -> Buffer:
        return Buffer(self.block, self.size, self.token)


class Signature(NamedTuple):
    """What a launcher is specialised for. Engines intern these, so one identity test checks it all."""

    engine: Engine
    type: ArrayType


MOST_DIMENSIONS = 64
_PACKERS = [struct.Struct(f"={array_slots(ndim)}q").pack for ndim in range(MOST_DIMENSIONS + 1)]
_pack_address, _blank = _PACKERS[0], object.__new__
Layout = tuple[int, "Engine", DType, tuple[int, ...], tuple[int, ...], int, Signature, bytes]
_UNSTAMPED = Stamp(None, 0, 0, False)  # type: ignore[arg-type]


class View:
    """A shape and strides over a buffer. Strides count elements, and offsets bytes from the block's start."""

    __slots__ = (
        *("block", "buffer", "dtype", "engine", "mirror", "offset", "packed", "read_stamp"),
        *("shape", "signature", "size", "start", "stop", "strides", "write_stamp"),
    )

    def __init__(
        self,
        engine: Engine,
        buffer: Buffer,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int = 0,
        writable: bool = True,
    ) -> None:
        self.engine, self.buffer, self.dtype = engine, buffer, dtype
        self.shape, self.strides, self.offset = shape, strides, offset
        self.block = buffer.block
        self.size = math.prod(shape)
        self.start, self.stop = byte_range(offset, dtype.itemsize, shape, strides) if self.size else (0, 0)
        unit_stride = not shape or strides[-1] == 1
        fast_axis = -1 if unit_stride or len(shape) == 1 else _fast_axis(shape, strides)
        self.signature = engine.signatures[dtype, len(shape), unit_stride or shape[-1] < 2, writable, fast_axis]
        self.packed = self.pack(self.block.address)
        self.read_stamp = self.write_stamp = _UNSTAMPED
        # Set where a reduction also left this value in its lane's mailbox: the stamp, its number, the term.
        self.mirror: tuple[Stamp, int, int] | None = None

    def layout(self) -> Layout:
        """Of a view of a whole buffer. `laid_out` copies it, which is much quicker than working it out."""
        return self.stop, self.engine, self.dtype, self.shape, self.strides, self.size, self.signature, self.packed[8:]

    def pack(self, base: int) -> bytes:
        """The view as a kernel argument."""
        return _PACKERS[len(self.shape)](base + self.offset, *self.shape, *self.strides)

    def packed_for(self, engine: Engine) -> bytes:
        """The view as an argument of that engine's kernels. It is on the engine's device, or pinned for it."""
        return self.packed if self.engine is engine else self.pack(self.block.mapped_address)

    def __str__(self) -> str:
        return f"buffer {self.buffer.number} on {self.engine.device}, bytes {self.start} to {self.stop}"

    @property
    def address(self) -> int:
        return self.block.address + self.offset

    @property
    def byte_strides(self) -> tuple[int, ...]:
        itemsize = self.dtype.itemsize
        return tuple([stride * itemsize for stride in self.strides])

    @property
    def writable(self) -> bool:
        return self.signature.type.writable

    @property
    def contiguous(self) -> bool:
        """In row-major order, with no gaps."""
        expected = row_major(self.shape)
        return not self.size or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, expected, strict=True)
        )

    def reshaped(self, shape: tuple[int, ...], strides: tuple[int, ...], skip: int = 0) -> View:
        """Another view of the same buffer, starting `skip` elements further on."""
        if len(shape) > MOST_DIMENSIONS:
            raise ValueError(f"An array has at most {MOST_DIMENSIONS} dimensions, and this would have {len(shape)}.")
        offset = self.offset + skip * self.dtype.itemsize if math.prod(shape) else 0
        return View(self.engine, self.buffer, self.dtype, shape, strides, offset, self.writable)

    def kept(self) -> View:
        """The same view, of the buffer's keeper."""
        return View(self.engine, self.buffer.keeper(), self.dtype, self.shape, self.strides, self.offset, self.writable)

    def overlaps(self, other: View) -> bool:
        return self.block is other.block and self.start < other.stop and other.start < self.stop

    def as_numpy(self, memory: Any = None, start: int = 0) -> np.ndarray[Any, Any]:
        """The view over its host memory, or over a copy of its block from `start` on."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        memory = self.block.memory if memory is None else memory
        if memory is None:  # another library's
            memory, start = (ctypes.c_char * (self.stop - self.start)).from_address(self.start), self.start
        return np.ndarray(self.shape, self.dtype, memory, self.offset - start, self.byte_strides)


def laid_out(layout: Layout, buffer: Buffer) -> View:
    view = _blank(View)
    view.stop, view.engine, view.dtype, view.shape, view.strides, view.size, view.signature, sizes = layout
    view.block = block = buffer.block
    view.buffer, view.packed, view.mirror = buffer, _pack_address(block.address) + sizes, None
    view.start = view.offset = 0
    view.read_stamp = view.write_stamp = _UNSTAMPED
    return view


def bytes_view(engine: Engine, buffer: Buffer, start: int, stop: int) -> View:
    return View(engine, buffer, np.dtype(np.uint8), (stop - start,), (1,), start)


def _fast_axis(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Counted from the end."""
    moving = [axis for axis in range(-1, -len(shape) - 1, -1) if shape[axis] > 1 and strides[axis]]
    return min(moving, key=lambda axis: abs(strides[axis]), default=-1)


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2:
        return (1,) * len(shape)
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
