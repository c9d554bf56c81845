"""CuPy and PyTorch, where they have been imported. Nothing here imports them."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from towpath.backends.driver import LEGACY_STREAM

from .devices import Device

if TYPE_CHECKING:
    from .queues import Queue


def _libraries(device: Device) -> tuple[Any, Any]:
    cupy, torch = (sys.modules.get(name) if device.kind == "cuda" else None for name in ("cupy", "torch"))
    return cupy, torch if torch and torch.cuda.is_available() else None


def make_current(queue: Queue, stack: ExitStack) -> None:
    """Makes the queue their current stream, until the stack is closed."""
    (cupy, torch), index = _libraries(queue.device), queue.device.index
    default = queue.handle == LEGACY_STREAM  # which they know by another handle
    if cupy:
        stack.enter_context(cupy.cuda.Device(index))
        adopt = getattr(cupy.cuda.Stream, "from_external", lambda _: cupy.cuda.ExternalStream(queue.handle, index))
        stack.enter_context(cupy.cuda.Stream.null if default else adopt(queue))
    if torch:
        stack.enter_context(torch.cuda.device(index))
        stream = torch.cuda.default_stream(index) if default else torch.cuda.ExternalStream(queue.handle, index)
        stack.enter_context(torch.cuda.stream(stream))


def empty_caches(device: Device) -> None:
    """Has them give their idle memory back to the driver."""
    cupy, torch = _libraries(device)
    if cupy:
        with cupy.cuda.Device(device.index):
            cupy.get_default_memory_pool().free_all_blocks()
    if torch and torch.cuda.is_initialized():
        with torch.cuda.device(device.index):
            torch.cuda.empty_cache()
