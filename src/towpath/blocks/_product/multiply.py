"""The steps of a product, in order."""

from __future__ import annotations

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.interop.host import to_numpy
from towpath.blocks._storage.pattern import union
from towpath.blocks._storage.store import Store, on_pattern, width
from towpath.compressed.product_batches import row_work
from towpath.runtime.core.devices import target_of

from .arithmetic import add_products, uniform_size
from .lists import Operands, list_products
from .packing import FOR_TENSOR_CORES, FOR_VECTORS, packed, padded
from .terms import Terms, product_pattern


def product(
    a: Store,
    b: Store,
    *,
    a_norms: Array,
    b_norms: Array,
    floors: Array,
    alpha: complex = 1,
    c: Store | None = None,
    beta: complex = 0,
    retain_sparsity: bool = False,
    upper: bool = False,
) -> Store:
    """alpha·a·b + beta·c, as a new store. All have one dtype and device, and the norms are finite.

    In row i, the product of two blocks is skipped if that of their norms is below `floors[i]`. With `upper`, so is
    any that would land below the diagonal. With a beta of 0, c's values are not read, and its pattern counts only
    for `retain_sparsity`.
    """
    terms, work = Terms(a.pattern, b.pattern, a_norms, b_norms, floors, upper), row_work(a.pattern, b.pattern)
    added = c if beta else None
    if c is not None and retain_sparsity:
        pattern = c.pattern
    else:
        pattern = product_pattern(terms, work)
        pattern = pattern if added is None else union(added.pattern, pattern)
    result = Store.unset(pattern, a.dtype) if added is None else on_pattern(added, pattern, beta)
    layout = FOR_TENSOR_CORES if target_of(pattern.device).matrix_instructions else FOR_VECTORS
    depth = uniform_size({padded(layout, width(a) * size) for size in a.pattern.columns.distinct})
    operands = Operands(packed(a, layout, False, alpha), packed(b, layout, True), layout, width(a), depth)
    start = to_numpy(pattern.start)
    for rows in work.batches(4 * np.diff(start)):
        if blocks := range(start[rows.start], start[rows.stop]):
            lists = list_products(terms, work, operands, pattern, rows, blocks)
            add_products(lists, operands, result, accumulate=added is not None)
            del lists  # so that the next batch can have its memory
    return result
