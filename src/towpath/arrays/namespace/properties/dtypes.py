"""Dtypes, which are NumPy's, and questions about them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, asarray
from towpath.arrays.namespace.shapes.manipulation import like_scalar
from towpath.compiler.ir.types import DType

__all__ = [
    "FloatLimits", "astype", "bool_", "can_cast", "complexfloating", "dtype", "finfo", "floating", "generic", "iinfo",
    "inexact", "integer", "intp", "isdtype", "issubdtype", "number", "result_type", "signedinteger", "unsignedinteger",
]  # fmt: skip

bool_, intp, dtype, isdtype, issubdtype = np.bool_, np.intp, np.dtype, np.isdtype, np.issubdtype
generic, number, inexact, floating, complexfloating = np.generic, np.number, np.inexact, np.floating, np.complexfloating
integer, signedinteger, unsignedinteger = np.integer, np.signedinteger, np.unsignedinteger


@dataclass(frozen=True)
class FloatLimits:
    """What NumPy's `finfo` says, as Python numbers."""

    __module__ = "towpath"

    dtype: DType
    bits: int
    eps: float
    epsneg: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    resolution: float
    precision: int
    iexp: int
    machep: int
    maxexp: int
    minexp: int
    negep: int
    nexp: int
    nmant: int


def _for_numpy(value: Any) -> Any:
    return value.dtype if isinstance(value, Array | np.ndarray) else value


def astype(x: Any, dtype: DTypeLike, /, *, copy: bool = True, device: Place = None) -> Array:
    converted = asarray(x, np.dtype(dtype), device=device, copy=True if copy else None)
    return like_scalar(x, converted)


def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> bool:
    return np.can_cast(_for_numpy(from_), to, casting)


def result_type(*arrays_and_dtypes: Any) -> DType:
    return np.result_type(*map(_for_numpy, arrays_and_dtypes))


def finfo(type: Any, /) -> FloatLimits:
    """The limits of a floating-point dtype, or of an array's."""
    limits = np.finfo(_for_numpy(type))
    values: list[Any] = [getattr(limits, field.name) for field in fields(FloatLimits)]
    return FloatLimits(*[value.item() if isinstance(value, np.generic) else value for value in values])


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_for_numpy(type))
