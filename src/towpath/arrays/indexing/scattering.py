"""Atomic scatters: an element that an index names several times is updated that many times."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import as_arrays, ramp
from towpath.arrays.core.fusion import folding
from towpath.arrays.core.indexing import check_broadcast
from towpath.compiler.ir.types import READ_ONLY
from towpath.runtime.core.views import row_major

_ATOMICS: dict[np.ufunc, str] = {np.add: "add", np.subtract: "add", np.minimum: "min", np.maximum: "max"}


def at(ufunc: np.ufunc, target: Array, key: Any, values: Any) -> None:
    """NumPy's `ufunc.at`, though floats are added in no fixed order."""
    name = f"{ufunc.__name__}.at"
    if not isinstance(target, Array):
        raise TypeError(f"{name} changes a Towpath array, not a {type(target).__name__}. Use tp.asarray first.")
    if ufunc not in _ATOMICS or (target.dtype.kind == "c" and _ATOMICS[ufunc] != "add"):
        raise TypeError(
            f"Towpath has no {name} for {target.dtype}. It has add, subtract, and real minimum and maximum."
        )
    if not target._view.writable:
        raise ValueError(f"{name}: the array is read-only.\n{READ_ONLY}")
    is_python_number = type(values) in (int, float, complex)
    values = as_arrays(target, np.result_type(target.dtype, values).type(values) if is_python_number else values)[1]
    ufunc.resolve_dtypes((target.dtype, values.dtype, target.dtype), casting="same_kind")
    places = ramp(target.shape, row_major(target.shape), target._engine)[key]
    check_broadcast(values.shape, places.shape)
    if values.ndim > places.ndim:
        values = values.reshape(values.shape[values.ndim - places.ndim :])
    # Atomics take 32 or 64 bits.
    wide = np.dtype(np.float32 if target.dtype.kind == "f" else np.int32) if target.itemsize < 4 else target.dtype
    in_place = target._view.contiguous and wide == target.dtype
    flat = (target if in_place else target.astype(wide, "C")).reshape(-1)
    values = values.astype(target.dtype, copy=False).astype(wide, copy=False)
    combine(_ATOMICS[ufunc], flat, places, -values if ufunc is np.subtract else values)
    if not in_place:
        target[...] = flat.reshape(target.shape)


def combine(op: str, flat: Array, places: Array, values: Array) -> None:
    """Atomically combines each of `values` into `flat[places]`. The places are int64 and in range, the dtypes equal."""
    if flat.dtype.kind == "c":
        values, parts = values.copy(), flat.view(flat.real.dtype)
        combine(op, parts, 2 * places, values.real)
        combine(op, parts, 2 * places + 1, values.imag)
    else:
        folding.scatter(flat._view, places.shape, places._value, values._value, None, op)
