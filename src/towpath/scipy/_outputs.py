"""`output=`, which in `scipy.ndimage` is an array to fill, a dtype or None."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.core.elementwise import as_arrays
from towpath.compiler.ir.types import DType
from towpath.runtime.core.devices import Device


def checked_output(
    output: Any, shape: tuple[int, ...], default: DType, device: Device, is_complex: bool = False
) -> Any:
    """The array to fill and return: the caller's, which may be NumPy's, or a new one. Errors have SciPy's types."""
    if output is None:
        return empty(shape, np.promote_types(default, np.complex64) if is_complex else default, device=device)
    if isinstance(output, type | np.dtype | str):
        dtype = np.dtype(output)
        if is_complex and dtype.kind != "c" and not isinstance(output, str):
            warnings.warn("promoting specified output dtype to complex", stacklevel=4)
            dtype = np.promote_types(dtype, np.complex64)
        if dtype.kind not in "biufc":
            raise RuntimeError(f"output must have a numeric dtype, not {dtype}.")
        output = empty(shape, dtype, device=device)
    if not isinstance(output, Array | np.ndarray):
        if not hasattr(output, "__cuda_array_interface__"):
            raise TypeError(f"output is an array or a dtype, not a {type(output).__name__}.")
        (output,) = as_arrays(output)
    if output.shape != shape:
        raise RuntimeError(f"output shape not correct: it is {output.shape}, and the result's is {shape}.")
    if is_complex and output.dtype.kind != "c":
        raise RuntimeError(f"output must have complex dtype, as the result is complex. It has {output.dtype}.")
    if not (view_of(output).writable if isinstance(output, Array) else output.flags.writeable):
        raise ValueError("output is read-only. Pass a copy of it.")
    return output
