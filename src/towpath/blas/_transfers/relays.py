"""Relay buffers, for tiles that must be repacked or converted on their own GPU to be copied to or from another."""

from __future__ import annotations

from collections.abc import Iterable

from towpath.arrays.core.assignment import assign, new_view
from towpath.blas._operands.matrix import packed, transposed
from towpath.compiler.ir.types import DType
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.interop.foreign import submit_marker
from towpath.runtime.memory.pool import size_class
from towpath.runtime.submission.queues import current_queue

from .triangles import copy_by_kernel


class Relays:
    """One relay buffer on each GPU that needs it. An assignment's own temporaries would exceed the memory limit."""

    def __init__(self, owners: Iterable[Engine], elements: int, dtype: DType) -> None:
        self._buffers = {owner: new_view(owner, (elements,), dtype) for owner in owners}
        self._bytes = size_class(elements * dtype.itemsize)

    def bytes_on(self, engine: Engine) -> int:
        return self._bytes * (engine in self._buffers)

    def copy(self, owner: Engine, destination: View, source: View, lower: bool | None) -> None:
        """Copies between a matrix on `owner` and a packed tile. With `lower`, only that triangle is used on `owner`."""
        relay = packed(self._buffers[owner], source.shape)
        for into, values in (relay, source), (destination, relay):
            if lower is not None and into.engine is values.engine:
                copy_by_kernel(owner, into, values, lower)
            else:
                assign(transposed(into), transposed(values))

    def finish(self) -> None:
        for owner, buffer in self._buffers.items():
            submit_marker(current_queue(owner), "end of relay", (), (buffer,))  # so that the next call can have it
