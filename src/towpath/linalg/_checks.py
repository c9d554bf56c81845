"""Checks that operands are stacks of matrices, and converts them to the solvers' precision."""

from __future__ import annotations

from typing import Any

from numpy.linalg import LinAlgError

from towpath.arrays.core.array import Array
from towpath.arrays.core.elementwise import as_arrays, where
from towpath.arrays.interop.delegation import converted, inexact
from towpath.arrays.namespace.creating.ranges import arange
from towpath.arrays.namespace.mathematics.products import conjugated
from towpath.compiler.ir.types import running_dtype


def matrices(name: str, x: Any, square: bool = False) -> Array:
    """The operand as a checked stack of floating-point matrices."""
    (a,) = inexact(*as_arrays(x))
    check_matrices(name, a, square)
    return a


def from_lower_triangle(name: str, a: Array) -> Array:
    """The Hermitian matrices with the lower triangle of `a`, which is all that NumPy reads for `hermitian=True`."""
    check_matrices(name, a, square=True)
    rows = arange(a.shape[-1], device=a.device)[:, None]
    return where(rows > rows.T, a, where(rows < rows.T, conjugated(a.mT), a.real))


def in_double(a: Array) -> Array:
    """The array in double precision, in which NumPy solves. CuPy would keep to single precision."""
    if a.dtype == "float16":
        raise TypeError("Like NumPy's, these solvers and factorisations take no float16. Use x.astype(tp.float32).")
    return converted(a, running_dtype(a.dtype))


def check_matrices(name: str, a: Array, square: bool = False) -> None:
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "a square matrix" if square else "a matrix"
        raise LinAlgError(f"{name} takes {kind}, or a stack of them, and this has shape {a.shape}.")
