"""Runs lists of products on a GPU that has no matrix instructions. A thread sums a square patch of a result block."""

from __future__ import annotations

from typing import Any

import numpy as np

from towpath.blocks._storage.store import Store, as_real
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for

from .lists import TASK_WORDS, Lists, Operands
from .packing import UNIT

_SIDE = 3  # On an H100, smaller and larger patches are both slower, for blocks of 3 to 32.
_FEW_THREADS = 32


def add_by_patches(lists: Lists, operands: Operands, result: Store, accumulate: bool) -> None:
    pattern, out, tasks = result.pattern, as_real(result.values), len(lists.tasks) // TASK_WORDS
    most = -(-pattern.rows.distinct[-1] // _SIDE) * -(-operands.width * pattern.columns.distinct[-1] // _SIDE)
    # Each block gets equally many threads, so a rare large one must not set their number.
    threads = min(most, max(_FEW_THREADS, len(out) // (_SIDE * pattern.count)))
    parallel_for(tasks * threads, _sum_patches, lists, operands, out, accumulate, threads)


@kernel(check=False, fma=True, independent=True)
def _sum_patches(index: int, lists: Any, operands: Any, out: Any, accumulate: bool, threads: int) -> None:
    """A patch may overhang its block. It then reads into the next, and those sums are not stored."""
    task, left, right = index // threads * TASK_WORDS, operands.left.numbers, operands.right.numbers
    m, n = lists.tasks[task + 3] & 0xFFFFFFFF, lists.tasks[task + 3] >> 32
    across = -(-n // _SIDE)
    for patch in range(index % threads, -(-m // _SIDE) * across, threads):
        i, j = patch // across * _SIDE, patch % across * _SIDE
        corner, sums = lists.tasks[task + 2] + i * n + j, np.zeros((_SIDE, _SIDE), out.dtype)
        for row, column in np.ndindex(_SIDE, _SIDE):
            if accumulate and i + row < m and j + column < n:
                sums[row, column] = out[corner + row * n + column]
        for listed in range(lists.tasks[task], lists.tasks[task + 1]):
            pair = lists.pairs[listed]
            a, b = UNIT * (pair & 0xFFFFFFFF) + i, UNIT * (pair >> 32) + j
            depth = operands.depth or int(lists.depths[listed])
            while depth > 0:
                of_a, of_b = _line(left, a), _line(right, b)
                for row, column in np.ndindex(_SIDE, _SIDE):
                    sums[row, column] += of_a[row] * of_b[column]
                a, b, depth = a + m, b + n, depth - 1
        for row, column in np.ndindex(_SIDE, _SIDE):
            if i + row < m and j + column < n:
                out[corner + row * n + column] = sums[row, column]


def _line(numbers: Any, first: int) -> Any:
    line = np.empty(_SIDE, numbers.dtype)
    for at in range(_SIDE):
        line[at] = numbers[(first & 0xFFFFFFFFFF) + at]  # The mask leaves no sign to test.
    return line
