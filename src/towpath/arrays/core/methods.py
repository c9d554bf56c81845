"""The methods that `Array` shares with NumPy's arrays. Most call the namespace's function of the same name."""

from __future__ import annotations

import builtins
import contextlib
import os
from collections.abc import Callable, Iterator
from types import GenericAlias, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.runtime.core.views import View

from . import array as arrays
from .upper_layers import dispatch, namespace

if TYPE_CHECKING:
    from .array import Array
    from .flags import Flags


class _FromNamespace:
    """A method that is one of the namespace's functions. At its first use it puts that function in its own place."""

    def __init__(self, find: Callable[[], Callable[..., Any]]) -> None:
        self._find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, array: object, owner: type | None = None) -> Callable[..., Any]:
        function = self._find()
        setattr(self._owner, self._name, function)
        return function if array is None else MethodType(function, array)


class Methods:
    __slots__ = ()
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    all = _FromNamespace(lambda: namespace.all)
    any = _FromNamespace(lambda: namespace.any)
    argmax = _FromNamespace(lambda: namespace.argmax)
    argmin = _FromNamespace(lambda: namespace.argmin)
    argpartition = _FromNamespace(lambda: namespace.argpartition)
    argsort = _FromNamespace(lambda: namespace.argsort)
    clip = _FromNamespace(lambda: namespace.clip)
    cumprod = _FromNamespace(lambda: namespace.cumprod)
    cumsum = _FromNamespace(lambda: namespace.cumsum)
    diagonal = _FromNamespace(lambda: namespace.diagonal)
    dot = _FromNamespace(lambda: namespace.dot)
    max = _FromNamespace(lambda: namespace.max)
    mean = _FromNamespace(lambda: namespace.mean)
    min = _FromNamespace(lambda: namespace.min)
    nonzero = _FromNamespace(lambda: namespace.nonzero)
    prod = _FromNamespace(lambda: namespace.prod)
    put = _FromNamespace(lambda: namespace.put)
    ravel = _FromNamespace(lambda: namespace.ravel)
    repeat = _FromNamespace(lambda: namespace.repeat)
    round = _FromNamespace(lambda: namespace.round)
    searchsorted = _FromNamespace(lambda: namespace.searchsorted)
    squeeze = _FromNamespace(lambda: namespace.squeeze)
    std = _FromNamespace(lambda: namespace.std)
    sum = _FromNamespace(lambda: namespace.sum)
    swapaxes = _FromNamespace(lambda: namespace.swapaxes)
    take = _FromNamespace(lambda: namespace.take)
    trace = _FromNamespace(lambda: namespace.trace)
    var = _FromNamespace(lambda: namespace.var)

    @property
    def itemsize(self: Any) -> int:
        return int(self.dtype.itemsize)

    @property
    def flat(self: Any) -> Flat:
        return Flat(self)

    @property
    def flags(self: Any) -> Flags:
        from .flags import Flags

        return Flags(self)

    def setflags(self: Any, write: bool | None = None) -> None:
        """With `write=False` it makes the array read-only, though not the views that it has already given."""
        if write is not None:
            self.flags.writeable = write

    def choose(self: Any, *choices: Any, out: Any = None, mode: str = "raise") -> Any:
        return namespace.choose(self, choices[0] if len(choices) == 1 else choices, out, mode)

    def compress(self: Any, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        return namespace.compress(condition, self, axis, out)

    def transpose(self: Any, *axes: Any) -> Any:
        is_one_sequence = len(axes) == 1 and not isinstance(axes[0], (int, np.integer))
        return namespace.transpose(self, axes[0] if is_one_sequence else axes or None)

    def conjugate(self: Any, out: Any = None) -> Any:
        """The complex conjugate. For a real array, that is the array itself."""
        return self if out is None and self.dtype.kind != "c" else namespace.conjugate(self, out)

    conj = conjugate

    def flatten(self: Any, order: str = "C") -> Any:
        """A one-dimensional copy."""
        if order == "C":
            flat = self.copy().reshape(-1)
        elif (flat := self.ravel(order))._view.buffer is self._view.buffer:
            flat = flat.copy()
        flat._is_view = False
        return flat

    def fill(self: Any, value: Any) -> None:
        if not isinstance(value, (int, float)) and np.ndim(value):
            raise ValueError("fill takes one number. To assign an array, write x[...] = values.")
        self[...] = value

    def sort(self: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        """Sorts the array in place."""
        axis = np.lib.array_utils.normalize_axis_index(axis, self.ndim)
        self[...] = namespace.sort(self, axis, *args, **options)

    def partition(self: Any, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
        """Partitions the array in place."""
        self[...] = namespace.partition(self, kth, np.lib.array_utils.normalize_axis_index(axis, self.ndim), kind)

    def byteswap(self: Any, inplace: bool = False) -> Any:
        """Reverses the bytes of each number, or of each part of a complex one."""
        target = self if inplace else self.copy("A")
        for part in (target.real, target.imag) if self.dtype.kind == "c" else (target,):
            octets = part._viewing(part._view)[..., None].view(np.uint8)
            octets[...] = octets[..., ::-1]
        return target

    def tofile(self: Any, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """Waits, and writes the elements to a file in row-major order."""
        self.__array__().tofile(fid, sep, format)

    def dumps(self: Any) -> bytes:
        import pickle

        return pickle.dumps(self)

    def dump(self: Any, file: Any) -> None:
        """Pickles the array to a path or an open file."""
        data = self.dumps()
        with contextlib.nullcontext(file) if hasattr(file, "write") else open(os.fspath(file), "wb") as opened:
            opened.write(data)

    def tobytes(self: Any, order: str = "C") -> bytes:
        """Waits, and gives the elements' bytes."""
        return bytes(self.ravel("C" if order in ("K", "k") else order).__array__().data)

    def view(self: Any, dtype: DTypeLike | None = None) -> Any:
        """The same memory, read as another dtype. If its size differs, so does the length of the last axis."""
        if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
            raise TypeError("view takes a dtype. For a NumPy array, use tp.to_numpy(x).")
        element = self.dtype if dtype is None else arrays.checked_dtype(dtype)
        return self._in_kind(self._viewing(_reinterpreted(self._view, element)))

    def __contains__(self: Any, value: Any) -> bool:
        equal = self == value
        return bool(equal if isinstance(equal, bool) else equal.any())

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        if self.ndim:
            raise TypeError(f"round() takes a 0-d array, and this has shape {self.shape}. Use x.round().")
        return builtins.round(self.item()) if ndigits is None else self.round(ndigits)

    def __array_function__(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.array_function(self, function, types, args, kwargs)

    def __reduce__(self: Any) -> tuple[Any, ...]:
        from .pickling import reduced

        return reduced(self)


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    return lambda flat, other: getattr(flat[:], name)(other[:] if isinstance(other, Flat) else other)


class Flat:
    """What `x.flat` gives: the elements in row-major order, to iterate over, index, assign or compare."""

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (
        _comparison(f"__{name}__") for name in ("eq", "ne", "lt", "le", "gt", "ge")
    )

    def __init__(self, array: Array) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Array]:
        return (self._array[index] for index in np.ndindex(self._array.shape))  # A copy would miss later writes.

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        return self._array.reshape(-1).__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Array:
        chosen = self._array.reshape(-1)[key]
        return chosen.copy() if chosen.ndim else chosen

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._array.reshape(-1)
        flat[key] = value
        if flat._view.buffer is not self._array._view.buffer:
            self._array[...] = flat.reshape(self._array.shape)


def _reinterpreted(view: View, dtype: np.dtype[Any]) -> View:
    old, new = view.dtype.itemsize, dtype.itemsize
    shape, strides = list(view.shape), list(view.byte_strides)
    if new != old:
        if not shape or (shape[-1] > 1 and view.size and strides[-1] != old) or shape[-1] * old % new:
            raise ValueError(f"To view {view.dtype} as {dtype}, the last axis must be contiguous and hold whole ones.")
        shape[-1], strides[-1] = shape[-1] * old // new, new
    if view.address % new or any(stride % new for stride, extent in zip(strides, shape, strict=True) if extent > 1):
        raise ValueError(f"This array's memory is not aligned for {dtype}. View a copy of it.")
    steps = tuple(stride // new for stride in strides)
    return View(view.engine, view.buffer, dtype, tuple(shape), steps, view.offset, view.writable)
