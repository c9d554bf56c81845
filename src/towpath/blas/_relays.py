"""Buffers beside operands whose tiles cannot leave their GPU, or return to it, as they are stored."""

from __future__ import annotations

from collections.abc import Iterable

from towpath.arrays.core.assignment import assign, new_view
from towpath.compiler.ir.types import DType
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.interop.foreign import stand_in
from towpath.runtime.memory.pool import size_class
from towpath.runtime.submission.queues import current_queue

from ._matrix import turned
from ._staging import packed
from ._triangles import copy_by_kernel


class Relays:
    """One for each such GPU. An assignment's own temporaries would pile up there, past the limit."""

    def __init__(self, homes: Iterable[Engine], elements: int, dtype: DType) -> None:
        self._buffers = {home: new_view(home, (elements,), dtype) for home in homes}
        self._bytes = size_class(elements * dtype.itemsize)

    def bytes_on(self, engine: Engine) -> int:
        return self._bytes * (engine in self._buffers)

    def copy(self, home: Engine, destination: View, source: View, lower: bool | None) -> None:
        """One of the two is on `home`, and the other is packed. With `lower`, only that triangle is used on `home`."""
        relay = packed(self._buffers[home], source.shape)
        for into, values in (relay, source), (destination, relay):
            if lower is not None and into.engine is values.engine:
                copy_by_kernel(home, into, values, lower)
            else:
                assign(turned(into), turned(values))

    def finish(self) -> None:
        for home, buffer in self._buffers.items():
            stand_in(current_queue(home), "end of relay", (), (buffer,))  # so that the next call can have it
