"""Reductions that skip NaN, and `nan_to_num`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import apply, as_arrays, as_result, cast, deferred, into, laid_out, special
from towpath.arrays.core.requirements import refuse
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.arrays.namespace.searching.selection import where
from towpath.compiler.ir.types import running_dtype

from . import reductions
from .statistics import Axes

__all__ = [
    "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax",
    "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar",
]  # fmt: skip

Type = DTypeLike | None


def _replace_nan(a: Any, value: float) -> Array:
    x: Array = as_arrays(a)[0]
    return where(apply(np.isnan, x), value, x) if x.dtype.kind in "fc" else x


def nansum(a: Any, axis: Axes = None, dtype: Type = None, out: Array | None = None, keepdims: bool = False) -> Any:
    return reductions.sum(_replace_nan(a, 0), axis=axis, dtype=dtype, out=out, keepdims=keepdims)


def nanprod(a: Any, axis: Axes = None, dtype: Type = None, out: Array | None = None, keepdims: bool = False) -> Any:
    return reductions.prod(_replace_nan(a, 1), axis=axis, dtype=dtype, out=out, keepdims=keepdims)


def nancumsum(a: Any, axis: int | None = None, dtype: Type = None, out: Array | None = None) -> Any:
    return reductions.cumsum(_replace_nan(a, 0), axis=axis, dtype=dtype, out=out)


def nancumprod(a: Any, axis: int | None = None, dtype: Type = None, out: Array | None = None) -> Any:
    return reductions.cumprod(_replace_nan(a, 1), axis=axis, dtype=dtype, out=out)


def nanmean(a: Any, axis: Axes = None, dtype: Type = None, out: Array | None = None, keepdims: bool = False) -> Any:
    (a,) = as_arrays(a)
    if a.dtype.kind not in "fc":
        return reductions.mean(a, axis=axis, dtype=dtype, out=out, keepdims=keepdims)
    return into_same_shape(out, reductions.mean(a, axis=axis, dtype=dtype, keepdims=keepdims, where=a == a))


def nanvar(
    a: Any, axis: Axes = None, dtype: Type = None, out: Array | None = None, ddof: float = 0, keepdims: bool = False
) -> Any:
    (a,) = as_arrays(a)
    if a.dtype.kind not in "fc":
        return reductions.var(a, axis=axis, dtype=dtype, out=out, ddof=ddof, keepdims=keepdims)
    mean = nanmean(a, axis, dtype, keepdims=True)
    squares = where(a == a, abs(a - mean) ** 2, 0)
    element = squares.dtype if dtype is None else np.dtype(dtype)
    total = reductions.sum(squares, axis=axis, dtype=running_dtype(element), keepdims=keepdims)
    freedom = reductions.count_nonzero(a == a, axis=axis, keepdims=keepdims) - ddof
    return into_same_shape(out, cast(where(freedom > 0, total / freedom, np.nan), element))


def nanstd(
    a: Any, axis: Axes = None, dtype: Type = None, out: Array | None = None, ddof: float = 0, keepdims: bool = False
) -> Any:
    return into_same_shape(out, apply(np.sqrt, nanvar(a, axis, dtype, None, ddof, keepdims)))


def nanmin(a: Any, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Any:
    return into_same_shape(out, _extreme(reductions.min, np.inf, as_arrays(a)[0], axis, keepdims))


def nanmax(a: Any, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Any:
    return into_same_shape(out, _extreme(reductions.max, -np.inf, as_arrays(a)[0], axis, keepdims))


def _extreme(reduce: Callable[..., Array], neutral: float, a: Array, axis: Axes, keepdims: bool) -> Array:
    found = reduce(_replace_nan(a, neutral), axis=axis, keepdims=keepdims)
    return where(reductions.all(a != a, axis=axis, keepdims=keepdims), np.nan, found) if a.dtype.kind in "fc" else found


def nanargmin(a: Any, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Any:
    return reductions.argmin(_replace_nan(_refuse_all_nan(a, axis), np.inf), axis=axis, out=out, keepdims=keepdims)


def nanargmax(a: Any, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Any:
    return reductions.argmax(_replace_nan(_refuse_all_nan(a, axis), -np.inf), axis=axis, out=out, keepdims=keepdims)


def _refuse_all_nan(a: Any, axis: int | None) -> Array:
    x: Array = as_arrays(a)[0]
    if x.dtype.kind in "fc" and x.size:
        refuse(reductions.all(x != x, axis=axis), "A slice holds only NaN, so it has no least or greatest element.")
    return x


def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    given: Array = as_arrays(x)[0]
    if given.dtype.kind not in "fc":
        return as_result(given.copy("K") if copy else given)
    most = float(np.finfo(given.dtype).max)
    above, below = most if posinf is None else posinf, -most if neginf is None else neginf

    def replaced(part: Array) -> Any:
        finite = where(part == np.inf, above, where(part == -np.inf, below, part))
        return cast(where(apply(np.isnan, part), nan, finite), part.dtype)

    if given.dtype.kind == "f":
        result = laid_out(replaced(given), layouts.of_copy(*given._strided))
    else:
        parts = replaced(given.real), replaced(given.imag)
        result = deferred(special("complex", (parts[0].dtype,) * 2, given.dtype, *parts))
    in_place = not copy and not given._is_scalar and not isinstance(x, list | tuple) and not np.isscalar(x)
    return as_result(into(x if isinstance(x, np.ndarray) else given, result) if in_place else result)
