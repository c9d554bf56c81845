"""Kernels and a Poisson system for both the CPU and the GPU. Bounds checks are on throughout."""

import numpy as np

import towpath as tp
from towpath import sparse
from towpath.cli.poisson import poisson


@tp.kernel(fma=True)
def triad(i, a, b, c, scale):
    a[i] = b[i] + scale * c[i]


@tp.kernel(fma=True)
def dot(i, a, b):
    return a[i] * b[i]


@tp.kernel
def element(i, a):
    return a[i]


@tp.kernel(fma=True)
def stencil(i, j, k, new, u):
    along_i, along_j = u[i - 1, j, k] + u[i + 1, j, k], u[i, j - 1, k] + u[i, j + 1, k]
    new[i, j, k] = along_i + along_j + u[i, j, k - 1] + u[i, j, k + 1] - 6 * u[i, j, k]


def poisson_system(side):
    matrix = poisson(side)
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int32
    return matrix, np.random.default_rng(0).standard_normal(side**3)


def towpath_solver(matrix, b):
    """Returns a function that runs exactly the given number of CG iterations, and returns the solution."""
    on_device, rhs = sparse.csr(matrix), tp.asarray(b)

    def solve(iterations):
        x, info = sparse.cg(on_device, rhs, rtol=0, maxiter=iterations, preconditioner=None)
        tp.wait()
        assert info.iterations == iterations
        return x

    return solve
