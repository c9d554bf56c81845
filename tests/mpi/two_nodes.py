"""Checks for a job of two ranks on each of two nodes."""

import os
import socket

import numpy as np
import scipy.sparse
from helpers import LARGE, blank, paths_taken, ring, same, values
from support import ranks

import towpath as tp
from towpath import blocks, mpi, sparse


def check_device_memory_goes_by_ipc_only_within_a_node(comm):
    (after, before), hosts = ring(comm), comm.allgather(socket.gethostname())
    assert hosts == ["nodea", "nodea", "nodeb", "nodeb"]
    for step in range(3):
        with paths_taken() as taken:
            comm.Sendrecv(tp.asarray(values(comm.rank + step, LARGE)), after, recvbuf=(target := blank(LARGE)))
        same(target, values(before + step, LARGE))
        comm.Barrier()
    assert set(taken) == {"ipc" if hosts[after] == hosts[comm.rank] else "staged"}


def check_collectives(comm):
    comm.Allreduce(mpi.IN_PLACE, total := tp.asarray(values(comm.rank, LARGE)))
    comm.Iallgather(tp.asarray(values(comm.rank, LARGE)), whole := blank((comm.size, LARGE))).Wait()
    everyone = np.array([values(rank, LARGE) for rank in range(comm.size)])
    same(whole, everyone)
    same(total, everyone.sum(axis=0))


def check_conjugate_gradients(comm):
    host, expected = scipy.sparse.diags([-1.0, 4.0, -1.0], [-1, 0, 1], (40, 40)).tocsr(), np.cos(np.arange(40))
    A = sparse.csr(host, comm=comm)
    x, _ = sparse.cg(A, tp.asarray((host @ expected)[A.local_rows]), rtol=1e-12)
    np.testing.assert_allclose(tp.to_numpy(x), expected[A.local_rows], atol=1e-10)


def check_a_block_product(comm):
    host = np.random.default_rng(0).standard_normal((8, 8))
    A = blocks.BlockMatrix.from_dense(host, [2, 2, 2, 2], comm=comm)
    np.testing.assert_allclose(tp.to_numpy((A @ A).to_dense()), host @ host, atol=1e-13)


def check_a_rank_dies_on_the_other_node(comm):
    comm.Barrier()
    if comm.rank == comm.size - 1:
        os.kill(os.getpid(), 9)
    comm.Recv(blank(LARGE), comm.size - 1)


ranks.main(globals())
