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


def fetch(matrix, i, j, count, down, across):
    """Evenly spaced elements from [i, j] on, with zeros for those beyond the matrix."""
    values = np.zeros(count, matrix.dtype)
    if i + (count - 1) * down < matrix.shape[0] and j + (count - 1) * across < matrix.shape[1]:
        for n in range(count):  # the usual case, which needs no test for each element
            values[n] = matrix[i + n * down, j + n * across]
    else:
        for n in range(count):
            if i + n * down < matrix.shape[0] and j + n * across < matrix.shape[1]:
                values[n] = matrix[i + n * down, j + n * across]
    return values


@tp.kernel(fma=True)
def multiply_tile(team, out, a, b, side, rows, columns):
    top, left = team.index[0] * side * rows, team.index[1] * side * columns
    # The padding spreads neighbouring threads over the banks of a GPU's shared memory, and keeps pairs aligned.
    a_slab = team.scratch((side, side + 1, rows + 2), a.dtype)
    b_slab = team.scratch((side, side, columns + 2), b.dtype)
    next_a, next_b = team.private(rows, a.dtype), team.private(columns, b.dtype)
    sums = team.private((rows, columns), out.dtype)

    # Each round multiplies what the one before fetched, zeros at first, so the arithmetic hides the wait for memory.
    for start in range(0, a.shape[1] + side, side):
        for i, j in team.range((side, side)):
            for m in range(rows):
                a_slab[i, j, m] = next_a[m]
            for n in range(columns):
                b_slab[i, j, n] = next_b[n]
        for i, j in team.range((side, side)):
            of_a = fetch(a, top + i, start + j, rows, side, 0)
            of_b = fetch(b, start + i, left + j, columns, 0, side)
            next_a[:], next_b[:] = of_a, of_b  # after both fetches, so that their loads overlap on a GPU
            for k in range(side):
                for m in range(rows):
                    for n in range(columns):
                        sums[m, n] += a_slab[i, k, m] * b_slab[k, j, n]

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
