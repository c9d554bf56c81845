"""Operands as stacks of matrices."""

from __future__ import annotations

from typing import Any

from numpy.linalg import LinAlgError

from towpath.arrays.array import Array
from towpath.arrays.delegation import inexact
from towpath.arrays.elementwise import as_arrays


def matrices(name: str, x: Any, square: bool = False) -> Array:
    """Of floating-point numbers."""
    (a,) = inexact(*as_arrays(x))
    check_matrices(name, a, square)
    return a


def check_matrices(name: str, a: Array, square: bool = False) -> None:
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "a square matrix" if square else "a matrix"
        raise LinAlgError(f"{name} takes {kind}, or a stack of them, and this has shape {a.shape}.")
