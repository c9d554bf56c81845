"""Checks of sends and receives, which every rank of a communicator runs."""

import ctypes
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import LARGE, SIZES, blank, makers, on_cpu, paths_taken, ring, same, values
from mpi4py import MPI
from support import libraries
from support.common import slow_fill

import towpath as tp
from towpath import mpi
from towpath.mpi._core import library
from towpath.mpi._data import memory
from towpath.mpi._messages import headers, ipc, staging
from towpath.runtime.memory import pool


def check_any_kind_of_array_at_either_end(comm):
    after, before = ring(comm)
    for size in SIZES:
        for make_source in (tp.asarray, np.array, on_cpu):
            for make_target in (tp.asarray, np.array, on_cpu):
                target, status = make_target(np.full(size + 3, -1)), mpi.Status()
                comm.Sendrecv(make_source(values(comm.rank, size)), after, 5, target, status=status)
                same(target, np.append(values(before, size), [-1] * 3))
                assert (status.source, status.tag, status.Get_count(MPI.INT64_T)) == (before, 5, size)


def check_blocking_calls(comm):
    for size in (0, 8, 127, headers.INLINE, headers.INLINE + 1, 8 * LARGE):
        sent = (np.arange(size) % 251).astype(np.uint8)
        for make_source in (tp.asarray, np.array):
            for make_target in (tp.asarray, np.array, on_cpu):
                if comm.rank == 0:
                    for peer in range(1, comm.size):
                        comm.Send(make_source(sent), peer, tag=3)
                else:
                    comm.Recv(target := make_target(np.zeros(size, np.uint8)), status=(status := mpi.Status()))
                    same(target, sent)
                    assert (status.source, status.tag, status.count) == (0, 3, size)


def check_kernel_to_kernel_with_no_wait_written(comm):
    after, before = ring(comm)
    for size in (8, LARGE):
        source, target, result = blank(size), blank(size), blank(size)
        with tp.Queue():
            slow_fill(source, comm.rank)
            slow_fill(target, -7)
        with tp.Queue():
            comm.Sendrecv(source, after, recvbuf=target, source=before)
        tp.parallel_for(size, libraries.add, result, target, 1)
        same(result, before + 1)


def check_a_send_is_stale_without_its_wait(comm):
    if tp.device().kind != "sim" or comm.size != 2:
        return
    source, target = blank(LARGE), np.zeros(LARGE, np.int64)
    check_the_path_is_the_one_asked_for(comm)
    tp.wait()
    if comm.rank == 0:
        with pytest.MonkeyPatch.context() as patch:
            for module in (memory, ipc):
                patch.setattr(module, "on_host", lambda *_: None)
            slow_fill(source, -99)
            comm.Send(source, 1)
    else:
        comm.Recv(target, 0)
        assert (target != -99).all()
    comm.mpi4py_comm.Barrier()


def check_the_source_may_change_after_isend(comm):
    after, before = ring(comm)
    for make in (tp.asarray, np.array):
        for size in (8, LARGE):
            source, target = make(values(comm.rank, size)), blank(size)
            sending = comm.Isend(source, after)
            with tp.Queue():
                source[...] = 0
            tp.wait()
            comm.mpi4py_comm.Barrier()
            comm.Recv(target, before)
            sending.Wait()
            same(target, values(before, size))


def check_memory_is_not_reused_under_a_receiver_that_lags(comm):
    """Its copies out of slots and landing places are still queued when the next message comes."""
    if comm.size != 2:
        return
    targets = [blank(LARGE) for _ in range(20)]
    if comm.rank:
        slow_fill(blank(8), 0)
    for step, target in enumerate(targets):
        if comm.rank == 0:
            comm.Send(tp.asarray(values(step, LARGE)), 1)
        else:
            comm.Recv(target, 0)
        comm.Barrier()
    for step, target in enumerate(targets if comm.rank else ()):
        same(target, values(step, LARGE))


def messages_spoilt_in_a_reused_chunk(comm, guard):
    """The receiver's pool hands on a pinned chunk whose upload is still queued, as it does when many are."""
    targets = [blank(LARGE) for _ in range(4)]
    tp.trim()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "_MOST_BUSY_BLOCKS", 1)
        patch.setattr(staging, "ready_for_mpi", guard)
        slow_fill(blank(8), 0)
        for step, target in enumerate(targets):
            if comm.rank == 0:
                comm.Send(values(step, LARGE), 1)
            else:
                comm.Recv(target, 0)
    return comm.bcast(sum((np.asarray(target) != values(step, LARGE)).any() for step, target in enumerate(targets)), 1)


def check_a_staged_chunk_lands_after_the_last_ones_upload(comm):
    if comm.size == 2:
        assert not messages_spoilt_in_a_reused_chunk(comm, staging.ready_for_mpi)
        if tp.device().kind == "sim":
            assert messages_spoilt_in_a_reused_chunk(comm, memory.as_mpi_buffer)


def check_a_receive_writes_at_its_wait(comm):
    after, before = ring(comm)
    for make in (tp.asarray, np.array):
        target = make(np.full(LARGE, -1))
        receiving = comm.Irecv(target, before)
        comm.Send(tp.asarray(values(comm.rank, LARGE)), after)
        comm.Barrier()
        same(target, -1)
        earlier = target + 1
        while not receiving.Test():
            pass
        assert not receiving and receiving.Test()
        same(target, values(before, LARGE))
        same(earlier, 0)


def check_messages_keep_their_order_and_their_freed_buffers(comm):
    after, before = ring(comm)
    sizes = [LARGE, 1, 0, LARGE, 5000, 1, *[LARGE] * 4]  # more than the outbox holds
    addresses = set()
    for at, size in enumerate(sizes):
        source = (np.array if at == 3 else tp.asarray)(values(at, size))
        addresses.add(at if at == 3 else (size, source._view.address))
        comm.Isend(source, after, tag=at % 3)
        del source
        if at % 4 == 3:
            tp.trim()
    assert len(addresses) < len(sizes)
    targets, statuses = [blank(LARGE) for _ in sizes], []
    mpi.Request.Waitall([comm.Irecv(target, before) for target in targets][::-1], statuses)
    for at, (size, target, status) in enumerate(zip(sizes, targets, statuses[::-1], strict=True)):
        same(target, np.pad(values(at, size), (0, LARGE - size), constant_values=-1))
        assert (status.tag, status.count) == (at % 3, 8 * size)


def check_tags_choose_among_messages(comm):
    after, before = ring(comm)
    targets = [blank(LARGE), blank(LARGE)]
    requests = [comm.Irecv(targets[tag], before, tag) for tag in (0, 1)]
    for tag in (1, 0):
        comm.Send(tp.asarray(values(tag, LARGE)), after, tag)
        assert mpi.Request.Waitany(requests, status := mpi.Status()) == tag == status.tag
        same(targets[tag], values(tag, LARGE))
        comm.Barrier()
    assert mpi.Request.Waitany(requests) == MPI.UNDEFINED and mpi.Request.Testall(requests)


def check_every_blocking_call_advances_receives(comm):
    """Rank 0's send may end only once the last rank, which is in another call, has read its header."""
    token, last = np.zeros(1), comm.size - 1
    calls = comm.Barrier, lambda: comm.allreduce(1), lambda: comm.Allreduce(mpi.IN_PLACE, token)
    for call in (*calls, lambda: comm.Ibarrier().Wait()):
        receiving = comm.Irecv(target := blank(LARGE), 0 if comm.rank == last else mpi.PROC_NULL)
        comm.mpi4py_comm.Barrier()
        comm.Send(tp.asarray(values(0, LARGE)), last if comm.rank == 0 else mpi.PROC_NULL)
        call()
        receiving.Wait(status := mpi.Status())
        same(target, values(0, LARGE) if comm.rank == last else -1)
        assert (status.source, status.count) == ((0, 8 * LARGE) if comm.rank == last else (mpi.PROC_NULL, 0))


def check_two_threads(comm):
    after, before = ring(comm)

    def talk(tag):
        with tp.Queue():
            for step in range(4):
                array = tp.asarray(values(comm.rank + tag + step, LARGE))
                comm.Sendrecv_replace(array, after, tag, before, tag)
                same(array, values(before + tag + step, LARGE))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(talk, (10, 20)))


def check_any_strides(comm):
    after, before = ring(comm)
    for make in (tp.asarray, np.array):
        for rows in (4, 200):
            sent, expected = (values(rank, rows * 100).reshape(rows, 100) for rank in (comm.rank, before))
            comm.Sendrecv(make(sent.T.copy()).T, after, recvbuf=(target := make(sent * 0)))
            same(target, expected)
            comm.Sendrecv(make(sent), after, recvbuf=(target := make(sent.T.copy() * 0).T))
            same(target, expected)
            comm.Sendrecv([make(sent)[::-1], 150, MPI.INT64_T], after, recvbuf=target[:, ::2])
            expected[:3, ::2] = expected[::-1].ravel()[:150].reshape(3, 50)
            same(target, expected)


def check_a_small_receive_buffer_is_an_error(comm):
    after, before = ring(comm)
    for make in (tp.asarray, np.array):
        for sent, room in ((2, 1), (100, 1), (LARGE, 1), (LARGE, LARGE - 1)):
            sending = comm.Isend(make(values(0, sent)), after)
            with pytest.raises(ValueError, match=f"too small: it has {8 * room:,} bytes"):
                comm.Recv(make(values(0, room)), before)
            sending.Wait()
    requests = [comm.Irecv(blank(1), before), comm.Irecv(target := blank(LARGE), before)]
    requests += [comm.Isend(tp.asarray(values(0, LARGE)), after) for _ in range(2)]
    with pytest.raises(ValueError, match="too small"):
        mpi.Request.Waitall(requests)
    assert not any(requests)
    same(target, values(0, LARGE))


def check_requests_have_mpi4pys_methods(comm):
    after, before = ring(comm)
    requests = [MPI.REQUEST_NULL, comm.Irecv(target := blank(LARGE), before, 1), comm.Irecv(blank(1), before, 2)]
    assert requests[1].test() == (False, None) and requests[1] != MPI.REQUEST_NULL
    assert mpi.Request.Testsome(requests) == []
    comm.Barrier()
    comm.Isend(tp.asarray(values(comm.rank, LARGE)), after, 1).Free()
    assert mpi.Request.Waitsome(requests, statuses := []) == [1] and [status.tag for status in statuses] == [1]
    same(target, values(before, LARGE))
    comm.Barrier()
    comm.Send(None, mpi.PROC_NULL)
    comm.Send(ctypes.c_int64(7), after, 2)
    assert requests[2].wait() is None and requests[2] == MPI.REQUEST_NULL
    assert mpi.Request.Waitsome(requests) is None


def check_dropped_requests_leave_nothing_behind(comm):
    """On a new communicator, where the first message offers the outbox. Three more would fill that."""
    comm, (after, before), target = comm.Dup(), ring(comm), blank(LARGE)
    freed = []
    for step in range(8):
        receiving = comm.Irecv(target, before)
        if step % 2:
            receiving.Free()
            freed.append(receiving)
        del receiving
        with warnings.catch_warnings(record=True, action="always") as caught:
            comm.Send(tp.asarray(values(0, LARGE)), after)
            comm.Sendrecv(np.zeros(1), after, recvbuf=np.zeros(1), source=before)
        assert ["Irecv was dropped" in str(warning.message) for warning in caught] == [True] * (1 - step % 2)
        if step == 3:
            comm.Sendrecv_replace(blank(LARGE), after, source=before)
    same(target, -1)
    check_the_path_is_the_one_asked_for(comm)
    comm.Free()


def check_a_receive_can_be_cancelled(comm):
    receiving = comm.Irecv(target := blank(4), tag=99)
    assert not receiving.Test()
    receiving.Cancel()
    receiving.Wait(status := mpi.Status())
    assert status.Is_cancelled()
    same(target, -1)


def check_messages_longer_than_a_count(comm):
    after, before = ring(comm)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "LARGEST", 100_000)
        for make in makers(comm):
            comm.Sendrecv(make(values(comm.rank, LARGE)), after, recvbuf=(target := make(values(0, LARGE))))
            same(target, values(before, LARGE))
            comm.Allreduce(mpi.IN_PLACE, target, mpi.MIN)
            same(target, values(0, LARGE))
            comm.Bcast(target := make(values(comm.rank, LARGE)))
            same(target, values(0, LARGE))
            comm.Allgather(make(values(comm.rank, LARGE)), whole := make(np.zeros((comm.size, LARGE), int)))
            same(whole, [values(rank, LARGE) for rank in range(comm.size)])


def check_the_path_is_the_one_asked_for(comm):
    array = blank(LARGE)
    for _ in range(3):  # The first offers the outbox, and earlier checks may have filled it.
        tp.wait()
        comm.Barrier()
        with paths_taken() as taken:
            comm.Sendrecv_replace(array, ring(comm)[0])
    only_path = {"cpu": "host", "opencl": "staged"}.get(array.device.kind)
    assert taken == {only_path or os.environ.get("TOWPATH_MPI_PATH", "ipc"): 1}


def check_a_send_outlasts_finalize(comm):
    after, before = ring(comm)
    if comm.size != MPI.COMM_WORLD.size:
        return
    sending = comm.Isend(tp.asarray(values(comm.rank, LARGE)), after)
    tp.finalize()
    comm.Barrier()
    comm.Recv(target := values(0, LARGE), before)
    sending.Wait()
    same(target, values(before, LARGE))


def check_null_requests_are_passed_over(comm):
    for wait, first, none_left in (
        (mpi.Request.Waitany, 2, MPI.UNDEFINED),
        (mpi.Request.Waitsome, [2], None),
    ):
        requests = [mpi.Request(), MPI.Request(), comm.Irecv(target := blank(1), comm.rank)]
        assert mpi.Request.Testany(requests) == (MPI.UNDEFINED, False) and mpi.Request.Testsome(requests) == []
        comm.Isend(values(7, 1), comm.rank).Wait()
        assert (wait(requests), wait(requests)) == (first, none_left) and mpi.Request.Testall(requests)
        same(target, values(7, 1))
    assert mpi.Request() == MPI.REQUEST_NULL and mpi.Request.Waitany([comm.Isend(None, mpi.PROC_NULL)]) == 0
