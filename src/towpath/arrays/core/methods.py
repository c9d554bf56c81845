"""NumPy's methods, mostly as calls to the namespace's functions."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.runtime.core.views import View

from . import array as arrays
from .public import xp

if TYPE_CHECKING:
    from .array import Array


def forward(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        return getattr(xp, name)(self, *args, **options)

    method.__name__, method.__doc__ = name, f"`tp.{name}` of this array."
    return method


class Methods:
    __slots__ = ()

    sum, prod, min, max, any, all = map(forward, ("sum", "prod", "min", "max", "any", "all"))
    mean, var, std, argmin, argmax = map(forward, ("mean", "var", "std", "argmin", "argmax"))
    cumsum, cumprod, nonzero, take = map(forward, ("cumsum", "cumprod", "nonzero", "take"))
    clip, round = map(forward, ("clip", "round"))
    ravel, squeeze, swapaxes, repeat = map(forward, ("ravel", "squeeze", "swapaxes", "repeat"))
    dot, diagonal, trace, argsort, searchsorted = map(forward, ("dot", "diagonal", "trace", "argsort", "searchsorted"))

    @property
    def itemsize(self: Any) -> int:
        return int(self.dtype.itemsize)

    @property
    def flat(self: Any) -> Flat:
        return Flat(self)

    def transpose(self: Any, *axes: Any) -> Any:
        is_whole = len(axes) == 1 and not isinstance(axes[0], int | np.integer)
        return xp.transpose(self, axes[0] if is_whole else axes or None)

    def conjugate(self: Any, out: Any = None) -> Any:
        """A real array gives itself."""
        return self if out is None and self.dtype.kind != "c" else xp.conjugate(self, out)

    conj = conjugate

    def flatten(self: Any, order: str = "C") -> Any:
        """Always a copy."""
        flat = self.ravel(order)
        return flat.copy() if flat._view.buffer is self._view.buffer else flat

    def fill(self: Any, value: Any) -> None:
        if np.ndim(value):
            raise ValueError("fill takes one number. To assign an array, write x[...] = values.")
        self[...] = value

    def sort(self: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        """In place."""
        axis = np.lib.array_utils.normalize_axis_index(axis, self.ndim)
        self[...] = xp.sort(self, axis, *args, **options)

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
        from towpath.arrays.numpy_compat.dispatch import array_function

        return array_function(self, function, types, args, kwargs)

    def __reduce__(self: Any) -> tuple[Any, ...]:
        from .pickling import reduced

        return reduced(self)


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    return lambda flat, other: getattr(flat[:], name)(other[:] if isinstance(other, Flat) else other)


class Flat:
    """An array's elements in row-major order, to go through, index, assign or compare."""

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
