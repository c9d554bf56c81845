"""The steps of a product, in order."""

from __future__ import annotations

import numpy as np

from towpath.arrays.interop.host import to_numpy
from towpath.blocks._storage.pattern import Pattern, are_equal, union
from towpath.blocks._storage.pieces import Pieces
from towpath.blocks._storage.store import Store, on_pattern, width
from towpath.compressed.product_batches import RowWork, row_work
from towpath.runtime.core.devices import target_of

from . import plans
from .arithmetic import add_products, uniform_size
from .lists import Operands, list_products
from .packing import FOR_TENSOR_CORES, FOR_VECTORS, packed, padded
from .terms import Filter, Terms, product_pattern

_COST_OF_A_BLOCK = 5  # A result block takes as much memory to list as so many products.


def product(
    a: Pieces,
    b: Pieces,
    *,
    filter: Filter | None = None,
    alpha: complex = 1,
    c: Store | None = None,
    beta: complex = 0,
    retain_sparsity: bool = False,
    upper: bool = False,
    may_overwrite: bool = False,
) -> Store:
    """alpha·a·b + beta·c, as a new store. All have one dtype and device.

    With `upper`, products that would land below the diagonal are skipped. With a beta of 0, c's values are not read,
    and its pattern counts only for `retain_sparsity`. With a beta of 1, `may_overwrite` lets c itself be the result
    if it gains no block.
    """
    dtype, numbers = a.stores[0].dtype, width(a.stores[0])
    added, retain = c if beta else None, retain_sparsity and c is not None
    given = c.pattern if c is not None and (beta or retain) else None
    inputs, options = [a.pattern, b.pattern, *([given] if given else [])], (retain, upper, numbers)
    layout = FOR_TENSOR_CORES if target_of(a.pattern.device).matrix_instructions else FOR_VECTORS
    depth = uniform_size({padded(layout, numbers * size) for size in a.pattern.columns.distinct})

    def start(pattern: Pattern) -> Store:
        if added is None:
            return Store.unset(pattern, dtype)
        return added if may_overwrite and pattern is added.pattern else on_pattern(added, pattern, beta)

    if filter is None and (plan := plans.find(inputs, options)):
        left, right = packed(a, layout, False, alpha, plan.left_unit), packed(b, layout, True, 1, plan.right_unit)
        pattern = plan.result if isinstance(plan.result, Pattern) else inputs[plan.result]
        result = start(pattern)
        add_products(plan.lists, Operands(left, right, layout, numbers, depth), result, accumulate=added is not None)
        return result

    # The host waits twice for the pattern, and each packing keeps the device busy while it gets that far.
    left, terms = packed(a, layout, False, alpha), Terms.of(a.pattern, b.pattern, filter, upper)
    work = row_work(a.pattern, b.pattern)
    operands = Operands(left, packed(b, layout, True), layout, numbers, depth)
    if given is None:
        pattern = product_pattern(terms, work)
    else:
        pattern = given if retain else union(given, product_pattern(terms, work))
    if filter is None and pattern is not given:  # An iteration such as X = X @ X then finds its plan.
        pattern = next((own for own in inputs if are_equal(own, pattern)), pattern)
    result = start(pattern)
    for rows, blocks in _batches(work, pattern):
        if blocks:
            lists = list_products(terms, work, operands, pattern, not retain, rows, blocks)
            add_products(lists, operands, result, accumulate=added is not None)
            if filter is None and blocks == pattern.count:
                own = inputs.index(pattern) if pattern in inputs else pattern
                plans.keep(inputs, options, plans.Plan(own, lists, operands.left.unit, operands.right.unit))
            del lists  # so that the next batch can have its memory
    return result


def _batches(work: RowWork, pattern: Pattern) -> list[tuple[range, int]]:
    """Each batch's rows, and the number of the result's blocks in them."""
    if work.fits_one_batch(_COST_OF_A_BLOCK * pattern.count):
        return [(range(len(pattern.rows)), pattern.count)]
    start = to_numpy(pattern.start)
    batches = work.batches(_COST_OF_A_BLOCK * np.diff(start))
    return [(rows, int(start[rows.stop] - start[rows.start])) for rows in batches]
