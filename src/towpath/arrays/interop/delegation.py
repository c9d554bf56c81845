"""Runs a routine of NumPy or CuPy on Towpath arrays, once the results' shapes and dtypes are known."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.assignment import copy_of, new_view
from towpath.arrays.core.elementwise import cast, laid_out
from towpath.compiler.ir.types import DType
from towpath.runtime.core.views import View
from towpath.runtime.interop import libraries
from towpath.runtime.interop.libraries import Routine
from towpath.runtime.submission.queues import refuse_in_recording

Layout = tuple[tuple[int, ...], DType]  # a result's shape and dtype


def delegate(routine: Routine, operands: Sequence[Array], *results: Layout, stacks: bool = False) -> list[Array]:
    """Allocates the results, and submits the routine to fill them, unless they are all empty.

    It writes them row-major. If they are `stacks` of matrices, their leading axes then take the operands' memory order.
    """
    if routine.failure:
        refuse_in_recording(f"{routine.name}, which waits to learn whether it has failed,")
    reads = [array._view for array in operands]
    writes = [new_view(reads[0].engine, *layout) for layout in results]
    if any(view.size for view in writes):
        libraries.run(routine, [*map(without_gaps, reads)], writes)
    arrays = [Array(view) for view in writes]
    for array in arrays:
        array._is_scalar = not array.shape
    if stacks and (count := max(len(view.shape) for view in reads) - 2) > 1:
        axes = layouts.loop_order(count, [(view.shape[:-2], view.strides[:-2]) for view in reads])
        return [laid_out(array, layouts.as_order(array.shape, [*axes, *range(count, array.ndim)])) for array in arrays]
    return arrays


def without_gaps(view: View) -> View:
    """A view that is to be copied to the host goes with the bytes between its elements, so it is packed first."""
    has_gaps = not view.contiguous and view.stop - view.start > 2 * view.size * view.dtype.itemsize
    return copy_of(view) if has_gaps and libraries.lacks_library(view.engine) else view


def promoted(*arrays: Array) -> list[Array]:
    """The arrays in their common dtype by NumPy's rules, which another library may not follow."""
    if len(dtypes := {array.dtype for array in arrays}) == 1:
        return list(arrays)
    dtype = np.result_type(*dtypes)
    return [converted(array, dtype) for array in arrays]


def inexact(*arrays: Array) -> list[Array]:
    """The arrays in their common floating-point dtype. Integers count as float64."""
    dtype = np.result_type(*(array.dtype if array.dtype.kind in "fc" else np.float64 for array in arrays))
    return [converted(array, dtype) for array in arrays]


def converted(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else cast(x, dtype)


def real_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower())


def complex_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, np.complex64)
