"""Runs code that recurses deeply, as a compiler does, whatever `threading.stack_size` has given this thread."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_STACK_BYTES = 8 << 20  # Linux's default
_THREAD_START = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


def on_deep_stack(function: Callable[[], Result]) -> Result:
    """Calls it on a large stack. The C library starts the thread, as Python sets one size for all new threads."""
    if threading.current_thread() is threading.main_thread():
        return function()
    results: list[Result] = []
    errors: list[BaseException] = []

    def start(_: int | None) -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    callback = _THREAD_START(start)
    libc, thread, attributes = ctypes.CDLL(None), ctypes.c_void_p(), (ctypes.c_uint64 * 16)()
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
    failed = libc.pthread_create(ctypes.byref(thread), attributes, callback, None)
    libc.pthread_attr_destroy(attributes)
    if failed:
        raise MemoryError("No thread could be started to compile a kernel. Check ulimit -u and ulimit -v.")
    libc.pthread_join(thread, None)
    if errors:
        raise errors.pop()
    return results[0]
