"""Builds the kernel of a fused expression: its loops, and the store, reduction or scatter that ends it."""

from __future__ import annotations

from collections.abc import Sequence

from towpath.compiler.frontend.reducers import Folds, Reduction
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import cast, row_major_position, truth
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import ArrayType, Scalar, running_dtype

from .along import AlongLoops
from .element import Element
from .recipe import Along, Recipe, Scatter, Whole


def fused_kernel(recipe: Recipe, name: str) -> ir.Kernel:
    builder, sink, loops = Builder(check=False), recipe.sink, recipe.loops
    element = Element(recipe, builder)
    element.share_strides()
    folds: tuple[ir.Fold, ...] = ()
    along = AlongLoops(sink, loops, builder, element) if isinstance(sink, Along) else None
    if along:
        dimensions = along.lower()
    else:
        dimensions = tuple(ir.Dimension.numbered(axis) for axis in range(loops.kept + loops.reduced))
        values = element.lower([dimension.counter for dimension in dimensions])
        if isinstance(sink, Whole):
            folds = _folds(sink, values[sink.slot], dimensions, builder)
        elif isinstance(sink, Scatter):
            _scatter(sink, values, element, builder)
    return ir.Kernel(
        name=name if sink is None else f"fused_{getattr(sink, 'op', 'scatter')}",
        dimensions=dimensions,
        arrays=(
            *element.arrays.values(),
            *element.flat_arrays,
            *(along.totals if along else (out for fold in folds for out in fold.outs)),
        ),
        scalars=(*element.ramp_strides, *element.numbers, *(along.lengths if along else ())),
        body=tuple(builder.statements),
        folds=folds,
        scan="inclusive" if isinstance(sink, Whole) and sink.scans else None,
        team_size=sink.width if isinstance(sink, Along) and sink.form == "team" else 0,
        fused=True,
    )


def _folds(sink: Whole, term: ir.Expr, dimensions: Sequence[ir.Dimension], builder: Builder) -> tuple[ir.Fold, ...]:
    if sink.op == "sum" and not sink.scans:
        asked = Reduction(1, ("sum",), (running_dtype(sink.dtype),), (ArrayType(sink.dtype, 0, True),), None)
    else:
        dtype = None if "arg" in sink.op else sink.dtype
        asked = Reduction(1, (sink.op,), (dtype,), (None,), "inclusive" if sink.scans else None)
    return Folds(builder, asked, row_major_position(dimensions)).of(term)


def _scatter(sink: Scatter, values: Sequence[ir.Expr], element: Element, builder: Builder) -> None:
    array, indexes = element.flat_place(sink.dtype, values[sink.offset])
    value = cast(values[sink.value], Scalar(sink.dtype))
    write: ir.Statement = ir.Store(array, indexes, value)
    if sink.atomic:
        write = ir.Atomic(builder.temporary(value.type), sink.atomic, array, indexes, (value,))
    builder.emit(write if sink.condition is None else ir.If(truth(values[sink.condition]), (write,)))
