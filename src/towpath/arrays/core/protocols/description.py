"""Checks another library's description of its array, before Towpath relies on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from towpath.backends.contract import PyOpenClObjects
from towpath.compiler.ir.arguments import byte_range
from towpath.compiler.ir.types import C_NAMES, SUPPORTED, DType
from towpath.errors import DeviceError
from towpath.runtime.core.devices import CPU, Device, gpu_kind, parse
from towpath.runtime.core.views import MOST_DIMENSIONS, View, row_major
from towpath.runtime.interop.sharing import ForeignMemory
from towpath.runtime.memory.addresses import locate_address
from towpath.runtime.submission.queues import current_device
from towpath.runtime.submission.transfers import address_of


def name_of(array: object) -> str:
    return f"{type(array).__module__.partition('.')[0]}.{type(array).__name__}".removeprefix("builtins.")


def has_no_address(view: View) -> str | None:
    """Why a library that takes addresses cannot have the view, if it is OpenCL's memory."""
    if not view.engine.offers(PyOpenClObjects):
        return None
    return (
        f"An array on {view.engine.device} has no address that CuPy, PyTorch, mpi4py or the like could use.\n"
        "Share it with tp.to_pyopencl, send it with towpath.mpi, or copy it with tp.to_numpy or to_device."
    )


def refuse_dtype(array: object, dtype: object) -> TypeError:
    if getattr(dtype, "names", None):
        return TypeError(f"This {name_of(array)} holds records, which cannot be shared. Copy it with tp.asarray.")
    return TypeError(f"This {name_of(array)} holds {dtype}. Convert it first: Towpath arrays hold {SUPPORTED}.")


def confirm_on_gpu(array: object, address: int) -> Device:
    device = locate_address(address).device
    if device == CPU:
        raise DeviceError(
            f"This {name_of(array)} says that it is on a GPU, but the driver finds no GPU memory at {address:#x}.\n"
            "If it is host memory, pass it as a NumPy array. Otherwise it has been freed, or is smaller than it says."
        )
    return device


def place_of_empty(ordinal: int | None) -> Device:
    """The device of an empty GPU array, which has no address to ask the driver about."""
    current = current_device()
    return parse(f"{gpu_kind(current)}:{current.index if ordinal is None else ordinal}")


def checked_memory(
    array: object,
    owner: object,
    address: int,
    dtype: DType,
    shape: Sequence[int],
    byte_strides: Sequence[int] | None,
    writable: bool,
    device: Device,
) -> ForeignMemory:
    if dtype not in C_NAMES:
        raise refuse_dtype(array, dtype)
    shape = tuple(map(int, shape))
    if min(shape, default=0) < 0 or len(shape) > MOST_DIMENSIONS:
        raise BufferError(f"This {name_of(array)} gives {shape} as its shape, which is none.")
    # A GPU moves a complex number in one access, and the CPU a part at a time.
    alignment = dtype.alignment if device == CPU else dtype.itemsize
    strides, misplaced = row_major(shape), address % alignment
    if byte_strides is not None:
        used = [
            int(stride) if extent > 1 else dtype.itemsize for extent, stride in zip(shape, byte_strides, strict=True)
        ]
        strides = tuple(stride // dtype.itemsize for stride in used)
        misplaced = misplaced or any(stride % dtype.itemsize for stride in used)
    if misplaced and all(shape):
        raise BufferError(f"The elements of this {name_of(array)} are not aligned in memory. Pass a copy of it.")
    if device != CPU and all(shape):
        start, stop = byte_range(address, dtype.itemsize, shape, strides)
        for end in {start, stop - 1} - {address}:
            confirm_on_gpu(array, end)
    # Writing a broadcast array would make independent iterations collide.
    writable = writable and (0 not in strides or not all(shape))
    return ForeignMemory(owner, address, np.dtype(dtype.name), shape, strides, writable, device)


def from_numpy(array: np.ndarray[Any, Any]) -> ForeignMemory:
    address = address_of(array)
    return checked_memory(array, array, address, array.dtype, array.shape, array.strides, array.flags.writeable, CPU)
