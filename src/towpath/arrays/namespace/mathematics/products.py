"""Matrix and tensor products. They are element-wise work, a fused sum, or `matmul`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from towpath.arrays.core import products
from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import apply, as_arrays, into, laid_out
from towpath.arrays.core.stacks import misfit
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.arrays.namespace.shapes.joining import stack
from towpath.arrays.namespace.shapes.manipulation import diagonal, moveaxis, permute_dims
from towpath.arrays.namespace.summaries import reductions

__all__ = [
    "cross", "dot", "inner", "kron", "matmul", "matrix_transpose", "matvec", "outer", "tensordot", "trace", "vdot",
    "vecdot", "vecmat",
]  # fmt: skip


def matmul(x1: Any, x2: Any, /, out: Array | None = None) -> Any:
    """`x1 @ x2`. `out` may be one of the operands."""
    if not (type(x1) is Array is type(x2)):
        x1, x2 = as_arrays(x1, x2)
    return products.matmul(x1, x2, out)


def _check_lengths(name: str, a: Array, first: int, b: Array, second: int) -> None:
    if a.shape[first] != b.shape[second]:
        raise misfit(name, a.shape, first, b.shape, second)


def summed(terms: Array, axes: tuple[int, ...]) -> Any:
    """The sum over these axes in the terms' own dtype, as in a matrix product. `sum` would widen small integers."""
    if terms.dtype.kind == "b":
        return reductions.any(terms, axis=axes)
    return reductions.sum(terms, axis=axes, dtype=terms.dtype)


def summed_products(a: Array, b: Array, axes: tuple[int, ...]) -> Any:
    """`summed(a * b, axes)`. As in a matrix product, terms of float16 are not rounded."""
    if np.promote_types(a.dtype, b.dtype) != np.float16:
        return summed(a * b, axes)
    return reductions.sum(a.astype(np.float32) * b, axis=axes, dtype=np.float16)


def conjugated(x: Array) -> Array:
    return apply(np.conjugate, x) if x.dtype.kind == "c" else x


def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes swapped."""
    (array,) = as_arrays(x)
    if array.ndim < 2:
        raise ValueError(f"matrix_transpose needs at least two dimensions, and the shape is {array.shape}.")
    return array.mT


def tensordot(x1: Any, x2: Any, /, axes: int | Sequence[Any] = 2) -> Any:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    a, b = as_arrays(x1, x2)
    if isinstance(axes, int | np.integer):
        if axes < 0:
            raise ValueError(f"tensordot: axes is {axes}, and a number of axes cannot be negative.")
        axes = range(-axes, 0), range(axes)
    first, second = axes
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if len(first) != len(second):
        raise ValueError(f"tensordot: the axes {first} and {second} do not pair up. Give as many of each.")
    return _contract("tensordot", a, first, b, second)._to_view()  # which is never a scalar in NumPy


def _contract(name: str, a: Array, first: Sequence[int], b: Array, second: Sequence[int]) -> Any:
    for one, other in zip(first, second, strict=True):
        _check_lengths(name, a, one, b, other)
    a = permute_dims(a, (*(axis for axis in range(a.ndim) if axis not in first), *first))
    b = permute_dims(b, (*second, *(axis for axis in range(b.ndim) if axis not in second)))
    rows, columns = a.shape[: a.ndim - len(first)], b.shape[len(second) :]
    if not first:
        return a.reshape(rows + (1,) * len(columns)) * b
    if not (rows or columns):
        return summed_products(a, b, tuple(range(a.ndim)))
    depth = math.prod(b.shape[: len(second)])
    product = matmul(a.reshape((math.prod(rows), depth)), b.reshape((depth, math.prod(columns))))
    return product.reshape(rows + columns)


def vecdot(x1: Any, x2: Any, /, out: Array | None = None, *, axis: int = -1) -> Any:
    """Sums `conj(x1) * x2` along an axis of each, and broadcasts the others."""
    a, b = as_arrays(x1, x2)
    _check_lengths("vecdot", a, normalize_axis_index(axis, a.ndim), b, normalize_axis_index(axis, b.ndim))
    if axis >= 0:
        a, b, axis = moveaxis(a, axis, -1), moveaxis(b, axis, -1), -1
    return into(out, summed_products(conjugated(a), b, (axis,)))


def _with_axes(name: str, x: Array, least: int) -> Array:
    if x.ndim < least:
        raise ValueError(f"{name}: an operand has shape {x.shape}, and needs at least {least} dimensions.")
    return x


def matvec(x1: Any, x2: Any, /, out: Array | None = None) -> Any:
    """Each matrix of a stack times each vector of another."""
    a, v = as_arrays(x1, x2)
    return into(out, matmul(_with_axes("matvec", a, 2), _with_axes("matvec", v, 1)[..., None])[..., 0])


def vecmat(x1: Any, x2: Any, /, out: Array | None = None) -> Any:
    """The conjugate of each vector of a stack times each matrix of another."""
    v, a = as_arrays(x1, x2)
    rows = conjugated(_with_axes("vecmat", v, 1))[..., None, :]
    return into(out, matmul(rows, _with_axes("vecmat", a, 2))[..., 0, :])


def dot(a: Any, b: Any, out: Array | None = None) -> Any:
    """NumPy's `dot`: sums products over the last axis of `a` and the last but one of `b`."""
    x, y = (a, b) if type(a) is Array is type(b) else as_arrays(a, b)
    if not (x.ndim and y.ndim):
        return into(out, _scaled(x, y))
    if y.ndim > 2:
        return into_same_shape(out, _contract("dot", x, (x.ndim - 1,), y, (y.ndim - 2,)))
    return products.matmul(x, y, out, "dot")


def _scaled(x: Array, y: Array) -> Array:
    """`dot` with a 0-d operand. NumPy does that in BLAS for a matrix of floats, so its result is row-major."""
    product: Array = x * y
    return laid_out(product, None) if product.ndim == 2 and product.dtype.kind in "fc" else product


def vdot(a: Any, b: Any, /) -> Any:
    """Sums `conj(a) * b` over the flattened arrays."""
    x, y = as_arrays(a, b)
    if x.size != y.size:
        raise ValueError(f"vdot: the arrays have {x.size} and {y.size} elements, and must have as many.")
    if x.ndim == y.ndim == 1:
        return products.matmul(conjugated(x), y)
    return summed_products(conjugated(x), y if y.shape == x.shape else y.reshape(x.shape), tuple(range(x.ndim)))


def inner(a: Any, b: Any, /) -> Any:
    """Sums products over the last axis of each."""
    x, y = as_arrays(a, b)
    if x.ndim and y.ndim == 1:
        return products.matmul(x, y, None, "inner")
    return _contract("inner", x, (x.ndim - 1,), y, (y.ndim - 1,)) if x.ndim and y.ndim else _scaled(x, y)


def outer(a: Any, b: Any, out: Array | None = None) -> Any:
    """The product of each element of `a` with each of `b`, as a matrix."""
    x, y = as_arrays(a, b)
    return into(out, (x[:, None] if x.ndim == 1 else x.reshape(x.size, 1)) * (y if y.ndim == 1 else y.reshape(y.size)))


def kron(a: Any, b: Any) -> Any:
    """The Kronecker product."""
    x, y = as_arrays(a, b)
    blocks, within = (1,) * (y.ndim - x.ndim) + x.shape, (1,) * (x.ndim - y.ndim) + y.shape
    x = x.reshape(tuple(length for extent in blocks for length in (extent, 1)))
    y = y.reshape(tuple(length for extent in within for length in (1, extent)))
    return (x * y).reshape(tuple(map(operator.mul, blocks, within)))


def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, out: Array | None = None
) -> Any:
    """The sum of a diagonal."""
    return into_same_shape(out, reductions.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype))


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    """The cross product of vectors of three elements."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = as_arrays(a, b)
    x, y = moveaxis(x, axisa, -1), moveaxis(y, axisb, -1)
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise ValueError(f"cross takes vectors of 3 elements, and these have {x.shape[-1]} and {y.shape[-1]}.")
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(stack([laid_out(part, None) for part in parts], axis=-1), -1, axisc)
