"""Multigrid's set-up and solve, beside PyAMG's smoothed aggregation, on problems of about a million unknowns."""

import time

import pyamg
import scipy.sparse
from harness.measure import Row
from problems import elliptic

import towpath as tp
from towpath import sparse

# The problem, and the strength threshold that suits PyAMG.
PROBLEMS = {
    "Poisson 100³": (lambda: elliptic.poisson(100, 3), 0.0),
    "Poisson 1,000²": (lambda: elliptic.poisson(1000, 2), 0.0),
    "jumping coefficients 96³": (lambda: elliptic.jumps(96), 0.02),
    "elasticity 700²": (lambda: elliptic.elasticity(700), 0.0),
}


def multigrid():
    for name, (make, threshold) in PROBLEMS.items():
        A, modes = make()
        b = elliptic.right_hand_side(A)
        sparse.cg(A, b, maxiter=2, preconditioner=sparse.amg(A, modes))  # compiles the kernels
        start = time.perf_counter()
        elliptic.solve(A, b, sparse.amg(A, modes))
        ours = time.perf_counter() - start
        yield Row(f"Multigrid set-up and solve, {name}", "s", ours, "PyAMG", _pyamg_seconds(A, modes, b, threshold), 3)


def _pyamg_seconds(A, modes, b, threshold):
    matrix, b, history = scipy.sparse.csr_matrix(A.to_scipy()), tp.to_numpy(b), []
    if modes is not None:
        matrix, modes = matrix.tobsr((2, 2)), tp.to_numpy(modes)
    options = {"max_coarse": 500, "strength": ("symmetric", {"theta": threshold}), "improve_candidates": None}
    start = time.perf_counter()
    pyamg.smoothed_aggregation_solver(matrix, B=modes, **options).solve(
        b, tol=1e-8, accel="cg", residuals=history, maxiter=200
    )
    assert len(history) <= 200
    return time.perf_counter() - start


BENCHMARKS = [multigrid]
