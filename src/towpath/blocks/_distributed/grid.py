"""Which rank holds which blocks."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty_like
from towpath.arrays.namespace.mathematics.elementwise import evaluate
from towpath.groups.group import ALONE

from .distribution import Shares, shares_for

Result = TypeVar("Result")


class Grid:
    """Ranks in rows and columns, and the blocks that each holds. With no communicator it is one process."""

    def __init__(self, comm: Any) -> None:
        self.comm, self.group = comm, ALONE
        if comm is not None:
            from towpath.groups.ranks import Ranks  # Importing it starts MPI.

            self.group = Ranks(comm)
        self.rank, self.size = self.group.rank, self.group.size
        self._arrange(*shares_for(1, 1, self.size))

    def _arrange(self, rows: Shares, columns: Shares) -> None:
        self.rows, self.columns, self.height, self.width = rows, columns, rows.parts, columns.parts
        self.row, self.column = divmod(self.rank, self.width)

    def arranged(self, rows: Shares, columns: Shares) -> Grid:
        """The same ranks, with another distribution."""
        grid = copy.copy(self)
        grid._arrange(rows, columns)
        return grid

    def is_like(self, other: Grid) -> bool:
        return (self.rows, self.columns) == (other.rows, other.columns)

    def transposed(self, rows: int, columns: int) -> Grid:
        """For the transpose of a matrix with so many block rows and columns. A default distribution stays one."""
        is_default = (self.rows, self.columns) == shares_for(rows, columns, self.size)
        return self.arranged(*(shares_for(columns, rows, self.size) if is_default else (self.columns, self.rows)))

    @property
    def channel(self) -> Any:
        """The communicator for our own messages."""
        return getattr(self.group, "comm", None)

    def owner(self, row: Any, column: Any) -> Any:
        """The rank that holds each block, given arrays of block rows and columns."""
        return self.rows.of(row) * self.width + self.columns.of(column)

    def locally(self, work: Callable[..., Result], *args: Any, **options: Any) -> Result:
        """Calls `work`, which sends no message. If it raises on one rank, this raises on all."""
        with self.group.together():
            return work(*args, **options)

    def gathered(self, work: Callable[..., Result], *args: Any) -> list[Result]:
        """What the work gives on each rank."""
        return self.group.gather(self.locally(work, *args))

    def check_agreement(self, value: Any, what: str, advice: str) -> None:
        told = self.group.gather(value)
        for rank, theirs in enumerate(told):
            if theirs != told[0]:
                raise ValueError(f"Ranks 0 and {rank} gave different {what}.\n{advice}")

    def total(self, number: Any) -> Any:
        """The sum of every rank's number, with the same bits on all."""
        return sum(self.group.gather(number))

    def summed(self, work: Callable[..., Array], *args: Any) -> Array:
        """The sum of the arrays that the work gives on the ranks."""
        if self.size == 1:
            return work(*args)
        with self.group.together():
            evaluate(own := work(*args))
            total = empty_like(own)
        self.channel.Allreduce(own, total)
        return total
