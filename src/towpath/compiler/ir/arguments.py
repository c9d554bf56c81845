"""How a kernel's arguments are packed: eight-byte slots, the same for every target.

First the number of the kernel's first fault site. Then each range's start, length and step; each array's
address, shape and strides; each number, widened. A scan has one more, which is 1 in the first of a GPU's two launches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .types import C_NAMES, Scalar

if TYPE_CHECKING:  # `import towpath` loads this module, and the nodes are slow to import.
    from . import nodes as ir

SLOT_BYTES = 8

_SLOTS = {"b": ("i64", "q"), "i": ("i64", "q"), "u": ("u64", "Q"), "f": ("f64", "d"), "c": ("f64", "dd")}


class Slot(NamedTuple):
    c_type: str
    name: str


def gpu_entry(kernel: ir.Kernel) -> str:
    return f"towpath_{kernel.name}"


def array_slots(ndim: int) -> int:
    return 1 + 2 * ndim


def first_array_slot(kernel: ir.Kernel) -> int:
    return 1 + 3 * len(kernel.dimensions)


def struct_format(kernel: ir.Kernel) -> str:
    """The `struct` format of the arguments. Each array is one bytes object, and a complex number is two floats."""
    arrays = "".join(f"{SLOT_BYTES * array_slots(array.type.ndim)}s" for array in kernel.arrays)
    scalars = "".join(_SLOTS[scalar.type.kind][1] for scalar in kernel.scalars)
    return f"={first_array_slot(kernel)}q{arrays}{scalars}{'8x' if kernel.scan else ''}"


def slots(kernel: ir.Kernel) -> list[Slot]:
    found = [Slot("i64", "first_site")]
    for dimension in kernel.dimensions:
        found += [Slot("i64", field.name) for field in (dimension.start, dimension.length, dimension.step)]
    for array in kernel.arrays:
        constant = "" if array in kernel.writes else "const "
        # With restrict, a GPU thread keeps a value across a barrier at which another thread has changed it.
        restrict = "" if kernel.aliased or (kernel.team_size and array in kernel.writes) else "__restrict__"
        found.append(Slot(f"{constant}{C_NAMES[array.type.dtype]} *{restrict}", array.name))
        sizes = (size_of(axis) for size_of in (array.extent, array.stride) for axis in range(array.type.ndim))
        found += [Slot("i64", size.name) for size in sizes if hasattr(size, "name")]
    for scalar in kernel.scalars:
        found += [Slot(_SLOTS[scalar.type.kind][0], name) for name in _slot_names(scalar.name, scalar.type)]
    return [*found, Slot("i64", "totals_only")] if kernel.scan else found


def declarations(slots: Sequence[Slot]) -> dict[str, str]:
    """For a template: the slots as a function's parameters, and as the fields of a structure."""
    declared = [f"{slot.c_type} {slot.name}" for slot in slots]
    return {"parameters": ", ".join(declared), "slots": " ".join(f"{declaration};" for declaration in declared)}


def for_cuda(kernel: ir.Kernel) -> tuple[str, list[str]]:
    """The parameters of a GPU's kernel, and the lines that give each slot its name."""
    return f"tp_workspace *workspace, u64 number, {declarations(slots(kernel))['parameters']}", []


def for_opencl(kernel: ir.Kernel, room: int) -> tuple[str, list[str]]:
    """Likewise. The slots come as one structure, and after it comes the buffer that holds each address."""
    is_carried = fits(kernel, room)
    parameters, owner = (
        (["tp_slots slots"], "slots.") if is_carried else (["__global const tp_slots *slots"], "slots->")
    )
    lines = []
    for c_type, name in _gpu_slots(kernel):
        element, is_address, restrict = c_type.partition("*")
        if is_address:
            parameters.append(f"__global {'const ' * element.startswith('const')}char *{restrict} {name}_buffer")
        value = f"TP_AT(__global {element}, {name}_buffer, {owner}{name})" if is_address else owner + name
        lines.append(
            f"__global {element}*const {name} = {value};" if is_address else f"const {c_type} {name} = {value};"
        )
    return ", ".join(parameters), lines


def as_structure(kernel: ir.Kernel) -> str:
    fields = " ".join(f"{'u64' if '*' in c_type else c_type} {name};" for c_type, name in _gpu_slots(kernel))
    return f"typedef struct {{ {fields} }} tp_slots;"


def address_slots(kernel: ir.Kernel) -> list[int]:
    """Which of a GPU launch's slots hold addresses."""
    return [at for at, slot in enumerate(_gpu_slots(kernel)) if "*" in slot.c_type]


def fits(kernel: ir.Kernel, room: int) -> bool:
    """Whether this many bytes hold a launch's slots and a buffer for each address."""
    return SLOT_BYTES * (len(_gpu_slots(kernel)) + len(address_slots(kernel))) <= room


def _gpu_slots(kernel: ir.Kernel) -> list[Slot]:
    return [Slot("tp_workspace *", "workspace"), Slot("u64", "number"), *slots(kernel)]


def unpack_scalars(scalars: Sequence[ir.Var], owner: str = "") -> list[str]:
    """C declarations that give each number its own type again. `owner` leads to the slots."""
    lines = []
    for scalar in scalars:
        c_type = C_NAMES[scalar.type.dtype]
        narrow = f"tp_complex_{c_type}" if scalar.type.kind == "c" else f"({c_type})"
        narrow = "tp_f64_to_f16" if c_type == "f16" else narrow
        parts = ", ".join(owner + name for name in _slot_names(scalar.name, scalar.type))
        lines.append(f"const {c_type} {scalar.name} = {narrow}({parts});")
    return lines


def _slot_names(name: str, scalar: Scalar) -> list[str]:
    return [f"{name}_real", f"{name}_imag"] if scalar.kind == "c" else [f"{name}_wide"]


def byte_range(address: int, itemsize: int, shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The start and stop of the bytes that an array with at least one element spans."""
    start, stop = address, address + itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            start += (extent - 1) * stride * itemsize
        else:
            stop += (extent - 1) * stride * itemsize
    return start, stop
