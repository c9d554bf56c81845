"""The CPU backend: host memory, and kernels compiled to vectorised C on a thread pool."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from towpath.backends.contract import Bytes, OpenDevice
from towpath.compiler.codegen.target import HOST
from towpath.support import cgroups, settings

from . import c_compiler
from .entry import Entry

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

PAGE_BYTES = 4096
_LINE_BYTES = 64
_HUGE_PAGES_FROM = 4 << 20  # as NumPy asks for them
_staggers = itertools.cycle([turn * (9 * PAGE_BYTES + 17 * _LINE_BYTES) for turn in range(8)])
_pools: list[ctypes.CDLL] = []


def host_memory(size: int, alignment: int = _LINE_BYTES) -> tuple[int, Bytes]:
    """Allocates aligned host memory. Returns its address, and the array that owns it."""
    # Large arrays of one size would otherwise lie in step on their huge pages, and compete for the same cache sets.
    stagger = next(_staggers) if size >= _HUGE_PAGES_FROM else 0
    padded = np.empty(stagger + size + alignment, np.uint8)[stagger:]
    address = padded.__array_interface__["data"][0]
    skip = -address % alignment
    return address + skip, padded[skip : skip + size]


@functools.cache
def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def thread_pool() -> ctypes.CDLL:
    """The C library that shares loops among threads. There is one, which stays loaded as its threads never end."""
    if not _pools:
        _pools.append(c_compiler.load(_source("stacks.c") + _source("thread_pool.c"), c_compiler.PLAIN).code)
    return _pools[0]


def no_stack(size: int) -> MemoryError:
    return MemoryError(
        f"A kernel needs {size:,} bytes of stack. This thread has less, and no other could be started.\n"
        "Raise ulimit -s or threading.stack_size, or make the kernel's own arrays smaller."
    )


class CpuKernel:
    def __init__(self, source: str, fma: bool) -> None:
        options = (*c_compiler.FAST, *["-ffp-contract=fast"] * fma)
        self._library, self.compiled, stack_bytes = c_compiler.load(source + _source("cpu_entry.c"), options)
        ctypes.c_int64.in_dll(self._library, "tp_stack_bytes").value = stack_bytes

    def runner(self, exception: Callable[[int, int, int], Exception]) -> Entry:
        """Called with a payload, it runs the kernel. `exception` takes a fault's site, index and extent."""

        def fault(site: int, index: int, extent: int) -> Exception:
            return no_stack(index) if site == -1 else exception(site, index, extent)

        return Entry(ctypes.cast(self._library["tp_start"], ctypes.c_void_p).value, self, fault)

    def link_to(self, pool: ctypes.CDLL) -> None:
        for name in ("tp_share", "tp_call"):
            ctypes.c_void_p.in_dll(self._library, name).value = ctypes.cast(pool[name], ctypes.c_void_p).value


class Cpu(OpenDevice):
    target = HOST

    def __init__(self) -> None:
        self.threads = settings.cpu_threads()
        self.description = f"{self.threads} threads"

    @property
    def memory(self) -> int:
        return cgroups.memory_bytes()

    def close(self) -> None:
        """The thread pool lasts as long as the process."""

    def source(self, kernel: ir.Kernel) -> str:
        from towpath.compiler.codegen import sources  # Importing Towpath does not need the code generator.

        return sources.cpu_source(kernel, c_compiler.vector_functions())

    def load(self, kernel: ir.Kernel, source: str) -> CpuKernel:
        with contextlib.ExitStack() as stack:
            if not _pools:
                # With an empty cache the pool must be compiled too, which can go on beside the kernel.
                beside = threading.Thread(target=self._try_to_load_pool)
                with contextlib.suppress(RuntimeError):  # No thread can start while Python exits.
                    beside.start()
                    stack.callback(beside.join)
            loaded = CpuKernel(source, kernel.fma)
        loaded.link_to(self.load_pool())
        return loaded

    def _try_to_load_pool(self) -> None:
        with contextlib.suppress(Exception):  # `load` tries again, where the error reaches the caller.
            thread_pool()

    def load_pool(self) -> ctypes.CDLL:
        (pool := thread_pool()).tp_set_threads(self.threads)
        return pool
