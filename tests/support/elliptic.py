"""Small elliptic problems as SciPy matrices, for the tests of preconditioners."""

import functools

import numpy as np
import scipy.sparse


def line(side, flow=0.0):
    """One dimension of diffusion, with upwind convection."""
    return scipy.sparse.diags_array([-1 - flow, 2 + flow, -1.0], offsets=[-1, 0, 1], shape=(side, side))


def grid(*lines):
    return scipy.sparse.csr_array(functools.reduce(scipy.sparse.kronsum, lines))


def poisson(side, axes=2):
    return grid(*[line(side)] * axes)


def insulated(side):
    """The singular Laplacian of a square grid, with weights that leave rounding errors in its row sums."""
    links = scipy.sparse.triu(poisson(side), 1, format="csr")
    links.data *= np.random.default_rng(0).uniform(0.5, 1.5, links.nnz)
    links = links + links.T
    return scipy.sparse.csr_array(links - scipy.sparse.diags_array(links.sum(axis=1)))


def truss(side):
    """A square lattice of springs with both diagonals, held along one edge, and its three rigid motions."""
    y, x = np.divmod(np.arange(side**2), side)
    matrix = scipy.sparse.diags_array(np.repeat(x == 0, 2) * 1.0)
    for dx, dy in [(1, 0), (0, 1), (1, 1), (-1, 1)]:
        ends = np.flatnonzero((x + dx >= 0) & (x + dx < side) & (y + dy < side))
        identity = scipy.sparse.eye_array(side**2, format="csr")
        stretch = scipy.sparse.kron(identity[ends + dx + dy * side] - identity[ends], [[dx, dy]], format="csr")
        matrix = matrix + stretch.T @ stretch / (dx**2 + dy**2)
    modes = np.zeros((side**2, 2, 3))
    modes[:, 0, 0], modes[:, 1, 1], modes[:, 0, 2], modes[:, 1, 2] = 1, 1, -y, x
    return scipy.sparse.csr_array(matrix), modes.reshape(-1, 3)
