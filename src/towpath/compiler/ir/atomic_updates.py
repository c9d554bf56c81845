"""The statement that an update of a shared element becomes, and the C functions that carry it out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from . import nodes as ir
from .types import BOOL, C_NAMES, Scalar

_LOCAL_BYTES = 1 << 14  # for all of a kernel's local sums, so that eight blocks fit a multiprocessor's shared memory

Print = Callable[[ir.Expr], str]


@dataclass(unsafe_hash=True, kw_only=True)
class AtomicUpdate(ir.Atomic):  # type: ignore[misc]
    """`op` names a function of its own. `target` gets the old value if that is an integer, and the sum is not local."""

    change: ir.Expr  # the new value, from `old_value` and `operand_value`
    is_sum: bool
    # Whether a block of threads, or a chunk of iterations on the CPU, adds to its own copy of the array first.
    is_local: bool


def old_value(scalar: Scalar) -> ir.Var:
    return ir.Var("old", scalar)


def operand_value(scalar: Scalar) -> ir.Var:
    return ir.Var("operand", scalar)


def space_of(array: ir.Array) -> str:
    """The templates' name for the memory that an array is in."""
    return "LOCAL" if array.space == "scratch" else "GLOBAL"


def updates_in(kernel: ir.Kernel) -> list[AtomicUpdate]:
    return [statement for statement in ir.walk(kernel.body) if isinstance(statement, AtomicUpdate)]


def local_sums(kernel: ir.Kernel) -> list[ir.Array]:
    return list(dict.fromkeys(update.array for update in updates_in(kernel) if update.is_local))


def local_capacity(arrays: Collection[ir.Array]) -> int:
    """How many elements the local copy of each of these arrays has: a power of two."""
    size = sum(_total_type(array).dtype.itemsize for array in arrays)
    return 1 << max(_LOCAL_BYTES // size, 1).bit_length() - 1


def _total_type(array: ir.Array) -> Scalar:
    return Scalar(array.type.dtype if array.type.dtype.itemsize >= 4 else np.dtype(np.uint32))


def functions(kernel: ir.Kernel, summed: Collection[ir.Array], expression: Print) -> Iterator[str]:
    """Defines the kernel's updates, by the macros of `updates.h`. The `summed` arrays have local copies."""
    for array in summed:
        element, total = Scalar(array.type.dtype), _total_type(array)
        yield from _adding(f"local_{array.name}", "LOCAL", total, total)
        yield from _adding(f"whole_{array.name}", "GLOBAL", element, total)
        is_nonzero = expression(ir.Apply("cast", (old_value(total),), BOOL))
        added = expression(ir.Apply("add", (old_value(total), operand_value(total)), total))
        bits = local_capacity(summed).bit_length() - 1
        yield f"TP_LOCAL_SUM({array.name}, {_names(element, total)}, {bits}, {is_nonzero}, {added})"
    for update in updates_in(kernel):
        array, element, operand = update.array, update.target.type, update.operands[0].type
        name = f"{update.op}_{_names(element)}_{(space := space_of(array))}"
        if array in summed:
            value = expression(ir.Apply("cast", (ir.Var("(operand)", operand),), _total_type(array)))
            where = f"TP_COPY_OF({array.name}), (place) - {array.name}, {_span(array)}"
            yield f"#define tp_atomic_{name}(place, operand) tp_add_locally_{array.name}({where}, {value})"
        elif update.is_sum:
            yield from _adding(name, space, element, operand)
        elif element.kind == "c":
            yield f"TP_UPDATE_BY_LOCKING({name}, TP_{space}, {_names(element, operand)}, {expression(update.change)})"
            yield f"#define tp_atomic_{name}(place, operand) TP_WITH_LOCKS(tp_locked_{name}, place, operand)"
        else:
            types = f"{_names(element, operand)}, u{8 * element.dtype.itemsize}"
            yield f"TP_UPDATE_BY_RETRYING({name}, TP_{space}, {types}, {expression(update.change)})"


def _adding(name: str, space: str, element: Scalar, operand: Scalar) -> list[str]:
    arguments, bits = f"{name}, TP_{space}, {_names(element, operand)}", f"u{8 * element.dtype.itemsize}"
    if element.kind == "c":
        return [*_adding(f"part_{name}", space, element.real, operand.real), f"TP_ADD_PARTS({arguments})"]
    if element.dtype.itemsize < 4:
        return [f"TP_UPDATE_BY_RETRYING({arguments}, {bits}, ({_names(element)})((u32)old + (u32)operand))"]
    return [f"TP_ADD_{'FLOATS' if element.kind == 'f' else 'INTEGERS'}({arguments}, {bits})"]


def template_fields(summed: Collection[ir.Array]) -> dict[str, list[str]]:
    """The local copies, and what is done with them before and after the iterations."""
    copies = {array.name: f"TP_COPY_OF({array.name}), {_span(array)}" for array in summed}
    return {
        "local_sums": [f"TP_IN_BLOCK tp_copy_{name} copy_{name};" for name in copies],
        "clear_local_sums": [f"tp_clear_{name}({copy});" for name, copy in copies.items()],
        "add_local_sums": [f"tp_add_copy_{name}({copy}, {name});" for name, copy in copies.items()],
    }


def _names(*scalars: Scalar) -> str:
    return ", ".join(C_NAMES[scalar.dtype] for scalar in scalars)


def _span(array: ir.Array) -> str:
    """The number of elements from the array's first to its last, gaps included. No stride is negative."""
    sizes = ((array.extent(axis), array.stride(axis)) for axis in range(array.type.ndim))
    return "1" + "".join(
        f" + ({n.name} - 1) * {s.name}" for n, s in sizes if isinstance(n, ir.Var) and isinstance(s, ir.Var)
    )
