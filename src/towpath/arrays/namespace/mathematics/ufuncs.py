"""Calls a ufunc with NumPy's options, or one of its methods, for both `tp.add(...)` and `np.add(...)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import assignment, elementwise, layouts
from towpath.arrays.core.array import Array, checked_dtype
from towpath.arrays.core.creation import asarray
from towpath.arrays.core.fusion import folding
from towpath.arrays.core.upper_layers import keyed
from towpath.arrays.indexing import scattering
from towpath.arrays.namespace.summaries import reductions

NUMBERS = (int, float, complex, np.generic)
_Functions = dict[np.ufunc, Callable[..., Any]]
_REDUCTIONS: _Functions = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.minimum: reductions.min,
    np.maximum: reductions.max,
    np.logical_or: reductions.any,
    np.logical_and: reductions.all,
}
_ACCUMULATIONS: _Functions = {np.add: reductions.cumsum, np.multiply: reductions.cumprod}


def is_number(value: Any) -> bool:
    return isinstance(value, NUMBERS)


def call(
    ufunc: np.ufunc,
    operands: Sequence[Any],
    out: Any = None,
    *,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str | None = "K",
    subok: bool = True,
) -> Any:
    """Applies the ufunc element by element. `subok` is accepted and ignored."""
    letter = "K" if order == "K" else layouts.checked_letter(order, "K")
    if out is None and isinstance(operands[0], NUMBERS) and isinstance(operands[-1], NUMBERS):
        return ufunc(*operands, dtype=dtype)  # No array is involved, so no device is.
    if out is None and dtype is None and where is True and casting == "same_kind" and letter == "K":
        return elementwise.apply(ufunc, *operands)
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if isinstance(out, Array):
        out._view  # noqa: B018, as it may be an operand too
        if not (isinstance(operands[0], Array) or isinstance(operands[-1], Array)):
            operands = (elementwise.as_arrays(operands[0], out)[0], *operands[1:])
    result = elementwise.build(ufunc, operands, None if dtype is None else checked_dtype(dtype), casting)
    if out is None:
        if letter != "K":
            is_reversed = letter == "F" or (letter == "A" and all(map(_is_in_fortran_order, operands)))
            axes = range(result.ndim)
            elementwise.in_order(result, layouts.as_order(result.shape, reversed(axes) if is_reversed else axes))
        return elementwise.deferred(result)
    return elementwise.into_where(out, result, where, casting)


def _is_in_fortran_order(operand: Any) -> bool:
    return is_number(operand) or asarray(operand)._satisfies("F")


def _running_extreme(op: str, x: Any, axis: int = 0, out: Any = None) -> Any:
    (x,) = elementwise.as_arrays(x)
    if x.dtype.kind == "c":
        raise TypeError(f"A running {op} is not available for complex numbers. Take their abs() or .real first.")
    axis = normalize_axis_index(axis, x.ndim)
    if not x.size or x.shape[axis] == 1:
        return elementwise.into(out, x.copy("K"))
    extremes = assignment.new_view(x._engine, x.shape, x.dtype, x._order)
    folding.scan(x._value, op, axis, extremes)
    return elementwise.into(out, Array(extremes))


def call_method(ufunc: np.ufunc, method: str, /, *operands: Any, **options: Any) -> Any:
    """A ufunc's `reduce`, `accumulate`, `reduceat`, `outer` or `at`."""
    if isinstance(out := options.get("out"), tuple) and len(out) == 1:
        options["out"] = out[0]
    if method == "at":
        return scattering.at(ufunc, *operands)
    if method == "accumulate" and ufunc in (np.minimum, np.maximum):
        return _running_extreme(_REDUCTIONS[ufunc].__name__, *operands, **options)
    if method == "outer":
        first, second = elementwise.as_arrays(*operands)
        return call(ufunc, (first.reshape(first.shape + (1,) * second.ndim), second), **options)
    if function := {"reduce": _REDUCTIONS, "accumulate": _ACCUMULATIONS}.get(method, {}).get(ufunc):
        return function(*operands, **({"axis": 0} if len(operands) == 1 else {}) | options)
    return getattr(keyed, method)(ufunc, *operands, **options)
