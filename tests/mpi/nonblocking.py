"""Checks of scans, and of the non-blocking, neighbourhood and intercommunicator collectives, against mpi4py's."""

import numpy as np
import pytest
from helpers import LARGE, makers, same, values
from mpi4py import MPI

import towpath as tp
from towpath import mpi


def strided(array):
    return tp.asarray(np.repeat(array, 2))[::2]


def compare(comm, name, sent, received, arguments=lambda source, target: (source, target), kinds=None):
    """Makes the call both ways, on arrays of these sizes. Its source is overwritten as soon as it has begun."""
    rank = MPI.COMM_WORLD.rank
    expected, blanks = -values(0, received), -values(0, received)
    getattr(comm.mpi4py_comm, name)(*arguments(values(rank, sent), expected))
    for make in kinds or (*makers(MPI.COMM_WORLD)[::2], strided):
        source, target = make(values(rank, sent)), make(blanks)
        request = getattr(comm, f"I{name.lower()}")(*arguments(source, target))
        source[...] = 0
        request.Wait()
        same(target, expected)
    getattr(comm, name)(*arguments(tp.asarray(values(rank, sent)), target := tp.asarray(blanks)))
    same(target, expected)


def check_collectives_that_move_data(comm):
    ranks, last = comm.size, comm.size - 1
    for n, kinds in (3, None), (LARGE // 4, [tp.asarray]):
        counts, places = [n - rank % 4 for rank in range(ranks)], [n * rank for rank in reversed(range(ranks))]
        for name, sent, received, arguments in (
            ("Gather", n, n * ranks, lambda s, t: (s, t, last)),
            ("Scatter", n * ranks, n, lambda s, t: (s, t, last)),
            ("Scatterv", n * ranks, counts[comm.rank], lambda s, t, c=counts, p=places: ([s, (c, p)], t)),
            ("Allgatherv", counts[comm.rank], n * ranks, lambda s, t, c=counts, p=places: (s, [t, (c, p)])),
            ("Allgather", 0, n * ranks, lambda s, t: (mpi.IN_PLACE, t)),
            ("Alltoall", n * ranks, n * ranks, lambda s, t: (s, t)),
            ("Bcast", n, n, lambda s, t: (s if comm.rank == last else t, last)),
        ):
            compare(comm, name, sent, received, arguments, kinds)
    types = [MPI.INT64_T.Create_vector(2, 1, ranks).Commit()] * ranks
    layout = [1] * ranks, [8 * rank for rank in range(ranks)]
    compare(
        comm, "Alltoallw", 2 * ranks, 2 * ranks, lambda s, t: ([s, layout, types], [t, layout, types]), [tp.asarray]
    )


def check_scans_and_scattered_reductions(comm):
    def keep_earlier(earlier, later, _):  # It is associative, but does not commute.
        later[:] = earlier

    counts, first = list(range(comm.size)), MPI.Op.Create(keep_earlier)
    for n, op in (3, mpi.SUM), (LARGE // 4, mpi.SUM), (3, first):
        for name, sent, received, rest in (
            ("Scan", n, n, [op]),
            ("Exscan", n, n, [op]),
            ("Reduce", n, n, [op, 1]),
            ("Reduce_scatter_block", n * comm.size, n, [op]),
            ("Reduce_scatter", sum(counts), comm.rank, [counts, op]),
            ("Reduce_scatter", sum(counts), comm.rank, [None, op]),
        ):
            compare(comm, name, sent, received, lambda s, t, rest=rest: (s, t, *rest), makers(comm)[2:])
    comm.Reduce_scatter_block(mpi.IN_PLACE, array := tp.asarray(values(0, comm.size)))
    same(array, [comm.rank * comm.size, *range(1, comm.size)])
    comm.Scan(mpi.IN_PLACE, flags := np.array([7, 0, comm.rank]), MPI.LAND)
    same(flags, [1, 0, 0])


def check_neighbours_in_a_grid(comm):
    """On a periodic axis of one or two ranks, both neighbours are one rank. MPI libraries have got that wrong."""
    for periods in (True, True), (False, True):
        grid = comm.Create_cart([comm.size, 1], periods)
        neighbours = [rank for axis in range(2) for rank in grid.Shift(axis, 1)]
        grid.Neighbor_alltoall(tp.asarray(values(grid.rank, 4)), sides := tp.full(4, -1))
        grid.Ineighbor_allgather(tp.full(1, grid.rank), ranks := tp.full(4, -1)).Wait()
        same(sides, [-1 if rank == mpi.PROC_NULL else values(rank, 4)[at ^ 1] for at, rank in enumerate(neighbours)])
        same(ranks, [-1 if rank == mpi.PROC_NULL else rank for rank in neighbours])
        grid.Free()


def check_neighbours_in_a_graph(comm):
    lower, higher = list(range(comm.rank)), list(range(comm.rank + 1, comm.size))
    graph = comm.Create_dist_graph_adjacent(lower, higher)
    layout = [2] * len(higher), [2 * at for at in range(len(higher))]
    compare(
        graph, "Neighbor_alltoallv", 2 * len(higher), 2 * len(lower), lambda s, t: ([s, layout], [t, [2] * len(lower)])
    )


def check_collectives_may_end_in_any_order(comm):
    arrays = [tp.full(LARGE // 4, comm.rank + 1.0) for _ in range(3)]
    requests = [comm.Ibcast(arrays[0], 0), comm.Iscan(mpi.IN_PLACE, arrays[1]), comm.Ibcast(arrays[2], 1)]
    comm.Allreduce(mpi.IN_PLACE, np.ones(20))
    mpi.Request.Waitall(requests[:: -1 if comm.rank else 1])
    for array, expected in zip(arrays, (1, sum(range(comm.rank + 2)), 2), strict=True):
        same(array, expected)


def check_one_ranks_mistake_reaches_those_that_wait_for_it(comm):
    for size in (2, LARGE // 4):
        own, whole = tp.zeros(size), tp.zeros(size * comm.size)
        with pytest.raises(TypeError, match="not a float"):
            comm.Iallgather(own if comm.rank else 1.0, whole).Wait()
        with pytest.raises((TypeError, ValueError), match=r"not a float|another rank"):
            comm.Reduce_scatter(whole, own if comm.rank else 1.0, [size] * comm.size)
        with pytest.raises(ValueError, match="the ranks differ"):
            comm.Scan(mpi.IN_PLACE, own if comm.rank else whole)
        compare(comm, "Allgather", size, size * comm.size, kinds=[tp.asarray])


def check_an_intercommunicator(comm):
    is_first = comm.rank == 0
    other = comm.Split(is_first).Create_intercomm(0, comm, int(is_first))
    remote, root = other.remote_size, 0 if is_first else MPI.ROOT if comm.rank == 1 else mpi.PROC_NULL
    assert isinstance(other, mpi.Intercomm) and isinstance(other.Merge(), mpi.Comm)
    for n in (3, LARGE // 4):
        for name, sent, received, arguments in (
            ("Allreduce", n, n, lambda s, t: (s, t)),
            ("Reduce", n, n, lambda s, t: (s, t, mpi.SUM, root)),
            ("Alltoall", n * remote, n * remote, lambda s, t: (s, t)),
            ("Gather", n, n * remote, lambda s, t: (s, t, root)),
            ("Scatter", n * remote, n, lambda s, t: (s, t, root)),
            ("Bcast", n, n, lambda s, t: (t if is_first else s, root)),
        ):
            compare(other, name, sent, received, arguments, [tp.asarray])
    with pytest.raises(ValueError, match="same number of elements"):
        other.Allreduce(np.ones(2), np.ones(3))
    with pytest.raises(AttributeError, match="has no Reduce_scatter"):
        other.Reduce_scatter(np.ones(2), np.ones(2))
