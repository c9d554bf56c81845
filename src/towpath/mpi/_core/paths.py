"""Chooses the path of a message from device memory: CUDA IPC, direct to a CUDA-aware MPI, or staged on the host."""

from __future__ import annotations

import os

from towpath.backends import registry
from towpath.errors import DeviceError
from towpath.runtime.core import events

from . import library

_CHOICES = ("auto", "ipc", "direct", "staged")


def chosen() -> str:
    path = os.environ.get("TOWPATH_MPI_PATH", "").strip() or "auto"
    if path not in _CHOICES:
        raise DeviceError(f"TOWPATH_MPI_PATH is {path!r}. Set it to ipc, direct or staged, or unset it.")
    if path == "direct" and not library.is_cuda_aware():
        raise DeviceError(
            f"TOWPATH_MPI_PATH is 'direct', but this {library.name()} is not CUDA-aware.\n"
            "Unset the variable, or use an MPI library that takes device memory."
        )
    return path


def for_device(choice: str, kind: str, same_node: bool) -> str:
    if choice == "staged" or (choice == "ipc" and not same_node):
        return "staged"
    if same_node and choice != "direct":
        return "ipc"
    return "direct" if takes_memory_of(kind) else "staged"


def takes_memory_of(kind: str) -> bool:
    return registry.has_cuda_memory(kind) and library.is_cuda_aware()


def describe() -> str:
    near, far = (for_device(chosen(), registry.DEFAULT_GPU_KIND, same_node) for same_node in (True, False))
    return f"path for device memory: {near} within a node, {far} between nodes (TOWPATH_MPI_PATH)"


def note(path: str, size: int, peer: int) -> None:
    if events.listeners:
        events.emit(events.OPERATIONS, "message", f"{path} path, {size} bytes to rank {peer}")
