"""Runs a kernel's C version on the packed arguments that a GPU would get."""

from __future__ import annotations

import array
import ctypes

from towpath.compiler import ir, layout

from .. import c_compiler
from .memory import Allocation, Memory, real_address
from .schedule import Work

_UNTOUCHED = (2**63 - 1, -(2**63))


class SimulatedKernel:
    def __init__(self, kernel: ir.Kernel, source: str) -> None:
        self.name = f"kernel {kernel.name}"
        self.loaded = True
        self._arrays = [each.type for each in kernel.arrays]
        self._first_slot = layout.first_array_slot(kernel)
        library, self.compiled = c_compiler.load(source, c_compiler.PLAIN)
        self._main = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("tp_main", library))
        self._untouched = memoryview(array.array("q", _UNTOUCHED * 2 * len(self._arrays)))
        touched = (ctypes.c_int64 * (4 * len(self._arrays) + 2)).in_dll(library, "tp_touched")
        self._touched = memoryview(touched).cast("B").cast("q")[:-2]

    def run(self, work: Work, memory: Memory, context: int, workspace: int, number: int, arguments: bytes) -> None:
        slots = array.array("q", arguments)
        reached: list[tuple[int, Allocation | None]] = []
        at = self._first_slot
        for each in self._arrays:
            address, shape, strides = (
                slots[at],
                *(slots[at + 1 + half * each.ndim :][: each.ndim] for half in (0, 1)),
            )
            start, stop = layout.byte_range(address, each.dtype.itemsize, shape, strides)
            reached.append((address, memory.resolve(start, stop, context) if all(shape) else None))
            slots[at] = real_address(address)
            at += layout.array_slots(each.ndim)
        memory.access(work, memory.resolve(workspace, workspace + 1, context), workspace, workspace + 1, True)
        self._touched[:] = self._untouched
        self._main(real_address(workspace), number, slots.buffer_info()[0])
        # What the kernel really touched is checked, not what the compiler said that it would.
        touched = self._touched.tolist()
        for entry in range(2 * len(reached)):
            lowest, highest = touched[2 * entry : 2 * entry + 2]
            if lowest <= highest:
                (address, allocation), size = reached[entry // 2], self._arrays[entry // 2].dtype.itemsize
                start, stop = address + lowest * size, address + (highest + 1) * size
                if allocation is None or start < allocation.start or stop > allocation.start + allocation.size:
                    allocation = memory.resolve(start, stop, context)
                memory.access(work, allocation, start, stop, writes=bool(entry % 2))
