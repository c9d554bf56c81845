"""Checks that a rank which fails inside a call, and catches the error, leaves nobody waiting. The last ends the job."""

from contextlib import nullcontext, suppress

import numpy as np
import pytest
from helpers import LARGE, ring, same
from support import ranks
from support.common import full_device, out_of_memory

import towpath as tp
from towpath import mpi
from towpath.mpi._collectives import movement, reductions
from towpath.mpi._messages import staging

staging.CHUNK, movement.LARGE = 48 << 10, 32 << 10


@tp.kernel
def overrun(i, x):
    x[i + int(x[i])] = 1.0


def faulty(comm, size, culprit=0):
    """On one rank, the array of a kernel whose fault has not come to light yet."""
    x = tp.full(size, 1e9)
    if comm.rank == culprit:
        tp.parallel_for(1, overrun, x)
    return x


def still_works(comm):
    comm.Allreduce(mpi.IN_PLACE, x := tp.ones(LARGE))
    same(x, comm.size)


def check_a_kernels_fault_reaches_the_receiver(comm):
    after, before = ring(comm)
    for size in (2, LARGE):
        if comm.rank < 2:
            with pytest.raises(IndexError, match="on rank 0" if comm.rank else "overrun"):
                comm.Sendrecv(faulty(comm, size), after, recvbuf=tp.zeros(size), source=before)
        else:
            comm.Sendrecv(tp.zeros(size), after, recvbuf=tp.zeros(size), source=before)
        still_works(comm)


def check_a_kernels_fault_reaches_every_rank_of_a_collective(comm):
    for size in (4, 100, LARGE):
        whole = tp.zeros(size * comm.size)
        for call in (
            comm.Bcast,
            lambda x: comm.Allreduce(mpi.IN_PLACE, x),
            lambda x: comm.Alltoall(mpi.IN_PLACE, x),
            lambda x, whole=whole: comm.Allgather(x, whole),
            lambda x, whole=whole: comm.Iallgather(x, whole).Wait(),
            lambda x: comm.Iallreduce(mpi.IN_PLACE, x).Wait(),
            lambda x: comm.Scan(mpi.IN_PLACE, x),
            lambda x: comm.Reduce_scatter_block(mpi.IN_PLACE, x),
        ):
            with pytest.raises((IndexError, ValueError), match=r"overrun|another rank"):
                call(faulty(comm, size))
        still_works(comm)


def check_running_out_of_memory_in_a_reduction(comm):
    for name in ("empty_beside", "combined"):
        with out_of_memory(reductions, name, comm.rank == 1), pytest.raises(MemoryError, match="none left"):
            comm.Allreduce(mpi.IN_PLACE, tp.ones(LARGE))
        still_works(comm)


def check_a_receiver_that_runs_out_of_memory_lets_the_sender_finish(comm):
    for after in (0, 1, 3):
        if comm.rank == 0:
            comm.Send(tp.ones(LARGE), 1)
        elif comm.rank == 1:
            with out_of_memory(staging, "empty_on_host", True, after), pytest.raises(MemoryError):
                comm.Recv(tp.zeros(LARGE), 0)
        still_works(comm)


def check_an_array_that_there_is_no_memory_to_compute(comm):
    x, (after, before) = tp.ones(LARGE), ring(comm)
    for send in comm.Send, comm.Isend, comm.Ssend, comm.Issend, comm.Bsend:
        if comm.rank < 2:
            with full_device(x.device, comm.rank == 0), pytest.raises(MemoryError, match="none left"):
                comm.Recv(np.zeros(LARGE), 0) if comm.rank else send(2 * x, 1)
        still_works(comm)
    for receive in comm.Recv, comm.Irecv, lambda into, source: comm.Mprobe(source).Recv(into):
        if comm.rank == 0:
            comm.Ssend(x, 1)
        elif comm.rank == 1:
            with full_device(x.device, True), pytest.raises(MemoryError):
                receive(2 * x, 0)
        still_works(comm)
    with full_device(x.device, comm.rank == 0), pytest.raises(MemoryError) if comm.rank < 2 else nullcontext():
        comm.Sendrecv(2 * x, after, recvbuf=np.zeros(LARGE), source=before)
    still_works(comm)


def check_a_message_that_breaks_off_ends_the_job(comm):
    comm.Barrier()
    with out_of_memory(staging, "empty_on_host", comm.rank == 0, after=3), suppress(MemoryError):
        if comm.rank == 0:
            comm.Send(tp.ones(LARGE), 1)
    comm.Recv(np.zeros(LARGE), 0)


ranks.main(globals())
