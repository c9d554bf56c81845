"""One call of level-3 BLAS, as cuBLAS and the host's library both take it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from towpath.compiler.ir.types import DType

_SIDED, _RANK = "side uplo m n alpha a b beta c", "uplo trans_a n k alpha a b beta c"
# In cuBLAS's order. A matrix stands for its address and its pitch.
ARGUMENTS = {
    "gemm": "trans_a trans_b m n k alpha a b beta c",
    "geam": "trans_a trans_b m n alpha a beta b c",  # c = alpha op(a), with beta 0
    "trmm": "side uplo trans_a diag m n alpha a b c",  # b may be c
    "trsm": "side uplo trans_a diag m n alpha a c",
    **dict.fromkeys(("symm", "hemm"), _SIDED),
    **dict.fromkeys(("syrk", "herk"), _RANK.replace(" b ", " ")),
    **dict.fromkeys(("syr2k", "her2k", "syrkx", "herkx"), _RANK),
}
_REAL_SCALARS = {("herk", "alpha"), ("herk", "beta"), ("her2k", "beta"), ("herkx", "beta")}
PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


class ColumnMajor(NamedTuple):
    address: int
    rows: int
    columns: int
    pitch: int  # in elements
    step: int = 0  # from one matrix of a stack to the next

    @property
    def extent(self) -> int:
        """How many elements it spans in memory, from its first to its last."""
        return (self.columns - 1) * self.pitch + self.rows


class BlasCall(NamedTuple):
    """One call. Only `c` is written. No matrix is empty, and a routine that takes no `b` ignores it."""

    routine: str
    dtype: DType
    a: ColumnMajor
    b: ColumnMajor
    c: ColumnMajor
    alpha: complex
    beta: complex
    # The options are BLAS's letters.
    trans_a: str = "N"
    trans_b: str = "N"
    side: str = "L"
    uplo: str = "L"
    diag: str = "N"
    stacked: int = 1  # how many products, for gemm on a GPU

    @property
    def prefix(self) -> str:
        return PREFIXES[self.dtype.char]

    @property
    def m(self) -> int:
        return self.c.rows

    @property
    def n(self) -> int:
        return self.c.columns

    @property
    def k(self) -> int:
        return self.a.columns if self.trans_a == "N" else self.a.rows

    def unstacked(self) -> Iterator[BlasCall]:
        """The calls on single matrices that this stands for."""
        for at in range(self.stacked):
            a, b, c = (
                x._replace(address=x.address + at * x.step * self.dtype.itemsize) for x in (self.a, self.b, self.c)
            )
            yield self._replace(a=a, b=b, c=c, stacked=1)

    def arguments(self, names: str) -> Iterator[tuple[str, Any]]:
        """The named arguments and their values. A scalar comes as the bytes of the type that the routine takes."""
        for name in names.split():
            value = getattr(self, name)
            if name in ("alpha", "beta"):
                is_real = self.dtype.kind == "f" or (self.routine, name) in _REAL_SCALARS
                number = np.array(value.real, self.dtype.char.lower()) if is_real else np.array(value, self.dtype)
                value = number.tobytes()
            yield name, value
