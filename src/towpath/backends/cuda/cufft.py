"""NVIDIA's Fourier transforms, through ctypes. Every call needs its plan's context to be current."""

from __future__ import annotations

import ctypes
import math
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from towpath.backends.fft_call import FftCall, FftLayout
from towpath.errors import DeviceError

from .toolkit import library

_ALLOCATION_FAILED = 2
_FORWARD, _INVERSE = -1, 1
_TYPES = {"fF": 0x2A, "Ff": 0x2C, "FF": 0x29, "dD": 0x6A, "Dd": 0x6C, "DD": 0x69}


def _library() -> ctypes.CDLL:
    return library("cufft", "A Fourier transform on a GPU needs cuFFT")


def _call(name: str, *args: Any) -> None:
    status = getattr(_library(), name)(*args)
    if status == _ALLOCATION_FAILED:
        raise MemoryError(f"{name}: out of memory")
    if status:
        raise DeviceError(f"cuFFT failed in {name}, with the status {status}.")


def create(layout: FftLayout, stream: int) -> tuple[int, int]:
    plan, workspace_bytes = c_int(), c_size_t()
    sizes = c_int64 * len(layout.lengths)
    ends: list[Any] = []
    for shape in map(layout.shape, (layout.source, layout.result)):
        stride, distance = (layout.count, 1) if layout.is_interleaved else (1, math.prod(shape))
        ends += sizes(*shape), c_int64(stride), c_int64(distance)
    lengths, kind = sizes(*layout.lengths), _TYPES[layout.source.char + layout.result.char]
    _call("cufftCreate", byref(plan))
    try:
        _call("cufftSetAutoAllocation", plan, 0)
        _call(
            "cufftMakePlanMany64",
            *(plan, len(lengths), lengths, *ends, kind, c_int64(layout.count), byref(workspace_bytes)),
        )
        _call("cufftSetStream", plan, c_void_p(stream))
    except BaseException:
        destroy(plan.value)
        raise
    return plan.value, workspace_bytes.value


def destroy(plan: int) -> None:
    _call("cufftDestroy", plan)


def run(plan: int, call: FftCall) -> None:
    if call.workspace:
        _call("cufftSetWorkArea", plan, c_void_p(call.workspace))
    _call("cufftXtExec", plan, c_void_p(call.source), c_void_p(call.result), _INVERSE if call.inverse else _FORWARD)
