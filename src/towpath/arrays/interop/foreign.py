"""For calling other libraries: `foreign` orders their work with Towpath's, and `locate` says where memory is."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import share
from towpath.arrays.core.protocols import adoption, opencl
from towpath.compiler.ir.types import READ_ONLY
from towpath.runtime.core.views import View
from towpath.runtime.interop.foreign import foreign_block
from towpath.runtime.interop.sharing import lend_to_pyopencl
from towpath.runtime.memory.addresses import Location, locate_address, locate_block
from towpath.runtime.submission.queues import Queue


def foreign(
    reads: Sequence[Any] = (), writes: Sequence[Any] = (), contract: str = "unknown"
) -> AbstractContextManager[Queue]:
    """`with tp.foreign(...) as queue:` orders another library's call on these arrays like an operation of ours.

    `contract` is what the library promises: "stream" (it enqueues on the queue), "blocking" (it ignores
    streams, and returns when done) or "unknown".
    """
    read, written = _views_to_share("reads", reads), _views_to_share("writes", writes)
    if not all(view.writable for view in written):
        raise ValueError(f"foreign: an array in writes is read-only.\n{READ_ONLY}")
    return foreign_block(read, written, contract)


def _views_to_share(name: str, arrays: Sequence[Any]) -> list[View]:
    shared = [share(array) for array in arrays] if isinstance(arrays, list | tuple) else [None]
    if not all(isinstance(array, Array) for array in shared):
        raise TypeError(f"foreign: {name} must be a list of arrays, as in {name}=[x].")
    return [array._view for array in shared if array is not None]


def to_pyopencl(array_or_queue: Array | Queue, /) -> Any:
    """An array on an `opencl` device as a `pyopencl.array.Array` on the same memory, or a queue as a `CommandQueue`."""
    if isinstance(array_or_queue, Array):
        return opencl.export(array_or_queue._view)
    if not isinstance(array_or_queue, Queue):
        raise TypeError(f"to_pyopencl takes a Towpath array or queue, not a {type(array_or_queue).__name__}.")
    gpu, driver, stream = lend_to_pyopencl(array_or_queue)
    return gpu.call(driver.export_queue, stream)


def locate(array_or_address: Any) -> Location:
    """Where any library's array, or an address, is. Its `kind` is "host", "pinned", "device" or "managed".

    It never starts CUDA or OpenCL, and never creates a context.
    """
    target = array_or_address
    if isinstance(target, Array):
        view = target._view
        view.engine.check_open()
        return locate_address(view.address) if view.buffer.origin else locate_block(view.block, view.engine)
    if isinstance(target, numbers.Integral) and not isinstance(target, bool):
        if not 0 <= int(target) < 2**64:
            raise ValueError(f"locate: {target} is not an address.")
        return locate_address(int(target))
    found = adoption.locate(target)
    if found is None:
        raise TypeError(f"locate takes an array or an integer address, not a {type(target).__name__}.")
    return found
