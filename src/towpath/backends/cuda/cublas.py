"""NVIDIA's BLAS, through ctypes and with 64-bit sizes. Every call needs its handle's context to be current."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from towpath.backends.blas_call import ARGUMENTS, PREFIXES, BlasCall, ColumnMajor
from towpath.backends.contract import BLAS_WORKSPACE_BYTES
from towpath.compiler.ir.types import DType
from towpath.errors import DeviceError

from .toolkit import library

_ALLOCATION_FAILED = 3
_LETTERS = {"trans_a": "NTC", "trans_b": "NTC", "side": "LR", "uplo": "LU", "diag": "NU"}  # in their enums' order
_TRANSPOSES = {"N": 0, "T": 1, "C": 2}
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
def _gemm(dtype: DType, is_stacked: bool) -> tuple[Any, Callable[[complex], bytes]]:
    """The function, and what packs a number for it."""
    prefix, packing = PREFIXES[dtype.char].upper(), struct.Struct(2 * dtype.char.lower()).pack
    function = _library()[f"cublas{prefix}gemmStridedBatched_64" if is_stacked else f"cublas{prefix}gemm_v2_64"]
    matrix = [c_void_p, c_int64, *[c_int64] * is_stacked]
    sizes = [c_int64] * 3
    function.argtypes = [
        c_void_p,
        c_int,
        c_int,
        *sizes,
        c_char_p,
        *matrix * 2,
        c_char_p,
        *matrix,
        *[c_int64] * is_stacked,
    ]
    return function, lambda number: packing(number.real, number.imag)  # A real routine reads only the first part.


def _multiply(handle: int, call: BlasCall) -> None:
    """What `run` does for any routine, in a fraction of its time, and for stacks too."""
    _, dtype, a, b, c, alpha, beta, trans_a, trans_b, _, _, _, stacked = call
    function, packed = _gemm(dtype, stacked > 1)
    start = handle, _TRANSPOSES[trans_a], _TRANSPOSES[trans_b], c.rows, c.columns, call.k, packed(alpha)
    if stacked > 1:
        operands = a.address, a.pitch, a.step, b.address, b.pitch, b.step
        status = function(*start, *operands, packed(beta), c.address, c.pitch, c.step, stacked)
    else:
        status = function(*start, a.address, a.pitch, b.address, b.pitch, packed(beta), c.address, c.pitch)
    if status:
        raise _failure(function.__name__, status)


def run(handle: int, call: BlasCall) -> None:
    if call.routine == "gemm":
        return _multiply(handle, call)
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
