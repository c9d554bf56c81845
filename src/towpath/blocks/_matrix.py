"""The block-sparse matrix type: a container of blocks, with arithmetic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty, full
from towpath.errors import DeviceError

from ._container import Container, check_together
from ._distributed import building, slabs, triangles
from ._distributed.exchange import moved
from ._distributed.grid import Grid
from ._multiply import multiply
from ._storage import checks, dense
from ._storage.checks import REFLECTIONS, SYMMETRIES, Reflection, Symmetry
from ._storage.pattern import edges, intersection
from ._storage.store import Store, combined, converted, filtered, on_pattern, scaled_by_vectors


class BlockMatrix(Container):
    """A sparse matrix of dense blocks. The constructor gives one that has no blocks yet.

    With `comm`, the blocks are spread over its ranks, and every rank makes the same calls.
    With a `symmetry`, only the blocks on and above the diagonal are stored.
    """

    __array_ufunc__ = None  # so that NumPy leaves `x @ A` and `np.float64(2) * A` to us

    def __reduce__(self) -> tuple[Any, ...]:
        if self._grid.size > 1:
            raise TypeError("A BlockMatrix that is spread over ranks cannot be pickled.\nUse A.save(path).")
        store = self._store
        sizes = self.row_sizes, self.column_sizes
        return restore_v1, (*sizes, self._symmetry, store.pattern.start, store.pattern.column, store.values)

    # New matrices

    @property
    def T(self) -> BlockMatrix:
        return self._transposed(False)

    @property
    def H(self) -> BlockMatrix:
        """The adjoint."""
        return self._transposed(True)

    def _transposed(self, conjugate: bool) -> BlockMatrix:
        if self._symmetry:
            reflection = REFLECTIONS[self._symmetry]
            same = self.copy() if conjugate == reflection.conjugate else self.conj()
            return same if reflection.sign > 0 else -same
        grid = self._grid.transposed(len(self._rows), len(self._columns))
        return self._of(triangles.transpose(grid.locally(self._contents.store), grid, conjugate), grid, None)

    def conj(self) -> BlockMatrix:
        return self._mapped(lambda store: Store(store.pattern, store.values.conj()))

    def filtered(self, eps: float) -> BlockMatrix:
        """A copy without the blocks whose Frobenius norm is below eps."""
        return self._mapped(lambda store: filtered(store, checks.threshold("eps", eps)))

    def scaled(self, rows: Any = None, columns: Any = None) -> BlockMatrix:
        """diag(rows) @ A @ diag(columns). It keeps a symmetry if both are the same real vector."""
        with self._grid.group.together():
            left, right = self._factors("rows", rows, 0), self._factors("columns", columns, 1)
            is_even = rows is columns and left.dtype.kind != "c"
        symmetry = self._symmetry if all(self._grid.group.gather(is_even)) else None
        return self._like(self._grid.locally(scaled_by_vectors, self._stored_as(symmetry), left, right), symmetry)

    def _factors(self, name: str, given: Any, axis: int) -> Array:
        length, real = self.shape[axis], np.finfo(self.dtype).dtype
        vector = full(length, 1, real, device=self.device) if given is None else self._vectors(given)
        if vector.shape != (length,):
            raise ValueError(f"scaled: {name} needs a number for each of {length} {name}, but is {vector.shape}.")
        return vector.astype(checks.element_type(np.result_type(real, vector.dtype)), copy=False)

    def map(self, function: Callable[[Array], Any]) -> BlockMatrix:
        """Applies an element-wise function of an array, such as `tp.tanh`, to the blocks that the matrix has."""
        symmetry = self._symmetry if self._symmetry == "symmetric" else None
        store = self._stored_as(symmetry)
        with self._grid.group.together():
            values = building.dense_array(function(store.values.copy()), self.device).copy()
            if values.shape != store.values.shape:
                raise ValueError(
                    f"map: the function turned shape {store.values.shape} into {values.shape}.\n"
                    "It gets the elements as one flat array, and must give one number for each."
                )
        dtype = np.result_type(*self._grid.group.gather(values.dtype))  # It may depend on each rank's values.
        return self._like(self._grid.locally(converted, Store(store.pattern, values), dtype), symmetry)

    def plus_diagonal(self, values: Any) -> BlockMatrix:
        """A copy with a number, or a vector, added to its diagonal."""
        self._check_square("plus_diagonal")
        return self + self._like(*self._grid.locally(self._as_diagonal, values))

    def _as_diagonal(self, values: Any) -> tuple[Store, Symmetry]:
        given = checks.number("The number", values) if checks.is_number(values) else self._vectors(values)
        if isinstance(given, Array) and given.shape != self.shape[:1]:
            raise ValueError(f"plus_diagonal takes a number or {self.shape[0]} of them, not shape {given.shape}.")
        added = given.dtype if isinstance(given, Array) else np.result_type(self.dtype, given)
        diagonal = empty(self.shape[0], np.result_type(self.dtype, added), device=self.device)
        diagonal[...] = given
        store = dense.with_diagonal(building.diagonal_pattern(self._rows, self._grid), diagonal)
        is_real = given.dtype.kind != "c" if isinstance(given, Array) else not given.imag
        if self._symmetry not in ("symmetric", "hermitian"):
            return store, None
        return store, self._symmetry if is_real else "symmetric"

    def __add__(self, other: BlockMatrix) -> BlockMatrix:
        return self._with_other(other, "+", combined)

    def __sub__(self, other: BlockMatrix) -> BlockMatrix:
        return self._with_other(other, "-", lambda first, second: combined(first, second, 1, -1))

    def __neg__(self) -> BlockMatrix:
        return self * -1

    def __mul__(self, other: BlockMatrix | complex) -> BlockMatrix:
        """The product with a number, or the element-wise product with another BlockMatrix."""
        if checks.is_number(other):
            return self._scaled(self._grid.locally(checks.number, "The factor", other), np.multiply)
        return self._with_other(other, "*", _elementwise_product)

    __rmul__ = __mul__

    def __truediv__(self, other: complex) -> BlockMatrix:
        if not (divisor := self._grid.locally(checks.number, "A BlockMatrix's divisor", other)):
            raise ZeroDivisionError("A BlockMatrix cannot be divided by zero.")
        return self._scaled(divisor, np.divide)

    def _scaled(self, number: complex, operation: np.ufunc) -> BlockMatrix:
        symmetry = self._symmetry
        if number.imag and symmetry and (reflection := REFLECTIONS[symmetry]).conjugate:
            symmetry = None if self.dtype.kind == "c" else SYMMETRIES[reflection._replace(conjugate=False)]
        store = self._stored_as(symmetry)
        return self._like(Store(store.pattern, self._grid.locally(operation, store.values, number)), symmetry)

    def _stored_as(self, symmetry: Symmetry) -> Store:
        """This rank's blocks: all of them for None, or the upper triangle for a symmetry that the matrix has."""
        return self._grid.locally(self._contents.store) if symmetry else self._whole()

    def _with_other(self, other: Any, symbol: str, operation: Callable[[Store, Store], Store]) -> BlockMatrix:
        if not isinstance(other, BlockMatrix):
            if not (checks.is_number(other) or isinstance(other, np.ndarray | Array)):
                return NotImplemented  # type: ignore[no-any-return]
            raise TypeError(
                f"A {symbol} B takes two BlockMatrix, but one is of type {type(other).__name__}.\n"
                "Convert an array with BlockMatrix.from_dense. To add a multiple of I, use plus_diagonal."
            )
        self._check_alike(other, f"A {symbol} B")
        dtype, common = np.result_type(self.dtype, other.dtype), self._symmetries() & other._symmetries()
        symmetry = self._symmetry if self._symmetry in common else next(iter(common), None)
        first, second = self._stored_as(symmetry), moved(other._stored_as(symmetry), other._grid, self._grid)
        if symmetry and operation is _elementwise_product:  # The two signs cancel.
            symmetry = SYMMETRIES[REFLECTIONS[symmetry]._replace(sign=1)]
        with self._grid.group.together():
            result = operation(converted(first, dtype), converted(second, dtype))
        return self._like(result, symmetry)

    def _check_alike(self, other: BlockMatrix, call: str) -> None:
        check_together(call, A=self, B=other)
        checks.same_sizes(call, "A's block rows", self._rows, "B's", other._rows)
        checks.same_sizes(call, "A's block columns", self._columns, "B's", other._columns)

    def _symmetries(self) -> set[Symmetry]:
        """The symmetries that the matrix's storage guarantees. Conjugation makes no difference to a real one."""
        if not self._symmetry:
            return set()
        conjugate, sign = REFLECTIONS[self._symmetry]
        return {SYMMETRIES[Reflection(way, sign)] for way in ([conjugate] if self.dtype.kind == "c" else [False, True])}

    def __matmul__(self, other: Any) -> Any:
        """The product with a BlockMatrix, or with a dense vector or matrix, which every rank gives and gets whole."""
        if isinstance(other, BlockMatrix):
            return multiply(self, other)
        with self._grid.group.together():
            x = self._vectors(other)
            if x.ndim not in (1, 2) or len(x) != self.shape[1]:
                raise ValueError(f"A @ x: A has shape {self.shape}, so x needs {self.shape[1]} rows, but is {x.shape}.")
            vectors = (x if x.ndim == 2 else x[:, None]).astype(np.result_type(self.dtype, x.dtype), copy=False)
        result = self._grid.summed(dense.times_vectors, self._whole(), vectors)
        return result if x.ndim == 2 else result[:, 0]

    def __rmatmul__(self, other: Any) -> Any:
        with self._grid.group.together():
            x, n = self._vectors(other), self.shape[0]
            if x.ndim not in (1, 2) or x.shape[-1] != n:
                raise ValueError(f"x @ A: A has shape {self.shape}, so x needs {n} columns, but is {x.shape}.")
        return (self.T @ x.T).T

    def times_local(self, x: Any, rows: int | None = None) -> Array:
        """A @ x, where each rank gives some consecutive rows of x, in the ranks' order, and gets `rows` of the result.

        By default it gets as many as it gave if A is square, and otherwise what `numpy.array_split` would give it.
        """
        grid, (m, n) = self._grid, self.shape
        with grid.group.together():
            given = self._vectors(x)
            if given.ndim not in (1, 2):
                raise ValueError(f"times_local takes rows of a vector or a matrix, not shape {given.shape}.")
            even = m // grid.size + (grid.rank < m % grid.size)
            count = operator.index(rows) if rows is not None else len(given) if m == n else even
            slab = given if given.ndim == 2 else given[:, None]
            slab = slab.astype(np.result_type(self.dtype, given.dtype), copy=False)
        grid.check_agreement((given.shape[1:], slab.dtype), "columns or dtypes of x", "Only the rows may differ.")
        heights, counts = zip(*grid.group.gather((len(given), count)), strict=True)
        if (sum(counts), sum(heights)) != (m, n) or min(counts) < 0:
            raise ValueError(
                f"times_local: A has shape {self.shape}, but the ranks give {list(heights)} rows of x, and take "
                f"{list(counts)} of the result.\nThose must add up to {n} and {m}."
            )
        if grid.size == 1:
            return self.__matmul__(given)  # type: ignore[no-any-return]
        result = slabs.times_slab(self._whole(), slab, edges(heights), edges(counts), grid)
        return result if given.ndim == 2 else result[:, 0]

    def _vectors(self, given: Any) -> Array:
        if hasattr(given, "tocoo"):
            raise TypeError("A BlockMatrix does not mix with SciPy's matrices.\nUse BlockMatrix.from_scipy first.")
        if isinstance(given, Array) and given.device != self.device:
            raise DeviceError(
                f'The matrix is on {self.device} but the array is on {given.device}.\nUse to_device("{self.device}").'
            )
        return asarray(given, device=self.device)

    # Numbers

    def diagonal(self) -> Array:
        self._check_square("diagonal")
        return self._grid.summed(lambda: dense.diagonal_of(self._store))

    def trace(self) -> Any:
        self._check_square("trace")
        return sum(self._grid.gathered(lambda: _accurate_sum(dense.diagonal_of(self._store))))

    def dot(self, other: BlockMatrix) -> Any:
        """The sum of conj(A) * B over all elements, which is the trace of `A.H @ B`."""
        if not isinstance(other, BlockMatrix):
            raise TypeError("dot is the inner product of two BlockMatrix. For a matrix product, use A @ x.")
        self._check_alike(other, "A.dot(B)")
        product = (self.conj() * other)._whole()
        return sum(self._grid.gathered(_accurate_sum, product.values))

    def norm(self, ord: Any = "fro") -> float:
        """`ord` is "fro", 1 or `inf`, as in NumPy, or "max" for the largest magnitude of an element."""
        if ord in ("fro", None):
            return triangles.frobenius_norm(self._stored_as(self._symmetry), self._grid, bool(self._symmetry))
        if ord not in ("max", 1, math.inf):
            raise ValueError(f'A BlockMatrix\'s norm is "fro", "max", 1 or inf, not {ord!r}.')
        values = self._stored_as(self._symmetry).values if ord == "max" else (self.T if ord == 1 else self)._row_sums()
        return float(np.max(self._grid.gathered(lambda: float(abs(values).max()) if len(values) else 0.0)))

    def gershgorin_bounds(self) -> tuple[float, float]:
        """The real part of every eigenvalue lies between these."""
        centres = self.diagonal()
        if not len(centres):
            raise ValueError("A matrix with no rows has no eigenvalues to bound.")
        sums = self._row_sums()
        with self._grid.group.together():
            radii = sums - abs(centres)
            bounds = float((centres.real - radii).min()), float((centres.real + radii).max())
        return self._grid.group.gather(bounds)[0]  # MPI may round the sums differently on each rank.

    def _row_sums(self) -> Array:
        return self._grid.summed(dense.absolute_row_sums, self._whole())

    def _check_square(self, call: str) -> None:
        checks.same_sizes(call, "the block rows", self._rows, "the block columns", self._columns)


def restore_v1(row_sizes: Any, column_sizes: Any, symmetry: Symmetry, *arrays: Array) -> BlockMatrix:
    """Pickles name this function, so its arguments never change: the arrays are a store's start, column and values."""
    return BlockMatrix._of(building.assembled(row_sizes, column_sizes, *arrays), Grid(None), symmetry)


restore_v1.__module__, restore_v1.__qualname__ = "towpath.blocks", "_restore_v1"
BlockMatrix.__module__ = "towpath.blocks"


def _elementwise_product(first: Store, second: Store) -> Store:
    pattern = intersection(first.pattern, second.pattern)
    left, right = (store if store.pattern is pattern else on_pattern(store, pattern) for store in (first, second))
    return Store(pattern, left.values * right.values)


def _accurate_sum(values: Array) -> Any:
    return values.sum(dtype=np.result_type(values.dtype, np.float64)).item()
