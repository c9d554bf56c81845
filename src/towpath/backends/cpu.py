"""The CPU backend: host memory, and kernels compiled to vectorised C on a thread pool."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import c_compiler, settings

if TYPE_CHECKING:
    from towpath.compiler import ir

PAGE_BYTES = 4096
_LINE_BYTES = 64
_HUGE_PAGES_FROM = 4 << 20  # as NumPy asks for them
_staggers = itertools.cycle([turn * (9 * PAGE_BYTES + 17 * _LINE_BYTES) for turn in range(8)])

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


def host_memory(size: int, alignment: int = _LINE_BYTES) -> tuple[int, Bytes]:
    """An address, and the array that owns the memory there."""
    # Large arrays of one size would otherwise lie in step on their huge pages, and compete for the same cache sets.
    stagger = next(_staggers) if size >= _HUGE_PAGES_FROM else 0
    padded = np.empty(stagger + size + alignment, np.uint8)[stagger:]
    address = padded.__array_interface__["data"][0]
    skip = -address % alignment
    return address + skip, padded[skip : skip + size]


class CpuKernel:
    def __init__(self, source: str, fma: bool) -> None:
        options = (*c_compiler.FAST, *["-ffp-contract=fast"] * fma)
        library, self.compiled = c_compiler.load(source, options)
        self._share = ctypes.c_void_p.in_dll(library, "tp_share")
        # Takes the packed arguments, releases the GIL, and returns the address of a fault or None.
        self.run = library.tp_main
        self.run.restype = ctypes.c_void_p

    def share_among(self, pool: int) -> None:
        self._share.value = pool

    @staticmethod
    def fault_at(address: int) -> tuple[int, int, int]:
        site, index, extent = (ctypes.c_int64 * 3).from_address(address)
        return site, index, extent


class Cpu:
    def __init__(self) -> None:
        self.threads = settings.cpu_threads()
        self._pool: int | None = None

    def source(self, kernel: ir.Kernel) -> str:
        from towpath.compiler import targets  # Importing Towpath does not need the code generator.

        return targets.cpu_source(kernel, c_compiler.vector_functions())

    def load(self, kernel: ir.Kernel, source: str) -> CpuKernel:
        with contextlib.ExitStack() as stack:
            if self._pool is None:
                # With an empty cache the pool must be compiled too, which can go on beside the kernel.
                beside = threading.Thread(target=self._try_to_load_pool)
                with contextlib.suppress(RuntimeError):  # No thread can start while Python exits.
                    beside.start()
                    stack.callback(beside.join)
            loaded = CpuKernel(source, kernel.fma)
        loaded.share_among(self._pool or self.load_pool())
        return loaded

    def _try_to_load_pool(self) -> None:
        with contextlib.suppress(Exception):  # `load` tries again, where the error reaches the caller.
            self.load_pool()

    def load_pool(self) -> int:
        source = Path(__file__).with_name("thread_pool.c").read_text(encoding="utf-8")
        library, _ = c_compiler.load(source, c_compiler.PLAIN)
        library.tp_set_threads(self.threads)
        self._pool = ctypes.cast(library.tp_share, ctypes.c_void_p).value or 0
        return self._pool
