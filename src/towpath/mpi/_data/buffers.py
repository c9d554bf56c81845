"""mpi4py's ways to name a buffer, for any library's arrays. Elements travel in row-major order."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.protocols import adoption
from towpath.compiler.ir.types import C_NAMES
from towpath.mpi._core.library import MPI
from towpath.runtime.core.views import View
from towpath.runtime.interop.sharing import share_with_host
from towpath.runtime.submission.queues import current_scope, refuse_in_recording
from towpath.runtime.submission.transfers import Host

from . import datatypes, memory, type_labels
from .datatypes import Pattern
from .layouts import ANY_ROWS, FLAT_ROWS, column_major, row_code
from .memory import BYTES, Data, copy, gpu_engine, is_column_major, is_contiguous
from .type_labels import BYTES_LABEL, label_of

_new = tuple.__new__  # A named tuple's own constructor takes twice as long.


class Buffer(NamedTuple):
    """A buffer argument of an MPI call: a range of an array's bytes, counted as if it were contiguous."""

    data: Data
    start: int
    size: int
    label: bytes  # of its elements' type
    given_type: MPI.Datatype | None
    rows: int = ANY_ROWS  # its row code

    @staticmethod
    def of(
        data: Data, label: bytes = BYTES_LABEL, given_type: MPI.Datatype | None = None, rows: int = ANY_ROWS
    ) -> Buffer:
        return _new(Buffer, (data, 0, data.size * data.dtype.itemsize, label, given_type, rows))

    @property
    def on_gpu(self) -> bool:
        return isinstance(self.data, View) and gpu_engine(self.data) is not None

    @property
    def unit(self) -> int:
        """The size in bytes of the element in which MPI's counts and displacements are given."""
        return self.data.dtype.itemsize if self.given_type is None else self.given_type.extent

    @property
    def datatype(self) -> MPI.Datatype:
        return MPI.Datatype.fromcode(self.data.dtype.char) if self.given_type is None else self.given_type

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the element in which MPI's counts and displacements are given."""
        return self.data.dtype if self.given_type is None else np.dtype(self.given_type.typestr)

    def packed(self) -> Data:
        """The buffer's bytes, contiguous and on the array's device. They are copied only if the array is strided."""
        data = self.data
        if not is_contiguous(data):
            copy(data := memory.empty_beside(data, data.shape, data.dtype), self.data)
        return memory.part(memory.flat(data), self.start, self.size)

    @contextmanager
    def written(self, size: int) -> Iterator[Data]:
        """Yields contiguous memory for the first `size` bytes, and stores it on exit. 0 gives all, with values."""
        data = self.data
        if not is_contiguous(data):
            data = memory.empty_beside(data, data.shape, data.dtype)
            if size < data.size * data.dtype.itemsize:
                copy(data, self.data)
        yield memory.part(memory.flat(data), self.start, size or self.size)
        if data is not self.data:
            copy(self.data, data)

    @property
    def is_whole_on_host(self) -> bool:
        """Whether MPI can take the array as it is, which saves making views of its bytes."""
        data = self.data
        if isinstance(data, View):
            return 0 < self.size == data.size * data.dtype.itemsize and data.contiguous and not gpu_engine(data)
        return 0 < self.size == data.nbytes and data.flags.c_contiguous

    def load(self, run: Host) -> None:
        """Copies the buffer's bytes into contiguous host memory."""
        if not self.is_whole_on_host:
            copy(run, self.packed())
        elif isinstance(data := self.data, View):
            memory.call_in_order([data], [], lambda: _copy_bytes(run, data.as_numpy()))
        else:
            _copy_bytes(run, data)

    def store(self, run: Data) -> None:
        if run.size != self.size or isinstance(run, View) or not self.is_whole_on_host:
            if run.size:
                with self.written(run.size) as target:
                    copy(target, run)
        elif isinstance(data := self.data, View):
            memory.call_in_order([], [data], lambda: _copy_bytes(data.as_numpy(), run))
        else:
            _copy_bytes(data, run)


def _copy_bytes(destination: Host, source: Host) -> None:
    MPI.buffer(destination)[:] = MPI.buffer(source)


NO_BUFFER = Buffer.of(np.empty(0, BYTES))


PLAIN_LABELS = {dtype: label_of(dtype) for dtype in C_NAMES}


def _data_of(array: Any, call: str, writes: bool) -> Data:
    data: Data | None
    if isinstance(array, Array):
        data = view_of(array)
        data.engine.check_open()
    elif array is MPI.BOTTOM:
        raise TypeError(f"{call}: MPI.BOTTOM is not supported, as an address names no array. Pass the array.")
    elif array is None:
        data = np.empty(0, BYTES)
    elif type(array) is np.ndarray:
        data = array
    elif isinstance(array, np.generic):
        data = np.frombuffer(array.tobytes(), array.dtype)
    elif isinstance(array, ctypes._SimpleCData):
        data = np.asarray(memoryview(array))
    elif isinstance(array, np.ndarray) or not adoption.may_be_on_gpu(array):
        data = adoption.as_numpy(array)
    elif data := adoption.view_of(array):
        share_with_host(data)  # An MPI program counts on having the array back when the call returns.
    if data is None or data.dtype.hasobject:
        what = type(array).__name__ if data is None else "NumPy array of objects"
        raise TypeError(f"{call} takes arrays of numbers, not a {what}. The lower-case methods take Python objects.")
    if not data.dtype.isnative:
        raise TypeError(f"{call}: the array's byte order is not this machine's. Convert it with astype first.")
    if writes and not (data.writable if isinstance(data, View) else data.flags.writeable):
        raise ValueError(f"{call}: the array that would receive is read-only. Receive into a copy of it.")
    return data


def _label(array: Any, data: Data, datatype: MPI.Datatype | None, call: str) -> bytes:
    # An array of uint8 holds numbers like any other, where a bytearray or an mmap has no type.
    is_untyped = data.dtype.char in "BSc" and not (isinstance(data, View) or isinstance(array, np.ndarray | np.generic))
    if datatype is None:
        return BYTES_LABEL if is_untyped else label_of(data.dtype)
    if datatype in type_labels.BYTE_DATATYPES:
        return BYTES_LABEL
    if data.size and not is_untyped:
        type_labels.check_describes(datatype, data.dtype, call)
    return label_of(np.dtype(datatype.typestr))


def split(spec: Any, call: str, writes: bool) -> tuple[Buffer, Any, Any, Pattern | None]:
    """The whole array, and the counts, displacements and derived datatype that came with it."""
    refuse_in_recording(call)
    if spec is MPI.IN_PLACE:
        raise ValueError(f"{call}: this buffer cannot be IN_PLACE on this rank. Give an array.")
    if spec is None:
        raise TypeError(f"{call}: this rank's buffer is None. Give an array, which a receiver too must create first.")
    if type(spec) is np.ndarray and (label := PLAIN_LABELS.get(spec.dtype)) and (not writes or spec.flags.writeable):
        return _new(Buffer, (spec, 0, spec.nbytes, label, None, row_code(spec))), None, None, None
    if not isinstance(spec, list | tuple):
        data = _data_of(spec, call, writes)
        return Buffer.of(data, _label(spec, data, None, call), None, row_code(data)), None, None, None
    if not 1 <= len(spec) <= 4:
        raise ValueError(f"{call}: a buffer is an array, or a list such as [array, count, datatype].")
    array, *rest = spec
    datatype = rest.pop() if rest and (len(rest) == 3 or isinstance(rest[-1], MPI.Datatype | Pattern | str)) else None
    if isinstance(datatype, str):
        datatype = MPI.Datatype.fromcode(datatype)
    pattern = None
    if datatype is not None and not (isinstance(datatype, MPI.Datatype) and datatype and datatype.is_predefined):
        pattern = datatypes.pattern_of(datatype, call)
        datatype = pattern.element
    if (
        rest
        and isinstance(rest[0], tuple)
        and len(rest[0]) == 2
        and (len(rest) == 1 or (rest[1] is None and len(spec) == 3))
    ):
        rest = list(rest[0])
    counts, displacements = [*rest, None, None][:2]
    data = _data_of(array, call, writes)
    return (
        Buffer.of(data, _label(array, data, datatype, call), datatype, row_code(data)),
        counts,
        displacements,
        pattern,
    )


def instances(whole: Buffer, pattern: Pattern, call: str) -> int:
    """How many of a derived datatype fill the array."""
    if pattern.extent <= 0 or whole.size % pattern.extent:
        raise ValueError(
            f"{call}: {whole.size} bytes are no whole number of a datatype whose extent is {pattern.extent}. "
            "Give a count, as in [array, 1, datatype]."
        )
    return whole.size // pattern.extent


def selected(whole: Buffer, pattern: Pattern, count: int, start: int, call: str) -> Buffer:
    """The elements in `count` of a datatype, from `start` bytes into the array."""
    data = datatypes.select(whole.data, pattern, operator.index(count), operator.index(start), call)
    return Buffer.of(data, whole.label, pattern.element, FLAT_ROWS)


def check_fits(whole: Buffer, start: int, size: int, call: str) -> None:
    if min(start, size) < 0 or (size and start + size > whole.size):
        raise ValueError(
            f"{call}: {size // whole.unit} elements from element {start // whole.unit} do not fit in an array of "
            f"{whole.size // whole.unit}. Check the counts and displacements."
        )


def buffer(spec: Any, call: str, writes: bool = False) -> Buffer:
    is_plain = type(spec) is np.ndarray and (not writes or spec.flags.writeable)  # and so needs no further checks
    if is_plain and (label := PLAIN_LABELS.get(spec.dtype)) and current_scope() is None:
        return _new(Buffer, (spec, 0, spec.nbytes, label, None, row_code(spec)))
    whole, count, displacement, pattern = split(spec, call, writes)
    if pattern:
        start = operator.index(displacement or 0)
        count = instances(whole, pattern, call) - start if count is None else count
        return selected(whole, pattern, count, start * pattern.extent, call)
    if count is None and displacement is None and whole.given_type is None:
        return whole
    start = operator.index(displacement or 0) * whole.unit
    size = whole.size - start if count is None else operator.index(count) * whole.unit
    if size % whole.unit:
        raise ValueError(f"{call}: {size} bytes are no whole number of {whole.datatype.name}. Leave the datatype out.")
    check_fits(whole, start, size, call)
    if 0 < size < whole.size and is_column_major(whole.data):
        raise column_major(f"{call}: the array is column-major, and the count names only a part of it.")
    return whole._replace(start=start, size=size)


def message(spec: Any, peer: int, call: str, writes: bool = False) -> Buffer:
    return NO_BUFFER if spec is None and peer == MPI.PROC_NULL else buffer(spec, call, writes)
