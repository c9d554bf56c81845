"""Functions that pick or assign elements by a condition or an index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import elementwise
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray
from towpath.arrays.core.masked import host_array
from towpath.arrays.indexing import selecting
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.arrays.namespace.mathematics import ufuncs
from towpath.arrays.namespace.shapes.of_records import taking_records

__all__ = ["copyto", "fill_diagonal", "nonzero", "put_along_axis", "select", "take", "take_along_axis", "where"]

_PYTHON_NUMBERS = (int, float, complex)  # These take the precision of the arrays that they meet.


def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError("where takes a condition alone, or with both of the values to choose from.")
    if type(condition) is not Array and all(map(ufuncs.is_number, (condition, x1, x2))):
        return np.where(condition, x1, x2)[()]
    chosen = elementwise.where(condition, x1, x2)
    chosen._is_scalar = False  # NumPy's gives a 0-d array, never a scalar.
    return chosen


vars(where)["numpy_function"] = np.where  # The kernel compiler translates that in its place.


def nonzero(x: Any, /) -> tuple[Array, ...]:
    """The indexes of the elements that are not zero. The host waits, as their number depends on the values."""
    return selecting.nonzero(elementwise.as_arrays(x)[0])


@taking_records
def take(x: Any, indices: Any, /, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    x = elementwise.as_arrays(x, *([indices] if isinstance(indices, Array) else []))[0]
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    indices = indices if isinstance(indices, Array) else host_array(indices, None if np.size(indices) else np.int64)
    indices = indices.astype(np.int64) if indices.dtype == bool else indices
    indices = brought_into_range(indices, x.shape[axis], mode)
    key = (slice(None),) * axis + (indices if indices.ndim else indices[None],)
    taken = selecting.gather(x, key, row_major_result=True)
    return into_same_shape(out, taken if indices.ndim else taken.reshape(x.shape[:axis] + x.shape[axis + 1 :]))


def brought_into_range(indices: Any, length: int, mode: str) -> Any:
    """The indexes, wrapped or clipped to an axis. With "raise" they are left for their user to check."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'There is no mode {mode!r}. Use "raise", "wrap" or "clip".')
    if mode == "raise":
        return indices
    indices = indices.astype(np.int64) if indices.dtype == np.uint64 else indices
    return indices % np.int64(length or 1) if mode == "wrap" else indices.clip(0, length - 1)


def integers(indices: Array, caller: str) -> Array:
    """The indexes as int64. An empty list has NumPy's default dtype, so that counts too."""
    if indices.dtype.kind not in "biu" and indices.size:
        raise TypeError(f"{caller} takes integers, not {indices.dtype}.")
    return indices.astype(np.int64, copy=False)


def cycled(values: Array, length: int) -> Array:
    """A new vector of that length, which repeats this one as often as it takes."""
    return take(values, elementwise.ramp((length,), (1,), values._engine), mode="wrap")  # type: ignore[no-any-return]


def _index_arrays(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"The indices have {indices.ndim} dimensions, and must have the array's {x.ndim}.")
    if indices.dtype.kind not in "iu":
        raise IndexError(f"The indices must be integers, not {indices.dtype}.")
    axis = normalize_axis_index(axis, x.ndim)
    shapes = [(extent,) + (1,) * (x.ndim - at - 1) for at, extent in enumerate(x.shape)]
    return tuple(
        indices if at == axis else elementwise.ramp(shape, (1,) * len(shape), x._engine)
        for at, shape in enumerate(shapes)
    )


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Array:
    x, indices = elementwise.as_arrays(x, indices)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    return x[_index_arrays(x, indices, axis)]  # type: ignore[no-any-return]


def put_along_axis(x: Array, indices: Any, values: Any, axis: int | None) -> None:
    if not isinstance(x, Array):
        raise TypeError(f"put_along_axis changes a Towpath array, not a {type(x).__name__}. Use tp.asarray first.")
    indices = elementwise.as_arrays(indices, x)[0]
    if axis is None:
        x.flat[_index_arrays(x.reshape(-1), indices, 0)[0]] = values
    else:
        x[_index_arrays(x, indices, axis)] = values


def in_common_dtype(keys: Sequence[Any], given: Sequence[Any]) -> tuple[list[Array], list[Any]]:
    """The keys as arrays, and the values on their device, in one dtype. Python's numbers become NumPy's."""
    arrays = iter(elementwise.as_arrays(*keys, *(value for value in given if type(value) not in _PYTHON_NUMBERS)))
    placed = [next(arrays) for _ in range(len(keys))]
    values: list[Any] = [value if type(value) in _PYTHON_NUMBERS else next(arrays) for value in given]
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in values))
    return placed, [
        dtype.type(value) if type(value) in _PYTHON_NUMBERS else elementwise.cast(value, dtype) for value in values
    ]


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select needs a choice for each condition, and got {len(choicelist)} for {len(condlist)}.")
    conditions, (*choices, chosen) = in_common_dtype(condlist, [*choicelist, default])
    if any(condition.dtype != bool for condition in conditions):
        raise TypeError("select: each condition must be an array of bools, such as x > 0.")
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        chosen = where(condition, choice, chosen)
    return elementwise.laid_out(chosen, None)


def copyto(
    dst: Array,
    src: Any,
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "same_kind",
    where: Any = True,
) -> None:
    if not isinstance(dst, Array):
        raise TypeError(f"copyto fills a Towpath array, not a {type(dst).__name__}. Use tp.to_numpy(src, out=dst).")
    if type(src) in _PYTHON_NUMBERS:
        src = np.result_type(dst.dtype, src).type(src)
    src = asarray(src, device=dst.device)
    if not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"copyto cannot cast {src.dtype} to {dst.dtype} with casting={casting!r}. Use astype first.")
    dst[...] = src if where is True else elementwise.where(where, elementwise.cast(src, dst.dtype), dst)


def fill_diagonal(a: Array, val: Any) -> None:
    """Writes `val` along the main diagonal, in place. If it has too few values, they are repeated."""
    if not isinstance(a, Array):
        raise TypeError(f"fill_diagonal changes a Towpath array, not a {type(a).__name__}. Use tp.asarray first.")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal takes a matrix, or an array with all sides equal, not shape {a.shape}.")
    diagonal = a._viewing(a._view.reshaped((min(a.shape),), (sum(a._view.strides),)))
    if not np.isscalar(val):
        val = asarray(val, device=a.device).reshape(-1)
        if not val.size:
            return
        if 1 < len(val) != len(diagonal):
            val = cycled(val, len(diagonal))
    diagonal[...] = val
