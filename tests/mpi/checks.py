"""What ranks check, on whatever device and path their environment names."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import ranks
from mpi4py import MPI

import towpath as tp
from towpath import mpi
from towpath.mpi import _collectives, _header, _sending
from towpath.runtime import events

# Scaled down, so that arrays of a few hundred kilobytes take the ways of large ones.
_sending.CHUNK, _collectives.LARGE = 48 << 10, 32 << 10
LARGE = 40_000
SIZES = (0, 1, 100, LARGE)


def ring(comm):
    return (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size


def values(rank, size):
    return np.arange(size, dtype=np.int64) + 1_000_000 * rank


def same(array, expected):
    np.testing.assert_array_equal(np.asarray(array), expected)


def blank(size):
    return tp.asarray(np.full(size, -1, np.int64))


def on_cpu(array):
    return tp.asarray(array, device="cpu")


def makers(comm):
    """The last gives the ranks different kinds of array."""
    return tp.asarray, np.array, (tp.asarray, np.array, on_cpu)[comm.rank % 3]


@contextmanager
def paths_taken():
    taken = Counter()

    def listen(event):
        if event.kind == "message":
            taken[event.text.split()[0]] += 1

    events.listeners.append(listen)
    yield taken
    events.listeners.remove(listen)


def check_any_kind_of_array_at_either_end(comm):
    after, before = ring(comm)
    for size in SIZES:
        for make_source in (tp.asarray, np.array, on_cpu):
            for make_target in (tp.asarray, np.array, on_cpu):
                target, status = make_target(np.full(size + 3, -1)), mpi.Status()
                comm.Sendrecv(make_source(values(comm.rank, size)), after, 5, target, status=status)
                same(target, [*values(before, size), -1, -1, -1])
                assert (status.source, status.tag, status.Get_count(MPI.INT64_T)) == (before, 5, size)


def check_blocking_calls(comm):
    for size in (0, 8, _header.SIZE - 1, _header.SIZE, _header.SIZE + 1, 8 * LARGE):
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
            comm.Reduce(source if comm.rank else mpi.IN_PLACE, source)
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


if __name__ == "__main__":
    ranks.main(globals())
