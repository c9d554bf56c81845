"""Block-sparse products on the CPU, beside SciPy's."""

import numpy as np
from harness.measure import Row, medians
from problems.lattice import check_square, contractions, lattice, square, water_chain

import towpath as tp

SIDE = 5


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


BENCHMARKS = [block_products, block_contractions, block_times_columns, water_chain]
