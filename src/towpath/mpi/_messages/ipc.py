"""CUDA IPC. Each GPU has one *outbox*: exported device memory from which other ranks on the node copy messages.

No event crosses processes. A slot is announced only when its copy has finished, and reused only when its reader has
said that its own has. An outbox never moves, so a handle cannot go stale when an array is freed. CUDA forbids
freeing it while another process has it open, so its owner keeps it alive until it hears otherwise.
"""

from __future__ import annotations

import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from towpath.errors import DeviceError
from towpath.runtime.core import events, ordering
from towpath.runtime.core.buffers import Buffer, MemoryBlock
from towpath.runtime.core.claims import while_open
from towpath.runtime.core.devices import Device
from towpath.runtime.core.state import lock
from towpath.runtime.core.views import View, bytes_view
from towpath.runtime.devices import lifecycle
from towpath.runtime.devices.engines import Engine
from towpath.runtime.memory import orphans
from towpath.runtime.submission.transfers import copy_bytes, on_host
from towpath.support import settings
from towpath.support.locks import new_lock

_ALIGNMENT = 256
_MOST_SLOTS = 64  # Each one that is taken is looked at whenever a message is sent.
_numbers = itertools.count()


class Address(NamedTuple):
    """All that another process needs to open an outbox."""

    kind: str
    size: int
    process: int
    ordinal: int
    number: int  # among the outboxes that this process has had, so that nothing rests on handles being unique
    handle: bytes


def _buffer_at(address: int, size: int) -> Buffer:
    return Buffer(MemoryBlock(address, size), size)


class MappingListener(Protocol):
    """Is told when this process maps another's outbox for it, and when that mapping is closed."""

    def opened(self) -> None: ...

    def closed(self) -> None: ...


class KeepAlive:
    """Keeps a buffer's memory and context alive, even past `finalize`, until it is released or dropped."""

    def __init__(self, engine: Engine, buffer: Buffer) -> None:
        self._engine, self._block = engine, buffer.block
        with lock:
            engine.check_open()
            self._block.is_exported(loans_too=True)  # forgets the dead
            self._block.exports[weakref.ref(self)] = False

    @property
    def is_orphaned(self) -> bool:
        return bool(self._engine.closed)

    def release(self) -> None:
        with lock:
            del self._block.exports[weakref.ref(self)]
        if self.is_orphaned:
            orphans.release_dropped()


class Slot:
    def __init__(self, taken: dict[int, int], view: View) -> None:
        self._taken, self.view = taken, view
        taken[view.offset] = view.size

    def wait(self) -> None:
        """Waits until the slot's bytes are there for another process to read."""
        on_host("hand-over to another process", self.view.engine, (self.view,), (), lambda: None)

    def release(self) -> None:
        with lock:
            del self._taken[self.view.offset]


class Outbox:
    def __init__(self, engine: Engine, size: int, poll: Callable[[], None]) -> None:
        gpu = engine.gpu
        assert gpu is not None
        start, handle = gpu.call(gpu.ipc.allocate_exported, size)
        self.buffer = buffer = _buffer_at(start, size)
        self.address = Address(engine.device.kind, size, os.getpid(), engine.device.index, next(_numbers), handle)
        self._taken: dict[int, int] = {}  # sizes by offset

        def give_back(block: MemoryBlock) -> None:
            poll()
            with lock:
                is_held = block.is_exported(loans_too=True)
            if is_held:
                orphans.keep(block, gpu)
            else:
                gpu.free(block.address)

        gpu.at_close(give_back, buffer.block)

    def put(self, source: View) -> Slot | None:
        """Submits a copy of the source into a free slot, and returns that. None if there is no room."""
        slot = self._reserve(source.engine, source.size)
        if slot is not None:
            try:
                copy_bytes(slot.view, source)
            except BaseException:
                slot.release()
                raise
        return slot

    def _reserve(self, engine: Engine, size: int) -> Slot | None:
        with lock:
            start = 0
            for offset, length in sorted(self._taken.items()):
                if start + size <= offset:
                    break
                start = offset + -(-length // _ALIGNMENT) * _ALIGNMENT
            if start + size > self.address.size or len(self._taken) >= _MOST_SLOTS:
                return None
            return Slot(self._taken, bytes_view(engine, self.buffer, start, start + size))


class SlotReads:
    """The operations submitted so far that read a slot. Its owner may reuse it once they have finished."""

    def __init__(self, view: View) -> None:
        with lock:
            self._uses = ordering.last_uses(view.block, view.start, view.stop)
            self._mark_unfinished()

    def _mark_unfinished(self) -> None:
        for lane, number in self._uses:
            if number > lane.completed:
                lane.record_event()

    def done(self) -> bool:
        return all(lane.closed or lane.poll(number) for lane, number in self._uses)

    def wait(self) -> None:
        for lane, number in self._uses:
            if not lane.closed:
                lane.wait(number, "another process's outbox", raising=False)


class _Mapping(NamedTuple):
    address: Address
    buffer: Buffer
    listener: MappingListener


_opening = new_lock()
_outboxes: weakref.WeakKeyDictionary[Engine, Outbox | None] = weakref.WeakKeyDictionary()
# The outboxes that each GPU has mapped, by their owner's process and device.
_mappings: weakref.WeakKeyDictionary[Engine, dict[tuple[int, int], _Mapping]] = weakref.WeakKeyDictionary()
# Programs repeat their messages, and a view that has been used before is the quickest to submit.
_slot_view = functools.lru_cache(maxsize=_MOST_SLOTS)(bytes_view)


def outbox_of(engine: Engine, poll: Callable[[], None]) -> Outbox | None:
    """The GPU's outbox, or None if it cannot have one. `finalize` calls `poll` to collect the last replies."""
    with _opening:
        if engine not in _outboxes:
            size = settings.whole_number("TOWPATH_MPI_MAILBOX", default=256, lowest=1) << 20
            try:
                _outboxes[engine] = while_open(engine, lambda: Outbox(engine, size, poll))
            except (DeviceError, MemoryError) as error:
                _outboxes[engine] = None
                events.emit(events.DEVICES, "ipc", f"{engine.device} has no outbox: {error}")
        return _outboxes[engine]


def try_to_open(engine: Engine, address: Address, listener: MappingListener) -> Buffer | None:
    try:
        with _opening:
            return _open(engine, address, listener)
    except (DeviceError, MemoryError) as error:
        events.emit(events.DEVICES, "ipc", f"{engine.device} cannot open process {address.process}'s outbox: {error}")
        return None


def take(
    engine: Engine | None,
    address: Address,
    offset: int,
    size: int,
    listener: MappingListener,
    read: Callable[[View], None],
) -> SlotReads:
    """Maps a sender's slot and calls `read` on it: on this engine if possible, else where the outbox is open."""
    with _opening:
        if engine is None or (buffer := try_to_open(engine, address, listener)) is None:
            buffer = _open(engine := _engine_for(address), address, listener)
        read(view := _slot_view(engine, buffer, offset, offset + size))
        return SlotReads(view)


def _engine_for(address: Address) -> Engine:
    for engine in lifecycle.open_engines():
        if engine.device.kind == address.kind and (address.process, address.ordinal) in _mappings.get(engine, ()):
            return engine
    default = lifecycle.device()
    return lifecycle.engine_of(default if default.kind == address.kind else Device(address.kind, address.ordinal))


def _open(engine: Engine, address: Address, listener: MappingListener) -> Buffer:
    gpu, own = engine.gpu, _outboxes.get(engine)
    engine.check_open()
    if gpu is None or engine.device.kind != address.kind:
        raise DeviceError(f"it is on a {address.kind} device")
    if own and own.address == address:  # A process cannot open its own handle.
        return own.buffer

    def close(mappings: Iterable[_Mapping]) -> None:
        for mapping in mappings:
            gpu.call(gpu.ipc.close_exported, mapping.buffer.block.address)
            mapping.listener.closed()
        _slot_view.cache_clear()

    if (mappings := _mappings.get(engine)) is None:
        mappings = _mappings[engine] = {}
        gpu.at_close(close, mappings.values())
    owner = address.process, address.ordinal
    if owner in mappings and mappings[owner].address != address:  # The owner has finalized, and begun again.
        stale = mappings.pop(owner)
        view = bytes_view(engine, stale.buffer, 0, stale.buffer.size)
        on_host("closing an outbox", engine, (), (view,), lambda: close([stale]))
    if owner not in mappings:
        start = while_open(engine, lambda: gpu.call(gpu.ipc.open_exported, address.handle))
        mappings[owner] = _Mapping(address, _buffer_at(start, address.size), listener)
        listener.opened()
    return mappings[owner].buffer
