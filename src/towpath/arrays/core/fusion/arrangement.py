"""Chooses the loops of a fused kernel: as few as will do, in the order that memory has."""

from __future__ import annotations

import functools
import struct
from typing import NamedTuple

from towpath.compiler.fused.recipe import Access, Loops

Ints = tuple[int, ...]


class Arrangement(NamedTuple):
    loops: Loops
    lengths: Ints  # of the kept loops, then the reduced ones
    strides: tuple[Ints, ...]  # each operand's, along all of those
    packed: tuple[bytes, ...]  # each operand as a kernel argument, but for its address


@functools.lru_cache(maxsize=4096)
def arrange(
    shape: Ints, operands: tuple[tuple[Ints, Ints], ...], reduced: Ints = (), ordered: bool = False, leader: int = -1
) -> Arrangement:
    """`operands` has a shape and strides for each. The `leader` decides the order of the loops, unless `ordered`."""
    moves = [_broadcast(*each, len(shape)) for each in operands]
    axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    if not ordered and moves:
        axes.sort(key=lambda axis: -abs(moves[leader][axis]) or -_largest(moves))
    kept = _merged([axis for axis in axes if axis not in reduced], shape, moves)
    along = _merged([axis for axis in axes if axis in reduced], shape, moves)
    kept = kept or ([] if along else [(1, (0,) * len(moves))])
    lengths = tuple(length for length, _ in (*kept, *along))
    strides = tuple(zip(*(steps for _, steps in (*kept, *along)), strict=True))
    accesses, packed = [], []
    for at, own in enumerate(strides):
        moving = tuple(loop for loop, stride in enumerate(own) if stride)
        unit = bool(moving) and own[moving[-1]] == 1
        twin = strides.index(own) if len(moving) > unit else at
        accesses.append(Access(moving, unit, None if twin == at else twin))
        packed.append(struct.pack(f"={2 * len(moving)}q", *(lengths[each] for each in moving), *filter(None, own)))
    return Arrangement(Loops(len(kept), len(along), tuple(accesses)), lengths, strides, tuple(packed))


def _broadcast(shape: Ints, strides: Ints, ndim: int) -> Ints:
    own = tuple(stride if extent > 1 else 0 for extent, stride in zip(shape, strides, strict=True))
    return ((0,) * ndim + own)[len(own) :]


def _largest(moves: list[Ints]) -> int:
    return max(abs(stride) for each in moves for stride in each)


def _merged(axes: list[int], shape: Ints, moves: list[Ints]) -> list[tuple[int, Ints]]:
    """Each loop's length, and its stride in each operand. Axes that follow on from each other in all share one."""
    loops: list[tuple[int, Ints]] = []
    for axis in axes:
        length, steps = shape[axis], tuple(each[axis] for each in moves)
        if loops and loops[-1][1] == tuple(step * length for step in steps):
            length *= loops.pop()[0]
        loops.append((length, steps))
    return loops
