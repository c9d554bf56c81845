"""A 3-D FFT of a field that is spread over MPI ranks in slabs, checked against NumPy's on the whole field.

Each rank transforms the two axes that it holds whole. One `Alltoallw` then cuts the field along another axis, and
the third transform follows. Subarray datatypes name the blocks, so nothing is packed by hand, and no wait is written.

    mpiexec -n 4 python examples/fft_mpi.py [--shape NX NY NZ]
"""

import argparse

import numpy as np
from mpi4py import MPI

import towpath as tp
from towpath import mpi


def share(length, ranks, rank):
    """The indexes along an axis that one rank holds."""
    return range(length * rank // ranks, length * (rank + 1) // ranks)


class SlabFFT:
    """A field is cut along axis 0, and its spectrum along axis 1."""

    def __init__(self, comm, shape):
        if min(shape[:2]) < comm.size or shape[2] < 1:
            raise ValueError(f"A field of shape {shape} is too small to give each of {comm.size} ranks a slab.")
        self.comm = comm
        self.planes, self.columns = (share(length, comm.size, comm.rank) for length in shape[:2])
        self.field_shape = (len(self.planes), shape[1], shape[2])
        self.spectrum_shape = (shape[0], len(self.columns), shape[2])
        self.field_blocks = self.blocks(self.field_shape, axis=1)
        self.spectrum_blocks = self.blocks(self.spectrum_shape, axis=0)

    def blocks(self, shape, axis):
        """For each rank, the datatype of its share of an axis that this rank holds whole."""
        datatypes = []
        for rank in range(self.comm.size):
            sizes, starts, part = list(shape), [0, 0, 0], share(shape[axis], self.comm.size, rank)
            sizes[axis], starts[axis] = len(part), part.start
            datatypes.append(MPI.DOUBLE_COMPLEX.Create_subarray(shape, sizes, starts).Commit())
        return datatypes

    def transpose(self, slab, sent, shape, received):
        result = tp.empty(shape, tp.complex128)
        self.comm.Alltoallw([tp.ascontiguousarray(slab), sent], [result, received])
        return result

    def forward(self, field):
        slab = tp.fft.fftn(field, axes=(1, 2))
        return tp.fft.fft(self.transpose(slab, self.field_blocks, self.spectrum_shape, self.spectrum_blocks), axis=0)

    def backward(self, spectrum):
        slab = tp.fft.ifft(spectrum, axis=0)
        return tp.fft.ifftn(
            self.transpose(slab, self.spectrum_blocks, self.field_shape, self.field_blocks), axes=(1, 2)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=int, nargs=3, default=(64, 60, 50), metavar="N")
    shape = tuple(parser.parse_args().shape)

    comm = mpi.Comm()
    plan = SlabFFT(comm, shape)
    whole = np.random.default_rng(0).standard_normal(shape)  # Every rank has it all, but only for the check.
    field = tp.asarray(whole[plan.planes])
    spectrum = plan.forward(field)
    serial = tp.asarray(np.fft.fftn(whole)[:, plan.columns])

    for name, found, expected in ("forward", spectrum, serial), ("there and back", plan.backward(spectrum), field):
        largest = tp.stack([tp.abs(found - expected).max(), tp.abs(expected).max()])
        comm.Allreduce(mpi.IN_PLACE, largest, mpi.MAX)
        if comm.rank == 0:
            print(f"{comm.size} ranks, {name}: relative error {float(largest[0] / largest[1]):.1e}")


if __name__ == "__main__":
    main()
