"""Chooses the loops of a fused kernel: as few as will do, in the order that memory has."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capacities import MOST_AXES

if not cython.compiled:
    from towpath.runtime.core.views import Value, View

    from .mapping import MappedCode


@cython.cclass
class ArrangedCode(MappedCode):
    if not cython.compiled:
        loops: int
        kept: int  # how many of them are outer ones, over which a reduction has its results
        lengths: Any
        moves: Any  # each operand's stride along each loop, a loop at a time
        width: int  # the number of operands

    def arrange(self, reduced: cython.size_t, ordered: bool, leader: i64) -> None:
        """`reduced` has a bit for each such axis. The operand `leader` decides the loops' order, unless `ordered`."""
        axes = cython.declare(i64[MOST_AXES])  # type: ignore[misc]
        keys = cython.declare(i64[MOST_AXES])  # type: ignore[misc]
        count: i64 = 0
        axis: i64
        at: i64
        self.width = len(self.operands)
        for axis in range(self.like.ndim):
            if self.like.extents[axis] > 1:
                key: i64 = 0 if ordered or not self.width else abs(_move(self.operands[leader], self.like, axis))
                if not (key or ordered):
                    key = 1 << 62  # An axis that does not move the leader goes outside.
                at = count
                while at and keys[at - 1] < key:
                    axes[at], keys[at] = axes[at - 1], keys[at - 1]
                    at -= 1
                axes[at], keys[at] = axis, key
                count += 1
        self.loops = 0
        for at in range(count):
            if not reduced >> axes[at] & 1:
                self._add_loop(axes[at], 0)
        self.kept = self.loops
        for at in range(count):
            if reduced >> axes[at] & 1:
                self._add_loop(axes[at], self.kept)
        if not self.loops:
            self.loops = self.kept = self.lengths[0] = 1
            for at in range(self.width):
                self.moves[at] = 0

    def _add_loop(self, axis: i64, first_loop: cython.int) -> None:
        """An axis that follows on from the loop before it, in every operand, joins that loop."""
        length: i64 = self.like.extents[axis]
        joins: bool = self.loops > first_loop
        at: i64
        for at in range(self.width):
            self.moves[self.loops * self.width + at] = _move(self.operands[at], self.like, axis)
            joins = joins and self.move(self.loops - 1, at) == self.move(self.loops, at) * length
        if joins:
            self.lengths[self.loops - 1] *= length
            for at in range(self.width):
                self.moves[(self.loops - 1) * self.width + at] = self.move(self.loops, at)
        else:
            self.lengths[self.loops] = length
            self.loops += 1

    def move(self, loop: cython.int, operand: i64) -> int:
        return self.moves[loop * self.width + operand]

    def moves_of(self, operand: i64) -> tuple[int, ...]:
        return tuple([self.move(loop, operand) for loop in range(self.loops)])

    def largest_operand(self) -> int:
        """The one that most of the time goes into reading."""
        largest: i64 = 0
        most: i64 = -1
        at: i64
        for at in range(len(self.operands)):
            operand: Value = self.operands[at]
            size: i64 = operand.size * operand.itemsize if type(operand) is View else 0
            if size > most:
                largest, most = at, size
        return largest


@cython.cfunc
@cython.exceptval(check=False)
def _move(operand: Value, like: Value, axis: i64) -> i64:
    """The operand's stride along an axis of the shape that it is broadcast to."""
    own: i64 = axis + operand.ndim - like.ndim
    return operand.steps[own] if own >= 0 and operand.extents[own] > 1 else 0
