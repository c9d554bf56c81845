"""Checks that reductions give NumPy's values, which every rank of a communicator runs."""

import itertools

import numpy as np
import pytest
from helpers import makers
from mpi4py import MPI

import towpath as tp
from towpath import mpi
from towpath.mpi._collectives import movement, nonblocking_reductions

UFUNCS = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "BAND": np.bitwise_and,
    "BOR": np.bitwise_or,
    "BXOR": np.bitwise_xor,
    "LAND": np.logical_and,
    "LOR": np.logical_or,
    "LXOR": np.logical_xor,
}


def terms_of(dtype, size, ranks):
    """Integers of the whole range, and floats whose sums and products are exact in any order. Some are 0 or NaN."""
    random, dtype = np.random.default_rng(size), np.dtype(dtype)
    if dtype.kind in "iu":
        terms = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (ranks, size), dtype, endpoint=True)
    else:
        terms = random.integers(-3, 4, (ranks, size)).astype(dtype)
        if dtype.kind == "c":
            terms.imag = random.integers(-3, 4, (ranks, size))
    terms[random.random(terms.shape) < 0.2] = 0
    if dtype.kind in "fc":
        terms[np.arange(ranks), np.arange(ranks) % size] = np.nan
    return terms


def reduced_every_way(comm, own, op, make):
    targets = [make(np.zeros_like(own)) for _ in range(3)]
    comm.Allreduce(make(own), targets[0], op)
    comm.Iallreduce(make(own), targets[1], op).Wait()
    with pytest.MonkeyPatch.context() as patch:  # as on many ranks
        patch.setattr(nonblocking_reductions, "FEW_RANKS", 1)
        comm.Iallreduce(make(own), targets[2], op).Wait()
    comm.Reduce(mpi.IN_PLACE if comm.rank == 0 else make(own), at_root := make(own), op)
    return [*targets, *[at_root] * (comm.rank == 0)]


def compare(comm, dtype, name, size, make):
    terms, ufunc = terms_of(dtype, size, comm.size), UFUNCS[name]
    with np.errstate(all="ignore"):
        expected = ufunc.reduce(terms, dtype=bool if name.startswith("L") else dtype).astype(dtype)
    for way, result in enumerate(reduced_every_way(comm, terms[comm.rank], getattr(MPI, name), make)):
        assert np.array_equal(result, expected, equal_nan=True), (np.dtype(dtype), name, size, way)


def check_every_dtype_and_operation_on_the_host(comm):
    if tp.device().kind == "sim":  # The run on the CPU has done the same.
        return
    for dtype in "?bhilBHILefdgFDG":
        for name in UFUNCS:
            if not (name.startswith("B") and np.dtype(dtype).kind in "fc"):
                for size in (5, 300):  # Libraries use vector instructions for the second.
                    compare(comm, dtype, name, size, np.array)


def check_numpys_values_on_every_path(comm):
    cases = [("h", "SUM"), ("f", "MAX"), ("?", "SUM"), ("B", "PROD"), ("L", "MIN"), ("D", "MAX"), ("d", "LOR")]
    cases.append(("e", "SUM"))
    for dtype, name in cases[: None if comm.size < 3 else 2]:  # Each is a kernel for each number of ranks.
        for size in (5, movement.LARGE // np.dtype(dtype).itemsize + 3):
            for make in makers(comm):
                compare(comm, dtype, name, size, make)


def check_extremes_that_travel_with_the_vote(comm):
    for size, name in itertools.product((1, 2, 8, 9), ("MAX", "MIN")):
        compare(comm, "d", name, size, tp.asarray)
    for own in (-0.0, -1.0 - comm.rank, -np.inf if comm.rank else np.inf):
        for op, ufunc in ((mpi.MAX, np.maximum), (mpi.MIN, np.minimum)):
            expected = ufunc.reduce(comm.allgather(own))
            for result in reduced_every_way(comm, np.array([own]), op, np.array):
                assert result.tobytes() == expected.tobytes()


def check_layouts_do_not_matter_to_a_reduction(comm):
    for columns in (2, 50, movement.LARGE // 8):
        own = np.arange(3.0 * columns).reshape(3, columns)
        for make in makers(comm):
            source = make(own.T.copy()).T if comm.rank % 2 else make(own)
            comm.Allreduce(source, by_columns := make(own.T.copy()).T)
            comm.Iallreduce(source, by_rows := make(own)).Wait()
            assert np.array_equal(by_columns, own * comm.size) and np.array_equal(by_rows, own * comm.size)


def check_reductions_that_wait_for_their_votes_keep_their_order(comm):
    difference = MPI.Op.Create(lambda a, b, _: np.subtract(*(np.frombuffer(m) for m in (a, b)), np.frombuffer(b)))
    arrays = [tp.asarray(np.full(20, 1.0 + at)) for at in range(3)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nonblocking_reductions, "FEW_RANKS", 1)
        requests = [comm.Iallreduce(mpi.IN_PLACE, array) for array in arrays]
    comm.Iallreduce(mpi.IN_PLACE, np.zeros(20), difference).Free()
    if comm.rank % 2:
        requests[2].Test()
    comm.Allreduce(mpi.IN_PLACE, between := np.ones(20))
    mpi.Request.Waitall(requests[::-1])
    assert [float(array[-1]) for array in (*arrays, between)] == [comm.size * value for value in (1, 2, 3, 1)]
