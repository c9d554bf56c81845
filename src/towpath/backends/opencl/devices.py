"""Finds OpenCL's devices, and what each of them lacks."""

from __future__ import annotations

import os
import re
from typing import Any

import pyopencl as cl

from towpath.backends.contract import DeviceInfo, NoGpu
from towpath.compiler.codegen.target import Target

_EXTENSIONS = {
    "cl_khr_fp64": "double precision",
    "cl_khr_int64_base_atomics": "64-bit atomics",
    "cl_khr_int64_extended_atomics": "64-bit atomic minima and bit operations",
    "cl_khr_global_int32_extended_atomics": "atomics in global memory",
    "cl_khr_local_int32_extended_atomics": "atomics in local memory",
}
# PoCL's other ways of running a work-group give wrong results where a barrier is inside a branch.
_POCL_METHOD, _SOUND_METHOD = "POCL_WORK_GROUP_METHOD", "cbs"
_OLDEST_POCL = 5
_CPU_STACK_BYTES = 3 << 19  # Under `ulimit -s unlimited`, a thread has only 2 MiB.
NVIDIA = 0x10DE  # a vendor's number


def find() -> list[Any]:
    """All platforms' devices, GPUs first."""
    os.environ.setdefault(_POCL_METHOD, _SOUND_METHOD)
    found = []
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # which is how the loader says that there is none
        platforms = []
    for platform in dict.fromkeys(platforms):  # One that is registered twice is listed twice.
        found += platform.get_devices()
    if not found:
        raise NoGpu(
            "OpenCL is not available: no driver with a device is registered.\n"
            "Install your GPU's OpenCL driver, or PoCL for the CPU. If its .icd file is not in /etc/OpenCL/vendors, "
            "name its folder in OCL_ICD_VENDORS."
        )
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def info_of(device: Any) -> DeviceInfo:
    # OpenCL does not say how many threads a compute unit holds. Too high a guess only makes reductions' grids larger.
    target = Target(
        "opencl",
        warp_width=32,
        resident_threads=2048,
        shared_memory=device.local_mem_size,
        matrix_instructions=False,
        most_threads=min(device.max_work_group_size, device.max_work_item_sizes[0], 1024),
        argument_bytes=device.max_parameter_size,
        block_stack=_CPU_STACK_BYTES if device.type & cl.device_type.CPU else None,
        has_warps=False,
        blocks_may_wait=False,
    )
    memory, largest = device.global_mem_size, device.max_mem_alloc_size
    is_limited = largest < memory and device.vendor_id != NVIDIA  # whose driver allows more than it reports
    return DeviceInfo(device.name.strip(), 0, device.max_compute_units, memory, target, largest if is_limited else None)


def lacking(device: Any) -> list[str]:
    """What Towpath needs and the device does not have."""
    extensions = device.extensions.split()
    needs = {
        "OpenCL 1.2": device.version.split()[1] >= "1.2",
        "a compiler": device.compiler_available,
        "64-bit little-endian addresses": device.address_bits == 64 and device.endian_little,
        "subnormal float32 numbers": device.single_fp_config & cl.device_fp_config.DENORM,
        **{f"{what} ({name})": name in extensions for name, what in _EXTENSIONS.items()},
    }
    if device.type & cl.device_type.CPU and (pocl := re.search(r"(?i)PoCL (\d+)", device.platform.version)):
        needs[f"sound barriers (PoCL {_OLDEST_POCL} or later, with {_POCL_METHOD} unset or {_SOUND_METHOD})"] = (
            int(pocl[1]) >= _OLDEST_POCL and os.environ.get(_POCL_METHOD) == _SOUND_METHOD
        )
    return [what for what, is_there in needs.items() if not is_there]
