"""Decides which threads get a GPU kernel's fault. Each gets it at most once.

The thread that submitted the kernel always does. So does one that uses an array which another thread wrote in that
submission or behind it, since nothing records which of those depend on the fault. Once the submitting thread has had
it, the fault concerns only the threads that were running then, and the work that had been submitted by then.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple

from towpath.backends.gpu.workspace import Fault

from . import faults, submitters
from .submitters import Submitter, this_thread

if TYPE_CHECKING:
    from .buffers import Stamp
    from .lanes import Lane
    from .views import View

_MOST_SUSPECTS = 32  # on one lane
_MOST_INPUTS = 64  # of one thread, before the finished ones are forgotten


class Failure:
    def __init__(self, lane: Lane, fault: Fault) -> None:
        self.lane, self.number = lane, fault.number
        self.owners = {found.thread for found in submitters.running() if fault.thread in (found.tag, None)}
        self.told: set[threading.Thread | None] = set()
        self._details = fault.site, fault.index, fault.extent

    def tell_this_thread(self) -> None:
        self.told.add(this_thread.submitter.thread)

    def exception(self) -> Exception:
        error = faults.exception(*self._details)
        if this_thread.submitter.thread not in self.owners:
            error.add_note("Another thread submitted that kernel. This one waited for it, or may depend on it.")
        return error


class Suspects(NamedTuple):
    """A lane's submissions that may depend on a fault, and the threads that get it if they use their results."""

    numbers: range
    failure: Failure
    threads: set[threading.Thread]


overdue: dict[threading.Thread | None, Failure] = {}  # what each thread's next wait or read raises


def note_input(submitter: Submitter, stamp: Stamp, view: View) -> None:
    """The thread uses a view that overlaps another thread's stamp. Under the lock."""
    # A stamp outlives its buffer, and the block's next buffer does not depend on those values.
    if not (stamp.writes and stamp.submitter) or (stamp.buffer_number < view.buffer.number and not view.buffer.origin):
        return
    lane, inputs = stamp.lane, submitter.inputs
    if stamp.number > max(lane.completed, inputs.get(lane, 0)):
        inputs[lane] = stamp.number
        if len(inputs) > _MOST_INPUTS:
            submitter.inputs = _unfinished_inputs(submitter)
    for numbers, failure, threads in lane.suspect:
        if stamp.number in numbers and submitter.thread in threads and submitter.thread not in failure.told:
            overdue.setdefault(submitter.thread, failure)


def _unfinished_inputs(submitter: Submitter) -> dict[Lane, int]:
    return {lane: number for lane, number in submitter.inputs.items() if number > lane.completed and not lane.closed}


def _behind_inputs(submitter: Submitter) -> set[Failure]:
    inputs = _unfinished_inputs(submitter)
    return {failure for lane, number in inputs.items() for failure in lane.covered_failures(number)}


def take(covered: list[Failure], for_anyone: bool) -> Exception | None:
    """What this thread's wait raises, of the faults that it covers. Under the lock."""
    thread, used = this_thread.submitter.thread, _behind_inputs(this_thread.submitter)
    taken = [
        failure
        for failure in covered
        if thread not in failure.told
        and (thread in failure.owners or failure in used or (for_anyone and not failure.told))
    ]
    error = _tell_this_thread(taken)
    running = set(threading.enumerate())
    _settle([found for found in covered if found.told & found.owners or (found.told and not found.owners & running)])
    return error


def take_unseen(covered: list[Failure]) -> Exception | None:
    """The first of these faults that no thread has had. Under the lock."""
    return _tell_this_thread([failure for failure in covered if not failure.told])


def _tell_this_thread(failures: list[Failure]) -> Exception | None:
    error = failures[0].exception() if failures else None
    for failure in failures:
        failure.tell_this_thread()
    if error and len(failures) > 1:
        error.add_note(f"At least {len(failures) - 1} more kernel launches failed too.")
    return error


def _settle(failures: list[Failure]) -> None:
    """Takes them off their lanes, whose work can then count as finished, and provides for the other threads."""
    for submitter in submitters.running() if failures else ():
        used = _behind_inputs(submitter)
        for failure in failures:
            if submitter.thread not in failure.told and (failure in used or submitter.thread in failure.owners):
                overdue.setdefault(submitter.thread, failure)
    running = set(threading.enumerate())
    for ended in overdue.keys() - running:
        overdue.pop(ended, None)
    for failure in failures:
        if threads := running - failure.told:
            _mark_suspects(failure, threads)
        failure.lane.failures.remove(failure)


def _mark_suspects(failure: Failure, threads: set[threading.Thread]) -> None:
    lanes = [failure.lane]
    for lane in lanes:
        if failure in lane.covered_failures(lane.number):
            lanes += lane.followers.difference(lanes)
            numbers = range(failure.number if lane is failure.lane else lane.completed + 1, lane.number + 1)
            lane.suspect = [*lane.suspect[1 - _MOST_SUSPECTS :], Suspects(numbers, failure, threads)]


def is_overdue_here() -> bool:
    return this_thread.submitter.thread in overdue


def raise_overdue() -> None:
    if failure := overdue.pop(this_thread.submitter.thread, None):
        failure.tell_this_thread()
        raise failure.exception()
