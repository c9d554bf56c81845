"""NVIDIA's Fourier transforms, through ctypes. Every call needs its plan's context to be current."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from towpath.backends.fft_call import FftCall, FftLayout
from towpath.errors import DeviceError

from .toolkit import library

_ALLOCATION_FAILED = 2
_FORWARD, _INVERSE = -1, 1
_KINDS = {"fF": "R2C", "Ff": "C2R", "FF": "C2C", "dD": "D2Z", "Dd": "Z2D", "DD": "Z2Z"}  # by the two dtypes
_CODES = {"R2C": 0x2A, "C2R": 0x2C, "C2C": 0x29, "D2Z": 0x6A, "Z2D": 0x6C, "Z2Z": 0x69}


def _library() -> ctypes.CDLL:
    return library("cufft", "A Fourier transform on a GPU needs cuFFT")


def _call(name: str, *args: Any) -> None:
    status = getattr(_library(), name)(*args)
    if status == _ALLOCATION_FAILED:
        raise MemoryError(f"{name}: out of memory")
    if status:
        raise DeviceError(f"cuFFT failed in {name}, with the status {status}.")


def _kind(layout: FftLayout) -> str:
    return _KINDS[layout.source.char + layout.result.char]


def create(layout: FftLayout, stream: int) -> tuple[int, int]:
    plan, workspace_bytes = c_int(), c_size_t()
    lengths, kind = (c_int64 * len(layout.lengths))(*layout.lengths), _CODES[_kind(layout)]
    # The shape in memory, the stride and the distance between signals. Without the first, the signals are dense.
    spacing = (lengths, c_int64(layout.count), c_int64(1)) if layout.is_interleaved else (None, c_int64(1), c_int64(0))
    _call("cufftCreate", byref(plan))
    try:
        _call("cufftSetAutoAllocation", plan, 0)
        _call(
            "cufftMakePlanMany64",
            *(plan, len(lengths), lengths, *spacing, *spacing, kind, c_int64(layout.count), byref(workspace_bytes)),
        )
        _call("cufftSetStream", plan, c_void_p(stream))
    except BaseException:
        destroy(plan.value)
        raise
    return plan.value, workspace_bytes.value


def destroy(plan: int) -> None:
    _call("cufftDestroy", plan)


def run(plan: int, call: FftCall) -> None:
    direction = [_INVERSE if call.inverse else _FORWARD] if call.layout.source == call.layout.result else []
    _call("cufftSetWorkArea", plan, c_void_p(call.workspace))
    _call(f"cufftExec{_kind(call.layout)}", plan, c_void_p(call.source), c_void_p(call.result), *direction)
