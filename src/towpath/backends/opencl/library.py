"""OpenCL's errors as Towpath's, and direct calls into the library that PyOpenCL has loaded.

PyOpenCL's own copies wait when their events are dropped, and its kernels generate Python code that we would not use.
Its waits abort the process if Python exits while a daemon thread is in one.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import pyopencl as cl

from towpath.errors import DeviceError

Params = ParamSpec("Params")
Result = TypeVar("Result")

_library = ctypes.CDLL(cl._cl.__file__)  # A name is also looked for in the libraries that this one needs.
_OUT_OF_MEMORY = {
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
}


def failure(name: str, status: int) -> Exception:
    if status in _OUT_OF_MEMORY:
        return MemoryError(f"{name}: out of memory")
    return DeviceError(f"The OpenCL driver failed in {name}: {cl.status_code.to_string(status, 'error %d')}.")


def translated(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """For a function that calls PyOpenCL."""

    @functools.wraps(function)
    def call(*args: Params.args, **options: Params.kwargs) -> Result:
        try:
            return function(*args, **options)
        except cl.Error as error:
            raise failure(error.routine, error.code) from None

    return call


def address_of(name: str) -> int:
    return ctypes.cast(_library[name], ctypes.c_void_p).value or 0


@functools.cache
def _function(name: str, result: Any, arguments: int) -> Any:
    """Each argument travels as a 64-bit word, on x86-64 and on Arm."""
    return ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * arguments)((name, _library))


def call(name: str, *args: Any, allowed: int = 0) -> int:
    """Any status but 0 or `allowed` raises."""
    status: int = _function(name, ctypes.c_int, len(args))(*args)
    if status not in (0, allowed):
        raise failure(name, status)
    return status


def create(name: str, *args: Any) -> int:
    """Calls a function that returns a handle, and whose last argument is for its status."""
    status = ctypes.c_int()
    handle: int = _function(name, ctypes.c_void_p, len(args) + 1)(*args, ctypes.byref(status))
    if status.value:
        raise failure(name, status.value)
    return handle


def flush(queue: cl.CommandQueue) -> None:
    call("clFlush", queue.int_ptr)


@translated
def mark(queue: cl.CommandQueue) -> cl.Event:
    marker = cl.enqueue_marker(queue)
    flush(queue)
    return marker


def finish(queue: cl.CommandQueue) -> None:
    """Waits for its work so far. clFinish may wait until it is empty, which another thread can put off for ever."""
    wait(mark(queue))


def wait(event: cl.Event) -> None:
    call("clWaitForEvents", 1, words(event.int_ptr))


def words(*values: int) -> ctypes.Array[ctypes.c_size_t]:
    return (ctypes.c_size_t * len(values))(*values)
