"""Work that has been written and not yet submitted. Whatever would change its operands submits it first."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from threading import enumerate as all_threads
from threading import get_ident
from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capi import PyThread_get_thread_ident, tp_empty, tp_pop

from . import state

if not cython.compiled:
    from .buffers import MemoryBlock
    from .views import Value, View

# With more pending, a write takes all of its block's readers, so that the next need not search.
_MOST_SEARCHED_AGAIN = cython.declare(i64, 16)
_latest_visit = cython.declare(i64, 0)
_latest_number = cython.declare(i64, 0)
_has_unchecked = cython.declare(cython.bint, False)
_submit_all = cython.declare(object)
_submit_stores = cython.declare(object)
_number = attrgetter("number")

lock = state.lock
pending: list[Any] = []  # of the arrays that the program holds, in no order
stores: list[Any] = []  # assignments that wait, in order. Every other submission comes after them.


@cython.no_gc
@cython.cclass
class Deferred(Value):
    """An operation on up to three other values or, once it has been submitted, the view that it writes."""

    if not cython.compiled:
        view: View | None
        first: Any  # each a `Value` or None
        second: Any
        third: Any
        scope: Any  # the queue and the recording that were current
        number: int  # rises in the order of writing
        thread: int  # that wrote it
        is_pending: bool
        is_unchecked: bool  # whether it may fault, and so stays pending until some kernel has worked it out
        visit: int  # the last walk through the graph that came here
        _place: int  # in `pending`
        _is_reader: bool

    def join_pending(self) -> None:
        pending.append(self)
        self.is_pending, self._place = True, len(pending) - 1

    def await_check(self) -> None:
        global _has_unchecked
        self.is_unchecked = _has_unchecked = True

    def leave_pending(self) -> None:
        if self.is_pending:
            self.is_pending = False
            last: Deferred = tp_pop(pending)
            if last is not self:
                pending[self._place], last._place = last, self._place

    def recording_thread(self) -> Any:
        scope = self.scope
        return scope.recording._thread if scope and scope.recording else None

    def takes_a_wait(self) -> bool:
        """Whether the host must wait for the device before it can submit this."""
        return False

    def is_unrecorded(self) -> bool:
        return self.recording_thread() is None


@cython.cclass
class Planned:
    """Deferred work that one operation is to carry out."""

    if not cython.compiled:
        has_no_readers: bool  # whether its maker has dealt with the deferred work that reads what it writes
        written: MemoryBlock | None  # the block that this was done for, and its `last_reader` then
        last_reader: int
        waiting: list[Any] | None  # the waiting stores, if it is theirs

    def __init__(self) -> None:
        self.nodes: list[Any] = []  # the work that it takes in

    def is_stale(self) -> bool:
        """Whether another thread has submitted any of it, and so may have written an operand, or has new readers."""
        if self.waiting is not None:  # Nothing that these read can be written before they are submitted.
            return len(stores) != len(self.waiting) or stores[0] is not self.waiting[0]
        if self.written is not None and self.written.last_reader != self.last_reader:
            return True
        work: Deferred
        for work in self.nodes:  # noqa: SIM110
            if work.view is not None:
                return True
        return False

    def commit(self) -> None:
        """Called once the operation has started. It runs no Python code, so Ctrl-C cannot come between the two."""
        if self.waiting is not None and not self.is_stale():
            tp_empty(stores)

    def explanation(self) -> Any:
        """Why a fused kernel ends where it does."""
        return None


def set_scheduler(submit_all: Callable[[list[Any], str], None]) -> None:
    """The layer that defers work gives the function that submits a list of it, in that order, for some reason."""
    global _submit_all
    _submit_all = submit_all


def set_store_scheduler(submit: Callable[[str], None]) -> None:
    global _submit_stores
    _submit_stores = submit


def submit_stores(reason: Any = "other work follows it") -> None:
    if stores:
        _submit_stores(reason)


def submit_unchecked() -> None:
    """Comes before the host waits for a GPU, since that is to raise the faults of all that was written earlier."""
    global _has_unchecked
    if _has_unchecked:
        unchecked = [work for work in pending if cython.cast(Deferred, work).is_unchecked]
        own = [work for work in unchecked if not _is_of_another_thread(work)]
        _has_unchecked = len(own) < len(unchecked)  # A fault goes to the thread that submits its kernel.
        try:
            submit_work(own, "the host waits")
        except BaseException:
            _has_unchecked = True
            raise


@cython.cfunc
def _is_of_another_thread(work: Deferred) -> bool:
    """One that is still running."""
    return work.thread != PyThread_get_thread_ident() and work.thread in [thread.ident for thread in all_threads()]


def new_number() -> int:
    """For `Deferred.number`."""
    global _latest_number
    _latest_number += 1
    return _latest_number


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
    if stores and is_forgotten(stores[0]):
        stores.clear()


def submit_pending(
    wanted: Any = Deferred.is_unrecorded, reason: Any = "the program waits, or starts to time or record"
) -> None:
    submit_stores(reason)
    submit_work([work for work in list(pending) if wanted(work)], reason)


@cython.cfunc
def _within_reach(work: list[Any]) -> list[Any]:
    """Only the thread that is recording can add work to its recording."""
    item: Deferred
    for item in work:
        if item.scope is not None:
            return [other for other in work if other.recording_thread() in (None, get_ident())]
    return work


def submit_work(work: list[Any], reason: Any = "an array that it reads is about to be written or shared") -> None:
    """The latest goes first, so that its kernel can write what led to it."""
    work = _within_reach(work)
    if len(work) > 1:
        work.sort(key=_number, reverse=True)
    if work:
        _submit_all(work, reason)


def may_be_read(views: Any) -> bool:
    view: View
    if pending:
        for view in views:
            if view.block.has_readers:
                return True
    return False


def submit_readers(views: Any, whole_blocks: bool = False, locked: bool = False) -> bool:
    """Submits what has yet to read these views, letting go of a `locked` caller's lock. Whether there was any."""
    if not locked:
        submit_stores()
    if not may_be_read(views):
        return False
    readers: list[Deferred] = _within_reach(_readers(list(views), whole_blocks or len(pending) > _MOST_SEARCHED_AGAIN))
    if not readers:
        return False
    if locked:
        without_lock(submit_work, readers)
    elif lock.held_here():
        raise RuntimeError(state.REENTERED)
    else:
        submit_work(readers)
    return True


def readers_of(view: View) -> list[Any]:
    """The work that `submit_readers` would submit."""
    return _within_reach(_readers([view], len(pending) > _MOST_SEARCHED_AGAIN))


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
                found = found or whole_blocks or view.shares_elements(operand)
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
