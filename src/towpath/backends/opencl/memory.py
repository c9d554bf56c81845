"""Gives OpenCL's buffers addresses, and copies by those.

A buffer has no address of its own, so each gets a number, and the addresses whose bits 40 to 60 are that number.
It starts in the middle of them, as a kernel may be given an address before its first element. Bit 61 keeps them
all from the host's. Shared virtual memory has real addresses, but NVIDIA's driver copies all of it on the host.
"""

from __future__ import annotations

import itertools
import os
from typing import Any

import pyopencl as cl

from towpath.backends.contract import Copy, PitchedCopy
from towpath.errors import DeviceError

from . import library, sending
from .library import words

_OFFSET_BITS, _MOST_BUFFERS = 40, 1 << 21
_START = 1 << (_OFFSET_BITS - 1)
_KINDS = {"upload": "Write", "download": "Read", "device": "Copy"}


class Buffers:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._by_number: dict[int, Any] = {}
        self.own_addresses: dict[int, int] = {}  # of the buffers that Towpath allocated, by cl_mem
        self._new_numbers = itertools.count(1)  # 0 is for the addresses of arrays that have no memory
        self._free_numbers: list[int] = []

    def add(self, buffer: cl.Buffer, is_own: bool = True) -> int:
        """Keeps the buffer, and gives the address of its start."""
        try:
            number = self._free_numbers.pop()
        except IndexError:
            number = next(self._new_numbers)
        if number >= _MOST_BUFFERS or buffer.size > _START:
            raise MemoryError("out of addresses for OpenCL's buffers")
        self._by_number[number] = buffer
        sending.set_buffer(number, buffer.int_ptr)
        address = (_MOST_BUFFERS + number << _OFFSET_BITS) + _START
        if is_own:
            self.own_addresses[buffer.int_ptr] = address
        return address

    def remove(self, address: int) -> None:
        if os.getpid() != self._process:  # The buffer is the parent's.
            return
        number = (address >> _OFFSET_BITS) - _MOST_BUFFERS
        sending.set_buffer(number, 0)
        self.own_addresses.pop(self._by_number[number].int_ptr, None)
        del self._by_number[number]
        self._free_numbers.append(number)

    def locate(self, address: int) -> tuple[cl.Buffer, int]:
        """The buffer that holds an address, and its offset there."""
        slot, offset = divmod(address, 1 << _OFFSET_BITS)
        if (buffer := self._by_number.get(slot - _MOST_BUFFERS)) is None:
            raise DeviceError(f"{address:#x} is in none of Towpath's OpenCL buffers.")
        return buffer, offset - _START

    def copy(self, copy: Copy, queue: int) -> None:
        if not copy.size:
            return
        name = f"clEnqueue{_KINDS[copy.direction]}Buffer"
        if copy.direction == "device":
            (source, start), (destination, to) = self.locate(copy.source), self.locate(copy.destination)
            library.call(name, queue, source.int_ptr, destination.int_ptr, start, to, copy.size, 0, 0, 0)
        else:
            on_device, on_host = copy[1:3] if copy.direction == "upload" else (copy.source, copy.destination)
            buffer, offset = self.locate(on_device)
            library.call(name, queue, buffer.int_ptr, False, offset, copy.size, on_host, 0, 0, 0)
        library.call("clFlush", queue)

    def copy_pitched(self, copy: PitchedCopy, queue: int) -> None:
        """A driver may want a rectangle's rows to start at multiples of its pitch, and to lie wholly in the buffer."""
        direction, destination, source, width, lines, destination_pitch, source_pitch = copy
        if lines <= 1 or width == destination_pitch == source_pitch:
            return self.copy(Copy(direction, destination, source, width * lines), queue)
        into, out_of, last = (destination, destination_pitch), (source, source_pitch), lines - 1
        (first, first_pitch), (second, second_pitch) = (into, out_of) if direction == "upload" else (out_of, into)
        buffer, offset = self.locate(first)
        other, other_offset = self.locate(second) if direction == "device" else (None, 0)
        done = 0
        while done < width:
            row, start = divmod(offset + done, first_pitch)
            other_row, other_start = divmod(other_offset + done, second_pitch)
            size = min(width - done, first_pitch - start, second_pitch - other_start)
            corners = words(start, row, 0), words(other_start, other_row, 0)
            layout = *corners, words(size, last, 1), first_pitch, 0, second_pitch, 0
            between = (False, *layout, second) if other is None else (other.int_ptr, *layout)
            library.call(f"clEnqueue{_KINDS[direction]}BufferRect", queue, buffer.int_ptr, *between, 0, 0, 0)
            done += size
        self.copy(Copy(direction, destination + last * destination_pitch, source + last * source_pitch, width), queue)
