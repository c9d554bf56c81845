"""The product of two block matrices, with its options."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import full
from towpath.arrays.interop.host import to_numpy
from towpath.arrays.namespace.mathematics.elementwise import evaluate
from towpath.compiler.ir.types import DType
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_reduce

from ._container import Container, check_together
from ._distributed import routes
from ._distributed.exchange import redistributed
from ._distributed.grid import Grid
from ._distributed.summa import for_each_panel
from ._product.multiply import product
from ._product.terms import Filter
from ._storage import checks
from ._storage.pieces import Pieces
from ._storage.store import Store, as_real, block_norms, combined, converted, filtered, kept, mirrored, on_pattern

Matrix = TypeVar("Matrix", bound=Container)  # BlockMatrix, whose module imports this one
NameBlock = Callable[[str, int, int], str]  # from an operand's name, a row and a column, to the start of an error


def multiply(
    A: Matrix,
    B: Matrix,
    C: Matrix | None = None,
    alpha: complex = 1,
    beta: complex = 0,
    filter_eps: float = 0,
    retain_sparsity: bool = False,
    *,
    rows: range | slice | None = None,
    columns: range | slice | None = None,
    inner: range | slice | None = None,
) -> Matrix:
    """Sets C to alpha·A·B + beta·C, and returns it. After an error, C is as it was.

    A product of two blocks is skipped if |alpha|·‖a‖·‖b‖ < filter_eps / (the blocks in that row of A), and result
    blocks with a Frobenius norm below filter_eps are dropped. With `retain_sparsity`, C keeps exactly its blocks.
    `rows` and `columns` limit the part of C that changes, and `inner` the blocks that are summed over.
    """
    check_together("multiply", A=A, B=B, **({} if C is None else {"C": C}))
    grid = routes.result_grid(A._grid, B._grid, len(A._rows), len(B._columns)) if C is None else C._grid
    with grid.group.together():
        alpha, beta = checks.number("alpha", alpha), checks.number("beta", beta)
        eps, retain = checks.threshold("filter_eps", filter_eps), bool(retain_sparsity)
        checks.same_sizes("multiply", "A's block columns", A._columns, "B's block rows", B._rows)
        rows, columns = checks.block_range("rows", rows, A._rows), checks.block_range("columns", columns, B._columns)
        inner = checks.block_range("inner", inner, A._columns)
        dtype = np.result_type(A.dtype, B.dtype, alpha, beta, *([] if C is None else [C.dtype]))
        _check_result(A, B, C, dtype, beta, retain, rows == columns)
    options = _Options(alpha, beta, eps, retain, rows, columns, inner, dtype)
    # Numbers that each rank has worked out may differ in their last bits.
    roughly = options._replace(alpha=bool(alpha), beta=bool(beta), eps=bool(eps))
    grid.check_agreement(roughly, "options to multiply", "Every rank makes the same call.")
    if C is None:
        return A._of(_result(A, B, None, grid, options), grid, None)
    with C._changing:
        C._hold(_result(A, B, C, grid, options))
    return C


def product_on(grid: Grid, A: Matrix, B: Matrix, eps: float, name_block: NameBlock) -> Matrix:
    """A·B with this distribution, for a caller that has checked the operands and has its own names for their blocks."""
    rows, columns, inner = (range(len(axis)) for axis in (A._rows, B._columns, A._columns))
    options = _Options(1, 0, eps, False, rows, columns, inner, np.result_type(A.dtype, B.dtype))
    return A._of(_result(A, B, None, grid, options, name_block), grid, None)


def _matrix_block(operand: str, i: int, j: int) -> str:
    return f"multiply: block ({i}, {j}) of {operand}"


class _Options(NamedTuple):
    alpha: complex
    beta: complex
    eps: float
    retain_sparsity: bool
    rows: range
    columns: range
    inner: range
    dtype: DType


def _result(
    A: Container, B: Container, C: Container | None, grid: Grid, given: _Options, name_block: NameBlock = _matrix_block
) -> Store:
    alpha, beta, eps, retain_sparsity, rows, columns, inner, dtype = given
    symmetry, a = None if C is None else C.symmetry, A._whole()
    b, budget = a if B is A else B._whole(), eps / abs(alpha) if alpha else math.inf
    floors = _floors(a, grid, budget) if budget else None
    with grid.group.together():
        a, b = (converted(store, dtype) for store in (_within(a, rows, inner), _within(b, inner, columns)))
        total = None if C is None else converted(_within(C._store, rows, columns), dtype)
        read = {"A": a} | ({} if b is a else {"B": b})
        norms = {} if floors is None else {store: block_norms(store) for store in read.values()}
        read |= {"C": total} if total is not None and beta else {}
        # These are looked at only once the product is under way, so that the device need not wait for the host.
        flaws = {name: _count_not_finite(norms.get(store, store.values)) for name, store in read.items()}

    def norms_of(operand: Pieces) -> Array:
        first, *others = operand.stores
        return norms[first] if first in norms and not others else operand.block_norms()

    def times(left: Pieces, right: Pieces, **options: Any) -> Store:
        if floors is not None:
            options["filter"] = Filter(norms_of(left), norms_of(right), floors)
        return product(left, right, alpha=alpha, upper=bool(symmetry), **options)

    is_copy = False

    def add_product(left: Pieces, right: Pieces) -> None:
        nonlocal total, beta, is_copy
        total = times(left, right, c=total, beta=beta, retain_sparsity=retain_sparsity, may_overwrite=is_copy)
        beta, is_copy = 1, True

    stays = routes.stationary(a, A._grid, b, B._grid, grid)
    a, b = routes.placed(a, A._grid, b, B._grid, grid, stays)
    if stays == "C":
        for_each_panel(a, b, grid, add_product)
    else:
        own = grid.locally(times, Pieces.of(a), Pieces.of(b))
        summed = redistributed(own, grid, functools.partial(functools.reduce, combined))
        with grid.group.together():
            summed = on_pattern(summed, total.pattern) if total and retain_sparsity else summed
            total = combined(total, summed, beta) if total and beta else summed
    with grid.group.together():
        for name, count in flaws.items():
            if int(count):
                _refuse_not_finite(name, read[name], name_block)
        assert total is not None
        total = filtered(total, eps) if eps and not retain_sparsity else total
        total = mirrored(total, *checks.REFLECTIONS[symmetry]) if symmetry else total
        if C is not None:
            total, old = converted(total, C.dtype), C._store
            if (len(rows), len(columns)) != (len(A._rows), len(B._columns)):
                total = combined(kept(old, ~_is_within(old, rows, columns)), total)
            evaluate(total.values)  # Any lack of memory must show before C changes.
    return total


def _check_result(
    A: Container, B: Container, C: Container | None, dtype: Any, beta: complex, retain: bool, same_ranges: bool
) -> None:
    if C is None:
        if beta or retain:
            raise ValueError(f"multiply: {'beta' if beta else 'retain_sparsity'} applies to C, and none is given.")
        return
    checks.same_sizes("multiply", "A's block rows", A._rows, "C's", C._rows)
    checks.same_sizes("multiply", "B's block columns", B._columns, "C's", C._columns)
    checks.holds("multiply: C", C.dtype, dtype)
    if C.symmetry and not same_ranges:
        raise ValueError(f"multiply: C is {C.symmetry}, so rows and columns must be the same range.")
    if C.symmetry and checks.REFLECTIONS[C.symmetry].conjugate and beta.imag:
        raise ValueError(f"multiply: C is {C.symmetry}, so beta must be real.\nOr use C.with_symmetry(None).")


def _floors(a: Store, grid: Grid, budget: float) -> Array:
    """For each row, the product of two blocks' norms below which they are skipped."""
    start = a.pattern.start
    if budget == math.inf:
        return grid.locally(full, len(start) - 1, budget, np.float64, device=start.device)
    lengths = grid.summed(lambda: start[1:] - start[:-1])
    floors: Array = grid.locally(lambda: budget / lengths.clip(1, None))
    return floors


def _is_within(store: Store, rows: range, columns: range) -> Any:
    i, j = store.pattern.row, store.pattern.column
    return (i >= rows.start) & (i < rows.stop) & (j >= columns.start) & (j < columns.stop)


def _within(store: Store, rows: range, columns: range) -> Store:
    is_whole = (len(rows), len(columns)) == (len(store.pattern.rows), len(store.pattern.columns))
    return store if is_whole else kept(store, _is_within(store, rows, columns))


def _count_not_finite(values: Array) -> Any:
    numbers = as_real(values)
    return parallel_reduce(len(numbers), _is_not_finite, numbers)


@kernel(check=False)
def _is_not_finite(at: int, numbers: Any) -> int:
    return int(not math.isfinite(numbers[at]))


def _refuse_not_finite(name: str, store: Store, name_block: NameBlock) -> NoReturn:
    block, places = np.argmin(np.isfinite(to_numpy(block_norms(store)))), store.pattern.on_host
    raise ValueError(
        f"{name_block(name, places.row[block], places.column[block])} holds NaN or infinity.\n"
        "A sparse product would spread it to some blocks and not to others. Correct the block, or delete it."
    )
