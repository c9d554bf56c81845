"""What Towpath keeps for each communicator, however often that is wrapped."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from . import _paths, _progress
from ._library import MPI

COLLECTIVE_TAG = 0


class Channel:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.choice = _paths.chosen()
        self.rank, self.size = comm.rank, comm.size
        # For chunks, replies and the messages of collectives, which the program's receives must never match.
        self.private = comm.Dup()
        self.private.Set_errhandler(MPI.ERRORS_RETURN)
        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.neighbours = set(MPI.Intracomm(node).allgather(self.rank))
        node.Free()
        # By rank and mailbox: whether that rank could open it. None while the answer is on its way.
        self.opened: dict[tuple[int, bytes], bool | None] = {}
        self._count = itertools.count()
        self._tickets = (MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767) // 2 - 1

    def ticket(self) -> int:
        return 2 + 2 * (next(self._count) % self._tickets)


def _release(comm: Any, key: int, channel: Channel) -> None:
    """MPI lets a freed communicator's messages finish, and ours may need the private one for that."""
    _progress.do_chores()
    if not any(getattr(each, "channel", None) is channel for each in (*_progress.expecting, *_progress.chores)):
        channel.private.Free()


@functools.cache
def _key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=_release)


def channel_of(comm: MPI.Intracomm) -> Channel:
    """Collective, the first time."""
    channel: Any = comm.Get_attr(_key())
    if channel is None:
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise RuntimeError(
                "mpi.Comm needs MPI_THREAD_MULTIPLE, to keep messages moving during collectives.\n"
                "Leave mpi4py.rc.thread_level at its default, with an MPI library that supports threads."
            )
        comm.Set_attr(_key(), channel := _progress.blocking(Channel, comm))
    assert isinstance(channel, Channel)
    return channel
