"""Builds the kernel of a fused expression: its loops, and the store, reduction or scatter that ends it."""

from __future__ import annotations

from collections.abc import Sequence

from towpath.compiler.frontend.reducers import Folds, Reduction
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import cast, row_major_position, truth
from towpath.compiler.ir.builder import Builder
from towpath.compiler.ir.types import ArrayType, DType, Scalar, running_dtype

from .along import AlongLoops
from .element import Element
from .held_rows import HeldRowLoops
from .recipe import Along, Recipe, Rows, Scatter, Whole
from .rows import RowLoops


def fused_kernel(recipe: Recipe, name: str) -> ir.Kernel:
    builder, sink, loops = Builder(check=False), recipe.sink, recipe.loops
    element = Element(recipe, builder)
    element.share_strides()
    folds: tuple[ir.Fold, ...] = ()
    along: AlongLoops | RowLoops | None = None
    if isinstance(sink, Along):
        along = AlongLoops(sink, loops, builder, element)
    elif isinstance(sink, Rows):
        along = (HeldRowLoops if sink.held else RowLoops)(sink, recipe, builder, element)
    if along:
        dimensions = along.lower()
    else:
        dimensions = tuple(ir.Dimension.numbered(axis) for axis in range(loops.kept + loops.reduced))
        values = element.lower([dimension.counter for dimension in dimensions])
        if isinstance(sink, Whole):
            folds = _folds(sink, values, dimensions, builder)
        elif isinstance(sink, Scatter):
            _scatter(sink, values, element, builder)
    return ir.Kernel(
        name=name if sink is None else f"fused_{_purpose(sink)}",
        dimensions=dimensions,
        arrays=(
            *element.arrays.values(),
            *element.flat_arrays,
            *(along.totals if along else (out for fold in folds for out in fold.outs)),
        ),
        scalars=(*element.scalars, *(along.lengths if along else ())),
        body=tuple(builder.statements),
        folds=folds,
        scan="inclusive" if isinstance(sink, Whole) and sink.scans else None,
        team_size=sink.width if isinstance(sink, Along | Rows) and sink.form == "team" else 0,
        fused=True,
    )


def _purpose(sink: Whole | Rows | Along | Scatter) -> str:
    if isinstance(sink, Whole):
        return "_".join(op for _, op, _ in sink.terms)
    return sink.op if isinstance(sink, Along) else type(sink).__name__.lower()


def _folds(
    sink: Whole, values: Sequence[ir.Expr], dimensions: Sequence[ir.Dimension], builder: Builder
) -> tuple[ir.Fold, ...]:
    def asked(op: str, dtype: DType) -> tuple[str, DType | None, ArrayType | None]:
        if op == "sum" and not sink.scans:
            return op, running_dtype(dtype), ArrayType(dtype, 0, True)
        return op, None if "arg" in op else dtype, None

    ops, dtypes, outs = zip(*(asked(op, dtype) for _, op, dtype in sink.terms), strict=True)
    reduction = Reduction(len(ops), ops, dtypes, outs, "inclusive" if sink.scans else None)
    return Folds(builder, reduction, row_major_position(dimensions)).of(
        tuple(values[slot] for slot, _, _ in sink.terms)
    )


def _scatter(sink: Scatter, values: Sequence[ir.Expr], element: Element, builder: Builder) -> None:
    array, indexes = element.flat_place(sink.dtype, values[sink.offset])
    value = cast(values[sink.value], Scalar(sink.dtype))
    write: ir.Statement = ir.Store(array, indexes, value)
    if sink.atomic:
        write = ir.Atomic(builder.temporary(value.type), sink.atomic, array, indexes, (value,))
    builder.emit(write if sink.condition is None else ir.If(truth(values[sink.condition]), (write,)))
