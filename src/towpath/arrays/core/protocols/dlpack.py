"""Exports and imports arrays by DLPack.

No capsule here has a Python destructor, which would swallow an exception in flight and could run after the
interpreter has gone. Exports are NumPy's capsules, with the device changed. An import's capsule is kept
unconsumed, so that its own destructor releases the tensor.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from towpath.arrays.core.assignment import copy_of
from towpath.backends import registry
from towpath.backends.contract import LEGACY_STREAM
from towpath.errors import DeviceError
from towpath.runtime.core import neighbours
from towpath.runtime.core.devices import CPU, Device
from towpath.runtime.core.views import View
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.devices.streams import checked_handle
from towpath.runtime.interop import sharing
from towpath.runtime.interop.sharing import ForeignMemory
from towpath.runtime.submission.queues import refuse_in_recording

from .description import checked_memory, confirm_on_gpu, has_no_address, name_of, place_of_empty, refuse_dtype
from .holder import Holder

ON_CPU, ON_CUDA, PINNED, ON_OPENCL, MANAGED = 1, 2, 3, 4, 13
NO_ORDERING = -1
_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_content(capsule, b"dltensor")), None
    if not _is_named(capsule, b"dltensor_versioned"):
        raise BufferError(f"__dlpack__ gave {capsule!r:.80}, which is not an unused DLPack capsule.")
    versioned = _Versioned.from_address(_content(capsule, b"dltensor_versioned"))
    if versioned.major != 1:
        raise BufferError(f"__dlpack__ gave a capsule of DLPack {versioned.major}, and Towpath reads version 1.")
    return versioned.tensor, versioned


def device_of(view: View) -> tuple[int, int]:
    if not view.engine.target.is_gpu:
        return ON_CPU, 0
    return ON_OPENCL if has_no_address(view) else ON_CUDA, view.engine.device.index


def _device_named(pair: Any) -> tuple[int, int]:
    """The standard lets the type be any enum, not only one that is an int."""
    return int(getattr(pair[0], "value", pair[0])), int(pair[1])


def _refuse_bare_mpi(view: View) -> None:
    """mpi4py asks for a capsule with no ordering, and would crash on an address that is only simulated."""
    if "mpi4py.MPI" in sys.modules and not registry.has_cuda_memory(view.engine.device.kind):
        raise BufferError(
            f"mpi4py cannot read an array on {view.engine.device}, and would not wait for a GPU's work on one.\n"
            "Use towpath.mpi's Comm or File in place of mpi4py's, or pass tp.to_numpy(array)."
        )


def export(view: View, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    refuse_in_recording("Exporting an array")
    for name, pair in (("max_version", max_version), ("dl_device", dl_device)):
        if pair is not None and not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(f"{name} is {pair!r}, but must be None or a tuple of two integers.")
    here = device_of(view)
    wanted = here if dl_device is None else _device_named(dl_device)
    if wanted != here and (wanted != (ON_CPU, 0) or copy is False):
        raise BufferError(
            f"This array is on {view.engine.device}, DLPack device {here}, and cannot be exported to {wanted}"
            f"{' without a copy' if copy is False else ''}. Move it with to_device first."
        )
    if wanted[0] == ON_OPENCL:
        raise BufferError(has_no_address(view))
    if wanted[0] == ON_CPU and stream is not None:
        raise ValueError(f"stream is {stream!r}, but must be None for an array on the CPU.")
    unordered = wanted[0] == ON_CPU or (isinstance(stream, int | np.integer) and stream == NO_ORDERING)
    handle = None if unordered else LEGACY_STREAM if stream is None else checked_handle(stream)
    versioned = max_version is not None and max_version[0] >= 1
    if unordered and wanted[0] == ON_CUDA:
        _refuse_bare_mpi(view)
    copied = bool(copy) or wanted != here
    if copied:
        view = copy_of(view, engine_of(CPU) if wanted != here else None)
        # The consumer could order itself after the original, but knows nothing of the copy.
        handle = handle or LEGACY_STREAM
    if not (versioned or view.writable):
        raise BufferError("This array is read-only, which only DLPack 1 can say. Pass max_version=(1, 0), or a copy.")
    holder = Holder(view)
    capsule = np.asarray(holder).__dlpack__(max_version=(1, 0) if versioned else None)
    tensor, header = _open(capsule)
    tensor.device_type, tensor.device_id = wanted
    if header and copied:
        header.flags |= _COPIED
    sharing.export(view, holder, handle)
    return capsule


def is_on_gpu(array: Any) -> bool:
    return _device_named(array.__dlpack_device__())[0] in (ON_CUDA, MANAGED)


def _request(array: Any, stream: int) -> object:
    options = {"stream": stream} if is_on_gpu(array) else {}
    try:
        return array.__dlpack__(**options, max_version=(1, 0))
    except TypeError:  # from before DLPack 1
        return array.__dlpack__(**options)


def address_of(array: Any) -> int:
    capsule = _request(array, NO_ORDERING)
    tensor, _ = _open(capsule)
    return int(tensor.data + tensor.byte_offset)


def describe(array: Any) -> ForeignMemory:
    device_type, ordinal = _device_named(array.__dlpack_device__())
    if device_type not in (ON_CPU, ON_CUDA, PINNED, MANAGED):
        raise DeviceError(
            f"This {name_of(array)} is on DLPack device type {device_type}. Move it to the CPU or to CUDA."
        )
    stream = sharing.receiving_stream(ordinal)
    if device_type in (ON_CUDA, MANAGED) and neighbours.owns(array):
        # CuPy would order the stream of its current GPU, and PyTorch would refuse.
        engine = engine_of(Device(neighbours.DEVICE_KIND, ordinal))
        capsule = neighbours.call_on(engine, array, lambda: _request(array, stream))
    else:
        capsule = _request(array, stream)
    tensor, header = _open(capsule)
    name = f"{_KINDS.get(tensor.code, 'unknown')}{tensor.bits}".replace("bool8", "bool")
    if tensor.lanes != 1 or name not in np.sctypeDict:
        raise refuse_dtype(array, name if tensor.lanes == 1 else f"vectors of {name}")
    dtype, shape, address = np.dtype(name), tensor.shape[: tensor.ndim], tensor.data + tensor.byte_offset
    strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]] if tensor.strides else None
    # JAX's arrays never change, but its capsules have no way to say so.
    writable = not (header and header.flags & _READ_ONLY) and not type(array).__module__.startswith("jax")
    device = CPU
    if device_type in (ON_CUDA, MANAGED):
        device = confirm_on_gpu(array, address) if all(shape) else place_of_empty(ordinal)
    return checked_memory(array, capsule, address, dtype, shape, strides, writable, device)
