"""Checks of derived datatypes, against the MPI library's own packing of NumPy arrays."""

import numpy as np
import pytest
from helpers import ring, same, values
from mpi4py import MPI

import towpath as tp
from towpath import mpi

LONG = MPI.INT64_T


def cases():
    """Counts and datatypes that fit in 120 elements."""
    column = LONG.Create_vector(4, 1, 6)
    for count, datatype in (
        (2, LONG.Create_contiguous(5)),
        (2, LONG.Create_vector(3, 2, 7)),
        (1, LONG.Create_hvector(3, 2, 40)),
        (6, column.Create_resized(0, 8)),
        (1, column.Create_hvector(2, 1, 16).Dup()),
        (1, LONG.Create_subarray((4, 5, 6), (2, 3, 2), (1, 2, 3))),
        (1, LONG.Create_subarray((4, 5, 6), (2, 3, 2), (1, 2, 3), MPI.ORDER_F)),
        (1, LONG.Create_indexed_block(2, [30, 20, 10])),
        (1, MPI.BYTE.Create_vector(3, 8, 16)),
        (0, column.Dup()),
    ):
        yield count, datatype.Commit()


def check_a_datatype_selects_what_mpis_own_does(comm):
    after, before = ring(comm)
    for at, (count, datatype) in enumerate(cases()):
        for make in (tp.asarray, np.array):
            order = "CF"[at % 2]
            arrays = [
                np.array(array.reshape(10, 12), order=order) for array in (values(comm.rank, 120), -values(0, 120))
            ]
            ours = [make(array.T).T if order == "F" else make(array) for array in arrays]
            packed = [np.zeros(count * datatype.size // 8, np.int64) for _ in range(2)]
            for on, (source, target), flat in (comm, ours, packed[0]), (comm.mpi4py_comm, arrays, packed[1]):
                kind = MPI.BYTE if at == 8 else LONG
                on.Sendrecv([source, count, datatype], after, recvbuf=[flat, kind], source=before)
                on.Sendrecv([flat, kind], after, recvbuf=[target, count, datatype], source=before)
                comm.Barrier()
            same(*packed)
            same(ours[1], arrays[1])


def check_collectives_scatter_and_gather_columns(comm):
    matrix = values(0, 4 * comm.size).reshape(4, -1)
    column = LONG.Create_vector(4, 1, comm.size).Create_resized(0, 8).Commit()
    for call in (
        lambda name, *args: getattr(comm, name.title())(*args),
        lambda name, *args: getattr(comm, f"I{name}")(*args).Wait(),
    ):
        own, whole = tp.zeros(4, tp.int64), tp.zeros(matrix.shape, tp.int64)
        call("scatter", [tp.asarray(matrix), 1, column], own)
        call("allgatherv", own, [whole, 1, list(range(comm.size))[::-1], column])
        same(own, matrix[:, comm.rank])
        same(whole, matrix[:, ::-1])
        call("alltoall", mpi.IN_PLACE, [whole, 1, column])
        same(whole, np.tile(matrix[:, -1 - comm.rank, None], comm.size))


def check_a_datatype_may_select_the_parts_of_complex_numbers(comm):
    z, every_other = tp.asarray(np.arange(4) * (1 + 2j)), MPI.DOUBLE.Create_vector(4, 1, 2).Commit()
    comm.Sendrecv([z, 1, every_other], comm.rank, recvbuf=(real := tp.zeros(4)), source=comm.rank)
    same(real, np.arange(4))


def check_a_datatype_does_not_fill_a_column_major_array_by_rows(comm):
    sent, target = [tp.arange(12), 1, LONG.Create_vector(6, 1, 2).Commit()], np.zeros((2, 3), np.int64, order="F")
    with pytest.raises(ValueError, match=r"array\.T"):
        comm.Sendrecv(sent, comm.rank, recvbuf=target, source=comm.rank)
    comm.Sendrecv(sent, comm.rank, recvbuf=target.T, source=comm.rank)
    same(target, [[0, 4, 8], [2, 6, 10]])


def check_a_datatype_stays_inside_its_array(comm):
    x, column = tp.zeros(10, tp.int64), LONG.Create_vector(4, 1, 3)
    for words, spec in (
        ("to byte 160, in an array of 80", [x, 2, column]),
        ("from byte -72", [x, 1, LONG.Create_vector(4, 1, -3)]),
        ("needs a contiguous array", [x[::2], 1, column]),
        ("holds float64, but its datatype", [tp.zeros(10), 1, column]),
        ("Give a count", [x[:9], column]),
    ):
        with pytest.raises(ValueError, match=words):
            comm.Recv(spec, mpi.PROC_NULL)
