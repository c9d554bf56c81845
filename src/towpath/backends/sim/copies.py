"""The simulated driver's copies."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from towpath.backends.contract import Bytes, Copy, PitchedCopy

from .contexts import ContextCalls, Rejected, driver_call
from .memory import DEVICE_TAG, real_address
from .schedule import Work


def _check_direction(copy: Copy | PitchedCopy) -> None:
    on_host = copy.destination < DEVICE_TAG, copy.source < DEVICE_TAG
    if on_host != (copy.direction == "download", copy.direction == "upload"):
        raise Rejected(f"the addresses do not fit a copy of the kind '{copy.direction}'")


class CopyCalls(ContextCalls):
    most_peers = 8  # of each device. With 0 they cannot reach one another at all.

    def _reset(self) -> None:
        super()._reset()
        self._peers: set[tuple[int, int]] = set()  # a context, and one whose memory it reaches
        self.copies_through_host = 0  # between devices

    def can_reach(self, ordinal: int, peer: int) -> bool:
        return ordinal != peer and self.most_peers > 0

    @driver_call
    def enable_peer_access(self, peer_context: int) -> bool:
        context, live = self._context(), set(self._contexts.values())
        if peer_context not in live or not self.can_reach(self._ordinal(context), self._ordinal(peer_context)):
            raise Rejected("the peer is no live context of a device within reach")
        reached = {far for near, far in self._peers if near == context and far in live}
        if len(reached | {peer_context}) > self.most_peers:
            return False
        self._peers.add((context, peer_context))
        return True

    def _note_route(self, into: int, out_of: int) -> None:
        self.copies_through_host += into != out_of and not {(into, out_of), (out_of, into)} <= self._peers

    @driver_call
    def copy(self, copy: Copy, stream: int) -> None:
        context, stream = self._context(), self._stream(stream)
        _check_direction(copy)
        host = {"upload": copy.source, "download": copy.destination}.get(copy.direction)
        if host is None or self._memory.find(host):
            self._enqueue_copy(copy, context, context, stream)
        else:
            self._enqueue_copy(copy, context, context, stream, pageable=host)
            self._schedule.wait(self._schedule.clocks[stream])

    @driver_call
    def copy_from_peer(self, copy: Copy, destination_context: int, source_context: int, stream: int) -> None:
        self._note_route(destination_context, source_context)
        self._enqueue_copy(copy, destination_context, source_context, self._stream(stream))

    def _enqueue_copy(self, copy: Copy, into: int, out_of: int, stream: int, pageable: int | None = None) -> None:
        def run(work: Work) -> None:
            for address, context, writes in ((copy.source, out_of, False), (copy.destination, into, True)):
                if address != pageable:
                    allocation = self._memory.resolve(address, address + copy.size, context)
                    self._memory.access(work, allocation, address, address + copy.size, writes)
            ctypes.memmove(real_address(copy.destination), real_address(copy.source), copy.size)

        if abs(copy.destination - copy.source) < copy.size:
            raise Rejected("the source and the destination overlap")
        self._schedule.enqueue(stream, "a copy", run)

    @driver_call
    def copy_pitched(self, copy: PitchedCopy, destination_context: int, source_context: int, stream: int) -> None:
        def reach(work: Work, start: int, pitch: int, context: int, writes: bool) -> Bytes:
            stop = start + (copy.lines - 1) * pitch + copy.width
            self._memory.access(work, self._memory.resolve(start, stop, context), start, stop, writes)
            memory: Any = (ctypes.c_char * (stop - start)).from_address(real_address(start))
            return np.ndarray((copy.lines, copy.width), np.uint8, memory, strides=(pitch, 1))

        def run(work: Work) -> None:
            values = reach(work, copy.source, copy.source_pitch, source_context, False)
            reach(work, copy.destination, copy.destination_pitch, destination_context, True)[...] = values

        _check_direction(copy)
        if not (copy.lines > 0 and 0 < copy.width <= min(copy.source_pitch, copy.destination_pitch)):
            raise Rejected("the copy is empty, or wider than a pitch")
        self._note_route(destination_context, source_context)
        self._schedule.enqueue(self._stream(stream), "a pitched copy", run)

    @driver_call
    def write_word(self, address: int, value: int, stream: int) -> None:
        context, stream = self._context(), self._stream(stream)

        def run(work: Work) -> None:
            self._memory.access(work, self._memory.resolve(address, address + 8, context), address, address + 8, True)
            ctypes.c_uint64.from_address(real_address(address)).value = value

        self._schedule.enqueue(stream, "a write", run)
