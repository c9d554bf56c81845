"""Functions that give another view of an array's memory, wherever NumPy's do."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from towpath.arrays.core import elementwise, indexing, layouts, statements
from towpath.arrays.core.array import Array, as_shape
from towpath.arrays.core.creation import Shape, asarray, checked_layout
from towpath.arrays.core.elementwise import as_arrays
from towpath.arrays.core.records import RecordArray
from towpath.runtime.core.views import View

__all__ = [
    "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes", "broadcast_to",
    "diagonal", "dsplit", "expand_dims", "flip", "fliplr", "flipud", "hsplit", "moveaxis", "permute_dims", "ravel",
    "reshape", "rollaxis", "rot90", "split", "squeeze", "swapaxes", "transpose", "unstack", "vsplit",
]  # fmt: skip

Axes = int | Sequence[int]
_WHOLE, _REVERSED = slice(None), slice(None, None, -1)


def along(x: Array, axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis of `x`, and always gives an array."""
    return (_WHOLE,) * normalize_axis_index(axis, x.ndim) + (key, ...)


def _with_axes(x: Array, axes: Sequence[int]) -> Array:
    return x._viewing(indexing.permuted(x._layout, axes))


def like_scalar(given: Any, result: Array) -> Array:
    """The result, as a scalar if `given` was one. NumPy's reshaping functions keep a scalar a scalar."""
    is_scalar = given._is_scalar if isinstance(given, Array) else isinstance(given, np.generic)
    return elementwise.as_result(result) if is_scalar else result


def _read_only(x: Array, view: View) -> Array:
    return x._viewing(indexing.read_only(view))


def permute_dims(x: Any, /, axes: Sequence[int] | None = None) -> Array:
    """A view with the axes in this order, by default reversed."""
    array = asarray(x)
    if axes is None:
        return like_scalar(x, array.T)
    order = normalize_axis_tuple(axes, array.ndim)
    if len(order) != array.ndim:
        raise ValueError(f"The axes {axes} do not match an array of {array.ndim} dimensions. Name each axis once.")
    return like_scalar(x, _with_axes(array, order))


transpose = permute_dims


def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    a = asarray(a)
    first, second = normalize_axis_index(axis1, a.ndim, "axis1"), normalize_axis_index(axis2, a.ndim, "axis2")
    axes = list(range(a.ndim))
    axes[first], axes[second] = second, first
    return _with_axes(a, axes)


def moveaxis(x: Any, /, source: Axes, destination: Axes) -> Array:
    given, x = x, asarray(x)
    moved = normalize_axis_tuple(source, x.ndim, "source")
    places = normalize_axis_tuple(destination, x.ndim, "destination")
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: source names {len(moved)} axes, but destination names {len(places)}.")
    others = (axis for axis in range(x.ndim) if axis not in moved)
    axes = [moved[places.index(at)] if at in places else next(others) for at in range(x.ndim)]
    return like_scalar(given, _with_axes(x, axes))


def rollaxis(a: Any, axis: int, start: int = 0) -> Array:
    """Moves an axis to just before the one that is now at `start`."""
    a = asarray(a)
    axis, start = normalize_axis_index(axis, a.ndim), start if start == a.ndim else normalize_axis_index(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


def expand_dims(x: Any, /, axis: Axes = 0) -> Array:
    array = asarray(x)
    ndim = array.ndim + len(as_shape(axis))
    added = normalize_axis_tuple(axis, ndim)
    return array[(*(None if at in added else slice(None) for at in range(ndim)), ...)]


def squeeze(x: Any, /, axis: Axes | None = None) -> Array:
    """A view without these axes of length 1, by default without all such axes."""
    given, x = x, asarray(x)
    single = {at for at, extent in enumerate(x.shape) if extent == 1}
    dropped = single if axis is None else set(normalize_axis_tuple(axis, x.ndim))
    if dropped - single:
        raise ValueError(f"squeeze: axis {min(dropped - single)} of shape {x.shape} does not have length 1.")
    return like_scalar(given, _with_axes(x, [at for at in range(x.ndim) if at not in dropped]))


def _at_least(arrays: Sequence[Any], added_axes: Sequence[Axes]) -> Any:
    """Adds axes of length 1 to the arrays. `added_axes[n]` says where, for an array of `n` dimensions."""
    if len(arrays) != 1:
        return tuple([_at_least((x,), added_axes) for x in arrays])
    x = asarray(arrays[0])
    return expand_dims(x, added_axes[x.ndim]) if x.ndim < len(added_axes) else x


def atleast_1d(*arrays: Any) -> Any:
    return _at_least(arrays, [0])


def atleast_2d(*arrays: Any) -> Any:
    return _at_least(arrays, [(0, 1), 0])


def atleast_3d(*arrays: Any) -> Any:
    return _at_least(arrays, [(0, 1, 2), (0, 2), 2])


def memory_order(x: Array, order: str | None) -> list[int]:
    """The axes from slowest to fastest, for one of NumPy's orders."""
    axes, letter = list(range(x.ndim)), layouts.checked_letter(order, "C")
    if letter == "K":
        return layouts.loop_order(x.ndim, [x._strided])
    return axes[::-1] if letter == "F" or (letter == "A" and layouts.is_column_major(*x._strided)) else axes


def reshape(x: Any, /, shape: Shape, order: str | None = "C", *, copy: bool | None = None) -> Array:
    """A view where the layout allows one, else a copy."""
    if type(x) is Array and order == "C" and copy is None:
        return statements.reshaped(x, shape)
    if isinstance(x, RecordArray) and order == "C" and copy is None:
        return x.reshape(shape)  # type: ignore[return-value]
    array = asarray(x, copy=False if copy is False else None)
    return like_scalar(x, _reshaped(array, as_shape(shape), layouts.checked_letter(order, "C", "CFA"), copy))


def _reshaped(x: Array, shape: tuple[int, ...], order: str | None, copy: bool | None) -> Array:
    if order == "F" or memory_order(x, order) != list(range(x.ndim)):
        return _reshaped(x.T, shape[::-1], "C", copy).T
    final, view = indexing.reshape(x._view, shape)
    if view is None and copy is False:
        raise ValueError(f"reshape: with strides {x.strides}, the shape {final} takes a copy. Leave copy=False out.")
    return x.copy().reshape(final) if view is None or copy else x._viewing(view)


def ravel(a: Any, order: str | None = "C") -> Array:
    """A contiguous vector: a view if `a` is contiguous in that order, else a copy."""
    if isinstance(a, RecordArray) and order == "C":
        return a.ravel()  # type: ignore[return-value]
    a = asarray(a)
    ordered = a if order == "C" else _with_axes(a, memory_order(a, order))
    return statements.reshaped(ordered if ordered._view.contiguous else ordered.copy(), -1)


def broadcast_shapes(*shapes: Shape) -> tuple[int, ...]:
    given = [as_shape(shape) for shape in shapes]
    if any(extent < 0 for shape in given for extent in shape):
        raise ValueError(f"broadcast_shapes: the shapes {given} cannot have negative sizes.")
    return elementwise.broadcast_shapes(*given)


def broadcast_to(x: Any, /, shape: Shape) -> Array:
    """A view of that shape. It is read-only, since its elements share memory."""
    x = asarray(x)
    shape, _ = checked_layout(shape, np.bool_)
    if x.ndim > len(shape) or any(
        have not in (1, want) for have, want in zip(x.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"An array of shape {x.shape} cannot be broadcast to {shape}.")
    return _read_only(x, indexing.broadcast(x._layout, shape))


def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    """The arrays, broadcast to one shape. Those that change shape are read-only."""
    given = as_arrays(*arrays) if arrays else ()
    shape = broadcast_shapes(*(array.shape for array in given))
    return tuple(array._to_view() if array.shape == shape else broadcast_to(array, shape) for array in given)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A read-only view, with the diagonal as its last axis."""
    a, offset = asarray(a), operator.index(offset)
    if a.ndim < 2:
        raise ValueError(f"diagonal takes an array of at least 2 dimensions, and this has shape {a.shape}.")
    view = moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]._view
    shape, strides = (*view.shape[:-2], min(view.shape[-2:])), (*view.strides[:-2], sum(view.strides[-2:]))
    return _read_only(a, view.reshaped(shape, strides))


def flip(x: Any, /, axis: Axes | None = None) -> Array:
    array = asarray(x)
    if axis is None:
        return array[(_REVERSED,) * array.ndim]
    keys = [_WHOLE] * array.ndim
    for at in normalize_axis_tuple(axis, array.ndim):
        keys[at] = _REVERSED
    return array[tuple(keys)]


def flipud(m: Any) -> Array:
    return flip(m, 0)


def fliplr(m: Any) -> Array:
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """Rotates by `k` quarter turns, from the first of the two axes towards the second."""
    m = asarray(m)
    if len(axes) != 2:
        raise ValueError(f"rot90 turns in the plane of two axes, and axes is {axes}.")
    first, second = normalize_axis_tuple(axes, m.ndim)
    flipped = flip(m, [(), second, (first, second), first][k % 4])  # type: ignore[arg-type]
    return swapaxes(flipped, first, second) if k % 2 else flipped


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    leading = moveaxis(x, axis, 0)
    return tuple(leading[at] for at in range(len(leading)))


def _is_count(indices_or_sections: Any) -> bool:
    return not getattr(indices_or_sections, "ndim", hasattr(indices_or_sections, "__len__"))


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cuts at these positions, or into this many pieces, of which the first may be one longer."""
    ary = asarray(ary)
    extent = ary.shape[normalize_axis_index(axis, ary.ndim)]
    if not _is_count(indices_or_sections):
        cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Array) else indices_or_sections
    elif (pieces := int(indices_or_sections)) > 0:
        cuts = [at * (extent // pieces) + min(at, extent % pieces) for at in range(1, pieces)]
    else:
        raise ValueError(f"An array cannot be split into {pieces} pieces.")
    return [ary[along(ary, axis, slice(*bounds))] for bounds in itertools.pairwise([0, *cuts, extent])]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cuts at these positions, or into this many equal pieces."""
    pieces = array_split(ary, indices_or_sections, axis)
    if _is_count(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        extent = sum(piece.shape[axis] for piece in pieces)
        raise ValueError(f"split: {extent} elements do not make {len(pieces)} equal pieces. Use array_split.")
    return pieces


def _split_along(name: str, ary: Any, indices_or_sections: Any, axis: int, least: int) -> list[Array]:
    if (ary := asarray(ary)).ndim < least:
        raise ValueError(f"{name} takes an array of at least {least} dimensions, and this has shape {ary.shape}.")
    return split(ary, indices_or_sections, min(axis, ary.ndim - 1))


def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split_along("hsplit", ary, indices_or_sections, 1, least=1)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split_along("vsplit", ary, indices_or_sections, 0, least=2)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split_along("dsplit", ary, indices_or_sections, 2, least=3)
