"""Reductions and cumulative operations. Each is fused with the pending expression it is given."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import assignment, elementwise
from towpath.arrays.core.array import Array
from towpath.arrays.core.fusion import folding
from towpath.arrays.core.masked import refuse_masked
from towpath.arrays.core.statements import IDENTITIES, count_of_terms, reduced, reduced_axes, total_dtype
from towpath.arrays.namespace._outputs import into_same_shape
from towpath.compiler.ir.types import running_dtype
from towpath.runtime.core.views import row_major

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum",
    "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip

_MANY_TERMS = 16  # With fewer, totals in double precision would cost more bandwidth than they are worth.
_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)


def _array(x: Any) -> Array:
    return x if type(x) is Array else elementwise.as_arrays(x)[0]


def _masked(x: Array, where: Any, otherwise: Any) -> Array:
    return x if where is True else elementwise.where(elementwise.mask_of(where, x.shape), x, otherwise)


def _into(out: Any, result: Array) -> Any:
    return result if out is None else into_same_shape(out, result, "unsafe")


def _total(op: str, x: Any, axis: Any, dtype: Any, out: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    x = x if type(x) is Array else _array(x)
    dtype = total_dtype(x, dtype, out)
    terms = x if where is True else _masked(x, where, x.dtype.type(IDENTITIES[op]))
    result = reduced(terms, op, reduced_axes(x, axis), dtype, keepdims)
    if initial is not None:
        refuse_masked(initial)
        result = elementwise.apply(np.add if op == "sum" else np.multiply, result, dtype.type(initial))
    return result if out is None else _into(out, result)


def sum(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _total("sum", x, axis, dtype, out, keepdims, initial, where)


def prod(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _total("prod", x, axis, dtype, out, keepdims, initial, where)


def _are_extreme(op: str, z: Array, axes: tuple[int, ...]) -> Array:
    """Which complex numbers are least, or greatest, by their real and then their imaginary parts. NaN wins."""
    leads = z.real == reduced(z.real, op, axes, z.real.dtype, True)
    ties = elementwise.where(leads, z.imag, math.inf if op == "min" else -math.inf)
    wins = leads & (z.imag == reduced(ties, op, axes, ties.dtype, True))
    return elementwise.where(reduced(z != z, "any", axes, _BOOL, True), z != z, wins)


def _least_or_greatest(x: Array, op: str, axes: tuple[int, ...], keepdims: bool) -> Any:
    if x.dtype.kind != "c":
        return reduced(x, op, axes, x.dtype, keepdims)
    places = elementwise.ramp(x.shape, row_major(x.shape), x._engine)
    is_first = places == min(elementwise.where(_are_extreme(op, x, axes), places, x.size), axes, keepdims=True)
    parts = [max(elementwise.where(is_first, part, -math.inf), axes, keepdims=keepdims) for part in (x.real, x.imag)]
    return elementwise.deferred(elementwise.special("complex", (parts[0].dtype,) * 2, x.dtype, *parts))


def _extreme(op: str, x: Any, axis: Any, out: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    x = _array(x)
    axes = reduced_axes(x, axis)
    if initial is None:
        if where is not True:
            raise ValueError(f"{op} with where= needs initial=, for where no element is chosen.")
        return _into(out, _least_or_greatest(x, op, axes, keepdims))
    refuse_masked(initial)
    start = x.dtype.type(initial)
    if not x.size:
        return _into(out, elementwise.where(reduced(x, "any", axes, _BOOL, keepdims), start, start))
    found = _least_or_greatest(_masked(x, where, start), op, axes, keepdims)
    return _into(out, elementwise.apply(np.minimum if op == "min" else np.maximum, found, start))


def min(
    x: Any, /, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return _extreme("min", x, axis, out, keepdims, initial, where)


def max(
    x: Any, /, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return _extreme("max", x, axis, out, keepdims, initial, where)


def _logical(op: str, x: Any, axis: Any, out: Any, keepdims: bool, where: Any) -> Any:
    x = _array(x)
    return _into(out, reduced(_masked(x, where, IDENTITIES[op]), op, reduced_axes(x, axis), _BOOL, keepdims))


def any(x: Any, /, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    return _logical("any", x, axis, out, keepdims, where)


def all(x: Any, /, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    return _logical("all", x, axis, out, keepdims, where)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(elementwise.cast(_array(x), _BOOL), axis, keepdims=keepdims)


def _position(op: str, x: Any, axis: Any, out: Any, keepdims: bool) -> Any:
    x = _array(x)
    axes = reduced_axes(x, axis if axis is None or not x.ndim else normalize_axis_index(axis, x.ndim))
    if x.dtype.kind == "c":
        x, op = _are_extreme(op, x, axes), "max"
    if not x.size or math.prod(x.shape[at] for at in axes) == x.size:
        return _into(out, reduced(x, f"arg{op}", axes, _INT64, keepdims))
    (axis,) = axes
    shape = (x.shape[axis], *(1,) * (x.ndim - axis - 1))
    best = reduced(x, op, axes, x.dtype, keepdims=True)
    positions = elementwise.ramp(shape, row_major(shape), x._engine)
    candidates = elementwise.choice((x == best) | (x != x), positions, x.size)
    return _into(out, reduced(elementwise.in_order(candidates, None), "min", axes, _INT64, keepdims))


def argmin(x: Any, /, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _position("min", x, axis, out, keepdims)


def argmax(x: Any, /, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _position("max", x, axis, out, keepdims)


def _count(x: Array, axes: tuple[int, ...], keepdims: bool, where: Any) -> Any:
    if where is True:
        return count_of_terms(x, axes)
    return sum(elementwise.where(x, True, True), axes, keepdims=keepdims, where=where)


def _divided_sum(divisor: Any, x: Array, axes: tuple[int, ...], dtype: Any, keepdims: bool, where: Any) -> Any:
    """The sum divided by `divisor`. Many single-precision terms are added in double precision, and rounded once."""
    dtype = total_dtype(x, float if dtype is None and x.dtype.kind in "biu" else dtype, None)
    is_array = type(divisor) is Array
    accumulator = running_dtype(dtype) if dtype.char in "fF" and (is_array or divisor >= _MANY_TERMS) else dtype
    accumulator = accumulator if dtype.char != "e" else running_dtype(dtype)  # or the sum could overflow
    terms = x if where is True else _masked(x, where, x.dtype.type(0))
    quotient = reduced(terms, "sum", axes, accumulator, keepdims) / (divisor if is_array else float(divisor))
    return quotient if quotient.dtype == dtype else quotient.astype(dtype)


def mean(
    x: Any, /, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    x = _array(x)
    axes = reduced_axes(x, axis)
    return _into(out, _divided_sum(_count(x, axes, keepdims, where), x, axes, dtype, keepdims, where))


def var(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float = 0.0,
) -> Any:
    if ddof and correction:
        raise ValueError("ddof and correction mean the same. Give only one.")
    x = _array(x)
    axes = reduced_axes(x, axis)
    count = _count(x, axes, True, where)
    deviations = x - _divided_sum(count, x, axes, dtype, True, where)
    deviations = abs(deviations) if deviations.dtype.kind == "c" else deviations
    squares = deviations * deviations
    del deviations  # or the kernel might store it
    freedom = (count if where is True else _count(x, axes, keepdims, where)) - (ddof or correction)
    freedom = elementwise.apply(np.maximum, freedom, 0) if isinstance(freedom, Array) else builtins.max(freedom, 0)
    return _into(out, _divided_sum(freedom, squares, axes, dtype, keepdims, where))


def std(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float = 0.0,
) -> Any:
    return _into(
        out, elementwise.apply(np.sqrt, var(x, axis, dtype, None, ddof, keepdims, where=where, correction=correction))
    )


def _cumulative(op: str, x: Any, axis: Any, dtype: Any, out: Any, include_initial: bool) -> Any:
    """A running sum or product along the axis, or through all the elements if that is None."""
    x = _array(x)
    x = x if x.ndim else x.reshape(1)
    axis, dtype = None if axis is None else normalize_axis_index(axis, x.ndim), total_dtype(x, dtype, out)
    shape = [x.size] if axis is None else list(x.shape)
    shape[axis or 0] += include_initial
    order = None if axis is None else x._order
    result = Array(assignment.new_view(x._engine, tuple(shape), dtype, order))
    before = (slice(None),) * (axis or 0)
    if include_initial:
        result[(*before, 0)] = IDENTITIES[op]
    totals = result[(*before, slice(int(include_initial), None))]
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        x = elementwise.cast(x, dtype)
    if axis is not None and x.shape[axis] == 1:
        totals[...] = x
    elif x.size:
        folding.scan(x._value, op, axis, (totals.reshape(x.shape) if axis is None else totals)._view)
    return _into(out, result)


def _along_its_only_axis(x: Any, axis: Any) -> Array:
    x = _array(x)
    if axis is None and x.ndim > 1:
        raise ValueError(
            f"An array of shape {x.shape} needs axis=. To go through all its elements, use cumsum or cumprod."
        )
    return x  # type: ignore[no-any-return]


def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Any:
    return _cumulative("sum", _along_its_only_axis(x, axis), axis, dtype, out, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Any:
    return _cumulative("prod", _along_its_only_axis(x, axis), axis, dtype, out, include_initial)


def cumsum(x: Any, /, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _cumulative("sum", x, axis, dtype, out, False)


def cumprod(x: Any, /, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _cumulative("prod", x, axis, dtype, out, False)
