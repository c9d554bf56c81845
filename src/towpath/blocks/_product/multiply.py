"""The steps of a product, in order."""

from __future__ import annotations

import numpy as np

from towpath.arrays.interop.host import to_numpy
from towpath.blocks._storage.pattern import Pattern, are_equal, union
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
    a: Store,
    b: Store,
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
    added, retain = c if beta else None, retain_sparsity and c is not None
    given = c.pattern if c is not None and (beta or retain) else None
    inputs, options = [a.pattern, b.pattern, *([given] if given else [])], (retain, upper, width(a))

    def start(pattern: Pattern) -> Store:
        if added is None:
            return Store.unset(pattern, a.dtype)
        return added if may_overwrite and pattern is added.pattern else on_pattern(added, pattern, beta)

    if filter is None and (plan := plans.find(inputs, options)):
        operands = _operands(a, b, alpha, plan)
        pattern = plan.result if isinstance(plan.result, Pattern) else inputs[plan.result]
        result = start(pattern)
        add_products(plan.lists, operands, result, accumulate=added is not None)
        return result

    terms, work = Terms.of(a.pattern, b.pattern, filter, upper), row_work(a.pattern, b.pattern)
    if given is None:
        pattern = product_pattern(terms, work)
    else:
        pattern = given if retain else union(given, product_pattern(terms, work))
    if filter is None and pattern is not given:  # An iteration such as X = X @ X then finds its plan.
        pattern = next((own for own in inputs if are_equal(own, pattern)), pattern)
    result = start(pattern)
    operands = _operands(a, b, alpha, None)
    for rows, blocks in _batches(work, pattern):
        if blocks:
            lists = list_products(terms, work, operands, pattern, not retain, rows, blocks)
            add_products(lists, operands, result, accumulate=added is not None)
            if filter is None and blocks == pattern.count:
                own = inputs.index(pattern) if pattern in inputs else pattern
                plans.keep(inputs, options, plans.Plan(own, lists, operands.left.unit, operands.right.unit))
            del lists  # so that the next batch can have its memory
    return result


def _operands(a: Store, b: Store, alpha: complex, plan: plans.Plan | None) -> Operands:
    layout = FOR_TENSOR_CORES if target_of(a.pattern.device).matrix_instructions else FOR_VECTORS
    left = packed(a, layout, False, alpha, plan.left_unit if plan else None)
    right = packed(b, layout, True, 1, plan.right_unit if plan else None)
    depth = uniform_size({padded(layout, width(a) * size) for size in a.pattern.columns.distinct})
    return Operands(left, right, layout, width(a), depth)


def _batches(work: RowWork, pattern: Pattern) -> list[tuple[range, int]]:
    """Each batch's rows, and the number of the result's blocks in them."""
    if work.fits_one_batch(_COST_OF_A_BLOCK * pattern.count):
        return [(range(len(pattern.rows)), pattern.count)]
    start = to_numpy(pattern.start)
    batches = work.batches(_COST_OF_A_BLOCK * np.diff(start))
    return [(rows, int(start[rows.stop] - start[rows.start])) for rows in batches]
