"""Unsymmetric and indefinite systems on a cube, and what `sparse.solve` makes of them with no options."""

import time

import numpy as np
from harness.measure import Row

import towpath as tp
from towpath import sparse
from towpath.cli.poisson import poisson


def stencil(side, below=-1.0, diagonal=6.0, above=-1.0):
    """A 7-point SciPy matrix with these entries along every axis."""
    matrix = poisson(side)
    rows = np.repeat(np.arange(side**3, dtype=np.int32), np.diff(matrix.indptr))
    matrix.data = np.array([diagonal, above, below])[np.sign(matrix.indices - rows)]
    return matrix


def convection_diffusion(side, peclet=0.5):
    """Upwind differences for a flow along the cube's diagonal, with this Péclet number in each cell."""
    return stencil(side, below=-1 - peclet, diagonal=6 + 3 * peclet)


def with_no_options(side=100):
    problems = {
        "upwind convection-diffusion": lambda: convection_diffusion(side),
        "central convection-diffusion, cell Péclet 4": lambda: stencil(side, below=-3.0, above=1.0),
        "indefinite Laplacian, shift 0.05": lambda: stencil(side, diagonal=5.95),
    }
    for name, build in problems.items():
        host, b = build(), np.random.default_rng(0).random(side**3)
        A, rhs = sparse.csr(host), tp.asarray(b)
        start = time.perf_counter()
        x, info = sparse.solve(A, rhs)
        seconds = time.perf_counter() - start
        assert np.linalg.norm(b - host @ tp.to_numpy(x)) <= 1e-8 * np.linalg.norm(b), info
        used = f"{info.method} with {info.preconditioner}, {info.iterations} iterations"
        yield Row(f"First solve, {name}, {side}³ ({used})", "s", seconds)


BENCHMARKS = [with_no_options]
