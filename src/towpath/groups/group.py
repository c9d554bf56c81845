"""The processes that share a matrix, and how they come to the same decisions."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


class Group:
    """The ranks that share a matrix. This base class is one process. In a larger group, every call is collective."""

    rank, size = 0, 1

    def together(self) -> AbstractContextManager[None]:
        """A block of local work. If it raises on any rank, the first such rank's exception is raised on all."""
        return nullcontext()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def sum(self, *terms: Any) -> list[float]:
        """Each term's sum over the ranks, with the same bits on all."""
        return [float(term) for term in terms]


ALONE = Group()
