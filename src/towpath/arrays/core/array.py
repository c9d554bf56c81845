"""The array type."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.compiler.ir.types import C_NAMES, READ_ONLY, SUPPORTED, DType
from towpath.errors import DeviceError
from towpath.runtime.core.deferred import submit_readers
from towpath.runtime.core.devices import Device
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import Queue, current_engine
from towpath.runtime.submission.transfers import Host, read_number

from . import assignment, elementwise, indexing, layouts, printing
from .fusion.graph import Node, node_of
from .methods import Methods
from .missing import missing
from .nesting import nested_instances
from .operators import Operators
from .protocols import adoption, cuda_interface, dlpack
from .upper_layers import namespace, selecting, towpath

_DTYPES = {dtype: dtype for dtype in C_NAMES}  # It also turns an alias, such as longlong, into the usual one.


def checked_dtype(dtype: DTypeLike) -> DType:
    given = np.dtype(dtype)
    if (native := _DTYPES.get(given if given.isnative else given.newbyteorder("="))) is None:
        raise TypeError(f"Towpath arrays cannot hold {given}. They hold {SUPPORTED}.")
    return native


def as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    try:
        return (operator.index(shape),)  # type: ignore[arg-type]
    except TypeError:
        try:
            return tuple(map(operator.index, shape))  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"A shape is an integer or a tuple of integers, not {shape!r}.") from None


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


def _assign_other(view: View, value: Any) -> None:
    if isinstance(value, int | float | complex | np.number | np.bool_):
        assignment.fill(view, value)
    elif source := adoption.source_view(value):
        assignment.assign(view, source)
    elif isinstance(value, list | tuple) and first_array(value) is not None:
        from .creation import asarray

        assignment.assign(view, asarray(value, view.dtype)._view)
    else:
        assignment.assign_from_host(view, value)


class Array(Operators, Methods):
    """An n-dimensional array on one device. Create one with `tp.asarray`, `tp.zeros` and their kin."""

    __slots__ = ("__weakref__", "_base", "_is_read_only", "_is_scalar", "_node", "_view")

    _view: View  # unset while the array's work is pending, so that asking for it submits that work
    _is_scalar: bool  # where NumPy would give a scalar, which `+=` replaces. Unset means False
    _is_read_only: bool  # for a pending array. Likewise

    def __init__(self, view: View) -> None:
        self._view = view
        self._node: Node | None = None
        self._base: Array | None = None  # for a view, the array that was given the memory

    def __getattr__(self, name: str) -> Any:
        if name == "_view" and self._node is not None:
            Node.submit_all((self._node,))
            assert self._node.view is not None
            self._view = self._node.view
            return self._view
        if name in ("_is_scalar", "_is_read_only"):
            return False
        raise missing("'Array' object", name, np.ndarray, "Use it on a copy on the host, from tp.to_numpy(x).")

    def _viewing(self, view: View) -> Array:
        """An array for another view of this one's buffer."""
        array = Array(view)
        array._base = self if self._base is None else self._base
        return array

    def _in_kind(self, array: Array) -> Array:
        """What a method gives is a scalar if this is."""
        if not array.shape:
            array._is_scalar = self._is_scalar
        return array

    def _to_view(self) -> Array:
        """What to take views of. NumPy's scalars have none, and put their value in a new array instead."""
        return elementwise.cast(self, self.dtype) if not self.shape and self._is_scalar else self

    @property
    def _strided(self) -> layouts.Strided:
        """The shape and the strides in elements, without submitting pending work."""
        return self._node.strided() if self._node else (self._view.shape, self._view.strides)

    def _satisfies(self, letter: str) -> bool:
        """Whether NumPy would take it as it is for this `order=`."""
        if letter == "K":
            return True
        view = self._view
        is_row_major = view.contiguous
        if letter == "C" or (letter == "A" and is_row_major):
            return is_row_major
        return layouts.permuted(view, range(self.ndim)[::-1]).contiguous

    @property
    def _engine(self) -> Engine:
        return (self._node or self._view).engine

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._node or self._view).shape

    @property
    def ndim(self) -> int:
        return len((self._node or self._view).shape)

    @property
    def size(self) -> int:
        return (self._node or self._view).size

    @property
    def dtype(self) -> DType:
        return (self._node or self._view).dtype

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
        return self._in_kind(self._viewing(self._view.reshaped(self._view.shape[::-1], self._view.strides[::-1])))

    @property
    def mT(self) -> Array:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"A matrix transpose takes at least two dimensions, and this has shape {self.shape}.")
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self._view.shape, self._view.strides))
        return self._viewing(self._view.reshaped(shape, strides))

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
        assignment.fill(zero := assignment.new_view(self._engine, (), self.dtype), 0)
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

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d array has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any, /) -> Array:
        """As in NumPy. Where that gives a scalar, this gives a read-only 0-d copy."""
        keys, view = key if isinstance(key, tuple) else (key,), self._view
        view.engine.check_open()
        if any(map(indexing.is_advanced, keys)):
            return selecting.gather(self, keys)
        selected = self._viewing(indexing.select(view, keys))
        if selected._view.shape or any(each is Ellipsis for each in keys):
            return selected if view.shape or not self._is_scalar else self._to_view()[key]
        scalar = elementwise.conversion(selected, view.dtype)
        scalar._is_read_only = True
        return elementwise.deferred(scalar)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if not self._view.writable:
            raise ValueError(f"This array is read-only.\n{READ_ONLY}")
        keys = key if isinstance(key, tuple) else (key,)
        if any(map(indexing.is_advanced, keys)):
            selecting.scatter(self, keys, value)
        else:
            self._assign(indexing.select(self._view, keys), value)

    @staticmethod
    def _assign(view: View, value: Any) -> None:
        if not isinstance(value, Array):
            _assign_other(view, value)
        elif value._node is None or value._node.view is not None or value._engine is not view.engine:
            assignment.assign(view, value._view)
        else:
            from .fusion.storing import store

            indexing.check_broadcast(value.shape, view.shape)
            store(view, node_of(value if value.dtype == view.dtype else elementwise.conversion(value, view.dtype)))

    def copy(self, order: str | None = "C") -> Array:
        axes = None if order == "C" else layouts.of_copy(*self._strided, layouts.checked_letter(order, "C"))
        if self._node is not None and self._node.view is None:
            return self._in_kind(elementwise.copied(self, axes))
        return self._in_kind(Array(assignment.copy_of(self._view, order=axes)))

    def astype(self, dtype: DTypeLike, order: str | None = "K", *, copy: bool = True) -> Array:
        dtype, letter = checked_dtype(dtype), layouts.checked_letter(order, "K")
        if dtype != self.dtype:
            return self._in_kind(elementwise.copied(self, layouts.of_copy(*self._strided, letter), dtype))
        return self.copy(letter) if copy or not self._satisfies(letter) else self

    def reshape(self, *shape: Any, **options: Any) -> Array:
        """A view where the layout allows one, else a copy. It takes NumPy's `order=` and `copy=`."""
        if options:
            return namespace.reshape(self, shape[0] if len(shape) == 1 else shape, **options)
        self._view.engine.check_open()
        final, view = indexing.reshape(self._view, as_shape(shape[0] if len(shape) == 1 else shape))
        if not self.shape and self._is_scalar:
            return self._to_view().reshape(final) if final else self
        return self.copy().reshape(final) if view is None else self._viewing(view)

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

    def _number(self) -> Any:
        node = self._node
        if node is not None and self._is_read_only and (args := node.args):
            value = read_number(args[0].view)  # `x[i]` need not be copied in order to be read.
            if node.view is None:
                return value
        return read_number(self._view)

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def _scalar(self) -> Any:
        if self._node is None and not self._view.shape:
            return read_number(self._view)
        if self.shape:
            raise TypeError(f"Only a 0-d array converts to a number, and this has shape {self.shape}. Index it first.")
        return self._number()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"An array of {self.dtype} is not an integer.")
        return int(self._scalar())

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
        """The address of the first element. Nothing is ordered by this, so use it inside `tp.foreign`."""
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
