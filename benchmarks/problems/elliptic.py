"""Four elliptic problems for multigrid, assembled on the device. Each gives a matrix and its near-null space."""

import itertools

import numpy as np

import towpath as tp
from towpath import sparse


@tp.kernel(independent=True)
def _diffusion_row(cell, side, axes, conductivity, walls, column, value):
    """Finite volumes. A face on the boundary gets a zero on the diagonal, which `csr` adds to the real one."""
    first, stride, diagonal, own = cell * (2 * axes + 1), 1, 0.0, conductivity[cell]
    for axis in range(axes):
        for end in range(2):
            other, flow = cell, 0.0
            if cell // stride % side == end * (side - 1):
                diagonal += walls[axis, end] * own
            else:
                other = cell + (2 * end - 1) * stride
                flow = 2 * own * conductivity[other] / (own + conductivity[other])
            column[first + 2 * axis + end], value[first + 2 * axis + end] = other, -flow
            diagonal += flow
        stride *= side
    column[first + 2 * axes], value[first + 2 * axes] = cell, diagonal


def _diffusion(conductivity, walls):
    """`walls[axis, end]` is the conductance to zero through that side, counting axes from the fastest."""
    n, width = conductivity.size, 2 * conductivity.ndim + 1
    column, value = tp.empty(n * width, np.int32), tp.empty(n * width)
    grid = (len(conductivity), conductivity.ndim, conductivity.reshape(-1), tp.asarray(walls))
    tp.parallel_for(n, _diffusion_row, *grid, column, value)
    return sparse.csr((value, column, tp.arange(n + 1) * width), shape=(n, n)), None


def poisson(side, axes):
    """The 5-point or 7-point Laplacian, with zero boundary values."""
    return _diffusion(tp.ones((side,) * axes), np.ones((axes, 2)))


def jumps(side):
    """A cube with one cold side, whose conductivity is 10^u on blocks of 8³ cells, for a random u from -3 to 3."""
    blocks = 10 ** np.random.default_rng(0).uniform(-3, 3, (side // 8,) * 3)
    return _diffusion(tp.asarray(np.kron(blocks, np.ones((8, 8, 8)))), np.array([[0.0, 0], [0, 0], [2, 0]]))


def _elastic_stencil(young=1e5, ratio=0.3):
    """Bilinear squares in plane strain. [dy, dx, i, j] couples a node's component i to a neighbour's component j."""
    lame, shear = young * ratio / ((1 + ratio) * (1 - 2 * ratio)), young / (2 + 2 * ratio)
    corners, stencil = list(itertools.product((0, 1), repeat=2)), np.zeros((3, 3, 2, 2))
    for x, y in itertools.product(0.5 + np.array([-0.5, 0.5]) / np.sqrt(3), repeat=2):
        slope = {
            (p, q): np.array([(2 * p - 1) * (y if q else 1 - y), (2 * q - 1) * (x if p else 1 - x)]) for p, q in corners
        }
        for a, b in itertools.product(corners, repeat=2):
            g, h = slope[a], slope[b]
            block = lame * np.outer(g, h) + shear * (np.outer(h, g) + g @ h * np.eye(2))
            stencil[1 + b[1] - a[1], 1 + b[0] - a[0]] += block / 4
    return stencil


@tp.kernel(independent=True)
def _elastic_row(row, side, stencil, column, value):
    y, x = divmod(row // 2, side)
    for place in range(18):
        dy, dx, component = place // 6, place // 2 % 3, place % 2
        inside = 0 < y + dy <= side and 0 < x + dx <= side
        column[18 * row + place] = 2 * ((y + dy - 1) * side + x + dx - 1) + component if inside else row
        value[18 * row + place] = stencil[dy, dx, row % 2, component] if inside else 0.0


def elasticity(side):
    """A clamped square with side² free nodes, and its three rigid motions."""
    n = 2 * side**2
    column, value = tp.empty(18 * n, np.int32), tp.empty(18 * n)
    tp.parallel_for(n, _elastic_row, side, tp.asarray(_elastic_stencil()), column, value)
    y, x = np.divmod(np.arange(side**2), side)
    modes = np.zeros((side**2, 2, 3))
    modes[:, 0, 0], modes[:, 1, 1], modes[:, 0, 2], modes[:, 1, 2] = 1, 1, side / 2 - y, x - side / 2
    return sparse.csr((value, column, tp.arange(n + 1) * 18), shape=(n, n)), tp.asarray(modes.reshape(n, 3))


def right_hand_side(matrix):
    return tp.asarray(np.random.default_rng(1).random(matrix.shape[0]))


def solve(matrix, b, preconditioner):
    """Conjugate gradients to a true relative residual of 1e-8. Returns the number of iterations."""
    _, info = sparse.cg(matrix, b, rtol=1e-8, maxiter=50_000, preconditioner=preconditioner)
    assert info.converged, info.message
    return info.iterations
