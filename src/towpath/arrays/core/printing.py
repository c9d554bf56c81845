"""Prints arrays as NumPy does. Of a long array, only the edges that are shown are copied from the device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from towpath.runtime.submission.queues import current_recording
from towpath.runtime.submission.transfers import Host

from . import assignment

if TYPE_CHECKING:
    from .array import Array


def representation(x: Array) -> str:
    if x._engine.closed or current_recording():
        values = f"shape={x.shape}"
    elif _is_long(x):
        values = f"{np.array2string(_edges(x), separator=', ', prefix='Array(', threshold=0)}, shape={x.shape}"
    else:
        values = np.array2string(x.__array__(), separator=", ", prefix="Array(")
    return f"Array({values}, dtype={x.dtype}, device='{x.device}')"


def text(x: Array) -> str:
    return np.array2string(_edges(x), threshold=0) if _is_long(x) else str(x.__array__())


def formatted(x: Array, specification: str) -> str:
    if x.ndim and specification:
        raise TypeError(f"Only a 0-d array takes the format {specification!r}, and this has shape {x.shape}.")
    return text(x) if x.ndim else format(x.__array__(), specification)


def _is_long(x: Array) -> bool:
    return x.ndim > 0 and x.size > np.get_printoptions()["threshold"]


def _edges(x: Array) -> Host:
    """Both ends of each long axis, with one extra element at each, which NumPy replaces by its dots."""
    view, kept = x._view, np.get_printoptions()["edgeitems"] + 1
    axes: list[tuple[int, int]] = []
    for extent, stride in zip(view.shape, view.strides, strict=True):
        if extent > 2 * kept:
            axes += [(2, (extent - kept) * stride), (kept, stride)]
        elif extent > 1:
            axes.append((extent, stride))
    ends = view.reshaped(tuple(extent for extent, _ in axes), tuple(stride for _, stride in axes))
    values = np.empty(ends.shape, ends.dtype)
    assignment.read(ends, values)
    return values.reshape([min(extent, 2 * kept) for extent in view.shape])
