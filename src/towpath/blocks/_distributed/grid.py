"""Which rank holds which blocks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty_like
from towpath.arrays.namespace.mathematics.elementwise import evaluate
from towpath.groups.group import ALONE

Result = TypeVar("Result")


def share_of(index: Any, shares: int) -> Any:
    """Assigns indexes to shares by multiples of √2, so that repeating sizes, such as 9, 2, 2, are shared evenly.

    Where one number of shares divides another, each of its shares is a run of the other's. The product's hash tables
    use the golden ratio, and with that here too, a rank's columns would all crowd into one part of each table.
    """
    return (index.astype("int64") * 1779033703 & 0xFFFFFFFF) * shares >> 32


class Grid:
    """Ranks in rows and columns, as square as their number allows. With no communicator it is one process."""

    def __init__(self, comm: Any) -> None:
        self.comm, self.group = comm, ALONE
        if comm is not None:
            from towpath.groups.ranks import Ranks  # Importing it starts MPI.

            self.group = Ranks(comm)
        self.rank, self.size = self.group.rank, self.group.size
        self.height = next(height for height in range(math.isqrt(self.size), 0, -1) if self.size % height == 0)
        self.width = self.size // self.height
        self.row, self.column = divmod(self.rank, self.width)

    @property
    def channel(self) -> Any:
        """The communicator for our own messages."""
        return getattr(self.group, "comm", None)

    def owner(self, row: Any, column: Any) -> Any:
        """The rank that holds each block, given arrays of block rows and columns."""
        return share_of(row, self.height) * self.width + share_of(column, self.width)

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
