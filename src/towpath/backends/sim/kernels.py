"""Runs a kernel's C version on the packed arguments that a GPU would get."""

from __future__ import annotations

import array
import ctypes
from typing import Any

import numpy as np

from towpath.backends.cpu import c_compiler, device
from towpath.compiler.codegen.simulated_printer import watched_arrays
from towpath.compiler.ir import arguments as layout
from towpath.compiler.ir import nodes as ir

from .memory import Allocation, IllegalAddress, Memory, real_address
from .schedule import Work

_RECORD_BYTES = 24  # what compiler/codegen/templates/sim/tracing.h keeps for each element
_UNTOUCHED = (2**63 - 1, -(2**63))
_SMALL_STACK_BYTES = 16 << 10  # less than the simulator's Python needs anyway
# tp_call expects a fault or 0. These kernels report theirs in the workspace.
_ENTRY_SOURCE = "void *tp_start(void *space, u64 number, void *args) { tp_main(space, number, args); return 0; }"
_ENTRY = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
_CALL = ctypes.CFUNCTYPE(ctypes.c_void_p, _ENTRY, ctypes.c_int64, *[ctypes.c_void_p] * 3)


class SimulatedKernel:
    def __init__(self, kernel: ir.Kernel, source: str, seed: int) -> None:
        self.name = f"kernel {kernel.name}"
        self.loaded = True
        self._arrays = [argument.type for argument in kernel.arrays]
        self._first_slot = layout.first_array_slot(kernel)
        library, self.compiled, self._stack_bytes = c_compiler.load(source + _ENTRY_SOURCE, c_compiler.QUICK_TO_COMPILE)
        self._main = _ENTRY(("tp_start", library))
        self._call = _CALL(("tp_call", device.thread_pool())) if self._stack_bytes > _SMALL_STACK_BYTES else None
        ctypes.c_uint64.in_dll(library, "tp_seed").value = seed % 2**64
        self._records = (ctypes.c_uint64 * (len(self._arrays) + 1)).in_dll(library, "tp_records")
        self._watched = [kernel.arrays.index(watched) for watched in watched_arrays(kernel) if watched in kernel.arrays]
        self._untouched = memoryview(array.array("q", _UNTOUCHED * 2 * len(self._arrays)))
        touched = (ctypes.c_int64 * (4 * len(self._arrays) + 2)).in_dll(library, "tp_touched")
        self._touched = memoryview(touched).cast("B").cast("q")[:-2]

    def run(self, work: Work, memory: Memory, context: int, workspace: int, number: int, arguments: bytes) -> None:
        if not self.loaded:
            raise IllegalAddress(f"{self.name} was unloaded before it ran")
        slots = array.array("q", arguments)
        reached: list[tuple[int, Allocation | None]] = []
        spans: list[tuple[int, int, int]] = []
        at = self._first_slot
        for array_type in self._arrays:
            address, shape, strides = (
                slots[at],
                *(slots[at + 1 + half * array_type.ndim :][: array_type.ndim] for half in (0, 1)),
            )
            start, stop = layout.byte_range(address, array_type.dtype.itemsize, shape, strides)
            reached.append((address, memory.resolve(start, stop, context) if all(shape) else None))
            spans.append((start, stop, address) if all(shape) else (0, 0, 0))
            slots[at] = real_address(address)
            at += layout.array_slots(array_type.ndim)
        memory.access(work, memory.resolve(workspace, workspace + 1, context), workspace, workspace + 1, True)
        self._touched[:] = self._untouched
        records = self._make_records(spans)
        given = real_address(workspace), number, slots.buffer_info()[0]
        if self._call is None:
            self._main(*given)
        elif self._call(self._main, self._stack_bytes, *given):
            raise device.no_stack(self._stack_bytes)
        del records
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

    def _make_records(self, spans: list[tuple[int, int, int]]) -> list[Any]:
        """Gives each element of the watched arrays a record of its uses. Arrays that overlap share theirs."""
        groups: list[tuple[int, int, int, list[int]]] = []
        for size, (start, stop, _), at in sorted(
            (self._arrays[at].dtype.itemsize, spans[at], at) for at in self._watched
        ):
            if groups and groups[-1][0] == size and start < groups[-1][2]:
                _, start, reached, members = groups.pop()
                groups.append((size, start, max(stop, reached), [*members, at]))
            else:
                groups.append((size, start, stop, [at]))
        kept = []
        for size, start, stop, members in groups:
            kept.append(records := np.zeros(((stop - start) // size + 1) * _RECORD_BYTES, np.uint8))
            for at in members:
                self._records[at] = records.ctypes.data + (spans[at][2] - start) // size * _RECORD_BYTES
        return kept
