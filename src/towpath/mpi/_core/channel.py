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
    def __init__(self, comm: MPI.Comm) -> None:
        self.choice = paths.chosen()
        # Among the peers. Those of an intercommunicator are the other group, so this rank is none of them.
        self.rank, self.size = (
            (MPI.UNDEFINED, MPI.Intercomm(comm).remote_size) if comm.is_inter else (comm.rank, comm.size)
        )
        # For chunks, replies and the messages of collectives, which the program's receives must never match.
        self.private = self._duplicate(comm)
        # For non-blocking collectives, whose data may start out at a different point among each rank's others.
        self.background = self._duplicate(comm)
        self.awaiting_votes: deque[object] = deque()
        # Messages that a probe has taken from MPI, in order, for later receives. None until the first is taken.
        self.probed: list[Any] | None = None
        self._background_count = itertools.count()
        self.neighbours: set[int] = set()  # on this node
        if comm.is_intra:
            node = comm.Split_type(MPI.COMM_TYPE_SHARED)
            self.neighbours = set(node.allgather(self.rank))
            node.Free()
        self.may_go_direct = self.choice == "direct" or (self.choice == "auto" and len(self.neighbours) < self.size)
        job.note_communicator(comm)
        comm.allreduce(0)  # The first holds the GIL while it waits, which later would stop messages from moving.
        # By rank and outbox: whether that rank could open it. None while the answer is on its way.
        self.opened: dict[tuple[int, int], bool | None] = {}
        self._count = itertools.count()
        self._tag_triples = (MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767) // 3 - 1
        self.reserved_tags: set[int] = set()  # still in use when the count comes round

    def _duplicate(self, comm: MPI.Comm) -> MPI.Comm:
        duplicate = comm.Dup()
        duplicate.Set_errhandler(MPI.ERRORS_RETURN)
        weakref.finalize(self, _DeferredFree, duplicate).atexit = False
        return duplicate

    def background_tag(self) -> int:
        """The first of three tags for one non-blocking collective, whose messages then match no other's."""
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


def channel_of(comm: MPI.Comm) -> Channel:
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
