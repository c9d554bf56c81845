"""The threads that submit work, as a kernel's fault must find its way back to them."""

from __future__ import annotations

import itertools
import threading
from typing import TYPE_CHECKING

from towpath.backends.gpu.workspace import NUMBER_BITS

if TYPE_CHECKING:
    from .lanes import Lane

_tags = itertools.count()
_known: set[Submitter] = set()


class Submitter:
    """One thread. The system reuses a thread's own identifier as soon as it ends."""

    __slots__ = ("inputs", "tag", "thread")

    def __init__(self, thread: threading.Thread | None, tag: int = 0) -> None:
        self.thread = thread
        self.tag = tag  # added to the number that its kernels are given
        self.inputs: dict[Lane, int] = {}  # on each lane, the latest write by another thread that it has used


SEVERAL = Submitter(None)  # the writer of bytes that more than one thread wrote


class _ThisThread(threading.local):
    def __init__(self) -> None:
        tag = next(_tags) % (1 << 63 - NUMBER_BITS) << NUMBER_BITS
        self.submitter = Submitter(threading.current_thread(), tag)
        _known.add(self.submitter)
        _known.difference_update(set(_known).difference(running()))


def is_alone() -> bool:
    """Whether no other thread is known to use Towpath, and so to be given this one's faults by submitting its work."""
    return len(_known) == 1 and this_thread.submitter in _known


def running() -> list[Submitter]:
    submitters, threads = list(_known), set(threading.enumerate())
    return [submitter for submitter in submitters if submitter.thread in threads]


this_thread = _ThisThread()
