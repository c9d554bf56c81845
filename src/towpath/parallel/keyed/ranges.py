"""Reduces ranges along the middle of three axes. They may overlap and come in any order, and nothing waits.

The totals of aligned blocks are found first, then those of blocks of blocks, and so on. A range is then a few
elements at each of its ends from each level, so a long one costs little more than a short one.
"""

from __future__ import annotations

from typing import Any

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for

from .folds import Fold

BLOCK = 16


def _total(line: Any, start: int, stop: int, number: Any, combine: Any, total: Any) -> Any:
    for at in range(start, stop):
        total = number(combine(total, number(line[at])))
    return total


@kernel(check=False)
def _reduce_block(outer: int, block: int, inner: int, out: Any, values: Any, combine: Any, identity: Any) -> None:
    start = block * BLOCK
    out[outer, block, inner] = _total(values[outer, :, inner], start, start + BLOCK, out.dtype.type, combine, identity)


def _take_ends(line: Any, offset: int, state: Any, number: Any, combine: Any, identity: Any) -> Any:
    """Takes what lies outside the range's whole blocks into the totals on its left and right. The blocks remain."""
    start, stop, left, right = state
    first, last = (start + BLOCK - 1) // BLOCK, stop // BLOCK
    left_stop = min(first * BLOCK, stop)
    left = _total(line, offset + start, offset + left_stop, number, combine, left)
    end = _total(line, offset + max(last * BLOCK, left_stop), offset + stop, number, combine, identity)
    return first, last, left, number(combine(end, right))


@kernel(check=False)
def _reduce_range(
    outer: int, at: int, inner: int, out: Any, values: Any, levels: Any, starts: Any, combine: Any, identity: Any
) -> None:
    length, how = values.shape[1], (out.dtype.type, combine, identity)
    start = min(max(int(starts[at]), 0), length - 1)  # A GPU reports a bad index only later.
    stop = min(max(int(starts[at + 1]), start + 1), length) if at + 1 < len(starts) else length
    start, stop, left, right = _take_ends(values[outer, :, inner], 0, (start, stop, identity, identity), *how)
    offset = 0
    while start < stop:
        start, stop, left, right = _take_ends(levels[outer, :, inner], offset, (start, stop, left, right), *how)
        length //= BLOCK
        offset += length
    out[outer, at, inner] = out.dtype.type(combine(left, right))


def reduce_ranges(values: Array, starts: Array, fold: Fold) -> Array:
    """Each range ends at the next start, but has at least one element. The last ends with the axis."""
    (outer, length, inner), dtype = values.shape, fold.identity.dtype
    levels = empty((outer, length // (BLOCK - 1), inner), dtype, device=values.device)
    below, offset = values, 0
    while length := length // BLOCK:
        level = levels[:, offset : offset + length]
        parallel_for(level.shape, _reduce_block, level, below, fold.combine, fold.identity)
        below, offset = level, offset + length
    out = empty((outer, len(starts), inner), dtype, device=values.device)
    parallel_for(out.shape, _reduce_range, out, values, levels, starts, fold.combine, fold.identity)
    return out
