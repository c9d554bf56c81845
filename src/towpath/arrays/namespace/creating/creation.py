"""More ways to create arrays: NumPy's copies, special matrices and grids."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, asarray, checked_layout, empty, full, zeros
from towpath.arrays.core.elementwise import apply, as_arrays, cast, copied, ramp, where
from towpath.arrays.core.requirements import refuse
from towpath.arrays.namespace.shapes.manipulation import atleast_1d, broadcast_to, diagonal, reshape
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine

__all__ = [
    "array", "asanyarray", "asarray_chkfinite", "ascontiguousarray", "asfortranarray", "copy", "diag", "diagflat",
    "eye", "fromfunction", "identity", "indices", "meshgrid", "require", "tri", "tril", "triu",
]  # fmt: skip

asanyarray = asarray
_REQUIREMENTS = {*"CFAWO", "C_CONTIGUOUS", "CONTIGUOUS", "F_CONTIGUOUS", "FORTRAN", "ALIGNED", "WRITEABLE", "OWNDATA"}


def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: Place = None,
) -> Array:
    """`asarray`, but it copies unless told otherwise."""
    result = asarray(object, dtype, order, device=device, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if result.ndim < ndmin else result


def copy(a: Any, order: str | None = "K") -> Array:
    return array(a, order=order)


def ascontiguousarray(a: Any, dtype: DTypeLike | None = None) -> Array:
    contiguous: Array = atleast_1d(asarray(a, dtype, "C"))
    return contiguous


def asfortranarray(a: Any, dtype: DTypeLike | None = None) -> Array:
    contiguous: Array = atleast_1d(asarray(a, dtype, "F"))
    return contiguous


def asarray_chkfinite(a: Any, dtype: DTypeLike | None = None, order: str | None = None) -> Array:
    result = asarray(a, dtype, order)
    refuse(~apply(np.isfinite, result), "The array must not hold inf or NaN.")
    return result


def require(a: Any, dtype: DTypeLike | None = None, requirements: Any = None, *, device: Place = None) -> Array:
    """The array if it has that dtype and those of its `flags`, and else a copy that does."""
    wanted = {name.upper() for name in requirements or ()} - {"E", "ENSUREARRAY"}
    if unknown := wanted - _REQUIREMENTS:
        raise ValueError(f"require has no requirement {min(unknown)!r}. Use C, F, A, W or O.")
    orders = {name[0] for name in wanted} & {"C", "F"}
    if len(orders) > 1:
        raise ValueError("require takes the order C or F, not both.")
    order = orders.pop() if orders else "A"
    result = asarray(a, dtype, order, device=device)
    return result if all(result.flags[name] for name in wanted) else result.copy(order)


def _diagonal_numbers(rows: int, columns: int, engine: Engine) -> Array:
    return ramp(checked_layout((rows, columns), np.bool_)[0], (-1, 1), engine)


def _within_int64(k: int) -> int:
    return max(-(2**62), min(operator.index(k), 2**62))


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None, order: str = "C", *, device: Place = None
) -> Array:
    """`N` rows and `M` columns, with ones on the diagonal that lies `k` above the main one."""
    (rows, columns), element = checked_layout((N, N if M is None else M), dtype)
    is_one: Array = _diagonal_numbers(rows, columns, current_engine(device)) == _within_int64(k)
    return copied(is_one, layouts.of_copy(*is_one._strided, layouts.checked_letter(order, "C", "CF")), element)


def identity(n: int, dtype: DTypeLike | None = None, *, device: Place = None) -> Array:
    return eye(n, dtype=dtype, device=device)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, *, device: Place = None) -> Array:
    """Ones on and below diagonal `k`."""
    return cast(_diagonal_numbers(N, N if M is None else M, current_engine(device)) <= _within_int64(k), dtype)


def _triangle(x: Array, kept: Callable[[Array, int], Any], k: int) -> Array:
    if not x.ndim:
        raise ValueError("A 0-d array has no triangle. Give a matrix, or a stack of matrices.")
    rows, columns = x.shape[-2:] if x.ndim > 1 else x.shape * 2
    return where(kept(_diagonal_numbers(rows, columns, x._engine), _within_int64(k)), x, x.dtype.type(0))


def tril(x: Any, /, k: int = 0) -> Array:
    """Zero above diagonal `k` of the last two axes."""
    return _triangle(asarray(x), operator.le, k)


def triu(x: Any, /, k: int = 0) -> Array:
    """Zero below diagonal `k` of the last two axes."""
    return _triangle(asarray(x), operator.ge, k)


def diag(v: Any, k: int = 0) -> Array:
    """A matrix's diagonal, or the matrix that has this vector as its diagonal."""
    v, k = asarray(v), operator.index(k)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, and this has shape {v.shape}.")
    side = len(v) + abs(k)
    matrix = zeros((side, side), v.dtype, device=v.device)
    reshape(matrix, -1)[k if k >= 0 else -k * side :: side + 1][: len(v)] = v
    return matrix


def diagflat(v: Any, k: int = 0) -> Array:
    return diag(reshape(asarray(v), -1), k)


def _only_axis(axis: int, shape: Sequence[int]) -> tuple[int, ...]:
    """The shape, with its other axes made 1."""
    return tuple(extent if at == axis else 1 for at, extent in enumerate(shape))


def meshgrid(*arrays: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing is {indexing!r}, but must be 'xy' or 'ij'.")
    vectors = as_arrays(*arrays) if arrays else ()
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    grids = [reshape(vector, _only_axis(axis, shape)) for vector, axis in zip(vectors, axes, strict=True)]
    if copy:
        return tuple(full(grid.shape if sparse else shape, grid, device=grid.device) for grid in grids)
    return tuple(grid if sparse else broadcast_to(grid, shape) for grid in grids)


def _coordinates(shape: Sequence[int], dtype: DTypeLike, sparse: bool, device: Place) -> list[Array]:
    shape, element = checked_layout(shape, dtype)
    engine, units = current_engine(device), np.eye(len(shape), dtype=int).tolist()
    return [
        cast(ramp(_only_axis(axis, shape) if sparse else shape, tuple(unit), engine), element)
        for axis, unit in enumerate(units)
    ]


def indices(dimensions: Sequence[int], dtype: DTypeLike = int, sparse: bool = False, *, device: Place = None) -> Any:
    """Each position's index along each axis, stacked. With `sparse`, a tuple of arrays that broadcast to that."""
    dimensions = tuple(dimensions)
    coordinates = _coordinates(dimensions, dtype, sparse, device)
    if sparse:
        return tuple(coordinates)
    grid = empty((len(dimensions), *dimensions), dtype, device=device)
    while coordinates:
        grid[len(coordinates), ...] = coordinates.pop()  # Python works out the right side first.
    return grid


def fromfunction(
    function: Callable[..., Any], shape: Sequence[int], *, dtype: DTypeLike = float, device: Place = None, **kwargs: Any
) -> Any:
    """Calls the function once, with an array of indexes for each axis. Those take no memory, and fuse into its work."""
    return function(*_coordinates(shape, dtype, False, device), **kwargs)
