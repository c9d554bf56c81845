"""Checks of files and windows. The files go in the current folder."""

import numpy as np
import pytest
from helpers import blank, same, values
from mpi4py import MPI

import towpath as tp
from towpath import mpi

NEW = MPI.MODE_CREATE | MPI.MODE_RDWR


def check_a_file_takes_any_array(comm):
    file, whole = mpi.File.Open(comm, "blocks", NEW), values(0, 12 * comm.size).reshape(3, -1)
    own = whole[:, 4 * comm.rank :][:, :4]
    file.Set_view(0, MPI.INT64_T, MPI.INT64_T.Create_subarray(whole.shape, (3, 4), (0, 4 * comm.rank)).Commit())
    file.Write_all((tp.asarray(np.pad(own, 1) - 1) + 1)[1:-1, 1:-1])
    file.Sync()
    comm.Barrier()
    same(np.fromfile("blocks", np.int64), whole.ravel())
    targets, status = [blank(24)[::2], blank(12), np.zeros(12, np.int64), blank(12)], mpi.Status()
    file.Read_at_all(0, targets[0])
    file.Iread_at(0, targets[1]).Wait(status)
    file.Iread_at(0, targets[2]).Wait()
    file.Read_at_all_begin(0, targets[3])
    file.Read_at_all_end(targets[3])
    for target in targets:
        same(target, own.ravel())
    assert status.Get_count(MPI.INT64_T) == 12
    file.Set_view()
    file.Read_at(whole.nbytes - 8, beyond_the_end := blank(3), status)
    same(beyond_the_end, [whole[-1, -1], -1, -1])
    assert status.Get_count(MPI.INT64_T) == 1
    file.Close()


def check_a_write_takes_its_data_as_of_the_call(comm):
    file, source = mpi.File.Open(comm, "ranks", NEW), tp.full(2, comm.rank)
    writing = file.Iwrite_at(16 * comm.rank, source)
    source += 100
    writing.Wait()
    if comm.rank:
        file.Write_at_all(0, np.zeros(0))
    else:  # It is refused, and the others do not wait for it.
        with pytest.raises(ValueError, match="column-major"):
            file.Write_at_all(0, tp.zeros((2, 3)).T)
    file.Close()
    comm.Barrier()
    same(np.fromfile("ranks", np.int64), np.repeat(range(comm.size), 2))


def check_mpi4pys_own_classes_take_a_wrapped_communicator(comm):
    copy = comm.Dup()
    file = MPI.File.Open(copy, "bare", NEW)
    assert file.Get_group().size == comm.size
    file.Close()
    copy.Free()
    assert not MPI.Comm(copy)


def check_a_window(comm):
    window = mpi.Win.Allocate(8, 8, comm=comm)
    accumulate_in(window, np.frombuffer(window.tomemory()), comm)
    with pytest.raises(TypeError, match="to_numpy"):
        mpi.Win.Create(tp.zeros(1), comm=comm)


def check_a_window_on_given_memory_is_as_mpi4pys(comm):
    memory = np.empty(1)
    try:
        MPI.Win.Create(memory, 8, comm=MPI.COMM_WORLD).Free()
    except MPI.Exception as refusal:
        # Debian's Open MPI 4 has such windows only with RDMA, or where a process may read another's memory.
        with pytest.raises(MPI.Exception) as ours:
            mpi.Win.Create(memory, 8, comm=comm)
        assert ours.value.Get_error_class() == refusal.Get_error_class()
    else:
        accumulate_in(mpi.Win.Create(memory, 8, comm=comm), memory, comm)


def accumulate_in(window, memory, comm):
    memory[...] = 0
    window.Fence()
    window.Accumulate(one := np.ones(1), 0)
    with pytest.raises(TypeError, match="to_numpy"):
        window.Put([tp.asarray(one), MPI.DOUBLE], 0)
    window.Fence()
    same(memory, 0 if comm.rank else comm.size)
    window.Free()
