"""Views: a shape and strides over a buffer."""

from __future__ import annotations

import ctypes
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capacities import INLINE_AXES, MOST_AXES
from cython.cimports.towpath.support.capi import (
    PyBytes_AS_STRING,
    PyBytes_FromStringAndSize,
    memcmp,
)

from towpath.compiler.ir.types import C_NAMES, ArrayType, DType
from towpath.errors import DeviceError

if not cython.compiled:
    from towpath.runtime.devices.engines import Engine

    from .buffers import Allocator, Buffer, LaneState, MemoryBlock


MOST_DIMENSIONS = MOST_AXES
DTYPE_CODES = {dtype: code for code, dtype in enumerate(C_NAMES)}
_ITEM_SIZES = cython.declare(list, [dtype.itemsize for dtype in C_NAMES])
_BYTE = np.dtype(np.uint8)
_LARGE = cython.declare(i64, 1 << 16)  # elements
_survey = cython.declare(object, None)


def set_survey(survey: Any) -> None:
    """The layer that defers work gives a function that lets go of the memory which only that work keeps."""
    global _survey
    _survey = survey


@cython.cclass
class EngineState:
    """The part of an `Engine` that each statement uses."""

    def __init__(self) -> None:
        self.closed = ""  # why it cannot be used
        self.default_lane: Any = None  # The CPU has none.
        self.pools: list[Any] = []  # of its own memory and, on the CPU, of memory that can be pinned
        self.has_pinned = False  # whether any of its host memory has been within a GPU's reach
        self.has_adopted = False  # whether another library's stream is one of its queues
        self.small = 0  # up to this many elements, an expression is interpreted
        self.tiny = 0  # and fills, copies, stores and masks cost less done at once than left to fuse
        self.plans: dict[object, Any] = {}  # the operations of fused kernels, by their structure
        self.small_plans: dict[object, Any] = {}  # how hot each of the interpreter's is
        self.signatures: dict[object, Signature] = {}

    def check_open(self) -> None:
        self.require_open()

    def require_open(self) -> int:
        """`check_open` for the core, which saves a call to Python."""
        if self.closed:
            raise DeviceError(self.closed)
        return 0

    def new_view(self, shape: Any, dtype: Any, lane: LaneState | None, pinned: bool = False) -> View:
        """Of new memory, in row-major order. `lane` is where that will probably be used first."""
        return self.view_of_shape(shape, dtype, lane, pinned)

    def view_of_shape(self, shape: Any, dtype: Any, lane: LaneState | None, pinned: bool) -> View:
        view: View = View.__new__(View)
        view.set_dtype(dtype)
        view.set_shape(shape)
        if view.size > _LARGE and _survey is not None:
            _survey()
        return self._with_memory(view, lane, pinned)

    def view_like(self, like: Value, lane: LaneState | None) -> View:
        view: View = View.__new__(View)
        view.copy_type(like)
        view.set_ndim(like.ndim)
        axis: i64
        for axis in range(like.ndim):
            view.extents[axis] = like.extents[axis]
        view.size = like.size
        return self._with_memory(view, lane, False)

    def _with_memory(self, view: View, lane: LaneState | None, pinned: bool) -> View:
        if view.size > 1 << 56:
            raise MemoryError(f"An array of shape {view.shape} is larger than any device's memory.")
        stride: i64 = 1
        axis: i64
        for axis in range(view.ndim - 1, -1, -1):
            view.steps[axis] = stride
            stride *= view.extents[axis]
        pool: Allocator = self.pools[1 if pinned else 0]
        view.stop = view.size * view.itemsize
        view.buffer = pool.allocate(view.stop, lane)
        view.engine, view.block, view.writable = self, view.buffer.block, True  # type: ignore[assignment]
        return view


@cython.final
@cython.cclass
class Signature:
    """What a launcher is specialised for. Engines intern these, so one identity test checks it all."""

    engine = cython.declare(object, visibility="readonly")
    type = cython.declare(object, visibility="readonly")

    def __init__(self, engine: Any, array_type: Any) -> None:
        self.engine, self.type = engine, array_type


@cython.no_gc
@cython.cclass
class Value:
    """What an array stands for: a view of memory, or work that will give one.

    The garbage collector does not track values and buffers, so their memory lasts while any finaliser can reach it.
    """

    if not cython.compiled:
        engine: Engine
        dtype: DType
        code: int  # the dtype's place in C_NAMES
        itemsize: int
        ndim: int
        size: int
        extents: Any
        steps: Any  # strides, in elements
        _inline: Any  # holds both, unless there are many axes
        _overflow: bytes  # and else this does
        _shape: tuple[int, ...] | None

    def set_ndim(self, ndim: i64) -> None:
        """Makes room for the extents and steps. Call it once."""
        if ndim > MOST_AXES:
            raise ValueError(f"An array has at most {MOST_AXES} dimensions, and this would have {ndim}.")
        self.extents = self._inline
        if ndim > INLINE_AXES:
            self._overflow = PyBytes_FromStringAndSize(cython.NULL, 16 * ndim)
            self.extents = cython.cast(cython.pointer[i64], PyBytes_AS_STRING(self._overflow))
        self.ndim, self.steps = ndim, self.extents + ndim

    def set_shape(self, shape: Any) -> None:
        self.set_ndim(len(shape))
        axis: i64
        for axis in range(self.ndim):
            self.extents[axis] = shape[axis]
        self.count_elements()

    def set_dtype(self, dtype: Any) -> None:
        self.dtype, self.code = dtype, DTYPE_CODES[dtype]
        self.itemsize = _ITEM_SIZES[self.code]

    def copy_type(self, other: Value) -> None:
        self.dtype, self.code, self.itemsize = other.dtype, other.code, other.itemsize

    def count_elements(self) -> None:
        axis: i64
        estimate: cython.double = 1
        self.size = 1
        for axis in range(self.ndim):
            self.size *= self.extents[axis]
            estimate *= self.extents[axis]
        if estimate >= 2.0**63:
            raise ValueError(f"An array of shape {self.shape} is too big: its size does not fit in 64 bits.")

    def has_shape_of(self, other: Value) -> bool:
        axis: i64
        if self.ndim != other.ndim:
            return False
        for axis in range(self.ndim):  # noqa: SIM110
            if self.extents[axis] != other.extents[axis]:
                return False
        return True

    @property
    def shape(self) -> tuple[int, ...]:
        if self._shape is None:
            self._shape = as_tuple(self.extents, self.ndim)
        return self._shape


@cython.no_gc
@cython.cclass
class View(Value):
    """A shape and strides over a buffer. Strides count elements, and offsets bytes from the block's start."""

    if not cython.compiled:
        block: MemoryBlock
        start: int  # with `stop`, the bytes that it spans
        stop: int
        # Set where a reduction also left this value in its lane's mailbox: the submission, and which of its results.
        mirror_lane: Any
        mirror_number: int
        mirror_term: int
        _signature: Signature | None
        _strides: tuple[int, ...] | None

    def __init__(
        self, engine: Any, buffer: Buffer, dtype: Any, shape: Any, strides: Any, offset: i64 = 0, writable: bool = True
    ) -> None:
        self.engine, self.buffer, self.block = engine, buffer, buffer.block
        self.offset, self.writable = offset, writable
        self.set_dtype(dtype)
        self.set_shape(shape)
        axis: i64
        for axis in range(self.ndim):
            self.steps[axis] = strides[axis]
        self.finished(0)

    def blank(self, ndim: i64) -> View:
        """Another view of the same buffer. Fill in its extents and steps, and then call `finished`."""
        view: View = View.__new__(View)
        view.engine, view.buffer, view.block = self.engine, self.buffer, self.block
        view.offset, view.writable = self.offset, self.writable
        view.copy_type(self)
        view.set_ndim(ndim)
        return view

    def finished(self, skip: i64) -> View:
        """Moves the view `skip` elements on, and works out the bytes that it spans."""
        self.count_elements()
        if not self.size:
            self.offset = 0
            return self
        self.offset += skip * self.itemsize
        self.start, self.stop = self.offset, self.offset + self.itemsize
        axis: i64
        for axis in range(self.ndim):
            reach: i64 = (self.extents[axis] - 1) * self.steps[axis] * self.itemsize
            if reach < 0:
                self.start += reach
            else:
                self.stop += reach
        return self

    def reshaped(self, shape: Any, strides: Any, skip: i64 = 0) -> View:
        """Another view of the same buffer, starting `skip` elements further on."""
        view: View = self.blank(len(shape))
        axis: i64
        for axis in range(view.ndim):
            view.extents[axis], view.steps[axis] = shape[axis], strides[axis]
        return view.finished(skip)

    def kept(self) -> View:
        """The same view, of the buffer's keeper."""
        return View(self.engine, self.buffer.keeper(), self.dtype, self.shape, self.strides, self.offset, self.writable)

    def overlaps(self, other: View) -> bool:
        return self.block is other.block and self.start < other.stop and other.start < self.stop

    def shares_elements(self, other: View) -> bool:
        """As `overlaps`, but it also sees that two columns of a matrix, or the like, pass each other by."""
        if not self.overlaps(other):
            return False
        axis: i64
        for axis in range(self.ndim + other.ndim):
            owner: View = self if axis < self.ndim else other
            own: i64 = axis if axis < self.ndim else axis - self.ndim
            period: i64 = abs(owner.steps[own]) * owner.itemsize
            if owner.extents[own] > 1 and period > owner.itemsize:
                gap: i64 = (other.start - self.start) % period
                if _span_within(self, period) <= gap <= period - _span_within(other, period):
                    return False
        return True

    def is_same(self, other: View) -> bool:
        """Whether both have the same elements in the same places."""
        if self.block is not other.block or self.offset != other.offset or self.code != other.code:
            return False
        return self.ndim == other.ndim and not memcmp(self.extents, other.extents, 16 * self.ndim)

    def is_contiguous(self) -> bool:
        stride: i64 = 1
        axis: i64
        for axis in range(self.ndim - 1, -1, -1):
            if self.extents[axis] != 1 and self.steps[axis] != stride:
                return not self.size
            stride *= self.extents[axis]
        return True

    def pack_into(self, words: Any, base: cython.size_t) -> int:
        """Writes the view as a kernel argument, and returns the number of words."""
        words[0] = base + self.offset
        at: i64
        for at in range(2 * self.ndim):
            words[1 + at] = self.extents[at]
        return 1 + 2 * self.ndim

    def note_mirror(self, term: i64) -> None:
        """The reduction that has just been submitted to write this new view also leaves it in the mailbox."""
        self.mirror_lane, self.mirror_number, self.mirror_term = self.block.last_writer, self.block.last_write, term

    def __str__(self) -> str:
        return f"buffer {self.buffer.number} on {self.engine.device}, bytes {self.start} to {self.stop}"

    @property
    def strides(self) -> tuple[int, ...]:
        if self._strides is None:
            self._strides = as_tuple(self.steps, self.ndim)
        return self._strides

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple([self.steps[axis] * self.itemsize for axis in range(self.ndim)])

    @property
    def address(self) -> int:
        return self.block.address + self.offset

    @property
    def contiguous(self) -> bool:
        """In row-major order, with no gaps."""
        return self.is_contiguous()

    @property
    def packed(self) -> bytes:
        """The view as a kernel argument."""
        return self.packed_for(self.engine)

    def packed_for(self, engine: EngineState) -> bytes:
        """The view as an argument of that engine's kernels. It is on the engine's device, or pinned for it."""
        base: cython.size_t = self.block.address if self.engine is engine else self.block.mapped_address
        packed: bytes = PyBytes_FromStringAndSize(cython.NULL, 8 + 16 * self.ndim)
        self.pack_into(cython.cast(cython.pointer[i64], PyBytes_AS_STRING(packed)), base)
        return packed

    @property
    def signature(self) -> Signature:
        if self._signature is None:
            last: i64 = self.ndim - 1
            unit_stride: bool = last < 0 or self.steps[last] == 1
            fast_axis: i64 = -1 if unit_stride else _fast_axis(self)
            key = self.dtype, self.ndim, unit_stride or self.extents[last] < 2, self.writable, fast_axis
            known: dict[object, Signature] = self.engine.signatures
            self._signature = known.get(key) or known.setdefault(key, Signature(self.engine, ArrayType(*key)))
        return self._signature

    def as_numpy(self, memory: Any = None, start: i64 = 0) -> np.ndarray[Any, Any]:
        """The view over its host memory, or over a copy of its block from `start` on."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        memory = self.block.memory if memory is None else memory
        if memory is None:  # another library's
            memory, start = (ctypes.c_char * (self.stop - self.start)).from_address(self.start), self.start
        return np.ndarray(self.shape, self.dtype, memory, self.offset - start, self.byte_strides)


@cython.cfunc
def _span_within(view: View, period: i64) -> i64:
    """The bytes that the view spans from its start, leaving out the axes that move by whole periods."""
    span: i64 = view.itemsize
    axis: i64
    for axis in range(view.ndim):
        step: i64 = abs(view.steps[axis]) * view.itemsize
        span += (view.extents[axis] - 1) * step if step % period else 0
    return span


def as_tuple(numbers: Any, count: i64) -> tuple[int, ...]:
    if count == 1:
        return (numbers[0],)
    return (numbers[0], numbers[1]) if count == 2 else tuple([numbers[at] for at in range(count)])


def bytes_view(engine: Any, buffer: Buffer, start: i64, stop: i64) -> View:
    return View(engine, buffer, _BYTE, (stop - start,), (1,), start)


@cython.cfunc
def _fast_axis(view: View) -> i64:
    """The axis along which elements are closest, counted from the end."""
    best: i64 = -1
    axis: i64
    for axis in range(view.ndim - 1, -1, -1):
        if view.extents[axis] > 1 and view.steps[axis] and (best < 0 or abs(view.steps[axis]) < abs(view.steps[best])):
            best = axis
    return -1 if best < 0 else best - view.ndim


def row_major(shape: Any) -> tuple[int, ...]:
    strides: list[int] = []
    stride: Any = 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(strides[::-1])
