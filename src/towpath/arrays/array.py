"""The array type."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from towpath.compiler.types import C_NAMES, READ_ONLY, SUPPORTED, DType
from towpath.runtime.devices import Device
from towpath.runtime.queues import current_engine, current_recording
from towpath.runtime.transfers import Host, read_number
from towpath.runtime.views import View

from . import assignment, indexing
from .protocols import adoption, cuda_interface, dlpack

_LONGEST_PRINTED = 1 << 20  # elements


def checked_dtype(dtype: DTypeLike) -> DType:
    native = np.dtype(dtype).newbyteorder("=")
    if native not in C_NAMES:
        raise TypeError(f"Towpath arrays cannot hold {np.dtype(dtype)}. They hold {SUPPORTED}.")
    return np.dtype(native.name)


def as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    try:
        return (operator.index(shape),)  # type: ignore[arg-type]
    except TypeError:
        try:
            return tuple(map(operator.index, shape))  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"A shape is an integer or a tuple of integers, not {shape!r}.") from None


class Array:
    """An n-dimensional array on one device. Create one with `tp.asarray`, `tp.zeros` and their kin."""

    __slots__ = ("__weakref__", "_view")
    # NumPy would otherwise bring the data to the host, unasked, to compute with it.
    __array_ufunc__ = None

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def ndim(self) -> int:
        return len(self._view.shape)

    @property
    def size(self) -> int:
        return self._view.size

    @property
    def dtype(self) -> DType:
        return self._view.dtype

    @property
    def nbytes(self) -> int:
        return self._view.size * self._view.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as in NumPy."""
        return tuple(stride * self._view.dtype.itemsize for stride in self._view.strides)

    @property
    def device(self) -> Device:
        return self._view.engine.device

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return Array(self._view.reshaped(self._view.shape[::-1], self._view.strides[::-1]))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d array has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Array:
        """A view, as in NumPy. Where NumPy gives a scalar, this gives a read-only 0-d copy."""
        self._view.engine.check_open()
        view, is_scalar = indexing.select(self._view, key)
        if is_scalar:
            copy = assignment.copy_of(view)
            view = View(copy.engine, copy.buffer, copy.dtype, (), (), writable=False)
        return Array(view)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self._view.writable:
            raise ValueError(f"This array is read-only.\n{READ_ONLY}")
        view, _ = indexing.select(self._view, key)
        if isinstance(value, Array):
            assignment.assign(view, value._view)
        elif isinstance(value, int | float | complex | np.number | np.bool_):
            assignment.fill(view, value)
        elif source := adoption.source_view(value):
            assignment.assign(view, source)
        else:
            assignment.assign_from_host(view, value)

    def copy(self) -> Array:
        return Array(assignment.copy_of(self._view))

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Array:
        dtype = checked_dtype(dtype)
        return self if dtype == self.dtype and not copy else Array(assignment.copy_of(self._view, dtype=dtype))

    def reshape(self, *shape: Any) -> Array:
        """A view where the layout allows one, else a copy."""
        self._view.engine.check_open()
        final, view = indexing.reshape(self._view, as_shape(shape[0] if len(shape) == 1 else shape))
        return self.copy().reshape(final) if view is None else Array(view)

    def to_device(self, device: str | Device, /) -> Array:
        """A copy on that device, or the array itself if it is already there."""
        self._view.engine.check_open()
        engine = current_engine(device)
        return self if engine is self._view.engine else Array(assignment.copy_of(self._view, engine))

    def item(self) -> Any:
        """Waits, and gives the only element as a Python number."""
        if self._view.size != 1:
            raise ValueError(f"Only an array of one element is a number, and this has shape {self.shape}.")
        return read_number(self._view)

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def _scalar(self) -> Any:
        if self._view.shape:
            raise TypeError(f"Only a 0-d array converts to a number, and this has shape {self.shape}. Index it first.")
        return read_number(self._view)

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
        if copy is False:
            raise ValueError("NumPy gets a copy of a Towpath array. To work on a cpu array in place, use tp.host_view.")
        out = np.empty(self.shape, self.dtype)
        assignment.read(self._view, out)
        return out if dtype is None else out.astype(dtype, copy=False)

    def data_ptr(self) -> int:
        """The address of the first element. Nothing is ordered by this, so use it inside `tp.foreign`."""
        self._view.engine.check_open()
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

    def __repr__(self) -> str:
        unreadable = self._view.engine.closed or current_recording() or self.size > _LONGEST_PRINTED
        values = (
            f"shape={self.shape}" if unreadable else np.array2string(self.__array__(), separator=", ", prefix="Array(")
        )
        return f"Array({values}, dtype={self.dtype}, device='{self.device}')"

    def __str__(self) -> str:
        return str(self.__array__())

    def __format__(self, specification: str) -> str:
        return format(self.__array__(), specification)

    def __eq__(self, other: object) -> NoReturn:
        # Python's own answer, by identity, would be silently wrong.
        raise TypeError("Towpath arrays have no comparison operators. Use a kernel, or compare tp.to_numpy(x).")

    __hash__ = None  # type: ignore[assignment]

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Towpath array cannot be pickled. Pickle tp.to_numpy(x).")
