"""Block-sparse products on the CPU, beside SciPy's."""

from harness.measure import Row, medians
from problems.lattice import check_square, lattice, square, water_chain

SIDE = 5


def block_products():
    for size in 13, 23:
        A, flops = lattice(SIDE, [size])
        theirs = A.to_scipy().tobsr((size, size))
        check_square(A)
        seconds = medians({"ours": lambda A=A: square(A), "theirs": lambda B=theirs: B @ B}, rounds=1)
        ours, peer = (flops / seconds[name] / 1e9 for name in ("ours", "theirs"))
        yield Row(f"Block multiply, blocks of {size}, {SIDE}³ sites", "GFLOP/s", ours, "SciPy BSR", peer, 5)


BENCHMARKS = [block_products, water_chain]
