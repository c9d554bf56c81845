"""Checks of probes, the modes of sending, and persistent requests."""

import numpy as np
import pytest
from helpers import LARGE, SIZES, blank, ring, same, values
from mpi4py import MPI

import towpath as tp
from towpath import mpi


def check_a_probe_gives_the_size_of_the_data(comm):
    (after, before), status = ring(comm), mpi.Status()
    for size in (*SIZES, LARGE):  # The second large one may go by IPC.
        sending = comm.Isend(tp.asarray(values(comm.rank, size)), after, 5)
        comm.Probe(mpi.ANY_SOURCE, mpi.ANY_TAG, status)
        assert (status.source, status.tag, status.Get_count(MPI.INT64_T)) == (before, 5, size)
        assert comm.Iprobe(before, 5) and not comm.Iprobe(before, 6)
        comm.Recv(target := blank(size) if size % 2 == 0 else np.zeros(size, np.int64), before)
        same(target, values(before, size))
        sending.Wait()
        comm.Barrier()


def check_a_probe_keeps_the_order_of_messages_and_objects(comm):
    (after, before), status = ring(comm), mpi.Status()
    requests = [comm.Isend(values(1, 3), after, 1), comm.isend("second", after, 2), comm.isend("third", after, 3)]
    requests += [comm.Isend(values(4, LARGE), after, 4), comm.isend({"last": 5}, after, 5)]
    comm.probe(before, 5, status)
    assert status.Get_count() == len(MPI.pickle.dumps({"last": 5}))
    comm.Recv(first := values(0, 3), before, status=status)
    assert status.tag == 1 and comm.recv(source=before) == "second"
    requests += [comm.irecv(source=before), comm.Irecv(fourth := blank(LARGE), before)]
    assert comm.sendrecv(6, after, source=before) == {"last": 5} and comm.recv(source=before) == 6
    assert mpi.Request.waitall(requests)[5] == "third"
    same(first, values(1, 3))
    same(fourth, values(4, LARGE))


def check_a_matched_message_is_kept_from_other_receives(comm):
    (after, before), status = ring(comm), mpi.Status()
    requests = [comm.Isend(tp.asarray(values(at, LARGE)), after) for at in range(2)]
    message = comm.Mprobe(before, status=status)
    comm.Recv(second := blank(LARGE), before)
    message.Recv(first := blank(status.Get_count(MPI.INT64_T)))
    same(first, values(0, LARGE))
    same(second, values(1, LARGE))
    assert not message and comm.Improbe(before) is None and comm.Mprobe(mpi.PROC_NULL).recv() is None
    with pytest.raises(ValueError, match="received already"):
        message.Recv(first)
    mpi.Request.Waitall(requests)


def check_a_synchronous_send_ends_only_when_it_is_received(comm):
    after, before = ring(comm)
    for size in SIZES:
        sending = comm.Issend(tp.asarray(values(comm.rank, size)), after)
        comm.Probe(before, status=mpi.Status())
        comm.Barrier()
        assert not sending.Test()
        comm.Barrier()
        comm.Recv(first := blank(size), before)
        sending.Wait()
        receiving = comm.Irecv(second := blank(size), before)
        comm.Ssend(first, after)
        receiving.Wait()
        same(second, values((before - 1) % comm.size, size))


def check_a_buffered_send_needs_no_receiver_yet(comm):
    after, before = ring(comm)
    comm.Bsend(source := tp.asarray(values(comm.rank, LARGE)), after)
    comm.Barrier()
    comm.Recv(source, before)
    comm.Isendrecv_replace(source, before, source=after).Wait(status := mpi.Status())
    same(source, values(comm.rank, LARGE))
    assert status.source == after


def check_persistent_requests_take_the_values_at_each_start(comm):
    (after, before), source, target, total = ring(comm), tp.zeros(6), tp.zeros(3), tp.zeros(6)
    every_other = MPI.DOUBLE.Create_vector(3, 1, 2).Commit()
    requests = [comm.Send_init([source, 1, every_other], after), comm.Recv_init(target, before)]
    requests += [comm.Allreduce_init(source, total), comm.Bcast_init(first := tp.full(2, comm.rank), 0, MPI.INFO_NULL)]
    every_other.Free()
    for step in range(1, 3):
        source += comm.rank
        mpi.Prequest.Startall(requests[:: -1 if comm.rank else 1])
        with pytest.raises(ValueError, match="started already"):
            requests[0].Start()
        assert sorted(mpi.Request.Waitany(requests) for _ in requests) == [0, 1, 2, 3] and all(requests)
        same(target, step * before)
        same(total, step * sum(range(comm.size)))
        same(first, 0)
    requests[0].Free()
    assert not requests[0] and mpi.Request.Waitany(requests) == MPI.UNDEFINED


def check_get_status_delivers_and_leaves_the_request_active(comm):
    (after, before), status = ring(comm), mpi.Status()
    receiving = comm.Irecv(target := blank(3), before)
    comm.Send(values(7, 3), after, 9)
    while not receiving.Get_status():
        pass
    same(target, values(7, 3))
    target[:] = 0
    assert receiving and receiving.Wait(status) and status.tag == 9
    same(target, 0)
