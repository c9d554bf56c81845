"""Multigrid's set-up, update and solve, beside Jacobi-preconditioned CG in CuPy and in Towpath."""

import statistics
import time

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.sparse.linalg
from harness.measure import Row, medians, repeated
from problems import elliptic

import towpath as tp
from towpath import sparse

# The problem, and the targets for its solve and its set-up in seconds.
PROBLEMS = {
    "Poisson 200³": (lambda: elliptic.poisson(200, 3), 0.07, 0.2),
    "Poisson 2,000²": (lambda: elliptic.poisson(2000, 2), 0.03, None),
    "jumping coefficients 128³": (lambda: elliptic.jumps(128), 0.06, None),
    "elasticity 700²": (lambda: elliptic.elasticity(700), 0.02, None),
}


def multigrid():
    speedups = []
    for name, (make, solve_target, setup_target) in PROBLEMS.items():
        A, modes = make()
        b, M = elliptic.right_hand_side(A), sparse.amg(A, modes)
        runs = {
            "setup": repeated(1, sparse.amg, A, modes, then=tp.wait),
            "update": repeated(1, M.update, A, then=tp.wait),
            "solve": repeated(1, elliptic.solve, A, b, M, then=tp.wait),
        }
        seconds = medians(runs, rounds=3)
        total, theirs = seconds["setup"] + seconds["solve"], _cupy_jacobi_seconds(A, b)
        speedups.append(theirs / total)
        yield Row(f"Multigrid, {name}: set-up", "s", seconds["setup"], target=setup_target)
        yield Row("Its update, over the set-up", "", seconds["update"] / seconds["setup"], target=1 / 3)
        yield Row(f"Its solve, in {elliptic.solve(A, b, M)} iterations", "s", seconds["solve"], target=solve_target)
        yield Row("Its set-up and solve", "s", total, "CuPy's Jacobi CG", theirs)
        yield Row("The same, beside Towpath", "s", total, "Jacobi CG", _jacobi_seconds(A, b), target=1)
    yield Row(
        "Multigrid over CuPy's Jacobi CG, geometric mean", "", 1 / statistics.geometric_mean(speedups), target=0.1
    )


def _jacobi_seconds(A, b):
    sparse.cg(A, b, maxiter=40)
    start = time.perf_counter()
    elliptic.solve(A, b, "jacobi")
    return time.perf_counter() - start


def _cupy_jacobi_seconds(A, b):
    parts = (cupy.from_dlpack(part.copy()) for part in (A.data, A.indices, A.indptr))
    matrix = cupyx.scipy.sparse.csr_matrix(tuple(parts), shape=A.shape)
    jacobi = cupyx.scipy.sparse.diags(1 / matrix.diagonal()).tocsr()
    problem = {"A": matrix, "b": cupy.from_dlpack(b.copy()), "M": jacobi, "rtol": 1e-8}
    cupyx.scipy.sparse.linalg.cg(**problem, maxiter=3)
    start = time.perf_counter()
    _, failure = cupyx.scipy.sparse.linalg.cg(**problem, maxiter=50_000)
    cupy.cuda.runtime.deviceSynchronize()
    assert not failure
    return time.perf_counter() - start


BENCHMARKS = [multigrid]
