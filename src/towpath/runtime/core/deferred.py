"""Work that has been written and not yet submitted. Whatever would change its operands submits it first."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any

from .state import lock, refuse_reentry, without_lock

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine

    from .scopes import Scope
    from .views import View

_MOST_SEARCHED_AGAIN = 16  # With more pending, a write takes all of its block's readers, so the next need not search.
# It counts as true, so that neither Ctrl-C nor another thread meets a false answer during a search.
_UNCERTAIN: Any = object()


class Deferred(weakref.ref[Any]):
    """A weak reference to the array that is to get the result."""

    __slots__ = ("engine", "number", "scope")
    __hash__, __eq__ = object.__hash__, object.__eq__  # not the array's

    engine: Engine
    number: int  # rises in the order of writing
    scope: Scope | None  # the queue and the recording that were current

    def recording_thread(self) -> int | None:
        scope = self.scope
        return scope.recording._thread if scope and scope.recording else None

    def is_unrecorded(self) -> bool:
        return self.recording_thread() is None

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
    work = sorted(filter(wanted, _within_reach()), key=lambda each: -each.number)
    if work:
        work[0].submit_all(work)


def _within_reach() -> list[Deferred]:
    """Only the thread that is recording can add work to its recording."""
    threads = None, get_ident()
    return [each for each in list(pending) if each.recording_thread() in threads]


def submit_readers(views: Sequence[View], whole_blocks: bool = False, locked: bool = False) -> bool:
    """Submits what has yet to read these views, letting go of a `locked` caller's lock. Whether there was any."""
    for view in views:
        if view.block.has_readers:
            break
    else:
        return False
    with lock:
        readers = _readers(views, whole_blocks or len(pending) > _MOST_SEARCHED_AGAIN)
    if not readers:
        return False
    if locked:
        without_lock(functools.partial(submit_pending, readers.__contains__))
    else:
        refuse_reentry()
        submit_pending(readers.__contains__)
    return True


def _readers(views: Sequence[View], whole_blocks: bool) -> set[Deferred]:
    """Under the lock. It also notes which of the views' blocks have no readers left."""
    blocks = {view.block for view in views}
    for block in blocks:
        block.has_readers = _UNCERTAIN
    readers = set()
    for each in list(pending):
        for operand in each.operands():
            if operand.block in blocks:
                operand.block.has_readers = True
                if whole_blocks or any(map(operand.overlaps, views)):
                    readers.add(each)
    for block in blocks:
        block.has_readers = block.has_readers is True
    return readers and readers.intersection(_within_reach())


def is_exposed(view: View) -> bool:
    """Whether another library may write it at any moment."""
    block = view.block
    if block.shared and not view.engine.target.is_gpu:  # On a GPU, ordering notices that the last export has gone.
        with lock:
            block.shared = block.is_exported(loans_too=False)
    return block.shared or view.buffer.origin is not None
