"""Work that has been written and not yet submitted. Whatever would change its operands submits it first."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from threading import get_ident
from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capi import tp_pop

from . import state

if not cython.compiled:
    from .views import Value, View

# With more pending, a write takes all of its block's readers, so that the next need not search.
_MOST_SEARCHED_AGAIN = cython.declare(i64, 16)
_latest_visit = cython.declare(i64, 0)
_submit_all = cython.declare(object)
_number = attrgetter("number")

lock = state.lock
pending: list[Deferred] = []  # of the arrays that the program holds, in no order


@cython.no_gc
@cython.cclass
class Deferred(Value):
    """An operation on up to three other values or, once it has been submitted, the view that it writes."""

    if not cython.compiled:
        view: View | None
        first: Value | None
        second: Value | None
        third: Value | None
        scope: Any  # the queue and the recording that were current
        number: int  # rises in the order of writing
        is_pending: bool
        visit: int  # the last walk through the graph that came here
        _place: int  # in `pending`
        _is_reader: bool

    def join_pending(self) -> None:
        pending.append(self)
        self.is_pending, self._place = True, len(pending) - 1

    def leave_pending(self) -> None:
        if self.is_pending:
            self.is_pending = False
            last: Deferred = tp_pop(pending)
            if last is not self:
                pending[self._place], last._place = last, self._place

    def recording_thread(self) -> Any:
        scope = self.scope
        return scope.recording._thread if scope and scope.recording else None

    def is_unrecorded(self) -> bool:
        return self.recording_thread() is None


def set_scheduler(submit_all: Callable[[list[Any]], None]) -> None:
    """The layer that defers work gives the function that submits a list of it, in that order."""
    global _submit_all
    _submit_all = submit_all


def new_visit() -> int:
    """A number for one walk through the graph. The walk must run no Python code, which could start another."""
    global _latest_visit
    _latest_visit += 1
    return _latest_visit


def forget_pending(is_forgotten: Callable[[Deferred], object]) -> None:
    work: Deferred
    for work in list(pending):
        if is_forgotten(work):
            work.leave_pending()


def submit_pending(wanted: Any = Deferred.is_unrecorded) -> None:
    _submit_within_reach([work for work in list(pending) if wanted(work)])


@cython.cfunc
def _within_reach(work: list[Any]) -> list[Any]:
    """Only the thread that is recording can add work to its recording."""
    item: Deferred
    for item in work:
        if item.scope is not None:
            return [other for other in work if other.recording_thread() in (None, get_ident())]
    return work


def _submit_within_reach(work: list[Any]) -> None:
    """The latest goes first, so that its kernel can write what led to it."""
    work = _within_reach(work)
    if len(work) > 1:
        work.sort(key=_number, reverse=True)
    if work:
        _submit_all(work)


def may_be_read(views: Any) -> bool:
    view: View
    if pending:
        for view in views:
            if view.block.has_readers:
                return True
    return False


def submit_readers(views: Any, whole_blocks: bool = False, locked: bool = False) -> bool:
    """Submits what has yet to read these views, letting go of a `locked` caller's lock. Whether there was any."""
    if not may_be_read(views):
        return False
    readers: list[Deferred] = _within_reach(_readers(list(views), whole_blocks or len(pending) > _MOST_SEARCHED_AGAIN))
    if not readers:
        return False
    if locked:
        without_lock(_submit_within_reach, readers)
    elif lock.held_here():
        raise RuntimeError(state.REENTERED)
    else:
        _submit_within_reach(readers)
    return True


@cython.cfunc
def _readers(views: list[View], whole_blocks: bool) -> list[Deferred]:
    """It also notes which of the views' blocks have no readers left."""
    readers: list[Deferred] = []
    visit: i64 = new_visit()
    view: View
    for view in views:
        view.block.has_readers = False
    for work in pending:
        if _reads(work, views, whole_blocks, visit):
            readers.append(work)
    return readers


@cython.cfunc
def _reads(value: Value | None, views: list[View], whole_blocks: bool, visit: i64) -> bool:
    if value is None:
        return False
    found: bool = False
    if isinstance(value, View):
        operand: View = value
        view: View
        for view in views:
            if view.block is operand.block:
                view.block.has_readers = True
                found = found or whole_blocks or view.overlaps(operand)
        return found
    work: Deferred = cython.cast(Deferred, value)
    if work.visit != visit:
        found = _reads(work.view, views, whole_blocks, visit)
        found |= _reads(work.first, views, whole_blocks, visit)
        found |= _reads(work.second, views, whole_blocks, visit)
        found |= _reads(work.third, views, whole_blocks, visit)
        work.visit, work._is_reader = visit, found
    return work._is_reader


def without_lock(function: Any, argument: Any) -> None:
    """Lets go of the lock for one call. The caller holds it once, unless it has interrupted another holder."""
    if lock.depth > 1:
        raise RuntimeError(state.REENTERED)
    lock.release()
    try:
        function(argument)
    finally:
        lock.acquire(False)


def is_exposed(view: View) -> bool:
    """Whether another library may write it at any moment."""
    # On a GPU, ordering notices that the last export has gone.
    if view.block.shared and view.engine.default_lane is None:
        with lock:
            view.block.shared = view.block.is_exported(loans_too=False)
    return view.block.shared or view.buffer.origin is not None
