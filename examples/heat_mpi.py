"""Heat flow in a square plate, on a 2-D grid of MPI ranks. Any number of ranks gives the same temperatures.

While a block's edges travel to its neighbours, a kernel works on the inside of the same array.
The only wait is MPI's own: a receive writes its destination then, and not before.

    mpiexec -n 4 python examples/heat_mpi.py [--size N] [--steps N] [--output FILE.npy]
"""

import argparse

import numpy as np
from mpi4py import MPI

import towpath as tp
from towpath import mpi

RATE = 0.2  # diffusivity × time step / spacing², which is stable up to 0.25


@tp.kernel(fma=True)
def diffuse(i, j, new, old):
    new[i, j] = old[i, j] + RATE * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1] - 4 * old[i, j])


def starting_heat(rows, columns, size):
    """Returns the starting temperatures at these rows and columns. The plate has one hot rectangle."""
    i, j = np.ix_(rows, columns)
    return 100.0 * ((i >= size // 4) & (i < 2 * size // 3) & (j >= size // 3) & (j <= 3 * size // 5))


class Block:
    """One rank's points, with a halo that holds its neighbours' edges, or zero where the plate ends."""

    def __init__(self, comm, size):
        shape = MPI.Compute_dims(comm.size, 2)
        if size < max(shape):
            raise ValueError(f"A plate of {size} × {size} is too small for {shape[0]} × {shape[1]} ranks.")
        self.size, self.grid = size, comm.Create_cart(shape)
        self.points = [np.array_split(np.arange(size), n)[at] for n, at in zip(shape, self.grid.coords, strict=True)]
        self.old = tp.asarray(np.pad(starting_heat(*self.points, size), 1))
        self.new = tp.zeros_like(self.old)

        (up, down), (left, right), inner = self.grid.Shift(0, 1), self.grid.Shift(1, 1), slice(1, -1)
        self.sides = [  # the neighbour, our edge, and the halo for its edge
            (up, (1, inner), (0, inner)),
            (down, (-2, inner), (-1, inner)),
            (left, (inner, 1), (inner, 0)),
            (right, (inner, -2), (inner, -1)),
        ]
        height, width = map(len, self.points)
        self.inside = range(2, height), range(2, width)
        self.edges = [(range(i, i + 1), range(1, width + 1)) for i in {1, height}]
        self.edges += [(range(2, height), range(j, j + 1)) for j in {1, width}]

    def step(self):
        new, old = self.new, self.old
        requests = [self.grid.Irecv(old[halo], rank) for rank, _, halo in self.sides]
        requests += [self.grid.Isend(old[edge], rank) for rank, edge, _ in self.sides]
        tp.parallel_for(self.inside, diffuse, new, old)
        mpi.Request.Waitall(requests)
        for edge in self.edges:
            tp.parallel_for(edge, diffuse, new, old)
        self.new, self.old = old, new

    def whole_plate(self):
        """Gathers the temperatures on rank 0. The other ranks get None."""
        blocks = self.grid.gather((self.points, tp.to_numpy(self.old[1:-1, 1:-1])))
        if blocks is None:
            return None
        plate = np.empty((self.size, self.size))
        for points, heat in blocks:
            plate[np.ix_(*points)] = heat
        return plate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=512, help="points along an edge")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--output", help="a .npy file for the final temperatures")
    options = parser.parse_args()

    block = Block(mpi.Comm(), options.size)
    for _ in range(options.steps):
        block.step()
    if (plate := block.whole_plate()) is not None:
        down, across = block.grid.dims
        print(f"{down} × {across} ranks, {options.steps} steps: hottest {plate.max():.12g}, mean {plate.mean():.12g}")
        if options.output:
            np.save(options.output, plate)


if __name__ == "__main__":
    main()
