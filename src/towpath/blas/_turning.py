"""Which tiles are worth transposing on the GPU, because cuBLAS does better with them stored the other way round."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from towpath.compiler.types import DType

from ._matrix import Matrix, Storage
from ._problems import Product
from ._tiling import Grid

_LEAST_USES = 8192  # of each element, to repay its transposition
_LEAST_ORDER = 2048  # Below this, both sides take as many kernels.


def on_arrival(problem: Product, grid: Grid, dtype: DType, is_copied: Callable[[Matrix], bool]) -> set[Storage]:
    """In float64, a product is quickest if both operands' memory runs along the inner dimension."""
    a, b = problem.a, problem.b
    if problem.routine != "gemm" or dtype != np.float64 or a.storage is b.storage:
        return set()
    return {
        each.storage
        for each, across in ((a, grid.columns), (b.T, grid.rows))
        if is_copied(each) and not each.transposed and sum(map(len, across)) >= _LEAST_USES
    }


def for_solves(problem: Product, grid: Grid, slot_elements: int) -> bool:
    """A solve from the right takes four times the kernels, and the host stalls once a queue holds about a thousand."""
    order, width, _ = grid.largest
    return (
        problem.routine == "trsm"
        and problem.out.transposed
        and order >= _LEAST_ORDER
        and order * width <= slot_elements
    )
