"""Runs a routine of NumPy or CuPy on Towpath arrays, once the results' shapes and dtypes are known."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from towpath.arrays.core import layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.assignment import new_view
from towpath.arrays.core.elementwise import cast, into, laid_out
from towpath.compiler.ir.types import DType
from towpath.runtime.interop import libraries
from towpath.runtime.interop.libraries import Routine
from towpath.runtime.submission.queues import refuse_in_recording

Layout = tuple[tuple[int, ...], DType]  # a result's shape and dtype


def delegate(routine: Routine, operands: Sequence[Array], *results: Layout, stacks: bool = False) -> list[Array]:
    """Allocates the results, and submits the routine to fill them, unless they are all empty.

    It writes them row-major. If they are `stacks` of matrices, their leading axes then take the operands' memory order.
    """
    refuse_in_recording(f"{routine.name}, which calls a library,")
    reads = [array._view for array in operands]
    writes = [new_view(reads[0].engine, *layout) for layout in results]
    if any(view.size for view in writes):
        libraries.run(routine, reads, writes)
    arrays = [Array(view) for view in writes]
    for array in arrays:
        array._is_scalar = not array.shape
    if stacks and (count := max(len(view.shape) for view in reads) - 2) > 1:
        axes = layouts.loop_order(count, [(view.shape[:-2], view.strides[:-2]) for view in reads])
        return [laid_out(array, layouts.as_order(array.shape, [*axes, *range(count, array.ndim)])) for array in arrays]
    return arrays


def delegate_into(out: Array | None, routine: Routine, operands: Sequence[Array], result: Layout) -> Array:
    """`delegate` for one result on stacks of matrices. The routine writes straight into `out` where it can."""
    refuse_in_recording(f"{routine.name}, which calls a library,")
    check_out(routine.name, out, result)
    if isinstance(out, Array) and out.size and out.dtype == result[1] and out._engine is operands[0]._engine:
        reads, view = [array._view for array in operands], out._view
        if view.contiguous and not any(view.overlaps(read) for read in reads):
            libraries.run(routine, reads, [view])
            return out
    filled: Array = into(out, delegate(routine, operands, result, stacks=out is None)[0])
    return filled


def check_out(name: str, out: Array | None, result: Layout) -> None:
    shape, dtype = result
    if out is None:
        return
    if not isinstance(out, Array | np.ndarray):
        raise TypeError(f"{name}: out must be an array, not a {type(out).__name__}.")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name}: the result is {dtype}, which out, of {out.dtype}, cannot hold.")
    if out.shape != shape:
        raise ValueError(f"{name}: the result has shape {shape}, but out has shape {out.shape}.")
    if not (out._view.writable if isinstance(out, Array) else out.flags.writeable):
        raise ValueError(f"{name}: out is read-only. Give an array that can be written.")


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
    return np.dtype(dtype.char.upper())
