"""SciPy's BLAS, by address. Its Python wrappers take no pitch, so they would copy every part of a matrix."""

from __future__ import annotations

import ctypes
import functools
import importlib
from ctypes import byref, c_char_p, c_int, c_void_p, py_object
from typing import Any

import numpy as np

from towpath.backends.blas_call import ARGUMENTS, BlasCall, ColumnMajor

_STRIP = 256  # columns


def run(call: BlasCall) -> None:
    """Runs the call on host memory, with the GIL released."""
    if call.routine == "geam":
        a = _as_numpy(call, call.a)
        _as_numpy(call, call.c)[...] = a if call.trans_a == "N" else a.T if call.trans_a == "T" else a.T.conj()
    elif call.routine in ("syrkx", "herkx"):
        _update_triangle(call)
    elif call.routine == "trmm":  # Here it works in place only.
        if call.b != call.c:
            _as_numpy(call, call.c)[...] = _as_numpy(call, call.b)
        _call(call, ARGUMENTS["trsm"])
    else:
        _call(call, ARGUMENTS[call.routine])


def _call(call: BlasCall, names: str) -> None:
    args: list[Any] = []
    for _, value in call.arguments(names):
        if isinstance(value, ColumnMajor):
            args += c_void_p(value.address), byref(c_int(value.pitch))
        elif isinstance(value, str):
            args.append(value.encode())
        else:
            args.append(byref(c_int(value)) if isinstance(value, int) else value)
    _function(call.prefix + call.routine)(*args)


@functools.cache
def _function(name: str) -> Any:
    capsule = importlib.import_module("scipy.linalg.cython_blas").__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.CFUNCTYPE(None)(pointer_of(capsule, name_of(capsule)))


def _as_numpy(call: BlasCall, matrix: ColumnMajor) -> np.ndarray[Any, Any]:
    size = call.dtype.itemsize
    memory: Any = (ctypes.c_char * (matrix.extent * size)).from_address(matrix.address)
    return np.ndarray((matrix.rows, matrix.columns), call.dtype, memory, strides=(size, matrix.pitch * size))


def _update_triangle(call: BlasCall) -> None:
    """Standard BLAS lacks syrkx and herkx, so they are a product for each strip of the triangle."""
    hermitian, lower, c = call.routine == "herkx", call.uplo == "L", _as_numpy(call, call.c)
    trans_b = "N" if call.trans_a != "N" else "C" if hermitian else "T"

    def rows_of(matrix: ColumnMajor, start: int, stop: int) -> ColumnMajor:
        if call.trans_a == "N":
            return matrix._replace(address=matrix.address + start * call.dtype.itemsize, rows=stop - start)
        return matrix._replace(
            address=matrix.address + start * matrix.pitch * call.dtype.itemsize, columns=stop - start
        )

    for left in range(0, call.n, _STRIP):
        right = min(left + _STRIP, call.n)
        top, bottom = (left, call.n) if lower else (0, right)
        strip = c[top:bottom, left:right]
        rows, columns = np.ogrid[top:bottom, left:right]
        wanted = rows >= columns if lower else rows <= columns
        product = np.zeros(strip.shape, call.dtype, order="F")
        np.copyto(product, strip, where=wanted)
        diagonal = product[left - top : right - top]
        if hermitian:
            np.fill_diagonal(diagonal.imag, 0)
        result = ColumnMajor(product.ctypes.data, bottom - top, right - left, bottom - top)
        a, b = rows_of(call.a, top, bottom), rows_of(call.b, left, right)
        run(call._replace(routine="gemm", a=a, b=b, c=result, trans_b=trans_b))
        if hermitian:
            np.fill_diagonal(diagonal.imag, 0)
        np.copyto(strip, product, where=wanted)
