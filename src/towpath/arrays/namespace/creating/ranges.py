"""Evenly spaced numbers. They are worked out on the device, and rounded as NumPy rounds them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, asarray, checked_layout, empty
from towpath.arrays.core.elementwise import apply, as_arrays, cast, ramp, where
from towpath.arrays.core.masked import refuse_masked
from towpath.arrays.core.requirements import refuse
from towpath.arrays.namespace.mathematics.ufuncs import is_number
from towpath.arrays.namespace.shapes.manipulation import moveaxis
from towpath.compiler.ir.types import DType
from towpath.runtime.submission.queues import current_engine

__all__ = ["arange", "geomspace", "linspace", "logspace"]


def _length(start: Any, stop: Any, step: Any) -> int:
    if step == 0:
        raise ZeroDivisionError("arange: the step is zero.")
    steps = (stop - start) / step
    if not np.isfinite(steps) or max(steps.real, steps.imag) >= 2**63:
        raise ValueError(f"arange: the steps of {step} from {start} to {stop} cannot be counted.")
    if steps == 0 and stop != start:  # The quotient underflowed.
        return int(math.copysign(1, steps.real) > 0)
    return max(0, math.ceil(min(steps.real, steps.imag) if np.iscomplexobj(steps) else steps))


def _are_small_integers(start: Any, stop: Any, step: Any) -> bool:
    """Whether they are Python's, the step is not zero, and no arithmetic on them can overflow or round."""
    return type(start) is type(stop) is type(step) is int and step != 0 and abs(start) + abs(stop) + abs(step) < 2**53


def arange(
    start: Any = None, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None, *, device: Place = None
) -> Array:
    """From `start` up to `stop`, or from 0 up to the only bound given."""
    if start is None and stop is None:
        raise TypeError("arange needs a number to stop at.")
    given = (0, start, step) if stop is None else (0 if start is None else start, stop, step)
    if _are_small_integers(*given) and (dtype is None or dtype is int or dtype is float):
        counts = ramp(checked_layout(len(range(*given)), dtype)[0], (given[2],), current_engine(device))
        shifted: Array = counts + given[0] if given[0] else counts
        return cast(shifted, np.float64) if dtype is float else shifted
    refuse_masked(given)
    start, stop, step = (np.asarray(bound)[()] if isinstance(bound, Array) else bound for bound in given)
    step = 1 if step is None else step
    if any(np.ndim(bound) or np.asarray(bound).dtype.kind in "SU" for bound in (start, stop, step)):
        raise TypeError(f"arange takes numbers, not {given!r}.")
    if dtype is None:
        dtype = np.result_type(np.int64, *map(np.asarray, (start, stop, step)))
    shape, element = checked_layout(_length(start, stop, step), dtype)
    # As in NumPy, the first two values are converted, and their difference gives the rest.
    head = np.empty(min(shape[0], 2), element)
    for at in range(len(head)):
        head[at] = start + step if at else start
    if element.kind == "b" and shape[0] > 2:
        raise TypeError("arange gives at most two values of dtype bool.")
    if shape[0] <= 2:
        result, inexact = empty(shape, element, device=device), np.ones(len(head), bool)
    else:
        result, inexact = _progression(head, shape, device)
    for at in np.flatnonzero(inexact).tolist():
        result[at] = head[at]
    return result


def _progression(head: Any, shape: tuple[int, ...], device: Place) -> tuple[Array, Any]:
    """The sequence that starts with the two values in `head`, and which of those its formula fails to reproduce."""
    counts = cast(ramp(shape, (1,), current_engine(device)), head.dtype)
    with np.errstate(all="ignore"):
        step = head[1] - head[0]
        reached = np.arange(2, dtype=head.dtype) * step + head[0]
    inexact = [ours.tobytes() != theirs.tobytes() for ours, theirs in zip(reached, head, strict=True)]
    return counts * step + head[0], inexact


def _ends(start: Any, stop: Any, device: Place) -> tuple[Any, Any, DType]:
    """`linspace`'s ends in its working dtype, and that dtype. If both are numbers, they stay on the host."""
    if is_number(start) and is_number(stop):
        working = np.result_type(start, stop, 1.0)
        return working.type(start), working.type(stop), working
    arrays = as_arrays(start, stop) if device is None else [asarray(end, device=device) for end in (start, stop)]
    kinds = [end if is_number(end) else array.dtype for end, array in zip((start, stop), arrays, strict=True)]
    working = np.result_type(*kinds, 1.0)
    return asarray(arrays[0], working), asarray(arrays[1], working), working


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Place = None,
) -> Any:
    """`num` values from `start` to `stop`, which may be arrays. With `retstep`, the step as well."""
    if operator.index(num) < 0:
        raise ValueError(f"linspace: num is {num}, and cannot be negative.")
    values, step = _spaced(*_ends(start, stop, device), operator.index(num), endpoint, device)
    if dtype is not None:
        values = asarray(apply(np.floor, values) if np.dtype(dtype).kind in "iu" else values, dtype)
    values = values if axis == 0 else moveaxis(values, 0, axis)
    return (values, step) if retstep else values


def _spaced(start: Any, stop: Any, working: DType, num: int, endpoint: bool, device: Place) -> tuple[Array, Any]:
    gaps = num - 1 if endpoint else num
    with np.errstate(all="ignore"):
        span = stop - start
        step = span / gaps if gaps > 0 else math.nan
    shape, _ = checked_layout((num,) + (1,) * span.ndim, working)
    engine = span._engine if isinstance(span, Array) else current_engine(device)
    positions = ramp(shape, (1,) + (0,) * span.ndim, engine)
    counts = cast(positions, working)
    # Where the step underflows, NumPy takes fractions of the span.
    if isinstance(step, Array):
        values = where((step == 0).any(), counts / gaps * span, counts * step) + start
    else:
        values = (counts * step if gaps > 0 and step != 0 else counts / max(gaps, 1) * span) + start
    return where(positions == gaps, stop, values) if endpoint and num > 1 else values, step


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Place = None,
) -> Array:
    """`base` to the power of each value of `linspace`."""
    if not is_number(base) and len(np.shape(base)):
        raise NotImplementedError("logspace takes one base. For several, write base ** tp.linspace(...).")
    return asarray(apply(np.power, base, linspace(start, stop, num, endpoint, axis=axis, device=device)), dtype)


def geomspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Place = None,
) -> Array:
    """`num` values from `start` to `stop`, each a constant multiple of the one before."""
    if is_number(start) and is_number(stop):  # NumPy's rounding decides the values of an integer dtype.
        return asarray(np.geomspace(start, stop, num, endpoint, dtype, axis), device=device)
    ends = as_arrays(start, stop) if device is None else [asarray(end, device=device) for end in (start, stop)]
    working = np.result_type(*(end.dtype for end in ends), 1.0, np.float64 if dtype is None else dtype)
    first, last = (cast(end, working) for end in ends)
    refuse((first == 0) | (last == 0), "geomspace: a geometric sequence cannot start or stop at zero.")
    sign = apply(np.sign, first)
    values = logspace(apply(np.log10, first / sign), apply(np.log10, last / sign), num, endpoint) * sign
    values[:1] = first  # Rounding must not move the ends.
    if endpoint and num > 1:
        values[-1] = last
    return asarray(moveaxis(values, 0, axis), dtype)
