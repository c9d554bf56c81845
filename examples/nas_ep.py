"""NAS EP: makes pairs of Gaussian deviates, sums them and counts them by size, all in one reduction.

The problem and the verification values are NASA's, from the NAS Parallel Benchmarks 3.4.

    python examples/nas_ep.py [S|W|A|B|C]
"""

import argparse
import math
import sys
import time
from typing import NamedTuple

from nas_random import draw, jump

import towpath as tp

SEED = 271828183
BATCH = 256  # pairs for each iteration: enough to pay for its jump, and few enough to fill a GPU

# log2 of the number of pairs, the sums of X and of Y, and how many pairs are accepted
CLASSES = {
    "S": (24, (-3.247834652034740e3, -6.958407078382297e3), 13176389),
    "W": (25, (-2.863319731645753e3, -6.320053679109499e3), 26354769),
    "A": (28, (-4.295875165629892e3, -1.580732573678431e4), 210832767),
    "B": (30, (4.033815542441498e4, -2.660669192809235e4), 843345606),
    "C": (32, (4.764367927995374e4, -8.084072988043731e4), 3373275903),
}


class Result(NamedTuple):
    sums: list[float]
    counts: list[int]
    verified: bool
    seconds: float


def tally(counts, k):
    """Adds one to bin k. A tuple stays in registers, where a shared array would need contended atomics."""
    return (
        counts[0] + (k == 0),
        counts[1] + (k == 1),
        counts[2] + (k == 2),
        counts[3] + (k == 3),
        counts[4] + (k == 4),
        counts[5] + (k == 5),
        counts[6] + (k == 6),
        counts[7] + (k == 7),
        counts[8] + (k == 8),
        counts[9] + (k == 9),
    )


@tp.kernel
def gaussian_pairs(batch):
    state = jump(SEED, 2 * BATCH * batch)
    sum_x, sum_y, counts = 0.0, 0.0, (0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
    for _ in range(BATCH):
        state, first = draw(state)
        state, second = draw(state)
        p, q = 2 * first - 1, 2 * second - 1
        t = p * p + q * q
        if t <= 1:
            factor = math.sqrt(-2 * math.log(t) / t)
            x, y = p * factor, q * factor
            sum_x += x
            sum_y += y
            counts = tally(counts, int(max(abs(x), abs(y))))
    return sum_x, sum_y, *counts


def run(size_class):
    log_pairs, expected_sums, accepted = CLASSES[size_class]
    tp.parallel_reduce(1, gaussian_pairs)  # compiles before the clock starts
    tp.wait()

    start = time.perf_counter()
    totals = tp.parallel_reduce(2**log_pairs // BATCH, gaussian_pairs)
    tp.wait()
    seconds = time.perf_counter() - start

    sums, counts = [float(each) for each in totals[:2]], [int(each) for each in totals[2:]]
    close = all(math.isclose(a, b, rel_tol=1e-8) for a, b in zip(sums, expected_sums, strict=True))
    return Result(sums, counts, close and sum(counts) == accepted, seconds)


def main():
    parser = argparse.ArgumentParser(description="The NAS EP benchmark.")
    parser.add_argument("size_class", nargs="?", default="S", choices=CLASSES)
    size_class = parser.parse_args().size_class
    result = run(size_class)
    print(f"EP class {size_class} on {tp.device()}: sums {result.sums}, counts {result.counts}")
    print(f"{'verified' if result.verified else 'NOT VERIFIED'}, {result.seconds:.4f} s")
    return 0 if result.verified else 1


if __name__ == "__main__":
    sys.exit(main())
