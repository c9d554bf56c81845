"""Packing bits into bytes, and unpacking them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import zeros
from towpath.arrays.core.elementwise import as_arrays, cast, laid_out, ramp
from towpath.arrays.namespace.summaries import reductions

from .manipulation import moveaxis

__all__ = ["packbits", "unpackbits"]


def _rows(a: Array, axis: int | None) -> tuple[Array, int]:
    """The array with that axis last, and the axis."""
    a = a.reshape(-1) if axis is None or not a.ndim else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    return moveaxis(a, axis, -1), axis


def _shifts(bitorder: str, a: Array) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError(f'bitorder is "big" or "little", not {bitorder!r}.')
    counts = ramp((8,), (1,), a._engine)
    return cast(7 - counts if bitorder == "big" else counts, np.uint8)


def _with_length(rows: Array, length: int) -> Array:
    """The rows, cut short or padded with zeros."""
    if length <= rows.shape[-1]:
        return rows[..., :length]
    padded = zeros((*rows.shape[:-1], length), rows.dtype, device=rows.device)
    padded[..., : rows.shape[-1]] = rows
    return padded


def _restored(rows: Array, axis: int, like: Array) -> Array:
    result = moveaxis(rows, -1, axis)
    return laid_out(result, layouts.of_copy(*like._strided, "A", result.shape))


def packbits(a: Any, /, axis: int | None = None, bitorder: str = "big") -> Array:
    (a,) = as_arrays(a)
    if a.dtype.kind not in "biu":
        raise TypeError(f"packbits takes bools or integers, not {a.dtype}. Compare them with 0 first.")
    rows, axis = _rows(a != 0, axis)
    count = -(-rows.shape[-1] // 8)
    bits = _with_length(rows, 8 * count).reshape(*rows.shape[:-1], count, 8)
    return _restored(reductions.sum(bits << _shifts(bitorder, a), -1, np.uint8), axis, a)


def unpackbits(a: Any, /, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Array:
    (a,) = as_arrays(a)
    if a.dtype != np.uint8:
        raise TypeError(f"unpackbits takes uint8, not {a.dtype}. Use x.view(tp.uint8) or astype.")
    rows, axis = _rows(a, axis)
    length = 8 * rows.shape[-1]
    count = length if count is None else operator.index(count)
    if count < -length:
        raise ValueError(f"unpackbits: count={count} would drop more than the {length} bits that there are.")
    bits = (rows[..., None] >> _shifts(bitorder, a) & 1).reshape(*rows.shape[:-1], length)
    return _restored(_with_length(bits, count if count >= 0 else length + count), axis, a)
