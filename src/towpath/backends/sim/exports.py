"""Simulated device memory that other processes can map: an anonymous file, which they reach through /proc."""

from __future__ import annotations

import mmap
import os
import struct
import tempfile
import weakref

import numpy as np

from .memory import DEVICE_TAG, Allocation

_HANDLE = struct.Struct("=2q8sq32x")  # the process, its descriptor, a random token that ends the file, the size


def create(size: int, context: int) -> tuple[Allocation, bytes]:
    with tempfile.TemporaryFile() as file:  # Some builds of Python have no os.memfd_create.
        descriptor = os.dup(file.fileno())
    os.pwrite(descriptor, token := os.urandom(8), size)
    allocation = _mapped(descriptor, size, context)
    weakref.finalize(allocation, os.close, descriptor).atexit = False
    return allocation, _HANDLE.pack(os.getpid(), descriptor, token, size)


def open_handle(handle: bytes, context: int) -> Allocation:
    """Raises OSError if the handle is this process's own, or its memory has been freed."""
    process, number, token, size = _HANDLE.unpack(handle)
    if process == os.getpid():
        raise OSError("a process cannot open its own handle")
    path = f"/proc/{process}/fd/{number}"
    if not os.path.isfile(path):
        raise OSError("the handle is stale")
    with open(path, "r+b") as file:
        if os.pread(file.fileno(), len(token), size) != token:
            raise OSError("the handle is stale")
        return _mapped(file.fileno(), size, context)


def _mapped(descriptor: int, size: int, context: int) -> Allocation:
    storage = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
    return Allocation(storage.ctypes.data + DEVICE_TAG, size, context, storage, between_processes=True)
