"""Solves diagonally dominant tridiagonal systems on a GPU, a team to each, in one pass over memory.

Each thread eliminates within its own run of rows, until they are coupled only to the last unknown of that run and of
the run before. Parallel cyclic reduction then finds those unknowns. Dominance makes that stable without pivoting.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams

_MOST_ROWS, _MOST_THREADS = 8, 512  # of a thread, and of a team


@kernel(check=False, fma=True, independent=True)
def solve_dominant(team: Any, x: Any, is_solved: Any, ab: Any, b: Any, threads: int, rows: int, tiny: float) -> None:
    """A pivot below `tiny` may be what rounding left of a zero, so the system then counts as unsolved."""
    system, column = team.index
    n, zero, one = b.shape[1], x.dtype.type(0), x.dtype.type(1)
    # Row i reads low * x[i - 1] + x[i] + high * x[i + 1] = right. An odd pitch spreads the threads over the banks.
    low = team.scratch((threads, rows + 1), x.dtype)
    high = team.scratch((threads, rows + 1), x.dtype)
    right = team.scratch((threads, rows + 1), x.dtype)
    ends = team.scratch((2, 3, threads), x.dtype)
    is_unfit = team.scratch(threads, np.int32)

    for t in team.range(threads):
        loaded = np.zeros((4, rows), x.dtype)
        for k in range(loaded.shape[1]):  # Neighbouring threads load neighbouring rows, all before any is used.
            i = t + k * threads
            loaded[0, k] = ab[system, 2, i - 1] if 0 < i < n else zero
            loaded[1, k] = ab[system, 1, i] if i < n else one
            loaded[2, k] = ab[system, 0, i + 1] if i + 1 < n else zero
            loaded[3, k] = b[system, i, column] if i < n else zero
        is_fit = True
        for k in range(loaded.shape[1]):
            run, row = divmod(t + k * threads, loaded.shape[1])
            scale = one / loaded[1, k]
            low[run, row], high[run, row] = loaded[0, k] * scale, loaded[2, k] * scale
            right[run, row] = loaded[3, k] * scale
            is_fit &= bool(abs(loaded[0, k]) + abs(loaded[2, k]) <= abs(loaded[1, k])) & bool(scale != 0)
        is_unfit[t] = 0 if is_fit else 1

    for t in team.range(threads):
        # Downwards, `low` comes to multiply the last unknown of the run before.
        a, c, d = low[t, 0], high[t, 0], right[t, 0]
        for k in range(1, rows):
            factor = low[t, k]
            scale = one / (one - factor * c)
            a, c, d = -factor * a * scale, high[t, k] * scale, (right[t, k] - factor * d) * scale
            low[t, k], high[t, k], right[t, k] = a, c, d
        # Upwards, `high` comes to multiply the last unknown of this run.
        a, c, d = low[t, rows - 2], high[t, rows - 2], right[t, rows - 2]
        for k in range(rows - 3, -1, -1):
            factor = high[t, k]
            a, c, d = low[t, k] - factor * a, -factor * c, right[t, k] - factor * d
            low[t, k], high[t, k], right[t, k] = a, c, d

    for t in team.range(threads):
        after, factor = min(t + 1, threads - 1), high[t, rows - 1]  # which is 0 in the last run
        pivot = one - factor * low[after, 0]
        ends[0, 0, t], ends[0, 1, t] = low[t, rows - 1] / pivot, -factor * high[after, 0] / pivot
        ends[0, 2, t] = (right[t, rows - 1] - factor * right[after, 0]) / pivot
        if not abs(pivot) > tiny:
            is_unfit[t] = 1

    distance, old = 1, 0
    while distance < threads:
        for t in team.range(threads):
            before, after = max(t - distance, 0), min(t + distance, threads - 1)  # Beyond the ends, factors are 0.
            a, c = ends[old, 0, t], ends[old, 1, t]
            pivot = one - a * ends[old, 1, before] - c * ends[old, 0, after]
            scale = one / pivot
            ends[1 - old, 0, t] = -a * ends[old, 0, before] * scale
            ends[1 - old, 1, t] = -c * ends[old, 1, after] * scale
            ends[1 - old, 2, t] = (ends[old, 2, t] - a * ends[old, 2, before] - c * ends[old, 2, after]) * scale
            if not abs(pivot) > tiny:
                is_unfit[t] = 1
        distance, old = 2 * distance, 1 - old

    for t in team.range(threads):
        for k in range(low.shape[1] - 1):
            i = t + k * threads
            run, row = divmod(i, low.shape[1] - 1)
            value = ends[old, 2, run]
            if row < rows - 1:
                value = right[run, row] - low[run, row] * ends[old, 2, max(run - 1, 0)] - high[run, row] * value
            if i < n:
                x[system, i, column] = value
            if not np.isfinite(value):
                is_unfit[t] = 1
    is_solved[system, column] = team.max(is_unfit[t] for t in team.range(threads)) == 0


def try_to_solve(x: Array, is_solved: Array, ab: Array, b: Array) -> None:
    """Solves the systems that it can, and marks them. `ab` is (systems, 3, n), and `b` is (systems, n, columns)."""
    target, (systems, n, columns) = view_of(x).engine.target, b.shape
    threads = max(target.warp_width, 1 << (-(-n // _MOST_ROWS) - 1).bit_length())
    rows = max(2, 1 << (-(-n // threads) - 1).bit_length())
    if threads <= _MOST_THREADS and threads * (3 * rows + 10) * x.dtype.itemsize <= target.shared_memory:
        tiny = 64 * float(np.finfo(x.dtype).eps)
        parallel_for(Teams((systems, columns), size=threads), solve_dominant, x, is_solved, ab, b, threads, rows, tiny)
