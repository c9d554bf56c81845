"""The array type."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.errors import DeviceError
from towpath.runtime.core.deferred import submit_readers
from towpath.runtime.core.devices import Device
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import Queue, current_engine
from towpath.runtime.submission.transfers import Host

from . import assignment, elementwise, indexing, layouts, printing, statements
from .handle import as_shape as as_shape
from .handle import checked_dtype, set_array_class
from .methods import Methods
from .missing import missing
from .nesting import nested_instances
from .operators import Operators, assign_value
from .protocols import cuda_interface, dlpack
from .unusual_operands import is_operand
from .upper_layers import namespace, towpath


def first_array(items: Sequence[Any]) -> Array | None:
    """The first Towpath array in nested lists and tuples."""
    return next(nested_instances(items, Array), None)


def _queue_for_copy(stream: Any, engine: Engine) -> Queue:
    queue = stream if isinstance(stream, Queue) else Queue.from_external(stream, engine.device)
    if queue.device != engine.device:
        raise DeviceError(
            f"to_device: the queue is on {queue.device}. Give one on {engine.device}, which does the copy."
        )
    return queue


class Array(Operators, Methods):
    """An n-dimensional array on one device. Create one with `tp.asarray`, `tp.zeros` and their kin."""

    __slots__ = ("__weakref__",)

    def __getattr__(self, name: str) -> Any:
        if name == "__cuda_array_interface__":  # Python has dropped the property's error, which says why.
            return cuda_interface.export(self._view)
        raise missing("'Array' object", name, np.ndarray, "Use it on a copy on the host, from tp.to_numpy(x).")

    def _to_view(self) -> Array:
        """What to take views of. NumPy's scalars have none, and put their value in a new array instead."""
        return elementwise.cast(self, self.dtype) if not self.shape and self._is_scalar else self

    def _satisfies(self, letter: str) -> bool:
        """Whether NumPy would take it as it is for this `order=`."""
        if letter == "K":
            return True
        view = self._view
        is_row_major = view.contiguous
        if letter == "C" or (letter == "A" and is_row_major):
            return is_row_major
        return indexing.permuted(view, None).contiguous

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as in NumPy."""
        return self._view.byte_strides

    @property
    def device(self) -> Device:
        return self._engine.device

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self._in_kind(self._viewing(indexing.permuted(self._layout, None)))

    @property
    def mT(self) -> Array:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"A matrix transpose takes at least two dimensions, and this has shape {self.shape}.")
        return self._viewing(indexing.permuted(self._layout, (*range(self.ndim - 2), -1, -2)))

    @property
    def real(self) -> Array:
        return self._in_kind(self._viewing(indexing.part(self._view, 0))) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Array:
        if self.dtype.kind == "c":
            return self._in_kind(self._viewing(indexing.part(self._view, 1)))
        assign_value(zero := assignment.new_view(self._engine, (), self.dtype), 0)
        zeros = View(zero.engine, zero.buffer, zero.dtype, self.shape, (0,) * self.ndim, writable=False)
        return self._in_kind(Array(zeros))

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"An array of {self.dtype} has no imaginary part to set.")
        self.imag[...] = value

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"):
            raise ValueError(f"Towpath follows the Array API standard up to 2025.12, not {api_version!r}.")
        return towpath

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def copy(self, order: str | None = "C") -> Array:
        axes = None if order == "C" else layouts.of_copy(*self._strided, layouts.checked_letter(order, "C"))
        return statements.copied_array(self, axes)

    def astype(self, dtype: DTypeLike, order: str | None = "K", *, copy: bool = True) -> Array:
        dtype, letter = checked_dtype(dtype), "K" if order == "K" else layouts.checked_letter(order, "K")
        if dtype != self.dtype:
            return self._in_kind(elementwise.copied(self, layouts.of_copy(*self._strided, letter), dtype))
        return self.copy(letter) if copy or not self._satisfies(letter) else self

    def reshape(self, *shape: Any, **options: Any) -> Array:
        """A view where the layout allows one, else a copy. It takes NumPy's `order=` and `copy=`."""
        if options:
            return namespace.reshape(self, shape[0] if len(shape) == 1 else shape, **options)
        return statements.reshaped(self, shape[0] if len(shape) == 1 else shape)

    def to_device(self, device: str | Device, /, *, stream: Any = None) -> Array:
        """A copy on that device, or the array itself if it is already there. `stream` is a queue or a CUDA stream."""
        self._engine.check_open()
        engine = current_engine(device)
        if stream is not None:
            with _queue_for_copy(stream, engine if engine.target.is_gpu else self._engine):
                return self.to_device(device)
        if engine is self._engine:
            return self
        return self._in_kind(Array(assignment.copy_of(self._view, engine, order=layouts.of_view(*self._strided))))

    def item(self, *index: Any) -> Any:
        """Waits, and gives the only element, or the one at this index, as a Python number."""
        if index:
            key = index[0] if len(index) == 1 else index
            return (self[key] if isinstance(key, tuple) else self.flat[key])._scalar()
        if self.size != 1:
            raise ValueError(f"Only an array of one element is a number, and this has shape {self.shape}.")
        return self._number()

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __divmod__(self, other: Any) -> Any:
        return (self // other, self % other) if is_operand(other) else NotImplemented

    def __rdivmod__(self, other: Any) -> Any:
        return (self.__rfloordiv__(other), self.__rmod__(other)) if is_operand(other) else NotImplemented

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Host:
        """Read-only unless a copy was asked for, as by `np.array`, since a write would not reach this array."""
        if copy is False:
            raise ValueError("NumPy gets a copy of a Towpath array. To work on a cpu array in place, use tp.host_view.")
        out = assignment.host_like(self._view)
        assignment.read(self._view, out)
        if not copy and (out.ndim or not self._is_scalar):
            out.setflags(write=False)
        return out if dtype is None else out.astype(dtype, copy=False)

    def data_ptr(self) -> int:
        """The address of the first element. Nothing is ordered by this, so use it inside `tp.foreign`.

        On OpenCL it is a number that only Towpath understands.
        """
        self._view.engine.check_open()
        submit_readers((self._view,))
        return self._view.address

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        return dlpack.export(self._view, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._view)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return cuda_interface.export(self._view)

    __repr__, __str__, __format__ = printing.representation, printing.text, printing.formatted

    def __copy__(self) -> Array:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy("K")


set_array_class(Array)
