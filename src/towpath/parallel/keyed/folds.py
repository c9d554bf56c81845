"""Turns an `op` into what the kernels take: a function of two numbers, and its identity."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array, checked_dtype
from towpath.compiler.frontend.reducers import UFUNCS
from towpath.compiler.ir.types import DType, at_least_single
from towpath.parallel.patterns import parallel_reduce
from towpath.parallel.reducers import Reducer

# The ufuncs that can be regrouped. An infinity stands for the dtype's extreme.
_IDENTITIES: dict[np.ufunc, float] = {
    **dict.fromkeys((np.add, np.logical_or, np.logical_xor, np.bitwise_or, np.bitwise_xor), 0),
    **dict.fromkeys((np.multiply, np.logical_and), 1),
    **dict.fromkeys((np.maximum, np.logaddexp, np.logaddexp2), -math.inf),
    **dict.fromkeys((np.fmin, np.fmax), math.nan),
    np.minimum: math.inf,
    np.bitwise_and: -1,
}


class Fold(NamedTuple):
    combine: Callable[[Any, Any], Any]
    identity: Any  # a NumPy number, of the dtype to work in
    dtype: DType  # of the result

    def operand(self, values: Array) -> Array:
        """The kernels widen what they load, so only other conversions need a copy."""
        working = self.identity.dtype
        return values if np.can_cast(values.dtype, working) else values.astype(working)


def fold_for(caller: str, op: Any, values: Array, dtype: Any) -> Fold:
    dtype = None if dtype is None else checked_dtype(dtype)
    if isinstance(op, Reducer):
        if isinstance(op.identity, tuple):
            raise ValueError(f"{caller} takes a Reducer of single numbers, not of tuples.")
        element = parallel_reduce(0, _term, values[(slice(0),) * values.ndim].reshape(0), op=op, dtype=dtype).dtype
        return Fold(op.combine, element.type(op.identity), element)
    ufunc = UFUNCS.get(op) if isinstance(op, str) else getattr(op, "numpy_function", op)
    if not isinstance(ufunc, np.ufunc) or ufunc not in _IDENTITIES:
        raise ValueError(
            f"{caller}: op={op!r} is not available.\nUse {', '.join(map(repr, UFUNCS))}, a tp.Reducer, "
            f"or one of the ufuncs {', '.join(sorted(known.__name__ for known in _IDENTITIES))}."
        )
    return _of_ufunc(ufunc, values.dtype, dtype)


def _term(at: int, values: Any) -> Any:
    return values[at]


def can_be_regrouped(ufunc: np.ufunc) -> bool:
    return ufunc in _IDENTITIES


@functools.cache
def _of_ufunc(ufunc: np.ufunc, given: DType, asked: DType | None) -> Fold:
    dtype = checked_dtype(ufunc.reduceat(np.ones(1, given), [0], dtype=asked).dtype)
    working: Any = at_least_single(dtype)
    identity = _IDENTITIES[ufunc]
    if math.isfinite(identity):
        return Fold(ufunc, np.int64(identity).astype(working), dtype)
    if working.kind in "fc":
        return Fold(ufunc, working.type(complex(identity, identity) if working.kind == "c" else identity), dtype)
    least, most = (False, True) if working.kind == "b" else (np.iinfo(working).min, np.iinfo(working).max)
    return Fold(ufunc, working.type(most if ufunc in (np.minimum, np.fmin) else least), dtype)
