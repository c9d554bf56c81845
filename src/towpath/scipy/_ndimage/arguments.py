"""Arguments that many of `ndimage`'s functions share. Errors have the types that SciPy's have."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.core.elementwise import as_arrays
from towpath.scipy._outputs import checked_output

MODES = ("reflect", "mirror", "nearest", "wrap", "constant", "grid-wrap", "grid-constant", "grid-mirror")


def checked_mode(mode: Any) -> str:
    if not isinstance(mode, str) and np.iterable(mode):
        raise RuntimeError("A sequence of modes is not supported here. Give one mode for all axes.")
    if mode not in MODES:
        raise RuntimeError(f"boundary mode not supported: {mode!r}. Choose from {', '.join(MODES)}.")
    return "reflect" if mode == "grid-mirror" else str(mode)


def on_host(value: Any) -> Any:
    return np.asarray(value)[()] if isinstance(value, Array) else value


def for_each_axis(value: Any, count: int) -> list[Any]:
    value = on_host(value)
    values = [*map(on_host, value)] if np.iterable(value) and not isinstance(value, str) else [value] * count
    if len(values) != count:
        raise RuntimeError(f"sequence argument must have length equal to input rank: {count}, not {len(values)}.")
    return values


def checked_axes(axes: Any, ndim: int) -> list[int]:
    if axes is None:
        return list(range(ndim))
    given = [*map(operator.index, axes if np.iterable(axes) else [axes])]
    if wrong := [axis for axis in given if not -ndim <= axis < ndim]:
        raise ValueError(f"specified axis: {wrong[0]} is out of range for {ndim} dimensions.")
    if len({axis % ndim for axis in given}) < len(given):
        raise ValueError(f"axes must be unique, and these are {given}.")
    return [axis % ndim for axis in given]


def input_and_output(input: Any, output: Any, *others: Any) -> tuple[Array, Any]:
    """The input as an array beside the others, and the array of its shape to fill."""
    x = as_arrays(input, *[other for other in (output, *others) if isinstance(other, Array)])[0]
    is_complex = any(np.iscomplexobj(array) for array in (x, *others))
    return x, checked_output(output, x.shape, x.dtype, x.device, is_complex)


def flat(x: Array) -> Array:
    return (x if view_of(x).contiguous else x.copy("C")).reshape(-1)


def write(output: Any, fill: Callable[[Array], None], *inputs: Array) -> Any:
    """Has `fill` write a flat array that overlaps no input, and leaves those values in `output`."""
    view = view_of(output) if isinstance(output, Array) else None
    views = [*map(view_of, inputs)]
    is_direct = view and view.contiguous and view.engine is views[0].engine and not any(map(view.overlaps, views))
    target = output if is_direct else empty(output.shape, output.dtype, device=inputs[0].device)
    if target.size:
        fill(target.reshape(-1))
    if not is_direct:
        output[...] = target
    return output
