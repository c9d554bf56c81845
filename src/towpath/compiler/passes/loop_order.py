"""Nests a policy's ranges so that neighbouring iterations touch neighbouring memory."""

from __future__ import annotations

from collections import Counter

from towpath.compiler.ir import nodes as ir


def nesting(kernel: ir.Kernel) -> tuple[ir.Dimension, ...]:
    """The kernel's dimensions, with the one to vary fastest last."""
    dimensions = kernel.dimensions
    if kernel.ordered or kernel.fused or len(dimensions) == 1:
        return dimensions
    depends: dict[ir.Expr, set[ir.Dimension]] = {dimension.counter: {dimension} for dimension in dimensions}

    def sources(expr: ir.Expr) -> set[ir.Dimension]:
        return {dimension for variable in ir.variables(expr) for dimension in depends.get(variable, ())}

    votes: Counter[ir.Dimension] = Counter()
    for statement in ir.walk(kernel.body):
        if isinstance(statement, ir.Assign | ir.Index):
            depends[statement.target] = sources(statement.value)
        elif isinstance(statement, ir.Load | ir.Store | ir.Atomic) and statement.indexes:
            if statement.array.space != "argument":
                continue
            for dimension in sources(statement.indexes[statement.array.type.fast_axis]):
                votes[dimension] += 1 if isinstance(statement, ir.Load) else 2  # scattered writes cost more
    fastest = max(reversed(dimensions), key=lambda dimension: votes[dimension])
    if fastest == dimensions[0]:
        return dimensions[::-1]  # column-major
    return (*(dimension for dimension in dimensions if dimension != fastest), fastest)
