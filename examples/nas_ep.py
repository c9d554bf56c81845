"""NAS EP: makes pairs of Gaussian deviates, sums them and counts them by size, all in one reduction.

The problem and the verification values are NASA's, from the NAS Parallel Benchmarks 3.4.

    python examples/nas_ep.py [S|W|A|B|C]
"""

import argparse
import itertools
import math
import sys
import time
from typing import NamedTuple

import numpy as np
from nas_random import MASK, MULTIPLIER, jump

import towpath as tp

SEED = 271828183
BATCH = 4096  # pairs. A pair's state is its batch's first state times a power of the multiplier: both are tabulated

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


@tp.kernel
def tabulate(i, table, seed, stride):
    table[i] = jump(seed, stride * i)


def deviate(state):
    """Maps a state into (-1, 1). It is converted in two halves, as AVX2 cannot convert 64-bit integers in SIMD."""
    return np.int32(state >> 23) * 2.0**-22 + np.int32(state & (2**23 - 1)) * 2.0**-45 - 1


@tp.kernel(fma=True)
def gaussian_pair(batch, i, starts, powers):
    """X, Y, and whether the pair is accepted and reaches each bin. Having no loop or branch, it runs in SIMD."""
    first = (starts[batch] * powers[i]) & MASK
    p, q = deviate(first), deviate((first * MULTIPLIER) & MASK)
    t = p * p + q * q
    factor = math.sqrt(-2 * math.log(min(t, 1.0)) / t)  # zero for a pair that is rejected
    x, y = p * factor, q * factor
    m = max(abs(x), abs(y))
    return x, y, t <= 1, m >= 1, m >= 2, m >= 3, m >= 4, m >= 5, m >= 6, m >= 7, m >= 8, m >= 9


def tally(batches):
    """The sums of X and of Y, and the count in each bin."""
    starts, powers = tp.empty(batches, tp.int64), tp.empty(BATCH, tp.int64)
    tp.parallel_for(batches, tabulate, starts, SEED, 2 * BATCH)
    tp.parallel_for(BATCH, tabulate, powers, MULTIPLIER, 2)
    totals = tp.parallel_reduce((batches, BATCH), gaussian_pair, starts, powers)
    at_least = [int(total) for total in totals[2:]]
    return [float(total) for total in totals[:2]], [a - b for a, b in itertools.pairwise([*at_least, 0])]


def run(size_class):
    log_pairs, expected_sums, accepted = CLASSES[size_class]
    tally(2)  # compiles before the clock starts

    start = time.perf_counter()
    sums, counts = tally(2**log_pairs // BATCH)
    seconds = time.perf_counter() - start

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
