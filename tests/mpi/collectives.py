"""Checks of collectives and communicators, which every rank of a communicator runs."""

from contextlib import nullcontext

import numpy as np
import pytest
from helpers import LARGE, SIZES, blank, makers, ring, same, values
from mpi4py import MPI
from support.common import counted, slow_fill

import towpath as tp
from towpath import mpi


def check_broadcast(comm):
    for size in SIZES:
        for make in makers(comm):
            root = size % comm.size if size < LARGE else comm.size - 1
            comm.Bcast(array := make(values(comm.rank, size)), root)
            same(array, values(root, size))


def check_reductions(comm):
    for size in (0, 1, LARGE + 1):
        everyone = np.array([values(rank, size) for rank in range(comm.size)])
        for make in makers(comm):
            source, target = make(everyone[comm.rank]), make(np.full(size, -1))
            comm.Allreduce(source, target)
            same(target, everyone.sum(0))
            comm.Reduce(source, target if comm.rank == comm.size - 1 else None, mpi.MAX, comm.size - 1)
            same(target, everyone.max(0) if comm.rank == comm.size - 1 else everyone.sum(0))
            comm.Allreduce(mpi.IN_PLACE, source)
            same(source, everyone.sum(0))
            comm.Reduce(source if comm.rank else None, source)
            same(source, everyone.sum(0) * (1 if comm.rank else comm.size))


def check_gathers_and_scatters(comm):
    root = comm.size - 1
    for size in (0, 3, LARGE // 4):
        own, everyone = values(comm.rank, size), np.concatenate([values(rank, size) for rank in range(comm.size)])
        for make in makers(comm):
            comm.Allgather(make(own), whole := make(everyone * 0))
            same(whole, everyone)
            comm.Scatter(whole if comm.rank == root else None, share := make(own * 0), root)
            same(share, own)
            comm.Gather(share, whole := make(everyone * 0), root)
            same(whole, everyone * (comm.rank == root))
            comm.Alltoall(make(everyone + comm.rank), whole)
            same(whole, np.concatenate([own + rank for rank in range(comm.size)]))


def check_collectives_with_counts(comm):
    for scale in (2, LARGE // 4):
        counts = [scale * rank for rank in range(comm.size)]
        starts = [sum(counts[:rank]) + rank + 1 for rank in range(comm.size)]
        own, spaced = values(comm.rank, counts[comm.rank]), np.full(starts[-1] + counts[-1] + 1, -1)
        for rank, start in enumerate(starts):
            spaced[start : start + counts[rank]] = values(rank, counts[rank])
        for make in makers(comm):
            comm.Allgatherv(make(own), [whole := make(spaced * 0 - 1), counts, starts, MPI.INT64_T])
            same(whole, spaced)
            comm.Scatterv([whole, (counts, starts)], share := make(own * 0))
            same(share, own)
            comm.Gatherv(share, [tight := make(np.zeros(sum(counts), int)), counts])
            same(tight, spaced[spaced >= 0] * (comm.rank == 0))
            target = make(np.zeros(len(own) * comm.size, int))
            comm.Alltoallv([make(spaced + comm.rank), (counts, starts)], [target, len(own)])
            same(target, np.concatenate([own + rank for rank in range(comm.size)]))


def check_a_small_buffer_in_a_collective_is_an_error(comm):
    last = comm.size - 1
    if not last:
        return

    def fails_on(rank):
        return pytest.raises(ValueError, match="too small") if comm.rank == rank else nullcontext()

    for size, make in ((3, tp.asarray), (LARGE, np.array)):
        with fails_on(1):
            comm.Bcast(array := make(values(comm.rank, 0 if comm.rank == 1 else size + comm.rank)))
        same(array[:size], values(0, 0 if comm.rank == 1 else size))
        with fails_on(last):
            comm.Scatter(
                make(values(0, size * comm.size)), share := make(values(0, 2 if comm.rank == last else size + 1))
            )
        assert comm.rank == last or int(share[0]) == size * comm.rank
        with fails_on(0):
            comm.Gatherv(make(values(0, size)), [make(values(0, size * comm.size)), [size] * last + [2]])


def check_sums_have_the_same_bits_on_every_rank(comm):
    for size in (7, LARGE):
        terms = [np.random.default_rng(rank).normal(size=size) for rank in range(comm.size)]
        with counted() as grown:
            comm.Allreduce(tp.asarray(terms[comm.rank]), total := tp.empty(size))
        assert len(set(comm.allgather(np.asarray(total).tobytes()))) == 1
        np.testing.assert_allclose(total, sum(terms), atol=1e-14)
    if total.device.kind != "cpu":
        assert grown.launches == 1  # the sum of all the terms. Bytes are moved without a kernel.
        same(total, sum(terms))


def check_other_dtypes_and_operations(comm):
    ranks = np.arange(comm.size)
    for size in (3, LARGE):
        for dtype, op, expected in (
            (np.complex64, mpi.PROD, 0),
            (np.bool_, MPI.LOR, comm.size > 1),
            (np.uint8, MPI.BXOR, np.bitwise_xor.reduce(ranks)),
        )[: 3 if size == 3 or comm.size == 2 else 0]:  # Each is a kernel for each number of ranks.
            comm.Allreduce(mpi.IN_PLACE, array := tp.asarray(np.full(size, comm.rank, dtype)), op)
            same(array, expected)
    pairs = tp.asarray(np.tile(np.array([-comm.rank, comm.rank], np.int32), LARGE))
    comm.Allreduce(mpi.IN_PLACE, [pairs, MPI.TWOINT], MPI.MINLOC)
    same(pairs, np.tile([-ranks[-1], ranks[-1]], LARGE))


def check_iallreduce(comm):
    for size in 8, LARGE // 8:
        source, target = blank(size), blank(size)
        source[...] = comm.rank + 1
        slow_fill(source[:8], comm.rank + 1)
        request = comm.Iallreduce(source, target)
        source[...] = 0
        comm.Barrier()
        same(target, -1)
        request.Wait()
        same(target, comm.size * (comm.size + 1) // 2)
    # Two at once, in place, and with one rank's array on the host.
    arrays = [(np.full if comm.rank == 1 else tp.full)(LARGE // 8, 1.0 + at + comm.rank) for at in range(2)]
    first, second = (comm.Iallreduce(mpi.IN_PLACE, array) for array in arrays)
    while not second.Test():
        pass
    first.Wait()
    for at, array in enumerate(arrays):
        same(array, comm.size * (comm.size + 1 + 2 * at) // 2)


def check_iallreduce_has_the_same_bits_on_a_device_and_the_host(comm):
    factors = [np.exp(1j * values(rank, LARGE // 8)) for rank in range(comm.size)]
    array = makers(comm)[-1](factors[comm.rank])
    comm.Iallreduce(mpi.IN_PLACE, array, mpi.PROD).Wait()
    assert len(set(comm.allgather(np.asarray(array).tobytes()))) == 1
    np.testing.assert_allclose(array, np.prod(factors, axis=0))


def check_collectives_in_place_on_strided_arrays(comm):
    for size in (3, LARGE // 4):
        everyone = np.array([values(rank, size) for rank in range(comm.size)])
        own_row = everyone * (np.arange(comm.size) == comm.rank)[:, None]
        for make in makers(comm):
            comm.Allgather(mpi.IN_PLACE, whole := make(np.repeat(own_row.T, 2, 1))[:, ::2].T)
            same(whole, everyone)
            comm.Alltoall(mpi.IN_PLACE, whole)
            same(whole, everyone[[comm.rank] * comm.size])
            comm.Gather(whole[0] if comm.rank else mpi.IN_PLACE, whole)
            same(whole, everyone[[comm.rank] * comm.size] if comm.rank else everyone)
            comm.Scatter((whole + 1).copy(), whole[0] if comm.rank else mpi.IN_PLACE)
            same(whole[0], everyone[comm.rank] + bool(comm.rank))


def check_derived_communicators_stay_wrapped(comm):
    grid = comm.Create_cart(MPI.Compute_dims(comm.size, 2), periods=[True, False])
    for derived in (comm.Dup(), comm.Split(comm.rank % 2), grid.Sub([True, False]), grid):
        assert isinstance(derived, mpi.Comm) and mpi.Comm(derived.mpi4py_comm) == derived != comm
        before, after = derived.Shift(0, 1) if derived is grid else ring(derived)[::-1]
        sending, receiving = (
            derived.Isend(tp.asarray(values(derived.Get_rank(), LARGE)), after),
            derived.Irecv(x := blank(LARGE)),
        )
        derived.Free()
        mpi.Request.Waitall([sending, receiving])
        same(x, values(before, LARGE))
    assert comm.Split(MPI.UNDEFINED) == MPI.COMM_NULL
