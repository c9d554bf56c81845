"""Norms, which are fused reductions unless they need singular values; ranks and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import apply, as_arrays, cast, where
from towpath.arrays.interop.delegation import inexact, real_dtype
from towpath.arrays.namespace.creating.creation import eye
from towpath.arrays.namespace.shapes.manipulation import moveaxis
from towpath.arrays.namespace.summaries import reductions

from ._checks import matrices
from ._factors import slogdet, svd, svdvals
from ._solvers import default_rtol, inv, significant

Axes = int | Sequence[int] | None
Order = float | str | None


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: Order = 2) -> Any:
    """The norm of the elements along those axes, taken as one vector."""
    (a,) = inexact(*as_arrays(x))
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if isinstance(ord, str):
        raise ValueError(f"A vector has no norm of order {ord!r}. Give a number.")
    order = 2.0 if ord is None else float(ord)
    if order == 2:
        return apply(np.sqrt, reductions.sum(_squared(a), axis=axes, keepdims=keepdims))
    if order == -math.inf:
        return reductions.min(abs(a), axis=axes, keepdims=keepdims)
    if order == math.inf and a.size:
        return reductions.max(abs(a), axis=axes, keepdims=keepdims)
    if order in (1, math.inf):  # The largest of no magnitudes is 0 too.
        return reductions.sum(abs(a), axis=axes, keepdims=keepdims)
    if order == 0:
        return reductions.sum(cast(a != 0, real_dtype(a.dtype)), axis=axes, keepdims=keepdims)
    return reductions.sum(abs(a) ** order, axis=axes, keepdims=keepdims) ** (1 / order)


def _squared(a: Array) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Order = "fro") -> Any:
    """The norm of each matrix."""
    return norm(x, ord, (-2, -1), keepdims)


def _matrix_norm(a: Array, ord: Order) -> Any:
    if ord == "nuc":
        return vector_norm(svdvals(a), axis=-1, ord=1)
    if isinstance(ord, str) or ord is None or abs(ord) not in (1, 2, math.inf):
        raise ValueError(f'A matrix has no norm of order {ord!r}. Use "fro", "nuc", ±1, ±2 or ±inf.')
    magnitudes = svdvals(a) if abs(ord) == 2 else vector_norm(a, axis=-2 if abs(ord) == 1 else -1, ord=1)
    return vector_norm(magnitudes, axis=-1, ord=math.copysign(math.inf, ord))


def norm(x: Any, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """NumPy's `norm`: a vector's over one axis, a matrix's over two."""
    (a,) = as_arrays(x)
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if len(axes) == 1 or (ord is None and axis is None) or (len(axes) == 2 and ord in (None, "fro", "f")):
        return vector_norm(a, axis=axes, keepdims=keepdims, ord=ord if len(axes) == 1 else 2)
    if len(axes) != 2:
        raise ValueError(f"norm works over one axis or two, not {len(axes)}. Give axis=, or use vector_norm.")
    result = _matrix_norm(moveaxis(a, axes, (-2, -1)), ord)
    return result.reshape([1 if at in axes else extent for at, extent in enumerate(a.shape)]) if keepdims else result


def matrix_rank(x: Any, /, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """How many singular values are above `tol`, or `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both.")
    (a,) = inexact(*as_arrays(x))
    if a.ndim < 2:
        return reductions.any(a != 0).astype(np.int64)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return reductions.count_nonzero(s > as_arrays(s, tol)[1][..., None], axis=-1)
    return reductions.count_nonzero(significant(s, default_rtol(a) if rtol is None else rtol), axis=-1)


def cond(x: Any, p: Order = None) -> Array:
    """The condition number in that norm, by default the 2-norm. A singular matrix's is infinite."""
    a = matrices("cond", x, square=p not in (None, 2, -2))
    if not a.shape[-1] * a.shape[-2]:
        raise LinAlgError(f"cond: an empty matrix has no condition number, and this has shape {a.shape}.")
    if p in (None, 2, -2):
        s = svdvals(a)
        return where(s[..., 0] == 0, math.inf, s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1])
    size, singular = matrix_norm(a, ord=p), slogdet(a).sign == 0
    invertible = where(singular[..., None, None], eye(a.shape[-1], dtype=a.dtype, device=a.device), a)
    return where(singular & (size == size), math.inf, size * matrix_norm(inv(invertible), ord=p))
