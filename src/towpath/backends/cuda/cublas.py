"""NVIDIA's BLAS, through ctypes and with 64-bit sizes. Every call needs its handle's context to be current."""

from __future__ import annotations

import ctypes
import functools
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from towpath.backends.blas_call import ARGUMENTS, PREFIXES, BlasCall, ColumnMajor
from towpath.backends.contract import BLAS_WORKSPACE_BYTES
from towpath.compiler.ir.types import DType
from towpath.errors import DeviceError

from . import gemm
from .toolkit import library

_ALLOCATION_FAILED = 3
_LETTERS = {"trans_a": "NTC", "trans_b": "NTC", "side": "LR", "uplo": "LU", "diag": "NU"}  # in their enums' order
# The others also exist without "_v2", as an older interface that takes no handle.
_WITHOUT_VERSION = ("geam", "syrkx", "herkx")


@functools.cache
def _library() -> ctypes.CDLL:
    cublas = library("cublas", "A large product on a GPU needs cuBLAS")
    cublas.cublasGetStatusName.restype = ctypes.c_char_p
    return cublas


def _call(name: str, *args: Any) -> None:
    if status := getattr(_library(), name)(*args):
        raise _failure(name, status)


def _failure(name: str, status: int) -> Exception:
    if status == _ALLOCATION_FAILED:
        return MemoryError(f"{name}: out of memory")
    return DeviceError(f"cuBLAS failed in {name}: {_library().cublasGetStatusName(status).decode()}.")


def create(stream: int, workspace: int) -> int:
    handle = c_void_p()
    _call("cublasCreate_v2", byref(handle))
    assert handle.value
    try:
        _call("cublasSetStream_v2", handle, c_void_p(stream))
        # cublasSetStream drops the workspace, so it is set afterwards.
        _call("cublasSetWorkspace_v2", handle, c_void_p(workspace), c_size_t(BLAS_WORKSPACE_BYTES))
    except BaseException:
        destroy(handle.value)
        raise
    return handle.value


def destroy(handle: int) -> None:
    _call("cublasDestroy_v2", c_void_p(handle))


@functools.cache
def _gemm(dtype: DType, is_stacked: bool) -> int:
    name = f"cublas{PREFIXES[dtype.char].upper()}gemm{'StridedBatched' if is_stacked else '_v2'}_64"
    return ctypes.cast(_library()[name], c_void_p).value or 0


def run(handle: int, call: BlasCall) -> None:
    if call.routine == "gemm":
        if status := gemm.multiply(_gemm(call.dtype, call.stacked > 1), handle, call):
            raise _failure("gemm", status)
        return
    args: list[Any] = []
    for name, value in call.arguments(ARGUMENTS[call.routine]):
        if isinstance(value, ColumnMajor):
            args += c_void_p(value.address), c_int64(value.pitch)
        elif isinstance(value, str):
            args.append(c_int(_LETTERS[name].index(value)))
        else:
            args.append(c_int64(value) if isinstance(value, int) else value)
    version = "" if call.routine in _WITHOUT_VERSION else "_v2"
    _call(f"cublas{call.prefix.upper()}{call.routine}{version}_64", c_void_p(handle), *args)
