"""The kernels behind array assignment."""

from __future__ import annotations

import functools

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import astype
from towpath.compiler.ir.types import ArrayType, Scalar


@functools.cache
def assignment_kernel(destination: ArrayType, source: ArrayType | Scalar) -> ir.Kernel:
    """A kernel that fills an array with a number, or copies an array of the same shape into it."""
    dimensions = tuple(ir.Dimension.numbered(axis) for axis in range(max(destination.ndim, 1)))
    indexes = tuple(dimension.counter for dimension in dimensions[: destination.ndim])
    target, value = ir.Array("destination", destination), ir.Var("value", Scalar(source.dtype))
    store = ir.Store(target, indexes, astype(value, destination.dtype))
    if isinstance(source, Scalar):
        return ir.Kernel("fill", dimensions, (target,), (value,), (store,))
    origin = ir.Array("source", source)
    return ir.Kernel("copy", dimensions, (target, origin), (), (ir.Load(value, origin, indexes), store))
