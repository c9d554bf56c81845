"""Finds the CUDA toolkit's mathematical libraries."""

from __future__ import annotations

import ctypes
import functools

from towpath.errors import DeviceError

from .nvrtc import HOW_TO_INSTALL, version


@functools.cache
def library(name: str, need: str) -> ctypes.CDLL:
    """`name` is "cublas" or "cufft". `need` starts the message if it is missing."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = load_nvidia_dynamic_lib(name).abs_path
        return ctypes.CDLL(path or f"lib{name}.so.{version()[0] - (name == 'cufft')}")  # cuFFT's number lags by one.
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(f"{need}, which was not found ({reason}).\n{HOW_TO_INSTALL}") from None
