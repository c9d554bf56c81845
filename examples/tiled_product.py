"""A tiled matrix product: a team keeps slabs of both factors in scratch, and each thread its sums in registers.

python examples/tiled_product.py [N]
"""

import argparse
import sys
import time
from typing import NamedTuple

import numpy as np

import towpath as tp


class Tile(NamedTuple):
    """A team is a square of threads, each of which works out `rows` by `columns` elements, `side` apart."""

    side: int
    rows: int
    columns: int


TILE = Tile(16, 8, 8)


def padded(matrix, i, j):
    return matrix[i, j] if i < matrix.shape[0] and j < matrix.shape[1] else 0.0


@tp.kernel
def multiply_tile(team, out, a, b, side, rows, columns):
    top, left = team.index[0] * side * rows, team.index[1] * side * columns
    a_slab = team.scratch((rows, side, side + 1), a.dtype)  # one wider, so that a column spans the memory banks
    b_slab = team.scratch((columns, side, side), b.dtype)
    next_a, next_b = team.private(rows, a.dtype), team.private(columns, b.dtype)
    sums = team.private((rows, columns), out.dtype)

    # Each round multiplies what the one before fetched, zeros at first, so the arithmetic hides the wait for memory.
    for start in range(0, a.shape[1] + side, side):
        for i, j in team.range((side, side)):
            for m in range(rows):
                a_slab[m, i, j] = next_a[m]
            for n in range(columns):
                b_slab[n, i, j] = next_b[n]
        for i, j in team.range((side, side)):
            for m in range(rows):
                next_a[m] = padded(a, top + m * side + i, start + j)
            for n in range(columns):
                next_b[n] = padded(b, start + i, left + n * side + j)
            for k in range(side):
                for m in range(rows):
                    for n in range(columns):
                        sums[m, n] += a_slab[m, i, k] * b_slab[n, k, j]

    for i, j in team.range((side, side)):
        for m in range(rows):
            for n in range(columns):
                row, column = top + m * side + i, left + n * side + j
                if row < out.shape[0] and column < out.shape[1]:
                    out[row, column] = sums[m, n]


def multiply(out, a, b, tile=TILE):
    """Sets `out` to `a @ b`."""
    if a.shape[1] != b.shape[0] or out.shape != (a.shape[0], b.shape[1]):
        raise ValueError(f"The shapes must be (m, k) @ (k, n) = (m, n), not {a.shape} @ {b.shape} = {out.shape}.")
    down, across = -(-out.shape[0] // (tile.side * tile.rows)), -(-out.shape[1] // (tile.side * tile.columns))
    tp.parallel_for(tp.Teams((down, across), size=tile.side**2), multiply_tile, out, a, b, *tile)


def main():
    parser = argparse.ArgumentParser(description="Multiplies two random square matrices.")
    parser.add_argument("n", nargs="?", type=int, default=1000)
    n = parser.parse_args().n
    factors = np.random.default_rng(0).random((2, n, n))
    out, a, b = tp.empty((n, n)), tp.asarray(factors[0]), tp.asarray(factors[1])
    multiply(out, a, b)  # compiles before the clock starts
    tp.wait()

    start = time.perf_counter()
    multiply(out, a, b)
    tp.wait()
    seconds = time.perf_counter() - start

    verified = np.allclose(tp.to_numpy(out), factors[0] @ factors[1], rtol=1e-12, atol=0)
    print(f"{n} by {n} on {tp.device()}: {2 * n**3 / seconds / 1e9:.1f} GFLOP/s")
    print(f"{'verified' if verified else 'NOT VERIFIED'}, {seconds:.4f} s")
    return 0 if verified else 1


if __name__ == "__main__":
    sys.exit(main())
