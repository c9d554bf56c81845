"""NAS MG: multigrid V-cycles for Poisson's equation on a periodic cube.

The problem and the verification values are NASA's, from the NAS Parallel Benchmarks 3.4.

    python examples/nas_mg.py [S|W|A|B|C]
"""

import argparse
import math
import sys
import time
from typing import NamedTuple

from nas_random import draw, jump

import towpath as tp

SEED = 314159265

# Weights of a point and of its face, edge and corner neighbours. Terms whose weight is None are not compiled.
LAPLACIAN = (-8 / 3, None, 1 / 6, 1 / 12)
RESTRICTION = (1 / 2, 1 / 4, 1 / 8, 1 / 16)
SMOOTHER_SWA = (-3 / 8, 1 / 32, -1 / 64, None)
SMOOTHER_BC = (-3 / 17, 1 / 33, -1 / 61, None)

# The cube's side, the number of cycles, the smoother and the final residual norm
CLASSES = {
    "S": (32, 4, SMOOTHER_SWA, 5.307707005734e-5),
    "W": (128, 4, SMOOTHER_SWA, 6.467329375339e-6),
    "A": (256, 4, SMOOTHER_SWA, 2.433365309069e-6),
    "B": (256, 20, SMOOTHER_BC, 1.800564401355e-6),
    "C": (512, 20, SMOOTHER_BC, 5.706732285740e-7),
}


class Result(NamedTuple):
    norm: float
    verified: bool
    seconds: float


def neighbours(i, n):
    """Returns the periodic neighbours of an index. Sides are powers of two, so a mask wraps them."""
    return (i - 1) & (n - 1), (i + 1) & (n - 1)


def rings(plane, j, k):
    """A point of a plane, the sum of the four beside it, and the sum of the four diagonal to it."""
    (north, south), (west, east) = neighbours(j, len(plane)), neighbours(k, len(plane))
    beside = plane[north, k] + plane[south, k] + plane[j, west] + plane[j, east]
    diagonal = plane[north, west] + plane[north, east] + plane[south, west] + plane[south, east]
    return plane[j, k], beside, diagonal


def stencil(weights, x, i, j, k):
    centre, face, edge, corner = weights
    down, up = neighbours(i, len(x))
    below, here, above = rings(x[down], j, k), rings(x[i], j, k), rings(x[up], j, k)
    total = centre * here[0] + edge * (here[2] + below[1] + above[1])
    if face is not None:
        total += face * (here[1] + below[0] + above[0])
    if corner is not None:
        total += corner * (below[2] + above[2])
    return total


@tp.kernel(fma=True)
def residual(i, j, k, r, v, u):
    r[i, j, k] = v[i, j, k] - stencil(LAPLACIAN, u, i, j, k)


@tp.kernel(fma=True)
def smooth(i, j, k, u, r, smoother):
    u[i, j, k] += stencil(smoother, r, i, j, k)


@tp.kernel(fma=True)
def restrict(i, j, k, coarse, fine):
    coarse[i, j, k] = stencil(RESTRICTION, fine, 2 * i + 1, 2 * j + 1, 2 * k + 1)


@tp.kernel(fma=True)
def prolong(i, j, k, fine, coarse, add):
    """Each coarse point fills the eight fine points that lie between it and its lower neighbours."""
    for a in (0, 1):
        for b in (0, 1):
            for c in (0, 1):
                total = 0.0
                for plane in (coarse[i - 1 + a], coarse[i]):
                    for row in (plane[j - 1 + b], plane[j]):
                        total += row[k - 1 + c] + row[k]
                old = fine[2 * i + a, 2 * j + b, 2 * k + c] if add else 0.0
                fine[2 * i + a, 2 * j + b, 2 * k + c] = old + total / 8


@tp.kernel(fma=True)
def square(i, j, k, r):
    return r[i, j, k] ** 2


@tp.kernel
def fill_random(i, draws):
    draws[i] = draw(jump(SEED, i))[1]


@tp.kernel
def element(i, x):
    return x[i]


@tp.kernel
def place_charges(_, v, draws, lowest, highest):
    v[lowest], v[highest] = -1.0, 1.0
    draws[lowest], draws[highest] = 0.5, 0.5  # so that they are not chosen again


def right_hand_side(n):
    """-1 in the ten cells with the smallest draws, and +1 in the ten with the largest."""
    v, draws = tp.zeros(n**3), tp.empty(n**3)
    tp.parallel_for(n**3, fill_random, draws)
    for _ in range(10):
        extremes = [tp.parallel_reduce(n**3, element, draws, op=op) for op in ("argmin", "argmax")]
        tp.parallel_for(1, place_charges, v, draws, *extremes)
    return v.reshape(n, n, n)


def cycle(u, r, v, smoother):
    """One V-cycle. `u` and `r` hold a grid for each level, the finest first."""
    levels = range(len(u) - 1)
    for level in levels:
        tp.parallel_for(r[level + 1].shape, restrict, r[level + 1], r[level])
    u[-1][...] = 0.0
    tp.parallel_for(u[-1].shape, smooth, u[-1], r[-1], smoother)
    for level in reversed(levels):
        finest = level == 0
        tp.parallel_for(u[level + 1].shape, prolong, u[level], u[level + 1], finest)
        tp.parallel_for(u[level].shape, residual, r[level], v if finest else r[level], u[level])
        tp.parallel_for(u[level].shape, smooth, u[level], r[level], smoother)
    tp.parallel_for(v.shape, residual, r[0], v, u[0])


def solve(u, r, v, smoother, cycles):
    """Starts from zero and gives the final residual norm, which is the only thing that the host waits for."""
    u[0][...] = 0.0
    tp.parallel_for(v.shape, residual, r[0], v, u[0])
    for _ in range(cycles):
        cycle(u, r, v, smoother)
    return math.sqrt(float(tp.parallel_reduce(v.shape, square, r[0])) / v.size)


def run(size_class):
    n, cycles, smoother, expected = CLASSES[size_class]
    shapes = [(n >> level,) * 3 for level in range(n.bit_length() - 1)]
    u, r, v = [tp.empty(shape) for shape in shapes], [tp.empty(shape) for shape in shapes], right_hand_side(n)
    solve(u, r, v, smoother, 1)  # the warm-up

    start = time.perf_counter()
    norm = solve(u, r, v, smoother, cycles)
    seconds = time.perf_counter() - start
    return Result(norm, math.isclose(norm, expected, rel_tol=1e-8), seconds)


def main():
    parser = argparse.ArgumentParser(description="The NAS MG benchmark.")
    parser.add_argument("size_class", nargs="?", default="S", choices=CLASSES)
    size_class = parser.parse_args().size_class
    result = run(size_class)
    print(f"MG class {size_class} on {tp.device()}: residual norm {result.norm:.12e}")
    print(f"{'verified' if result.verified else 'NOT VERIFIED'}, {result.seconds:.4f} s")
    return 0 if result.verified else 1


if __name__ == "__main__":
    sys.exit(main())
