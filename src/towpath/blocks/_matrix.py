"""The block-sparse matrix type."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.array import Array
from towpath.arrays.creation import Place, asarray, empty
from towpath.compiler.types import DType
from towpath.errors import DeviceError
from towpath.runtime.devices import Device

from . import _building, _checks, _dense, _host, _picture, _symmetry
from ._checks import Symmetry
from ._contents import Contents
from ._grid import Grid
from ._pattern import Axis, Pattern, shared
from ._store import Store, combined, converted, filtered, on_pattern


class BlockMatrix:
    """A sparse matrix of dense blocks. The constructor gives one that has no blocks yet.

    With `comm`, the blocks are spread over its ranks, and every rank makes the same calls.
    With a `symmetry`, only the blocks on and above the diagonal are stored.
    """

    __array_ufunc__ = None  # so that NumPy leaves `x @ A` and `np.float64(2) * A` to us

    def __init__(
        self,
        row_sizes: Any,
        column_sizes: Any = None,
        dtype: DTypeLike = np.float64,
        device: Place = None,
        comm: Any = None,
        *,
        symmetry: Symmetry = None,
    ) -> None:
        self._grid = Grid(comm)
        with self._grid.group.together():
            rows, columns = _building.axes(row_sizes, column_sizes, device)
            self._symmetry = _checks.known_symmetry(symmetry, rows, columns)
            store = Store.without_blocks(rows, columns, _checks.element_type(dtype))
        _building.check_agreement(store, self._symmetry, self._grid)
        self._hold(store)

    @classmethod
    def from_dense(
        cls,
        a: Any,
        row_sizes: Any,
        column_sizes: Any = None,
        eps: float = 0,
        device: Place = None,
        comm: Any = None,
        *,
        symmetry: Symmetry = None,
    ) -> BlockMatrix:
        """Leaves out blocks of zeros, and those whose Frobenius norm is below eps."""
        grid, device = Grid(comm), a.device if device is None and isinstance(a, Array) else device
        store = grid.locally(lambda: _building.from_dense(a, *_building.axes(row_sizes, column_sizes, device), grid))
        return cls._of(_building.settled(store, grid, symmetry, eps), grid, symmetry)

    @classmethod
    def from_scipy(
        cls,
        matrix: Any,
        row_sizes: Any,
        column_sizes: Any = None,
        eps: float = 0,
        device: Place = None,
        comm: Any = None,
        *,
        symmetry: Symmetry = None,
    ) -> BlockMatrix:
        """As `from_dense`, from any of SciPy's sparse matrices."""
        grid = Grid(comm)
        store = grid.locally(
            lambda: _building.from_scipy(matrix, *_building.axes(row_sizes, column_sizes, device), grid)
        )
        return cls._of(_building.settled(store, grid, symmetry, eps), grid, symmetry)

    @classmethod
    def from_blocks(
        cls,
        blocks: Iterable[Any],
        row_sizes: Any,
        column_sizes: Any = None,
        dtype: DTypeLike | None = None,
        device: Place = None,
        comm: Any = None,
        *,
        symmetry: Symmetry = None,
        local: bool = False,
    ) -> BlockMatrix:
        """From `(i, j, values)` triples, or a dictionary keyed by `(i, j)`. With `local`, each rank gives any share."""
        grid = Grid(comm)
        axes = grid.locally(_building.axes, row_sizes, column_sizes, device)
        return cls._of(_building.from_blocks(blocks, *axes, dtype, grid, symmetry, local), grid, symmetry)

    @classmethod
    def _of(cls, store: Store, grid: Grid, symmetry: Symmetry) -> BlockMatrix:
        matrix = cls.__new__(cls)
        matrix._grid, matrix._symmetry = grid, symmetry
        matrix._hold(store)
        return matrix

    def _hold(self, store: Store) -> None:
        self._block_count: int = self._grid.total(store.pattern.count)
        self._contents = Contents(store)

    def _like(self, store: Store, symmetry: Symmetry) -> BlockMatrix:
        return BlockMatrix._of(store, self._grid, symmetry)

    @property
    def _store(self) -> Store:
        return self._contents.store()

    @property
    def _rows(self) -> Axis:
        return self._contents.base.pattern.rows

    @property
    def _columns(self) -> Axis:
        return self._contents.base.pattern.columns

    def _whole(self) -> Store:
        return _symmetry.both_triangles(self._store, self._grid, self._symmetry)

    @property
    def shape(self) -> tuple[int, int]:
        return self._rows.length, self._columns.length

    @property
    def row_sizes(self) -> np.ndarray[Any, Any]:
        return self._rows.host

    @property
    def column_sizes(self) -> np.ndarray[Any, Any]:
        return self._columns.host

    @property
    def block_count(self) -> int:
        """The blocks that are stored, on all ranks."""
        return self._block_count

    @property
    def dtype(self) -> DType:
        return self._contents.base.dtype

    @property
    def device(self) -> Device:
        return self._contents.base.pattern.device

    @property
    def symmetry(self) -> Symmetry:
        return self._symmetry

    @property
    def comm(self) -> Any:
        return self._grid.comm

    def __repr__(self) -> str:
        return (
            f"<{' '.join(filter(None, (self._symmetry, 'BlockMatrix')))} {self.shape[0]} x {self.shape[1]}, "
            f"{self.dtype}, {self.block_count:,} of {len(self._rows):,} x {len(self._columns):,} blocks, "
            f"on {self.device}{f' and {self._grid.size - 1} more ranks' if self._grid.size > 1 else ''}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self._grid.size > 1:
            raise TypeError("A BlockMatrix that is spread over ranks cannot be pickled.\nPickle list(A.blocks()).")
        store = self._store
        sizes = self.row_sizes, self.column_sizes
        return restore_v1, (*sizes, self._symmetry, store.pattern.start, store.pattern.column, store.values)

    # Other forms

    def to_dense(self) -> Array:
        """The whole matrix, on every rank."""
        return self._grid.summed(self._grid.locally(_dense.spread_out, self._whole()))

    def to_scipy(self) -> Any:
        """The whole matrix as a `csr_array`, on every rank."""
        import scipy.sparse

        shares = self._grid.group.gather(_host.entries(self._whole()))
        values, row, column = map(np.concatenate, zip(*shares, strict=True))
        return scipy.sparse.csr_array((values, (row, column)), self.shape)

    def to_device(self, device: Place) -> BlockMatrix:
        store = self._store
        arrays = (asarray(each, device=device) for each in (store.pattern.start, store.pattern.column, store.values))
        return self._like(_assembled(self.row_sizes, self.column_sizes, *arrays), self._symmetry)

    def astype(self, dtype: DTypeLike) -> BlockMatrix:
        wanted = _checks.element_type(dtype)
        _checks.holds("astype: the new dtype", wanted, self.dtype)
        return self._like(converted(self._store, wanted), self._symmetry)

    def copy(self) -> BlockMatrix:
        return self._like(self._store, self._symmetry)  # A store never changes.

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> BlockMatrix:
        return self.copy()

    def with_symmetry(self, symmetry: Symmetry) -> BlockMatrix:
        """The same matrix, stored in another way."""
        store = self._whole()
        if _checks.known_symmetry(symmetry, self._rows, self._columns):
            store = _symmetry.upper_triangle(store, self._grid, symmetry, _host.symmetry_tolerance(self.dtype))
        return self._like(store, symmetry)

    def picture(self, width: int = 80) -> str:
        """The pattern as text, with at most `width` characters in a line."""
        return _picture.picture(self._whole().pattern, self._grid, width)

    # Single blocks

    def blocks(self) -> Iterator[tuple[int, int, np.ndarray[Any, Any]]]:
        """Copies of the blocks that this rank stores, as `(i, j, values)`, row by row."""
        return _host.each_block(self._store)

    __iter__ = blocks

    def __contains__(self, key: Any) -> bool:
        return any(self._grid.group.gather(self._contents.has(self._stored_place(key))))

    def __getitem__(self, key: Any) -> np.ndarray[Any, Any]:
        """A copy of that block, or zeros."""
        i, j = _checks.block_place(key, self._rows, self._columns)
        for found in self._grid.group.gather(self._contents.get(self._stored_place(key))):
            if found is not None:
                return _host.reflected(found, self._symmetry) if self._symmetry and i > j else found
        return np.zeros((self.row_sizes[i], self.column_sizes[j]), self.dtype)

    def __setitem__(self, key: Any, given: Any) -> None:
        place, values = _host.as_stored(key, given, self._rows, self._columns, self._symmetry)
        _checks.holds("The matrix", self.dtype, values.dtype)
        self._change(place, values)

    def __delitem__(self, key: Any) -> None:
        self._change(self._stored_place(key), None)

    def _stored_place(self, key: Any) -> _host.Place:
        i, j = _checks.block_place(key, self._rows, self._columns)
        return (j, i) if self._symmetry and i > j else (i, j)

    def _change(self, place: _host.Place, values: _host.Block | None) -> None:
        is_own = self._grid.size == 1 or self._grid.owner(*np.array(place)) == self._grid.rank
        growth = self._grid.total(self._contents.change(place, values) if is_own else 0)
        self._block_count += growth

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
            return self.copy() if conjugate == (self._symmetry == "hermitian") else self.conj()
        return self._like(_symmetry.transpose(self._store, self._grid, conjugate), None)

    def conj(self) -> BlockMatrix:
        return self._like(Store(self._store.pattern, self._store.values.conj()), self._symmetry)

    def filtered(self, eps: float) -> BlockMatrix:
        """Without the blocks whose Frobenius norm is below eps."""
        return self._like(self._grid.locally(filtered, self._store, _checks.threshold("eps", eps)), self._symmetry)

    def plus_diagonal(self, values: Any) -> BlockMatrix:
        """With a number, or a vector, added to its diagonal."""
        self._check_square("plus_diagonal")
        given = _checks.number("The number", values) if _checks.is_number(values) else self._vectors(values)
        if isinstance(given, Array) and given.shape != self.shape[:1]:
            raise ValueError(f"plus_diagonal takes a number or {self.shape[0]} of them, not shape {given.shape}.")
        added = given.dtype if isinstance(given, Array) else np.result_type(self.dtype, given)
        diagonal = empty(self.shape[0], np.result_type(self.dtype, added), device=self.device)
        diagonal[...] = given
        store = _dense.with_diagonal(_building.diagonal_pattern(self._rows, self._grid), diagonal)
        is_real = given.dtype.kind != "c" if isinstance(given, Array) else not given.imag
        return self + self._like(store, self._symmetry if is_real or not self._symmetry else "symmetric")

    def __add__(self, other: BlockMatrix) -> BlockMatrix:
        return self._with_other(other, "+", combined)

    def __sub__(self, other: BlockMatrix) -> BlockMatrix:
        return self._with_other(other, "-", lambda first, second: combined(first, second, 1, -1))

    def __neg__(self) -> BlockMatrix:
        return self * -1

    def __mul__(self, other: BlockMatrix | complex) -> BlockMatrix:
        """By a number, or element by element."""
        if _checks.is_number(other):
            return self._scaled(_checks.number("The factor", other), np.multiply)
        return self._with_other(other, "*", _elementwise_product)

    __rmul__ = __mul__

    def __truediv__(self, other: complex) -> BlockMatrix:
        if not (divisor := _checks.number("A BlockMatrix's divisor", other)):
            raise ZeroDivisionError("A BlockMatrix cannot be divided by zero.")
        return self._scaled(divisor, np.divide)

    def _scaled(self, number: complex, operation: np.ufunc) -> BlockMatrix:
        symmetry = self._symmetry
        if number.imag and symmetry == "hermitian":
            symmetry = None if self.dtype.kind == "c" else "symmetric"
        store = self._store if symmetry else self._whole()
        return self._like(Store(store.pattern, operation(store.values, number)), symmetry)

    def _with_other(self, other: Any, symbol: str, operation: Callable[[Store, Store], Store]) -> BlockMatrix:
        if not isinstance(other, BlockMatrix):
            return NotImplemented  # type: ignore[no-any-return]
        first, second, symmetry = self._paired(other, f"A {symbol} B")
        return self._like(self._grid.locally(operation, first, second), symmetry)

    def _paired(self, other: BlockMatrix, call: str) -> tuple[Store, Store, Symmetry]:
        """Both matrices, with one dtype and one kind of storage."""
        check_together(call, A=self, B=other)
        _checks.same_sizes(call, "A's block rows", self._rows, "B's", other._rows)
        _checks.same_sizes(call, "A's block columns", self._columns, "B's", other._columns)
        dtype, pair = np.result_type(self.dtype, other.dtype), (self, other)
        common = self._symmetries() & other._symmetries()
        symmetry = self._symmetry if self._symmetry in common else next(iter(common), None)
        first, second = (converted(each._store if symmetry else each._whole(), dtype) for each in pair)
        return first, second, symmetry

    def _symmetries(self) -> set[Symmetry]:
        """Those that its storage guarantees. A real matrix with either has both."""
        if not self._symmetry:
            return set()
        return {self._symmetry} if self.dtype.kind == "c" else {"symmetric", "hermitian"}

    def __matmul__(self, other: Any) -> Any:
        """With a BlockMatrix, or with a dense vector or matrix, which every rank then gives and gets whole."""
        from ._multiply import multiply

        if isinstance(other, BlockMatrix):
            return multiply(self, other)
        x = self._vectors(other)
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ValueError(f"A @ x: A has shape {self.shape}, so x needs {self.shape[1]} rows, but is {x.shape}.")
        vectors = (x if x.ndim == 2 else x[:, None]).astype(np.result_type(self.dtype, x.dtype), copy=False)
        result = self._grid.summed(_dense.times_vectors(self._whole(), vectors))
        return result if x.ndim == 2 else result[:, 0]

    def __rmatmul__(self, other: Any) -> Any:
        x = self._vectors(other)
        if x.ndim not in (1, 2) or x.shape[-1] != self.shape[0]:
            raise ValueError(f"x @ A: A has shape {self.shape}, so x needs {self.shape[0]} columns, but is {x.shape}.")
        return (self.T @ x.T).T

    def _vectors(self, given: Any) -> Array:
        if isinstance(given, Array) and given.device != self.device:
            raise DeviceError(
                f'The matrix is on {self.device} but the array is on {given.device}.\nUse to_device("{self.device}").'
            )
        return asarray(given, device=self.device)

    # Numbers

    def diagonal(self) -> Array:
        self._check_square("diagonal")
        return self._grid.summed(_dense.diagonal_of(self._store))

    def trace(self) -> Any:
        self._check_square("trace")
        return self._grid.total(_accurate_sum(_dense.diagonal_of(self._store)))

    def dot(self, other: BlockMatrix) -> Any:
        """The sum of conj(A) * B over all elements, which is the trace of `A.H @ B`."""
        if not isinstance(other, BlockMatrix):
            raise TypeError("dot is the inner product of two BlockMatrix. For a matrix product, use A @ x.")
        product = (self.conj() * other)._whole()
        return self._grid.total(_accurate_sum(product.values))

    def norm(self, ord: Any = "fro") -> float:
        """`ord` is "fro", 1 or `inf`, as in NumPy, or "max" for the largest magnitude of an element."""
        if ord in ("fro", None):
            return _symmetry.frobenius_norm(self._store, self._grid, bool(self._symmetry))
        if ord not in ("max", 1, math.inf):
            raise ValueError(f'A BlockMatrix\'s norm is "fro", "max", 1 or inf, not {ord!r}.')
        sizes = abs(self._store.values) if ord == "max" else (self.T if ord == 1 else self)._row_sums()
        return float(np.max(self._grid.group.gather(float(sizes.max()) if len(sizes) else 0.0)))

    def gershgorin_bounds(self) -> tuple[float, float]:
        """The real part of every eigenvalue lies between these."""
        centres = self.diagonal()
        if not len(centres):
            raise ValueError("A matrix with no rows has no eigenvalues to bound.")
        radii = self._row_sums() - abs(centres)
        return float((centres.real - radii).min()), float((centres.real + radii).max())

    def _row_sums(self) -> Array:
        return self._grid.summed(_dense.absolute_row_sums(self._whole()))

    def _check_square(self, call: str) -> None:
        _checks.same_sizes(call, "the block rows", self._rows, "the block columns", self._columns)


def check_together(call: str, **matrices: Any) -> None:
    """That they are block matrices on one device, and on the same ranks."""
    first_name, first = next(iter(matrices.items()))
    for name, each in matrices.items():
        if not isinstance(each, BlockMatrix):
            raise TypeError(
                f"{call}: {name} is a {type(each).__name__}, not a BlockMatrix.\n"
                "Make one with BlockMatrix.from_dense, from_scipy or from_blocks."
            )
        if each.device != first.device:
            raise DeviceError(
                f"{call}: {first_name} is on {first.device} but {name} is on {each.device}.\n"
                f'Move one with {name}.to_device("{first.device}").'
            )
        if max(each._grid.size, first._grid.size) > 1 and each._grid.channel != first._grid.channel:
            raise ValueError(f"{call}: {first_name} and {name} are not on the same ranks.\nGive both the same comm=.")


def restore_v1(row_sizes: Any, column_sizes: Any, symmetry: Symmetry, *arrays: Array) -> BlockMatrix:
    """Pickles name this function, so its arguments never change: the arrays are a store's start, column and values."""
    return BlockMatrix._of(_assembled(row_sizes, column_sizes, *arrays), Grid(None), symmetry)


restore_v1.__module__, restore_v1.__qualname__ = "towpath.blocks", "_restore_v1"
BlockMatrix.__module__ = "towpath.blocks"


def _assembled(row_sizes: Any, column_sizes: Any, *arrays: Array) -> Store:
    start, column, values = arrays
    return Store(Pattern.of(*_building.axes(row_sizes, column_sizes, values.device), start, column), values)


def _elementwise_product(first: Store, second: Store) -> Store:
    pattern = shared(first.pattern, second.pattern)
    left, right = (each if each.pattern is pattern else on_pattern(each, pattern) for each in (first, second))
    return Store(pattern, left.values * right.values)


def _accurate_sum(values: Array) -> Any:
    return values.sum(dtype=np.result_type(values.dtype, np.float64)).item()
