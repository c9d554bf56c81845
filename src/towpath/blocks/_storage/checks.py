"""Checks and converts users' arguments."""

from __future__ import annotations

import cmath
import functools
import operator
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array, checked_dtype
from towpath.arrays.core.masked import host_array, refuse_masked
from towpath.arrays.interop.host import to_numpy
from towpath.compiler.ir.types import DType
from towpath.runtime.submission.transfers import Host

from .pattern import Axis

Symmetry = Literal["symmetric", "hermitian", "antisymmetric", "antihermitian"] | None
LARGEST_BLOCK = 1 << 14


class Reflection(NamedTuple):
    """What a symmetry does to a transposed block to give the one across the diagonal."""

    conjugate: bool
    sign: int


REFLECTIONS: dict[Symmetry, Reflection] = {
    "symmetric": Reflection(False, 1),
    "hermitian": Reflection(True, 1),
    "antisymmetric": Reflection(False, -1),
    "antihermitian": Reflection(True, -1),
}
SYMMETRIES = {reflection: symmetry for symmetry, reflection in REFLECTIONS.items()}


def block_sizes(name: str, given: Any) -> np.ndarray[Any, Any]:
    sizes = host_array(given)
    if sizes.ndim != 1 or (sizes.size and sizes.dtype.kind not in "iu"):
        raise TypeError(
            f"{name} is a list of integers, one for each block, not {given!r:.60}.\nFor n of 8, give [8] * n."
        )
    wrong = np.flatnonzero((sizes < 1) | (sizes > LARGEST_BLOCK))
    if wrong.size:
        raise ValueError(f"{name}[{wrong[0]}] is {sizes[wrong[0]]}, and a block's size is from 1 to {LARGEST_BLOCK:,}.")
    return sizes


def element_type(dtype: Any, integers_too: bool = False) -> DType:
    native = np.dtype(dtype).newbyteorder("=")
    if integers_too and native.kind in "biu":
        return np.dtype(np.float64)
    if native.char not in "fdFD":
        raise TypeError(f"Blocks hold float32, float64, complex64 or complex128, not {native}. Convert it.")
    return checked_dtype(native)


def common_type(given: Iterable[DType], chosen: Any) -> DType:
    """The dtype for blocks that have the given ones: the user's choice, or else the widest."""
    widest = functools.reduce(np.promote_types, given, np.dtype(bool))
    dtype = element_type(widest if chosen is None else chosen, integers_too=chosen is None)
    holds("The dtype", dtype, widest)
    return dtype


def known_symmetry(symmetry: Any, rows: Axis | Host, columns: Axis | Host) -> Symmetry:
    if symmetry not in (None, *REFLECTIONS):
        raise ValueError(f"symmetry is None or one of {', '.join(map(repr, REFLECTIONS))}, not {symmetry!r}.")
    if symmetry:
        same_sizes(f"For {symmetry} storage", "its block rows", rows, "its block columns", columns)
    found: Symmetry = symmetry
    return found


def same_sizes(call: str, first_name: str, first: Axis | Host, second_name: str, second: Axis | Host) -> None:
    first, second = (sizes.host if isinstance(sizes, Axis) else sizes for sizes in (first, second))
    if first is second or np.array_equal(first, second):
        return
    if len(first) != len(second):
        difference = f"there are {len(first)} and {len(second)} of them"
    else:
        at = np.argmax(first != second)
        difference = f"number {at} has sizes {first[at]} and {second[at]}"
    raise ValueError(
        f"{call}: {first_name} and {second_name} must have the same sizes, but {difference}.\n"
        "Give both the same list of block sizes."
    )


def same_shape(shape: tuple[int, ...], rows: Axis, columns: Axis) -> None:
    if tuple(shape) != (rows.length, columns.length):
        raise ValueError(
            f"The matrix has shape {tuple(shape)}, but the block sizes add up to {(rows.length, columns.length)}.\n"
            "Give row_sizes, and for a matrix that is not square column_sizes, that add up to its shape."
        )


def is_number(value: Any) -> bool:
    """Whether it is a Python or NumPy number, or a 0-d array."""
    is_array = isinstance(value, np.ndarray | np.generic | Array)
    return isinstance(value, int | float | complex) or (is_array and value.ndim == 0 and value.dtype.kind in "biufc")


def number(name: str, value: Any) -> complex:
    """Checks a finite number, and returns it as a Python one, which does not widen a matrix's dtype."""
    if not is_number(value):
        raise TypeError(f"{name} is a number, not {type(value).__name__}.")
    refuse_masked(value)
    found: complex = value.item() if hasattr(value, "item") else value
    if not cmath.isfinite(found):
        raise ValueError(f"{name} is {found}, and must be finite.")
    return found


def threshold(name: str, value: Any) -> float:
    found = number(name, value)
    if isinstance(found, complex) or found < 0:
        raise ValueError(f"{name} is {found}, and must be a real number that is 0 or more.")
    return float(found)


def block_place(key: Any, rows: Axis, columns: Axis) -> tuple[int, int]:
    try:
        i, j = map(operator.index, key)
    except (TypeError, ValueError):
        raise TypeError(f"A block is named by two integers, its block row and column, not by {key!r:.60}.") from None
    if not (-len(rows) <= i < len(rows) and -len(columns) <= j < len(columns)):
        raise IndexError(f"There is no block ({i}, {j}) among {len(rows)} block rows and {len(columns)} block columns.")
    return i % len(rows), j % len(columns)


def block_values(place: tuple[int, ...], given: Any, shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    values = (
        to_numpy(given) if hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray) else host_array(given)
    )
    if values.shape != shape:
        raise ValueError(f"Block {place} has shape {values.shape}, but the block sizes there are {shape}.")
    element_type(values.dtype, integers_too=True)
    return values


def holds(call: str, dtype: DType, given: DType) -> None:
    if not np.can_cast(given, dtype, "same_kind"):
        raise TypeError(f"{call} is {dtype}, and would lose the imaginary part of {given} values.\nMake it complex.")


def block_range(name: str, given: Any, axis: Axis) -> range:
    whole = range(len(axis))
    chosen = whole if given is None else whole[given] if isinstance(given, slice) else given
    if not isinstance(chosen, range) or chosen.step != 1:
        raise TypeError(f"{name} is a range or a slice of blocks, with a step of 1, not {given!r:.60}.")
    if chosen and not 0 <= chosen.start < chosen.stop <= len(axis):
        raise IndexError(f"{name} is {chosen}, but the blocks are numbered from 0 to {len(axis) - 1}.")
    return chosen
