"""Copies one triangle of a square column-major matrix, and touches nothing else at either end."""

from __future__ import annotations

import functools

import numpy as np

from towpath.blas._operands.matrix import transposed
from towpath.compiler.ir.types import INT, ArrayType, Scalar
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.programs import Program
from towpath.runtime.submission.submit import submit

from .pitched import copy_matrix

# Powers of two, as the kernel tells by xor whether a row and a column are in one block.
_STRIP = 512
_ONE_BLOCK = 1 << 62


def copy_in_strips(engine: Engine, destination: View, source: View, lower: bool) -> None:
    """Copies a triangle by pitched copies, which leave the GPU's cores free, and its diagonal blocks by a kernel."""
    order = source.shape[0]
    for start in range(_STRIP, order, _STRIP):
        height = min(_STRIP, order - start)
        shape, corner = ((height, start), (start, 0)) if lower else ((start, height), (0, start))
        parts = (
            view.reshaped(shape, view.strides, int(np.dot(corner, view.strides))) for view in (destination, source)
        )
        copy_matrix(engine, *parts)
    copy_by_kernel(engine, destination, source, lower, _STRIP)


def copy_by_kernel(engine: Engine, destination: View, source: View, lower: bool, block: int = _ONE_BLOCK) -> None:
    """Copies the diagonal blocks' triangles. Each view is on the engine's GPU or pinned for it, with any strides."""
    views = transposed(destination), transposed(source)
    program = _program(engine, views[0].signature.type, views[1].signature.type._replace(writable=True))
    packed = (view.packed_for(engine) for view in views)
    payload = program.payload(source.shape, *packed, 1 if lower else -1, block)
    submit(program.operation, (source,), (destination,), payload)


@functools.lru_cache(maxsize=64)
def _program(engine: Engine, destination: ArrayType, source: ArrayType) -> Program:
    from towpath.compiler.ir import nodes as ir  # Most calls do not need the compiler.
    from towpath.compiler.ir.arithmetic import astype, call, integer

    dimensions = ir.Dimension.numbered(0), ir.Dimension.numbered(1)
    column, row = indexes = tuple(dimension.counter for dimension in dimensions)
    into, out_of = ir.Array("destination", destination), ir.Array("source", source)
    value = ir.Var("value", Scalar(source.dtype))
    copy = ir.Load(value, out_of, indexes), ir.Store(into, indexes, astype(value, destination.dtype))
    sign, block = ir.Var("sign", INT), ir.Var("block", INT)
    in_triangle = call(np.greater_equal, call(np.multiply, call(np.subtract, row, column), sign), integer(0))
    in_one_block = call(np.less, call(np.bitwise_xor, row, column), block)
    body = (ir.If(call(np.logical_and, in_triangle, in_one_block), copy),)
    return Program(engine, ir.Kernel("copy_triangle", dimensions, (into, out_of), (sign, block), body))
