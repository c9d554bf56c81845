"""Memory that was allocated inside a recording has no values until the first replay."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .views import Buffer, View


class Mark(weakref.ref[Any]):
    """A weak reference to a buffer's token, so that it lapses when the block returns to its pool."""

    __slots__ = ()
    __hash__, __eq__ = object.__hash__, object.__eq__  # not the token's


marks: set[object] = set()


def mark(buffer: Buffer) -> Mark:
    marks.add(new := Mark(buffer.token, marks.discard))
    buffer.block.unreplayed = new
    return new


def refuse(views: Sequence[View]) -> None:
    """A write is refused too, as it may read, or leave a part unwritten."""
    for view in views:
        if view.block.unreplayed in marks:
            raise RuntimeError(
                "An operation uses an array that was made inside tp.record(), and has no values: the block has not "
                "been replayed yet, or it ended in an error.\n"
                "Call replay() before using the array, even in an expression, or create it before the block."
            )
