"""CG, simple kernels, launches and start-up on the CPU, beside SciPy and Numba."""

import math
import sys
from pathlib import Path

import numba
import numpy as np
import scipy.sparse.linalg
from harness.measure import Row, medians, per_iteration, repeated, seconds_in_new_process
from problems.kernels import poisson_system, stencil, towpath_solver, triad

import towpath as tp

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import nas_ep
import nas_random


@numba.njit(parallel=True)
def numba_triad(a, b, c, scale):
    for i in numba.prange(a.size):
        a[i] = b[i] + scale * c[i]


@numba.njit(parallel=True, fastmath={"reassoc", "contract"})
def numba_cg(start, column, value, b, iterations):
    """The same three fused loops as Towpath's solver."""
    x, r, p, q = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b)
    rr = (r * r).sum()
    for _ in range(iterations):
        pq = 0.0
        for i in numba.prange(b.size):
            total = 0.0
            for k in range(start[i], start[i + 1]):
                total += value[k] * p[column[k]]
            q[i] = total
            pq += p[i] * total
        alpha, new_rr = rr / pq, 0.0
        for i in numba.prange(b.size):
            r[i] -= alpha * q[i]
            new_rr += r[i] * r[i]
        beta, rr = new_rr / rr, new_rr
        for i in numba.prange(b.size):
            x[i] += alpha * p[i]
            p[i] = r[i] + beta * p[i]
    return x


def conjugate_gradients():
    matrix, b = poisson_system(100)
    solvers = {
        "ours": towpath_solver(matrix, b),
        "SciPy": lambda count: scipy.sparse.linalg.cg(matrix, b, rtol=0, maxiter=count)[0],
        "parallel Numba": lambda count: numba_cg(matrix.indptr, matrix.indices, matrix.data, b, count),
    }
    for solve in solvers.values():
        np.testing.assert_allclose(np.asarray(solve(16)), solvers["SciPy"](16), atol=1e-8)
    seconds = per_iteration(solvers, 16, 96, rounds=7, pause=0.2)
    for peer, target in (("SciPy", 1.5), ("parallel Numba", 1)):
        yield Row("CG iteration, Poisson 100³", "ms", seconds["ours"] * 1e3, peer, seconds[peer] * 1e3, target)


@numba.njit(parallel=True)
def numba_stencil(new, u):
    for i in numba.prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            for k in range(1, u.shape[2] - 1):
                along_i, along_j = u[i - 1, j, k] + u[i + 1, j, k], u[i, j - 1, k] + u[i, j + 1, k]
                new[i, j, k] = along_i + along_j + u[i, j, k - 1] + u[i, j, k + 1] - 6 * u[i, j, k]


def seven_point_stencil():
    side, count = 256, 5
    theirs = np.zeros((side,) * 3), np.random.default_rng(0).random((side,) * 3)
    ours = [tp.asarray(array) for array in theirs]
    runs = {
        "ours": repeated(count, tp.parallel_for, (range(1, side - 1),) * 3, stencil, *ours),
        "theirs": repeated(count, numba_stencil, *theirs),
    }
    rates = [16 * (side - 2) ** 3 * count / seconds / 1e9 for seconds in medians(runs, pause=0.05).values()]
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-13)
    yield Row("7-point stencil, 256³", "GB/s", rates[0], "parallel Numba", rates[1], 1)


numba_jump, numba_draw = numba.njit(nas_random.jump), numba.njit(nas_random.draw)


@numba.njit(parallel=True, fastmath={"contract"})
def numba_ep(batches):
    """NAS EP in its usual form, which draws numbers in sequence and skips rejected pairs. Bins are a row, for speed."""
    sum_x, sum_y, counts = 0.0, 0.0, np.zeros((batches, 10), np.int32)
    for batch in numba.prange(batches):
        state = numba_jump(nas_ep.SEED, 2 * nas_ep.BATCH * np.int64(batch))
        for _ in range(nas_ep.BATCH):
            state, first = numba_draw(state)
            state, second = numba_draw(state)
            p, q = 2 * first - 1, 2 * second - 1
            t = p * p + q * q
            if t <= 1:
                factor = math.sqrt(-2 * math.log(t) / t)
                x, y = p * factor, q * factor
                sum_x += x
                sum_y += y
                counts[batch, int(max(abs(x), abs(y)))] += 1
    return sum_x, sum_y, counts


numba_deviate = numba.njit(nas_ep.deviate)


@numba.njit(parallel=True, fastmath={"reassoc", "contract"})
def numba_tabulated_ep(batches):
    """NAS EP by the algorithm of examples/nas_ep.py, with a table of the multiplier's powers."""
    powers = np.array([numba_jump(nas_random.MULTIPLIER, 2 * i) for i in range(nas_ep.BATCH)])
    sum_x, sum_y, counts = 0.0, 0.0, np.zeros((batches, 10), np.int32)
    for batch in numba.prange(batches):
        start = numba_jump(nas_ep.SEED, 2 * nas_ep.BATCH * np.int64(batch))
        for power in powers:
            first = (start * power) & nas_random.MASK
            p, q = numba_deviate(first), numba_deviate((first * nas_random.MULTIPLIER) & nas_random.MASK)
            t = p * p + q * q
            factor = math.sqrt(-2 * math.log(min(t, 1.0)) / t)
            x, y = p * factor, q * factor
            sum_x += x
            sum_y += y
            counts[batch, int(max(abs(x), abs(y)))] += t <= 1
    return sum_x, sum_y, counts


def embarrassingly_parallel():
    log_pairs, expected_sums, accepted = nas_ep.CLASSES["S"]
    batches = 2**log_pairs // nas_ep.BATCH
    peers = {
        "parallel Numba": lambda: numba_tabulated_ep(batches),
        "parallel Numba, drawing in turn": lambda: numba_ep(batches),
    }
    sums, counts = nas_ep.tally(batches)
    assert sum(counts) == accepted
    for peer in peers.values():
        *their_sums, their_counts = peer()
        np.testing.assert_allclose([sums, their_sums], [expected_sums] * 2, rtol=1e-8)
        np.testing.assert_array_equal(counts, their_counts.sum(axis=0))
    seconds = medians({"ours": lambda: nas_ep.tally(batches), **peers}, rounds=7, pause=0.05)
    for peer in peers:
        yield Row("NAS EP, class S", "ms", seconds["ours"] * 1e3, peer, seconds[peer] * 1e3, 1)


def launches():
    n, count = 1024, 20000
    ours, theirs = [tp.ones(n) for _ in range(3)], [np.ones(n) for _ in range(3)]
    runs = {
        "ours": repeated(count, tp.parallel_for, n, triad, *ours, 0.4),
        "theirs": repeated(count, numba_triad, *theirs, 0.4),
    }
    times = {name: seconds / count * 1e6 for name, seconds in medians(runs, pause=0.05).items()}
    yield Row("Launch", "µs", times["ours"], f"parallel Numba ({numba.threading_layer()})", times["theirs"], 2)


def first_call():
    """Times a first launch in a new process with an empty cache, so the thread pool is compiled too."""
    program = (
        "import time, towpath as tp; from problems.kernels import triad; arrays = [tp.ones(1024) for _ in range(3)]\n"
        "start = time.perf_counter(); tp.parallel_for(1024, triad, *arrays, 0.4); print(time.perf_counter() - start)"
    )
    yield Row("First call of a new kernel", "s", seconds_in_new_process(program, 5, TOWPATH_DEVICE="cpu"), target=0.3)


def importing():
    program = "import time, numpy; start = time.perf_counter(); import towpath; print(time.perf_counter() - start)"
    yield Row("import towpath, after NumPy", "s", seconds_in_new_process(program, 9), target=0.1)


BENCHMARKS = [conjugate_gradients, seven_point_stencil, embarrassingly_parallel, launches, first_call, importing]
