"""What Towpath keeps for each communicator, however often that is wrapped."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import deque
from typing import Any

from . import job, paths, progress
from .library import MPI

COLLECTIVE_TAG = 0


class Channel:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.choice = paths.chosen()
        self.rank, self.size = comm.rank, comm.size
        # For chunks, replies and the messages of collectives, which the program's receives must never match.
        self.private = self._duplicate(comm)
        # For Iallreduce, whose data may start out at a different point among each rank's other collectives.
        self.background = self._duplicate(comm)
        self.awaiting_votes: deque[object] = deque()
        self._background_count = itertools.count()
        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.neighbours = set(MPI.Intracomm(node).allgather(self.rank))
        node.Free()
        self.may_go_direct = self.choice == "direct" or (self.choice == "auto" and len(self.neighbours) < self.size)
        job.note_communicator(comm)
        comm.allreduce(0)  # The first holds the GIL while it waits, which later would stop messages from moving.
        # By rank and outbox: whether that rank could open it. None while the answer is on its way.
        self.opened: dict[tuple[int, int], bool | None] = {}
        self._count = itertools.count()
        self._tag_triples = (MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767) // 3 - 1
        self.reserved_tags: set[int] = set()  # still in use when the count comes round

    def _duplicate(self, comm: MPI.Intracomm) -> MPI.Intracomm:
        duplicate = comm.Dup()
        duplicate.Set_errhandler(MPI.ERRORS_RETURN)
        weakref.finalize(self, _DeferredFree, duplicate).atexit = False
        return duplicate

    def background_tag(self) -> int:
        """The first of three tags for one Iallreduce, so that a refused one's messages match nothing later."""
        return 3 * (next(self._background_count) % self._tag_triples)

    def next_base_tag(self) -> int:
        """The first of three consecutive tags: for a message's chunks, its reply, and the notice of closing."""
        base_tag = 3 + 3 * (next(self._count) % self._tag_triples)
        return self.next_base_tag() if base_tag in self.reserved_tags else base_tag


class _DeferredFree:
    """Frees a private duplicate communicator, once its wrappers and unfinished messages have all gone."""

    def __init__(self, private: MPI.Comm) -> None:
        self._private = private
        progress.tasks[self] = None

    def try_finish(self) -> bool:
        self._private.Free()
        return True

    def finish(self) -> None:
        self._private.Free()


@functools.cache
def _key() -> int:
    return MPI.Comm.Create_keyval()


def channel_of(comm: MPI.Intracomm) -> Channel:
    """Finds or creates a communicator's channel. Creating it is collective."""
    channel: Any = comm.Get_attr(_key())
    if channel is None:
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise RuntimeError(
                "mpi.Comm needs MPI_THREAD_MULTIPLE, to keep messages moving during collectives.\n"
                "Leave mpi4py.rc.thread_level at its default, with an MPI library that supports threads."
            )
        comm.Set_attr(_key(), channel := progress.blocking(Channel, comm))
    assert isinstance(channel, Channel)
    return channel
