"""Stands in for UCX before 1.19, which uses the thread's context in any call while device memory is in flight."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import LARGE, blank, pretend_mpi_takes_simulated_memory, same, values
from mpi4py import MPI
from support import ranks

import towpath as tp
from towpath import mpi
from towpath.backends import sim
from towpath.mpi._core import context as _context

pretend_mpi_takes_simulated_memory()
calls = []  # each with the context that it found


def watched(base, names):
    def watch(name):
        def call(self, *args):
            calls.append((name, sim.driver().current_context()))
            result = getattr(base, name)(self, *args)
            return WatchedRequest(result) if isinstance(result, MPI.Request) else result

        return call

    return type("Watched", (base,), {name: watch(name) for name in names.split()})


COMM_CALLS = "Send Recv Isend Irecv Barrier Ibarrier Bcast Allreduce Iallreduce Allgatherv allreduce"
REQUEST_CALLS = "Wait Test Get_status Cancel"
WatchedComm, WatchedRequest = watched(MPI.Intracomm, COMM_CALLS), watched(MPI.Request, REQUEST_CALLS)


def other_traffic(comm):
    peer = 1 - comm.rank
    for step in range(2):
        comm.Send(np.ones(2), peer, 1) if step == comm.rank else comm.Recv(np.ones(2), peer, 1)
    comm.Sendrecv(np.ones(LARGE), peer, 1, np.ones(LARGE), peer, 1)
    comm.Barrier()
    comm.allreduce(1)
    comm.Bcast(np.ones(2))
    comm.Allreduce(mpi.IN_PLACE, np.ones(20))
    comm.Allgather(np.ones(1), np.ones(2))
    mpi.Request.Waitall([comm.Ibarrier(), comm.Iallreduce(mpi.IN_PLACE, np.ones(20))])
    mpi.Request.Waitany([WatchedRequest(MPI.COMM_SELF.Ibarrier())])
    never = comm.Irecv(np.ones(1), peer, 2)
    never.Cancel()
    never.Wait()


def contexts_found(world):
    """By the calls made during a message, in this thread and another, and by those made after it."""
    comm = mpi.Comm(WatchedComm(world.mpi4py_comm.Dup()))
    channel, array = comm._channel, blank(LARGE) if comm.rank else tp.asarray(values(0, LARGE))
    channel.private, channel.background = WatchedComm(channel.private), WatchedComm(channel.background)
    message = comm.Irecv(array, 0, 0) if comm.rank else comm.Isend(array, 1, 0)
    calls.clear()
    other_traffic(comm)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(other_traffic, comm).result()
    assert {name for name, _ in calls} >= {*COMM_CALLS.split(), *REQUEST_CALLS.split()} - {"Send", "Recv"}
    message.Wait()
    during = {context for _, context in calls}
    same(array, values(0, LARGE))
    calls.clear()
    other_traffic(comm)
    return during, {context for _, context in calls}


def check_every_call_has_the_context_until_the_message_ends(comm):
    assert contexts_found(comm) == ({blank(1)._view.engine.gpu.context}, {0})
    assert sim.driver().current_context() == 0


def check_twin_with_no_binding(comm):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_context, "needed_gpu", lambda: None)
        assert 0 in contexts_found(comm)[0]


ranks.main(globals())
