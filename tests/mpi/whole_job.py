"""Checks that need a fresh process, or a driver that misbehaves. They run once, on all ranks, in this order."""

import pickle
import sys

import numpy as np
import pytest
import scipy.sparse
from helpers import LARGE, blank, on_cpu, paths_taken, ring, same, values
from mpi4py import MPI
from support import libraries, ranks

import towpath as tp
from towpath import blocks, mpi, sparse
from towpath.backends import sim
from towpath.backends.cuda import libcuda
from towpath.runtime.core import neighbours


def pass_on(comm, make=tp.asarray, times=3):
    """Returns the paths that the last message took."""
    after, before = ring(comm)
    for step in range(times):
        with paths_taken() as taken:
            comm.Sendrecv_replace(array := make(values(comm.rank + step, LARGE)), after)
        same(array, values(before + step, LARGE))
        comm.Barrier()
    return set(taken)


def check_host_traffic_starts_no_cuda(comm):
    for make in (np.array, on_cpu):
        assert pass_on(comm, make) == {"host"}
        comm.Allreduce(mpi.IN_PLACE, total := make(np.ones(LARGE)))
        same(total, comm.size)
    assert not sim.driver().retains and not libcuda.driver.cache_info().currsize


def check_a_rank_with_host_arrays_starts_no_cuda_for_its_peer(comm):
    for step in range(3):
        if comm.rank == 0:
            comm.Send(tp.asarray(values(step, LARGE)), 1)
        elif comm.rank == 1:
            comm.Recv(target := values(0, LARGE))
            same(target, values(step, LARGE))
        comm.Barrier()
    assert bool(sim.driver().retains) == (comm.rank == 0)


def check_each_rank_holds_one_context(comm):
    assert pass_on(comm) == {"ipc"}
    assert sim.driver().devices_with_context() == [tp.device().index] == list(sim.driver().retains)
    assert sorted(comm.allgather(tp.device().index)) == list(range(comm.size))


def check_objects_arrive_on_the_receivers_device(comm):
    (after, before), x, everyone = ring(comm), tp.full(3, comm.rank + 1.0), comm.size * (comm.size + 1) // 2
    receiving = comm.irecv(source=before)
    comm.send({"nested": [x]}, after)
    arrived = [
        (receiving.wait()["nested"][0], before + 1),
        (comm.sendrecv(x, after, source=before), before + 1),
        (comm.bcast(x), 1),
        (comm.scatter([x] * comm.size), 1),
        (comm.allgather(x)[-1], comm.size),
        (comm.alltoall([x] * comm.size)[0], 1),
        (comm.scan(x), (comm.rank + 1) * (comm.rank + 2) // 2),
        (comm.mpi4py_comm.allreduce(tp.sum(x)), 3 * everyone),
        (total := comm.allreduce(tp.sum(x)), 3 * everyone),
        (comm.bcast(sparse.csr(scipy.sparse.eye_array(3) * (comm.rank + 2))) @ x, 2 * (comm.rank + 1)),
        (comm.bcast(blocks.BlockMatrix.from_dense(tp.eye(3) * (comm.rank + 2), [1, 2])) @ x, 2 * (comm.rank + 1)),
    ]
    at_root = comm.gather(x), comm.reduce(x)
    arrived += [] if comm.rank else [(at_root[0][-1], comm.size), (at_root[1], everyone)]
    total *= 2  # A scalar stays one, so this leaves the list's alone.
    for array, expected in arrived:
        assert array.device == tp.device()
        same(array, expected)
    assert sim.driver().devices_with_context() == [tp.device().index]
    assert comm.bcast(on_cpu([1])).device.kind == "cpu"
    assert str(x.device).encode() in pickle.dumps(x)  # Stored pickles still name their device.


def check_a_full_outbox_means_staging(comm):
    pass_on(comm)
    with paths_taken() as taken:
        requests = [comm.Isend(tp.asarray(values(at, LARGE)), ring(comm)[0]) for at in range(5)]
    comm.Barrier()
    assert taken == {"ipc": 3, "staged": 2}
    for at in range(5):
        comm.Recv(target := blank(LARGE))
        same(target, values(at, LARGE))
    mpi.Request.Waitall(requests)


def check_a_misreporting_driver_and_another_library(comm):
    sim.driver().misreports = 1.0
    assert pass_on(comm, np.array) == {"host"} and pass_on(comm) == {"ipc"}
    comm.Sendrecv(bytes([comm.rank] * 500), ring(comm)[0], recvbuf=(raw := bytearray(500)))
    assert set(raw) == {ring(comm)[1]}
    exchange_arrays_of(comm, library := libraries.Mock())
    library.close()
    sim.driver().misreports = 0.0


def exchange_arrays_of(comm, library):
    with library.other_stream():
        library.delay()
        source, target = library.full(comm.rank + 1), library.full(0)
        comm.Sendrecv(source, ring(comm)[0], recvbuf=target)
        assert library.get(library.copy(target)) == ring(comm)[1] + 1
        comm.Allreduce(source, target)
        assert library.get(target) == comm.size * (comm.size + 1) // 2


def receive_behind_the_current_stream(comm, library):
    """The library's write comes after the array was handed over, and before the `Wait`."""
    library.get(target := library.full(0))  # or this write would race with the next
    receiving = comm.Irecv(target, comm.rank)
    comm.Send(np.full(libraries.SIZE, 7), comm.rank)
    with library.other_stream():
        library.delay()
        library.fill(target, 1)
        receiving.Wait()
        return library.get(target)


def check_a_receive_follows_the_current_stream(comm):
    with pytest.MonkeyPatch.context() as patch:
        library = libraries.NamedMock("cupy", patch, tp.device().index)
        assert receive_behind_the_current_stream(comm, library) == 7
        patch.setattr(neighbours, "current_streams", lambda device: [])
        assert libraries.goes_wrong(lambda: receive_behind_the_current_stream(comm, library), 7)
        library.close()


def finalize_together(comm):
    tp.finalize()
    comm.Barrier()
    comm.Barrier()  # by when every rank's notices have come
    assert not sim.driver().devices_with_context()


def check_a_message_outlasts_its_senders_finalize(comm):
    pass_on(comm)
    with paths_taken() as taken:
        comm.Send(tp.asarray(values(comm.rank, LARGE)), ring(comm)[0])
    tp.finalize()
    comm.Barrier()
    comm.Recv(target := values(0, LARGE))
    same(target, values(ring(comm)[1], LARGE))
    assert taken == {"ipc": 1} and pass_on(comm) == {"ipc"}
    finalize_together(comm)


def check_an_outbox_stays_while_another_rank_has_it_open(comm):
    assert pass_on(comm) == {"ipc"}
    comm.Barrier()
    for rank in range(comm.size):  # Each rank's outbox is open in the next, so only the last one's goes at once.
        if comm.rank == rank:
            tp.finalize()
            assert bool(sim.driver().devices_with_context()) == (rank < comm.size - 1)
        comm.Barrier()
    finalize_together(comm)


def check_staging_takes_over_where_ipc_fails(comm):
    for call in ("allocate_exported", "open_exported"):
        sim.driver().fail(call)
        assert pass_on(comm) == {"staged"}
        finalize_together(comm)


def check_bad_input(comm):
    x, freed = blank(4), comm.Dup()
    freed.Free()
    for error, words, call in (
        (TypeError, "arrays of numbers, not a float", lambda: comm.Send(1.0, 0)),
        (TypeError, "buffer is None", lambda: comm.Bcast(None)),
        (TypeError, "array of objects", lambda: comm.Send(np.array([None]), 0)),
        (TypeError, "byte order", lambda: comm.Send(np.zeros(2, ">f8"), 0)),
        (TypeError, "not evenly spaced", lambda: comm.Send([x, 1, MPI.LONG.Create_indexed([1, 2], [0, 2])], 0)),
        (TypeError, "BOTTOM is not supported", lambda: comm.Send([MPI.BOTTOM, 1, MPI.LONG], 0)),
        (TypeError, "with neighbours", lambda: comm.Neighbor_allgather(x, x)),
        (BufferError, "mpi4py cannot read an array on sim", lambda: comm.mpi4py_comm.Isend(x, comm.rank)),
        (TypeError, "intracommunicator", lambda: mpi.Comm(MPI.COMM_NULL)),
        (ValueError, "no rank 9 to send", lambda: comm.Send(np.zeros(1), 9)),
        (ValueError, "no rank 9 to receive", lambda: comm.Irecv(x, 9)),
        (ValueError, "no rank 9 to be the root", lambda: comm.Bcast(x, 9)),
        (ValueError, "read-only", lambda: comm.Recv(b"ab")),
        (ValueError, "5 elements from element 0 do not fit", lambda: comm.Send([x, 5], 0)),
        (ValueError, "must agree", lambda: comm.Allreduce(x, np.zeros(4))),
        (ValueError, "Use Allgatherv", lambda: comm.Allgather(x, blank(4 * comm.size + 1))),
        (ValueError, "sends itself 32 bytes", lambda: comm.Allgather(x, blank(comm.size))),
        (ValueError, "for each of the", lambda: comm.Allgatherv(x, [x, [1]])),
        (ValueError, "cannot be IN_PLACE", lambda: comm.Send(mpi.IN_PLACE, 0)),
        (ValueError, "has been freed", lambda: freed.Allreduce(mpi.IN_PLACE, x)),
        (AttributeError, "has no Psend_init", lambda: comm.Psend_init),
        (AttributeError, "has no Idup", lambda: comm.Idup),
    ):
        with pytest.raises(error, match=words):
            call()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(tp.DeviceError, match="Set it to ipc, direct"):
        patch.setenv("TOWPATH_MPI_PATH", "fast")
        comm.Dup()
    with pytest.raises(RuntimeError, match=r"inside tp\.record"), tp.record():
        comm.Send(np.zeros(1), 0)


if __name__ == "__main__":
    if sys.argv[1:] == ["libraries"]:
        for kind in (libraries.CuPy, libraries.PyTorch):
            exchange_arrays_of(mpi.Comm(), library := kind())
            assert receive_behind_the_current_stream(mpi.Comm(), library) == 7
    else:
        ranks.main(globals())
