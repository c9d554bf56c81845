"""Work that has been written and not yet submitted. Whatever would change its operands submits it first."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .state import lock

if TYPE_CHECKING:
    from .engines import Engine
    from .queues import Scope
    from .views import View


class Deferred(weakref.ref[Any]):
    """A weak reference to the array that is to get the result."""

    __slots__ = ("engine", "number", "scope")
    __hash__, __eq__ = object.__hash__, object.__eq__  # not the array's

    engine: Engine
    number: int  # rises in the order of writing
    scope: Scope | None  # the queue and the recording that were current

    def is_unrecorded(self) -> bool:
        scope = self.scope
        return not (scope and scope.recording and scope.recording._thread is not None)

    def operands(self) -> list[View]:
        """The memory that it has yet to read."""
        raise NotImplementedError

    @staticmethod
    def submit_all(work: Sequence[Any]) -> None:
        """Submits it, in this order, and takes it out of `pending`."""
        raise NotImplementedError


pending: set[Deferred] = set()  # An entry leaves by itself when its array is dropped.


def submit_pending(wanted: Callable[[Deferred], bool] = Deferred.is_unrecorded) -> None:
    """The latest goes first, so that its kernel can write what led to it."""
    work = sorted(filter(wanted, list(pending)), key=lambda each: -each.number)
    if work:
        work[0].submit_all(work)


def submit_readers(views: Sequence[View], whole_blocks: bool = False) -> bool:
    """Submits what has yet to read these views, without the lock, which the caller may hold. Whether there was any."""
    for view in views:
        if view.block.has_readers:
            break
    else:
        return False
    with lock:
        blocks = {view.block for view in views}
        for block in blocks:
            block.has_readers = False  # before looking, as another thread may be adding one
        readers = set()
        for each in list(pending):
            for operand in each.operands():
                if operand.block in blocks:
                    operand.block.has_readers = True
                    if whole_blocks or any(map(operand.overlaps, views)):
                        readers.add(each)
        if not readers:
            return False
        held = lock._release_save()  # type: ignore[attr-defined]
        try:
            submit_pending(readers.__contains__)
            return True
        finally:
            lock._acquire_restore(held)  # type: ignore[attr-defined]
