"""Gives MPI's operations NumPy's meaning.

MPI libraries saturate narrow sums, drop NaN from MIN and MAX, compare unsigned integers as signed ones, and lack some
pairs of operation and type. For those, MPI calls NumPy, as a user-defined operation.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.ir.types import C_NAMES
from towpath.mpi._core.library import MPI

_NUMBERS = "biufc"
_WIDE_REALS = "i4 i8 u4 u8 f4 f8 f16"
_SIGNED = "i1 i2 i4 i8"
_INTEGERS = f"{_SIGNED} u1 u2 u4 u8"

# With the kinds of dtype for which NumPy has each, and the types for which MPI's own gives the same values.
_MEANINGS = [
    (MPI.SUM, np.add, _NUMBERS, f"{_WIDE_REALS} c8 c16 c32"),
    (MPI.PROD, np.multiply, _NUMBERS, _WIDE_REALS),
    (MPI.MAX, np.maximum, _NUMBERS, _SIGNED),
    (MPI.MIN, np.minimum, _NUMBERS, _SIGNED),
    (MPI.BAND, np.bitwise_and, "biu", _INTEGERS),
    (MPI.BOR, np.bitwise_or, "biu", _INTEGERS),
    (MPI.BXOR, np.bitwise_xor, "biu", _INTEGERS),
    (MPI.LAND, np.logical_and, _NUMBERS, f"b1 {_INTEGERS}"),
    (MPI.LOR, np.logical_or, _NUMBERS, f"b1 {_INTEGERS}"),
    (MPI.LXOR, np.logical_xor, _NUMBERS, f"b1 {_INTEGERS}"),
]
_PLACES = {op.handle: place for place, (op, *_) in enumerate(_MEANINGS)}
_LOGICAL = np.logical_and, np.logical_or, np.logical_xor
# Not every library has a datatype for half precision, so it travels as one that no dtype maps to.
_HALF = MPI.UNSIGNED_SHORT


class ReduceOp(NamedTuple):
    """One of MPI's predefined reduction operations, on one dtype."""

    number: int  # the same on every rank
    ufunc: np.ufunc
    dtype: np.dtype[Any]
    op: MPI.Op  # and the datatype, to give MPI
    datatype: MPI.Datatype

    @property
    def is_logical(self) -> bool:
        return self.ufunc in _LOGICAL

    @property
    def runs_on_devices(self) -> bool:
        return self.dtype in C_NAMES and not (self.dtype.kind == "c" and self.ufunc in (np.maximum, np.minimum))

    @property
    def rounds_alike_everywhere(self) -> bool:
        """False for a complex product, whose multiplications and additions only some processors and compilers fuse."""
        return not (self.ufunc is np.multiply and self.dtype.kind == "c")


def find(op: MPI.Op, dtype: np.dtype[Any]) -> ReduceOp | None:
    """The NumPy equivalent of an MPI operation. None for a user-defined one, or any other that NumPy lacks."""
    place = _PLACES.get(op.handle)
    return None if place is None or dtype.kind not in _MEANINGS[place][2] else _operation(place, dtype)


@functools.cache
def _operation(place: int, dtype: np.dtype[Any]) -> ReduceOp:
    op, ufunc, _, trusted = _MEANINGS[place]
    code = dtype.str[1:]
    if code not in trusted.split():
        # In the order of the ranks, where the order could change the bits.
        op = _through_numpy(ufunc, not (ufunc is np.multiply and dtype.kind == "c"))
    datatype = _HALF if code == "f2" else MPI.UINT16_T if code == "u2" else MPI.Datatype.fromcode(dtype.char)
    _dtypes[datatype.handle] = dtype
    return ReduceOp(place + 1, ufunc, dtype, op, datatype)


_dtypes: dict[int, np.dtype[Any]] = {}  # by the handles of their datatypes


@functools.cache
def _through_numpy(ufunc: np.ufunc, commutes: bool) -> MPI.Op:
    """A user-defined MPI operation that calls a ufunc, with warnings off. It serves all dtypes: mpi4py allows few."""

    def combine(terms: Any, totals: Any, datatype: MPI.Datatype) -> None:
        dtype = _dtypes[datatype.handle]
        total = np.frombuffer(totals, dtype)
        ufunc(np.frombuffer(terms, dtype), total, total)

    may_warn = ufunc in (np.add, np.multiply)
    return MPI.Op.Create(np.errstate(all="ignore")(combine) if may_warn else combine, commutes)
