"""The CPU backend: host memory, and kernels compiled to vectorised C on a thread pool."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any

import numpy as np

from towpath.compiler import ir, targets

from . import c_compiler, settings

PAGE_BYTES = 4096
_LINE_BYTES = 64

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


def host_memory(size: int, alignment: int = _LINE_BYTES) -> tuple[int, Bytes]:
    """An address, and the array that owns the memory there."""
    padded = np.empty(size + alignment, np.uint8)
    address = padded.__array_interface__["data"][0]
    skip = -address % alignment
    return address + skip, padded[skip : skip + size]


class CpuKernel:
    def __init__(self, source: str, pool: int) -> None:
        library, self.compiled = c_compiler.load(source, c_compiler.FAST)
        ctypes.c_void_p.in_dll(library, "tp_share").value = pool
        # Takes the packed arguments, releases the GIL, and returns the address of a fault or None.
        self.run = library.tp_main
        self.run.restype = ctypes.c_void_p

    @staticmethod
    def fault_at(address: int) -> tuple[int, int, int]:
        site, index, extent = (ctypes.c_int64 * 3).from_address(address)
        return site, index, extent


class Cpu:
    def __init__(self) -> None:
        self.threads = settings.cpu_threads()
        self._pool: int | None = None

    def source(self, kernel: ir.Kernel) -> str:
        return targets.cpu_source(kernel, c_compiler.vector_functions())

    def load(self, kernel: ir.Kernel, source: str) -> CpuKernel:
        if self._pool is None:
            pool_source = Path(__file__).with_name("thread_pool.c").read_text(encoding="utf-8")
            library, _ = c_compiler.load(pool_source, c_compiler.PLAIN)
            library.tp_set_threads(self.threads)
            self._pool = ctypes.cast(library.tp_share, ctypes.c_void_p).value
        assert self._pool is not None
        return CpuKernel(source, self._pool)
