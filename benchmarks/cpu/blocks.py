"""Block-sparse products on the CPU, beside SciPy's."""

import os
import subprocess
import sys

import numpy as np
from harness.jobs import environment, mpiexec
from harness.measure import Row, medians
from problems.lattice import check_square, contractions, lattice, square, water_chain

import towpath as tp
from towpath import blocks
from towpath.blocks._storage.store import kept

SIDE, SIDE_ON_RANKS = 5, 8


def block_products():
    for size in 13, 23:
        A, flops = lattice(SIDE, [size])
        theirs = A.to_scipy().tobsr((size, size))
        check_square(A)
        seconds = medians({"ours": lambda A=A: square(A), "theirs": lambda B=theirs: B @ B}, rounds=1)
        ours, peer = (flops / seconds[name] / 1e9 for name in ("ours", "theirs"))
        yield Row(f"Block multiply, blocks of {size}, {SIDE}³ sites", "GFLOP/s", ours, "SciPy BSR", peer, 5)


def block_times_columns():
    for size in 5, 13, 23:
        A = lattice(SIDE, [size])[0]
        theirs, x = A.to_scipy().tobsr((size, size)), np.random.default_rng(0).random((A.shape[1], 64))
        np.testing.assert_allclose(tp.to_numpy(A @ x), theirs @ x, atol=1e-10)
        seconds = medians({"ours": lambda A=A, x=x: A @ x, "theirs": lambda B=theirs, x=x: B @ x}, rounds=5)
        ours, peer = (2 * theirs.nnz * 64 / seconds[name] / 1e9 for name in ("ours", "theirs"))
        yield Row(f"Blocks of {size} times 64 dense columns", "GFLOP/s", ours, "SciPy BSR", peer, 1)


def block_contractions():
    yield from contractions(SIDE, rounds=3)


def block_product_on_ranks():
    """The target is for 8 one-thread ranks and 8 threads, on 16 cores."""

    def run(launcher, threads):
        command = [*launcher, sys.executable, "-m", __name__, *(["ranks"] if launcher else [])]
        variables = environment(TOWPATH_DEVICE="cpu", TOWPATH_THREADS=str(threads))
        return map(float, subprocess.check_output(command, env=variables).split())

    count = min(8, len(os.sched_getaffinity(0)))
    (ours, norm), (theirs, expected) = run(mpiexec(count), 1), run([], count)
    np.testing.assert_allclose(norm, expected, rtol=1e-10)
    work = f"Block multiply, blocks of 13, {SIDE_ON_RANKS}³ sites, {count} one-thread ranks"
    yield Row(work, "ms", ours * 1e3, f"one rank, {count} threads", theirs * 1e3, 0.7)


def report_a_square(on_ranks):
    """Prints the seconds that it takes, and the result's norm."""
    A = lattice(SIDE_ON_RANKS, [13])[0]
    if on_ranks:
        from towpath import mpi

        spread, pattern = blocks.BlockMatrix(A.row_sizes, comm=mpi.Comm()), A._store.pattern
        A = spread._like(kept(A._store, spread._grid.owner(pattern.row, pattern.column) == spread.comm.rank), None)
    seconds, norm = medians({"ours": lambda: square(A)}, rounds=5)["ours"], square(A).norm()
    if A._grid.rank == 0:
        print(seconds, norm)


BENCHMARKS = [block_products, block_contractions, block_times_columns, block_product_on_ranks, water_chain]

if __name__ == "__main__":
    report_a_square(on_ranks=sys.argv[1:] == ["ranks"])
