"""Refuses a factorisation that would not fit, before it starts.

Linux grants large requests and kills the process later, so waiting for a MemoryError is not enough.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.support.cgroups import memory_bytes

_FIRST_SAMPLE = 2000  # rows
_GROWTH = 4
_COPIES = 4  # of the factors at once, on their way from SuperLU to the device
_ADVICE = 'Use an iterative method instead, with the preconditioner "amg" or "jacobi".'


def room(dtype: np.dtype[Any]) -> int:
    """The most entries that the factors can have. SuperLU counts them in 32 bits."""
    return min(memory_bytes() // (_COPIES * (dtype.itemsize + 4)), 2**31 - 1)


def too_large(entries: float, limit: int) -> MemoryError:
    return MemoryError(f"The LU factors would hold about {entries:.1e} entries, and {limit:.1e} fit here.\n{_ADVICE}")


def out_of_memory() -> MemoryError:
    return MemoryError(f"The LU factorisation ran out of memory.\n{_ADVICE}")


def check_fill(matrix: Any, limit: int, count_factors: Callable[[Any], int]) -> None:
    """Raises MemoryError if the complete factors of a SciPy CSR matrix seem set to have over `limit` entries.

    It factors ever larger connected parts of the matrix's graph, and extends their trend as a power law.
    """
    from scipy.sparse import csr_array, diags_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n = matrix.shape[0]
    if matrix.nnz > limit:
        raise too_large(matrix.nnz, limit)
    if n * n <= limit:
        return
    graph = csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)
    graph = graph + graph.T
    breadth_first = reverse_cuthill_mckee(graph, symmetric_mode=True)[::-1]
    rows, earlier = min(_FIRST_SAMPLE, n // _GROWTH**2 + 1), 0
    while rows * 2 <= n:
        chosen = np.sort(breadth_first[:rows])
        part = graph[chosen][:, chosen]
        entries = count_factors(diags_array(part.sum(axis=1) + 1) - part)
        if earlier:
            power = min(max(math.log(entries / earlier, _GROWTH), 1), 2)
            expected = entries * (n / rows) ** power
            # Small parts overstate the power, so only the last is trusted to the letter.
            if expected > limit * (1 if rows * _GROWTH * 2 > n else 2):
                raise too_large(expected, limit)
            if entries * (n / rows) ** min(power + 0.5, 2) <= limit:
                return
        rows, earlier = rows * _GROWTH, entries
