"""Makes NumPy tables data that comes with each launch, in place of constants in the code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from towpath.compiler.ir import nodes as ir


def as_argument(table: ir.Array) -> ir.Array:
    return ir.Array(table.name, table.type, label=table.label)


def with_tables_passed(kernel: ir.Kernel, tables: Sequence[ir.Array]) -> ir.Kernel:
    """Turns tables into the kernel's first array arguments, row-major. Their shapes stay constants."""
    arguments = {table.name: as_argument(table) for table in tables}

    def changed(body: ir.Body) -> ir.Body:
        return tuple(
            replace(statement, array=arguments[statement.array.name])
            if isinstance(statement, ir.Load) and statement.array.name in arguments
            else ir.map_bodies(statement, changed)
            for statement in body
        )

    return replace(kernel, arrays=(*arguments.values(), *kernel.arrays), body=changed(kernel.body))
