"""One call of a GPU's library of Fourier transforms."""

from __future__ import annotations

from typing import NamedTuple

from towpath.compiler.ir.types import DType


class FftLayout(NamedTuple):
    """What a plan is made for: `count` transforms of dense, row-major signals. They are not scaled.

    The dtypes choose real to complex, complex to complex, or (1-d) complex to real. A real signal's spectrum has only
    its first half along the last axis. To make it real, its first and middle elements must be real, and it is spoilt.
    """

    lengths: tuple[int, ...]  # at most three
    count: int  # type: ignore[assignment]
    source: DType
    result: DType
    is_interleaved: bool = False  # Complex signals may be numbered by the last axis, and not by the first.

    def shape(self, dtype: DType) -> tuple[int, ...]:
        """Of one signal in the source or in the result, given its dtype."""
        is_half = dtype.kind == "c" and self.source != self.result
        return (*self.lengths[:-1], self.lengths[-1] // 2 + 1) if is_half else self.lengths


class FftCall(NamedTuple):
    """Its addresses are aligned for complex numbers, and their memory does not overlap."""

    layout: FftLayout
    inverse: bool
    source: int
    result: int
    workspace: int
