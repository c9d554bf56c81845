"""The table of backends, by the kind that starts a device's name. Reading it starts no driver."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from towpath.compiler.codegen.target import HOST, Target
from towpath.errors import DeviceError

from .contract import Driver, GpuBackend, OpenDevice
from .cpu.device import Cpu
from .cuda import libcuda
from .gpu.device import Gpu


def _start_cuda() -> Driver:
    try:
        return libcuda.driver()
    except DeviceError as error:
        raise type(error)(f'CUDA is not available: {error}.\nThe devices "cpu" and "sim" need no GPU.') from None


def _start_opencl() -> Driver:
    from .opencl import driver  # which imports PyOpenCL

    return driver()


def _loaded_opencl() -> Driver | None:
    opencl = sys.modules.get(f"{__package__}.opencl")
    return _start_opencl() if opencl and opencl.driver.cache_info().currsize else None


def _start_simulator() -> Driver:
    from . import sim  # Few programs need it, so importing Towpath does not load it.

    return sim.driver()


def _loaded_simulator() -> Driver | None:
    return _start_simulator() if f"{__package__}.sim" in sys.modules else None


HOST_KIND = "cpu"
DEFAULT_GPU_KIND = "cuda"  # used without being asked for, where there is such a GPU
PYOPENCL_KIND = "opencl"  # on which PyOpenCL's arrays are
GPU_BACKENDS = {
    "cuda": GpuBackend(_start_cuda, libcuda.started, has_cuda_memory=True),
    "opencl": GpuBackend(_start_opencl, _loaded_opencl),
    "sim": GpuBackend(_start_simulator, _loaded_simulator),
}


def driver_for(kind: str) -> Driver:
    return GPU_BACKENDS[kind].start()


def has_cuda_memory(kind: str) -> bool:
    return kind in GPU_BACKENDS and GPU_BACKENDS[kind].has_cuda_memory


def running_drivers() -> Iterator[tuple[str, Driver]]:
    """The drivers that this process has already started, with their kinds."""
    for kind, backend in GPU_BACKENDS.items():
        if (driver := backend.loaded()) and driver.started_in and not driver.forked:
            yield kind, driver


def target(kind: str, index: int) -> Target:
    return HOST if kind == HOST_KIND else driver_for(kind).devices()[index].target


def open_device(kind: str, index: int) -> OpenDevice:
    return Cpu() if kind == HOST_KIND else Gpu(driver_for(kind), index)
