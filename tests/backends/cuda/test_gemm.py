"""The compiled call of gemm passes what cuBLAS's header declares."""

import ctypes
from ctypes import c_int, c_int64, c_void_p

import numpy as np
import pytest

from towpath.backends.blas_call import BlasCall, ColumnMajor
from towpath.backends.cuda import gemm


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("stacked", [1, 2**33])
def test_the_arguments(dtype, stacked):
    dtype, step, seen = np.dtype(dtype), [c_int64] * (stacked > 1), []
    matrix = [c_void_p, c_int64, *step]

    @ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_int, *[c_int64] * 3, c_void_p, *matrix * 2, c_void_p, *matrix, *step)
    def routine(*arguments):
        seen.extend(arguments)
        for at in (6, 7 + 2 * len(matrix)):
            seen[at] = np.frombuffer(ctypes.string_at(seen[at], dtype.itemsize), dtype)[0]
        return 7

    a, b, c = ColumnMajor(2**40, 5, 3, 6, 30), ColumnMajor(2**41, 5, 4, 8, 0), ColumnMajor(2**42, 3, 4, 9, 2**35)
    alpha = 1.5 + 2j if dtype.kind == "c" else 1.5
    call = BlasCall("gemm", dtype, a, b, c, alpha, -1, trans_a="C", stacked=stacked)
    assert gemm.multiply(ctypes.cast(routine, c_void_p).value, 99, call) == 7
    if stacked > 1:
        assert seen == [99, 2, 0, 3, 4, 5, alpha, 2**40, 6, 30, 2**41, 8, 0, -1, 2**42, 9, 2**35, stacked]
    else:
        assert seen == [99, 2, 0, 3, 4, 5, alpha, 2**40, 6, 2**41, 8, -1, 2**42, 9]
