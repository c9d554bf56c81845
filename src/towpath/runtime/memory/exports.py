"""Keeps track of what other libraries hold of Towpath's memory."""

from __future__ import annotations

import weakref
from typing import Any

from towpath.runtime.core.buffers import MemoryBlock
from towpath.runtime.core.state import lock
from towpath.runtime.core.views import View


class _Export(weakref.ref[Any]):
    """A weak reference to what another library holds."""

    __slots__ = ("block",)
    block: weakref.ref[MemoryBlock]


def hold(view: View, holder: object, shares: bool) -> None:
    """Keeps the memory for as long as `holder` lives. If that `shares` it, every use is ordered against the library."""
    engine, block, origin = view.engine, view.block, view.buffer.origin
    with lock:
        if origin and shares:
            origin.sharers.add(engine.legacy_lane)
        if block is not engine.imports.block:
            block.is_exported(loans_too=True)  # forgets the dead
            key = _Export(holder, engine.imports.dropped_exports.append if shares and engine.gpu else None)
            key.block = weakref.ref(block)
            if shares and not block.exports.get(key):
                block.exports.pop(key, None)  # A loan's key has no callback.
            block.exports[key] = shares or block.exports.get(key, False)
            block.shared |= shares
        if shares:
            block.last_writer = None
            block.write_count += 1
