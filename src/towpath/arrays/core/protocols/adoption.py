"""Views of other libraries' arrays, by whichever protocol they offer."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from towpath.arrays.core.assignment import new_view
from towpath.arrays.core.masked import refuse_masked
from towpath.runtime.core import neighbours
from towpath.runtime.core.views import View
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.interop import sharing
from towpath.runtime.memory.addresses import Location, locate_address
from towpath.runtime.submission.transfers import address_of

from . import cuda_interface, description, dlpack, opencl


def _is_never_an_array(value: object) -> bool:
    return isinstance(value, type | np.generic | int | float | complex | str | tuple | list)


def as_numpy(array: Any) -> np.ndarray[Any, Any] | None:
    """A NumPy view of a host array, by the array interface or the buffer protocol. None if it offers neither."""
    if isinstance(array, ctypes._SimpleCData | ctypes._Pointer):
        raise TypeError(f"A {type(array).__name__} is no array. Give an address as a Python int, such as its .value.")
    refuse_masked(array)
    try:
        exposed = array if hasattr(array, "__array_interface__") else memoryview(array)
    except TypeError:
        return None
    return np.asarray(exposed)


def may_be_on_gpu(array: Any) -> bool:
    offers_protocol = hasattr(array, "__dlpack__") or hasattr(array, "__cuda_array_interface__")
    return offers_protocol or neighbours.is_pyopencl_array(array)


def view_of(array: Any) -> View | None:
    """A view that shares the array's memory, or None if it is no array."""
    stream = None
    if _is_never_an_array(array):
        return None
    # DLPack comes before the CUDA Array Interface, in which PyTorch does not say what stream it is using.
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        neighbours.refuse_lazy_view(array)
        memory = dlpack.describe(array)
    elif (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        memory, stream = cuda_interface.describe(array, interface)
    elif neighbours.is_pyopencl_array(array):
        memory, stream = opencl.describe(array)
    elif (on_host := as_numpy(array)) is not None:
        memory = description.from_numpy(on_host)
    else:
        return None
    if all(memory.shape):
        return sharing.adopt(memory, stream)
    return new_view(engine_of(memory.device), memory.shape, memory.dtype)


def locate(array: Any) -> Location | None:
    """Where another library's array is, whatever its dtype. None if it is no array."""
    if _is_never_an_array(array):
        return None
    if neighbours.is_pyopencl_array(array):
        return Location("device", opencl.describe(array)[0].device)
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        address, gpu = interface["data"][0], None
    elif hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        address, gpu = dlpack.address_of(array), array.__dlpack_device__()[1]
    elif (on_host := as_numpy(array)) is not None:
        return locate_address(address_of(on_host))
    else:
        return None
    if not address and (interface is not None or dlpack.is_on_gpu(array)):
        return Location("device", description.place_of_empty(gpu))
    return locate_address(address)


def source_view(data: Any) -> View | None:
    """A view to copy another library's array from. None if NumPy can read and convert the data on the host."""
    if hasattr(data, "__dlpack__"):
        neighbours.refuse_lazy_view(data)
        return view_of(data) if dlpack.is_on_gpu(data) or not hasattr(data, "__array__") else None
    if neighbours.is_pyopencl_array(data):
        return view_of(opencl.copy_if_unshareable(data))
    return view_of(data) if hasattr(data, "__cuda_array_interface__") else None
