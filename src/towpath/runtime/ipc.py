"""Device memory that other processes on the node read: each GPU's one mailbox, and the mappings of others'.

No event crosses processes. A slot is announced only when its copy has finished, and reused only when its reader has
said that its own has. A mailbox never moves, so a handle cannot go stale when an array is freed.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from towpath.backends import settings
from towpath.errors import DeviceError

from . import events, lifecycle, ordering, orphans
from .claims import while_open
from .devices import Device
from .engines import Engine
from .state import lock
from .transfers import copy_bytes, on_host
from .views import Block, Buffer, View, bytes_view

_ALIGNMENT = 256
_MOST_SLOTS = 64  # Each one that is taken is looked at whenever a message is sent.


class Address(NamedTuple):
    """All that another process needs to open a mailbox."""

    kind: str
    size: int
    process: int
    ordinal: int
    handle: bytes


def _buffer_at(address: int, size: int) -> Buffer:
    return Buffer(Block(address, size), size, deque(maxlen=0), reusable=False)


class Slot:
    """While it lives, the mailbox outlasts even `finalize`."""

    def __init__(self, taken: dict[int, int], view: View) -> None:
        self._taken, self.view, self.offset, self.size = taken, view, view.offset, view.size
        taken[self.offset] = self.size

    def wait(self) -> None:
        """Until the bytes are there for another process to read."""
        on_host("hand-over to another process", self.view.engine, (self.view,), (), lambda: None)

    def release(self) -> None:
        del self._taken[self.offset]


class Mailbox:
    def __init__(self, engine: Engine, size: int) -> None:
        gpu = engine.gpu
        assert gpu is not None
        start, handle = gpu.call(gpu.driver.allocate_exported, size)
        self.buffer = buffer = _buffer_at(start, size)
        self.address = Address(engine.device.kind, size, os.getpid(), engine.device.index, handle)
        self._taken: dict[int, int] = {}  # sizes by offset

        def give_back(block: Block) -> None:
            with lock:
                is_unread = block.is_exported(loans_too=True)
            if is_unread:
                orphans.keep(block, gpu)
            else:
                gpu.free(block.address)

        gpu.at_close(give_back, buffer.block)

    def put(self, source: View) -> Slot | None:
        """Submits the copy. None if there is no room."""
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
            slot, block = Slot(self._taken, bytes_view(engine, self.buffer, start, start + size)), self.buffer.block
            block.is_exported(loans_too=True)  # forgets the dead
            block.exports[weakref.ref(slot)] = False
            return slot


class Reading:
    """The work so far that reads a slot."""

    def __init__(self, view: View) -> None:
        with lock:
            self._uses = ordering.last_uses(view.block, view.start, view.stop)
            for lane, number in self._uses:
                if number > lane.completed:
                    lane.mark()

    def done(self) -> bool:
        return all(lane.closed or lane.poll(number) for lane, number in self._uses)

    def wait(self) -> None:
        for lane, number in self._uses:
            if not lane.closed:
                lane.wait(number, "another process's mailbox", raising=False)


class _Mappings(dict[tuple[int, int], tuple[bytes, Buffer]]):
    """By the owner's process and device."""


_opening = threading.RLock()
_mailboxes: weakref.WeakKeyDictionary[Engine, Mailbox | None] = weakref.WeakKeyDictionary()
_mappings: weakref.WeakKeyDictionary[Engine, _Mappings] = weakref.WeakKeyDictionary()


def mailbox_of(engine: Engine) -> Mailbox | None:
    """None if this GPU cannot have one."""
    with _opening:
        if engine not in _mailboxes:
            size = settings.whole_number("TOWPATH_MPI_MAILBOX", default=256, lowest=1) << 20
            try:
                _mailboxes[engine] = while_open(engine, lambda: Mailbox(engine, size))
            except (DeviceError, MemoryError) as error:
                _mailboxes[engine] = None
                events.emit(events.DEVICES, "ipc", f"{engine.device} has no mailbox: {error}")
        return _mailboxes[engine]


def can_open(engine: Engine, address: Address) -> bool:
    try:
        with _opening:
            _open(engine, address)
    except (DeviceError, MemoryError) as error:
        events.emit(events.DEVICES, "ipc", f"{engine.device} cannot open process {address.process}'s mailbox: {error}")
        return False
    return True


def take(engine: Engine | None, address: Address, offset: int, size: int, read: Callable[[View], None]) -> Reading:
    """Has `read` submit its use of a slot. That is on this engine if it can be, else where the mailbox is open."""
    with _opening:
        if engine is None or not can_open(engine, address):
            engine = _engine_for(address)
        view = bytes_view(engine, _open(engine, address), offset, offset + size)
        read(view)
        return Reading(view)


def _engine_for(address: Address) -> Engine:
    for engine in lifecycle.open_engines():
        if engine.device.kind == address.kind and (address.process, address.ordinal) in _mappings.get(engine, ()):
            return engine
    default = lifecycle.device()
    return lifecycle.engine_of(default if default.kind == address.kind else Device(address.kind, address.ordinal))


def _open(engine: Engine, address: Address) -> Buffer:
    gpu, own = engine.gpu, _mailboxes.get(engine)
    if gpu is None or engine.device.kind != address.kind:
        raise DeviceError(f"it is on a {address.kind} device")
    if own and own.address == address:  # A process cannot open its own handle.
        return own.buffer

    def close(mappings: _Mappings) -> None:
        for _, buffer in mappings.values():
            gpu.driver.close_exported(buffer.block.address)

    if engine not in _mappings:
        gpu.at_close(close, _mappings.setdefault(engine, _Mappings()))
    mappings, owner = _mappings[engine], (address.process, address.ordinal)
    if owner in mappings and mappings[owner][0] != address.handle:  # The owner has finalized, and begun again.
        stale = mappings.pop(owner)[1]
        view = bytes_view(engine, stale, 0, stale.size)
        on_host("closing a mailbox", engine, (), (view,), lambda: gpu.call(gpu.driver.close_exported, view.address))
    if owner not in mappings:
        start = while_open(engine, lambda: gpu.call(gpu.driver.open_exported, address.handle))
        mappings[owner] = address.handle, _buffer_at(start, address.size)
    return mappings[owner][1]
