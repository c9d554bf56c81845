"""The complex functions for which the Array API standard asks other special values than NumPy gives.

Whatever computes in NumPy calls these, to agree with codegen/templates/common/complex_functions.h.
"""

from __future__ import annotations

from typing import Any

import numpy as np

DIFFERING = (np.expm1, np.tanh, np.tan)


def evaluate(ufunc: np.ufunc, *args: Any) -> Any:
    result = ufunc(*args)
    if ufunc not in DIFFERING or result.dtype.kind != "c":
        return result
    z, result = np.asarray(args[0]), np.asarray(result)
    if ufunc is np.expm1:
        endless = ~np.isfinite(z.real)
        result[endless] = np.exp(z[endless]) - 1
        result.real[result.real == 0] = 0  # and not -0
        np.copyto(result.imag, z.imag, where=z.imag == 0)
    elif ufunc is np.tanh:
        np.copysign(0, z.imag, out=result.imag, where=np.isinf(z.real))
    else:
        np.copysign(0, z.real, out=result.real, where=np.isinf(z.imag))
    return result[()]
