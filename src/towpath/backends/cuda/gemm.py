"""Calls cuBLAS's gemm from C. Through ctypes, converting its arguments takes half as long as cuBLAS does."""

from __future__ import annotations

from typing import Any

import cython

if not cython.compiled:
    Gemm = Any  # The .pxd file declares these.
    StackedGemm = Any
    Matrix = Any


def multiply(function: cython.size_t, handle: cython.size_t, call: Any) -> int:
    """`function` is the address of the routine for this `BlasCall`. Returns its status."""
    a, b, c = _matrix(call.a), _matrix(call.b), _matrix(call.c)
    trans_a: cython.int = "NTC".index(call.trans_a)
    trans_b: cython.int = "NTC".index(call.trans_b)
    count: cython.longlong = call.stacked
    depth: cython.longlong = a.rows if trans_a else a.columns
    # A real routine reads only the first part of each number.
    wide = cython.declare(cython.double[4])  # type: ignore[misc, valid-type]
    narrow = cython.declare(cython.float[4])  # type: ignore[attr-defined]
    at: cython.int
    for at in range(2):
        number = call.beta if at else call.alpha
        wide[2 * at], wide[2 * at + 1] = number.real, number.imag
        narrow[2 * at], narrow[2 * at + 1] = wide[2 * at], wide[2 * at + 1]
    is_single: bool = call.dtype.char in "fF"
    alpha = cython.cast(cython.p_void, narrow) if is_single else cython.cast(cython.p_void, wide)
    beta = cython.cast(cython.p_void, narrow + 2) if is_single else cython.cast(cython.p_void, wide + 2)
    status: cython.int
    # fmt: off
    with cython.nogil:
        if count == 1:
            status = cython.cast(Gemm, function)(
                handle, trans_a, trans_b, c.rows, c.columns, depth, alpha,
                a.address, a.pitch, b.address, b.pitch, beta, c.address, c.pitch,
            )
        else:
            status = cython.cast(StackedGemm, function)(
                handle, trans_a, trans_b, c.rows, c.columns, depth, alpha,
                a.address, a.pitch, a.step, b.address, b.pitch, b.step, beta, c.address, c.pitch, c.step, count,
            )
    # fmt: on
    return int(status)


@cython.cfunc
def _matrix(given: Any) -> Matrix:
    return Matrix(given[0], given[1], given[2], given[3], given[4])
