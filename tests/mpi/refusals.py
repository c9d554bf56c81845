"""Checks that bits are never reinterpreted or rearranged in silence, and that no rank is left waiting."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest
from helpers import LARGE, makers, ring, same, values
from mpi4py import MPI

from towpath import mpi
from towpath.compiler.ir.types import C_NAMES
from towpath.mpi._collectives import agreement, movement, nonblocking_reductions
from towpath.mpi._data import type_labels


def refused(words, here=True):
    return pytest.raises(ValueError, match=words) if here else nullcontext()


def still_works(comm):
    for size in (2, LARGE // 4):
        comm.Iallreduce(mpi.IN_PLACE, first := np.ones(size)).Wait()
        comm.Allgather(first, second := np.zeros((comm.size, size)))
        same(second, comm.size)


def check_a_message_of_another_dtype(comm):
    after, before = ring(comm)
    for size, make in itertools.product((2, LARGE), makers(comm)):
        for other in (np.float64, np.int32, np.uint8):
            target = make(np.zeros(8 * size, other))
            sending = comm.Isend(make(values(1, size)), after)
            with refused(f"holds {np.dtype(other)}, but the message from rank {before} with tag 0 holds int64"):
                comm.Irecv(target, before).Wait() if other is np.int32 else comm.Recv(target, before)
            sending.Wait()
            same(target, 0)
    if comm.size > 1:  # NumPy arrays at both ends take a shorter way.
        for size in (2, LARGE):
            if comm.rank == 0:
                comm.Send(values(0, size), 1)
            elif comm.rank == 1:
                with refused("holds float64"):
                    comm.Recv(np.zeros(size), 0)


def check_records_must_have_the_same_fields(comm):
    after, before = ring(comm)
    sent = np.array([(1, 2.5)], "i8,f8")
    comm.Sendrecv(sent, after, recvbuf=(renamed := np.zeros(1, [("count", "i8"), ("mass", "f8")])), source=before)
    assert renamed.tolist() == [(1, 2.5)]
    with refused("structured type"):
        comm.Sendrecv(sent, after, recvbuf=np.zeros(1, "f8,i8"), source=before)


def check_either_end_may_ask_for_bytes(comm):
    after, before = ring(comm)
    for size, make in itertools.product((2, LARGE), makers(comm)):
        sent, as_floats = values(1, size), values(1, size).view(np.float64)
        comm.Sendrecv([make(sent), MPI.BYTE], after, recvbuf=(first := make(np.zeros(size))), source=before)
        comm.Sendrecv(make(sent), after, recvbuf=[second := make(np.zeros(size)), MPI.BYTE], source=before)
        comm.Sendrecv(make(sent), after, recvbuf=(raw := bytearray(8 * size)), source=before)
        comm.Allgather(make(sent), [whole := make(np.zeros((comm.size, size))), MPI.BYTE])
        comm.Bcast([third := make(np.zeros(size)), MPI.BYTE] if comm.rank else (third := make(sent)))
        assert {np.asarray(array).tobytes() for array in (first, second, raw, whole[-1], third)} == {
            as_floats.tobytes()
        }
    comm.Gather(np.ones(1, "f8" if comm.rank else "i8"), mixed := bytearray(8 * comm.size))
    assert comm.rank or mixed == np.int64(1).tobytes() + np.ones(comm.size - 1).tobytes()


def check_a_datatype_must_describe_its_array(comm):
    for array, datatype in ((np.zeros(2, np.int64), MPI.INT), (np.zeros(2), MPI.INT64_T), (np.zeros(2), MPI.TWOINT)):
        with refused(f"holds {array.dtype}, but its datatype is {datatype.name}"):
            comm.Isend([array, datatype], mpi.PROC_NULL)
    with refused("must agree"):
        comm.Allreduce([np.full(2, 3), MPI.INT64_T], [np.zeros(2), MPI.DOUBLE])
    comm.Allreduce(mpi.IN_PLACE, [parts := np.full(2, 1 + 2j), MPI.DOUBLE])
    comm.Allreduce([np.ones(2).tobytes(), "d"], total := np.zeros(2))
    same(parts, (1 + 2j) * comm.size)
    same(total, comm.size)


def check_an_empty_buffer_has_any_dtype(comm):
    counts = [0] * (comm.size - 1) + [2]
    comm.Allgatherv(values(1, 2) if counts[comm.rank] else np.empty(0), [whole := np.zeros(2, np.int64), counts])
    same(whole, values(1, 2))


def check_collectives_of_different_dtypes(comm):
    last, ranks = comm.size - 1, comm.size
    for size, make, other in ((2, np.array, "i8"), (100, makers(comm)[0], "f4"), (LARGE // 4, makers(comm)[2], "f4")):
        dtype = other if comm.rank == last else "f8"
        own, whole, floats = make(np.ones(size, dtype)), make(np.zeros(size * ranks, dtype)), make(np.zeros(size))
        with refused("holds"):
            comm.Allgather(own, make(np.zeros(size * ranks)))
        with refused("must agree"):
            comm.Allreduce(own, floats)
        with refused("must agree" if comm.rank == last else "another rank's arguments"):
            comm.Iallreduce(own, floats).Wait()
        if last:
            for call, arguments in (
                (comm.Gather, (own, whole)),
                (comm.Scatter, (whole, own)),
                (comm.Alltoall, (mpi.IN_PLACE, whole)),
                (comm.Allreduce, (mpi.IN_PLACE, own)),
                (comm.Reduce, (own, floats)),
            ):
                with refused("MPI converts nothing"):
                    call(*arguments)
            with refused("MPI converts nothing", comm.rank == last):
                comm.Bcast(own)
            for few in (1, 4):
                with pytest.MonkeyPatch.context() as patch, refused("the ranks differ in the dtype"):
                    patch.setattr(nonblocking_reductions, "FEW_RANKS", few)
                    comm.Iallreduce(mpi.IN_PLACE, own).Wait()
        same(own, 1)
        same(whole, 0)
        still_works(comm)


def check_reductions_of_different_sizes_or_operations(comm):
    for size, op in ((3, mpi.SUM), (100, mpi.SUM), (LARGE, mpi.SUM), (2, mpi.MAX))[: 4 * (comm.size > 1)]:
        array, op = (np.ones(size), op) if comm.rank else (np.ones(2), mpi.SUM)
        with refused("the ranks differ"):
            comm.Allreduce(mpi.IN_PLACE, array, op)
        with refused("the ranks differ"):
            comm.Iallreduce(mpi.IN_PLACE, array, op).Wait()
        still_works(comm)


def check_a_medium_and_a_large_iallreduce_do_not_meet(comm):
    with pytest.MonkeyPatch.context() as patch, refused("the ranks differ", comm.size > 1):
        patch.setattr(movement, "LARGE", 8 * LARGE)
        comm.Iallreduce(mpi.IN_PLACE, np.ones(LARGE if comm.rank else LARGE // 2)).Wait()
    still_works(comm)


def check_the_vote_tells_all_plain_dtypes_apart(comm):
    for first, second in itertools.product([*C_NAMES, np.dtype("g"), np.dtype("G")], repeat=2):
        votes = agreement.ballot(False, 0, type_labels.label_of(first), type_labels.label_of(second))
        assert agreement.needs_explaining(votes) == (first != second)


def check_one_ranks_mistake_in_a_broadcast(comm):
    for culprit in {0, comm.size - 1}:
        array = np.full(2, float(comm.rank))
        with refused("its datatype is", comm.rank == culprit or culprit == 0):
            comm.Bcast([array, MPI.INT] if comm.rank == culprit else array)
        same(array, comm.rank if culprit in (0, comm.rank) else 0)


def check_a_column_major_buffer_is_not_split(comm):
    ranks, both_fixes = max(comm.size, 2), r'column-major(?s:.*)array\.T.*order="C"'
    for make in makers(comm):
        own, whole = make(np.arange(3.0) + 10 * comm.rank), make(np.zeros((ranks, 3))).T
        for call, arguments in (
            (comm.Allgather, (own, whole)),
            (comm.Gather, (own, whole if comm.rank == 0 else None)),
            (comm.Gatherv, (own, [whole, [3] * comm.size])),
            (comm.Scatter, (whole, own)),
            (comm.Alltoall, (whole, whole.T.copy())),
            (comm.Send, ([whole, 3], mpi.PROC_NULL)),
        ):
            with refused(both_fixes):
                call(*arguments)
        with refused(both_fixes):
            comm.Sendrecv(own, comm.rank, recvbuf=whole, source=comm.rank)
        if comm.size > 1:
            comm.Allgather(own, whole.T)
            comm.mpi4py_comm.Allgather(np.array(own), theirs := np.zeros((3, ranks), order="F"))
            same(whole, theirs)


def check_a_column_major_array_is_not_reshaped(comm):
    (after, before), both_fixes = ring(comm), r'differ in shape(?s:.*)array\.T.*order="C"'
    for columns, make in itertools.product((2, LARGE // 3), makers(comm)):
        size = 3 * columns
        by_columns = make(np.arange(float(size)).reshape(columns, 3)).T
        for shape in ((size,), (columns, 3)):
            other, whole = make(np.zeros(shape)), make(np.zeros((comm.size, *shape)))
            for sent, into in ((by_columns, other), (other, by_columns)):
                sending = comm.Isend(sent, after)
                with refused(both_fixes):
                    comm.Recv(into, before)
                sending.Wait()
                with refused(both_fixes):
                    comm.Allreduce(sent, into)
                with refused(both_fixes, comm.rank > 0):
                    comm.Bcast(into if comm.rank else sent)
            own = by_columns if comm.rank == comm.size - 1 else other
            for call, arguments in ((comm.Gather, (own, whole)), (comm.Scatter, (whole, own))):
                with refused(both_fixes):
                    call(*arguments)
            same(other, 0)
            comm.Allgather(by_columns.T, whole)
            comm.mpi4py_comm.Allgather(np.asfortranarray(by_columns), theirs := np.zeros(whole.shape))
            same(whole, theirs)
        if comm.rank == 0 and comm.size > 1:  # NumPy arrays take a shorter way.
            comm.Send(np.zeros(size), 1)
        elif comm.rank == 1:
            with refused(both_fixes):
                comm.Recv(by_columns, 0)


def check_a_whole_array_arrives_equal_in_either_layout(comm):
    for columns, make in itertools.product((4, LARGE // 3), makers(comm)):
        own = values(comm.rank, 3 * columns).reshape(3, columns)
        everyone = np.array([values(rank, 3 * columns).reshape(3, columns) for rank in range(comm.size)])
        comm.Allgather(make(own.T.copy()).T, whole := make(everyone * 0))
        comm.Scatter(whole, share := make(own.T.copy() * 0).T)
        comm.Bcast(first := make(own) if comm.rank % 2 else make(own.T.copy()).T)
        same(whole, everyone)
        same(share, own)
        same(first, everyone[0])


def check_a_message_from_a_bare_communicator(comm):
    for size in (0, 3, 40):
        sending = comm.mpi4py_comm.Isend(bytes(size), comm.rank)
        with refused("No mpi.Comm sent"):
            comm.Recv(bytearray(64) if size == 3 else np.zeros(8), comm.rank)
        sending.Wait()


def check_a_mask_that_hides_an_element(comm):
    with pytest.raises(TypeError, match="mask that hides"):
        comm.Allreduce(np.ma.array([1.0, 2.0], mask=[False, comm.rank == 0]), np.zeros(2))
    comm.Allreduce(np.ma.ones(2), total := np.zeros(2))
    same(total, comm.size)
