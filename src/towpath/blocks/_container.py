"""A block matrix as a container: making one, its other forms, and its single blocks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, asarray
from towpath.compiler.ir.types import DType
from towpath.errors import DeviceError
from towpath.runtime.core.devices import Device
from towpath.runtime.submission.transfers import Host
from towpath.support.locks import library_lock

from ._distributed import building, files, picture, triangles
from ._distributed.distribution import Distribution
from ._distributed.exchange import moved
from ._distributed.grid import Grid
from ._storage import checks, dense, host
from ._storage.checks import Symmetry
from ._storage.contents import Contents
from ._storage.listed import Listed
from ._storage.pattern import Axis
from ._storage.read_only import read_only, will_store_back
from ._storage.store import Store, converted


class Container:
    """BlockMatrix without arithmetic. What can fail on one rank alone, such as `_store`, runs in `_grid.locally`."""

    # Held from reading the matrix to replacing it, so that no thread's change is lost.
    _changing: AbstractContextManager[object]

    def __init__(
        self,
        row_sizes: Any,
        column_sizes: Any = None,
        dtype: DTypeLike = np.float64,
        device: Place = None,
        comm: Any = None,
        *,
        symmetry: Symmetry = None,
        distribution: Distribution | None = None,
    ) -> None:
        rows, columns, self._grid = building.layout(row_sizes, column_sizes, device, comm, distribution)
        with self._grid.group.together():
            self._symmetry = checks.known_symmetry(symmetry, rows, columns)
            store = Store.without_blocks(rows, columns, checks.element_type(dtype))
        building.check_agreement(store, self._symmetry, self._grid)
        self._changing = library_lock()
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
        distribution: Distribution | None = None,
    ) -> Self:
        """Cuts a dense matrix into blocks. It leaves out blocks of zeros, and those with a Frobenius norm below eps."""
        device = a.device if device is None and isinstance(a, Array) else device
        rows, columns, grid = building.layout(row_sizes, column_sizes, device, comm, distribution)
        store = grid.locally(building.from_dense, a, rows, columns, grid)
        return cls._of(building.finished(store, grid, symmetry, eps), grid, symmetry)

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
        distribution: Distribution | None = None,
    ) -> Self:
        """As `from_dense`, from any of SciPy's sparse matrices."""
        rows, columns, grid = building.layout(row_sizes, column_sizes, device, comm, distribution)
        store = grid.locally(building.from_scipy, matrix, rows, columns, grid)
        return cls._of(building.finished(store, grid, symmetry, eps), grid, symmetry)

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
        distribution: Distribution | None = None,
        local: bool = False,
    ) -> Self:
        """From `(i, j, values)` triples, or a dictionary keyed by `(i, j)`. With `local`, each rank gives any share."""
        rows, columns, grid = building.layout(row_sizes, column_sizes, device, comm, distribution)
        return cls._of(building.from_blocks(blocks, rows, columns, dtype, grid, symmetry, local), grid, symmetry)

    @classmethod
    def _of(cls, store: Store, grid: Grid, symmetry: Symmetry) -> Self:
        matrix = cls.__new__(cls)
        matrix._grid, matrix._symmetry, matrix._changing = grid, symmetry, library_lock()
        matrix._hold(store)
        return matrix

    def _hold(self, store: Store) -> None:
        self._block_count: int = self._grid.total(store.pattern.count)
        self._contents = Contents(store)

    def _like(self, store: Store, symmetry: Symmetry) -> Self:
        return self._of(store, self._grid, symmetry)

    def _mapped(self, change: Callable[..., Store], *args: Any) -> Self:
        """A new matrix, made by applying `change` to each rank's store."""
        return self._like(self._grid.locally(lambda: change(self._store, *args)), self._symmetry)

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
        return triangles.both_triangles(self._grid.locally(self._contents.store), self._grid, self._symmetry)

    @property
    def shape(self) -> tuple[int, int]:
        return self._rows.length, self._columns.length

    @property
    def row_sizes(self) -> Host:
        return self._rows.host

    @property
    def column_sizes(self) -> Host:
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

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError("A BlockMatrix does not become a dense array unasked.\nUse to_dense() or to_scipy().")

    # Where the blocks are

    @property
    def distribution(self) -> Distribution:
        grid = self._grid
        rows, columns = grid.rows.of(np.arange(len(self._rows))), grid.columns.of(np.arange(len(self._columns)))
        return Distribution(rows, columns, (grid.height, grid.width))

    def owner(self, i: int, j: int) -> int:
        """The rank that stores this block, or would. It sends no message."""
        return int(self._grid.owner(*np.array(self._stored_place((i, j)))))

    def redistributed(self, distribution: Distribution | None) -> Self:
        """The same matrix with another distribution, or for None with the default one."""
        return self._on(building.distributed(self._grid, self._rows, self._columns, distribution))

    def _on(self, grid: Grid) -> Self:
        return self._of(moved(grid.locally(self._contents.store), self._grid, grid), grid, self._symmetry)

    # Other forms

    def to_dense(self) -> Array:
        """The whole matrix, on every rank."""
        return self._grid.summed(dense.spread_out, self._whole())

    def to_scipy(self) -> Any:
        """The whole matrix as a `csr_array`, on every rank."""
        import scipy.sparse

        shares = self._grid.gathered(host.entries, self._whole())
        values, row, column = map(np.concatenate, zip(*shares, strict=True))
        return scipy.sparse.csr_array((values, (row, column)), self.shape)

    def to_device(self, device: Place) -> Self:
        def copied(store: Store) -> Store:
            arrays = (
                asarray(array, device=device) for array in (store.pattern.start, store.pattern.column, store.values)
            )
            return building.assembled(self.row_sizes, self.column_sizes, *arrays)

        return self._mapped(copied)

    def save(self, path: Any) -> None:
        """Writes one file, which `blocks.load` opens on any number of ranks. It replaces an old one only when whole."""
        header = files.Header("matrix", (self.row_sizes, self.column_sizes), self.dtype, self._symmetry)
        files.save(path, header, self._grid.locally(lambda: Listed.of(self._store)), self._grid)

    def astype(self, dtype: DTypeLike) -> Self:
        wanted = checks.element_type(dtype)
        checks.holds("astype: the new dtype", wanted, self.dtype)
        return self._mapped(converted, wanted)

    def copy(self) -> Self:
        return self._mapped(lambda store: store)  # A store never changes.

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def with_symmetry(self, symmetry: Symmetry) -> Self:
        """The same matrix, stored in another way."""
        store = self._whole()
        if checks.known_symmetry(symmetry, self._rows, self._columns):
            store = triangles.upper_triangle(store, self._grid, symmetry, host.symmetry_tolerance(self.dtype))
        return self._like(store, symmetry)

    def picture(self, width: int = 80) -> str:
        """The pattern as text, with at most `width` characters in a line."""
        if not isinstance(width, int | np.integer) or width < 2:
            raise ValueError(f"A picture's width is a whole number of characters, 2 or more, not {width!r}.")
        return picture.picture(self._whole().pattern, self._grid, width)

    # Single blocks

    def blocks(self) -> Iterator[tuple[int, int, Host]]:
        """Read-only copies of the blocks that this rank stores, as `(i, j, values)`, row by row."""
        return ((i, j, read_only(values)) for i, j, values in host.each_block(self._store))

    __iter__ = blocks

    def __contains__(self, key: Any) -> bool:
        return any(self._grid.gathered(lambda: self._contents.has(self._stored_place(key))))

    def __getitem__(self, key: Any) -> Host:
        """A copy of that block, or zeros. It is read-only, except within `A[i, j] += values` and its kin."""
        values = self._block(key)
        return values if will_store_back(sys._getframe(1)) else read_only(values)

    def _block(self, key: Any) -> Host:
        answers = self._grid.gathered(lambda: self._contents.get(self._stored_place(key)))
        i, j = checks.block_place(key, self._rows, self._columns)
        for found in answers:
            if found is not None:
                return host.reflected(found, self._symmetry) if self._symmetry and i > j else found
        return np.zeros((self.row_sizes[i], self.column_sizes[j]), self.dtype)

    def __setitem__(self, key: Any, given: Any) -> None:
        with self._grid.group.together():
            place, values = host.as_stored(key, given, self._rows, self._columns, self._symmetry)
            checks.holds("The matrix", self.dtype, values.dtype)
        self._change(place, values)

    def __delitem__(self, key: Any) -> None:
        self._change(self._grid.locally(self._stored_place, key), None)

    def _stored_place(self, key: Any) -> host.Place:
        i, j = checks.block_place(key, self._rows, self._columns)
        return (j, i) if self._symmetry and i > j else (i, j)

    def _change(self, place: host.Place, values: Host | None) -> None:
        self._grid.check_agreement(
            place,
            "blocks to change",
            "Every rank sets or deletes the same block. To give each rank's own, use from_blocks with local=True.",
        )
        is_own = self._grid.size == 1 or self.owner(*place) == self._grid.rank
        with self._changing:
            self._block_count += self._grid.total(self._contents.change(place, values) if is_own else 0)


def check_together(call: str, **matrices: Any) -> None:
    """Raises unless they are block matrices on one device, and on the same ranks."""
    first_name, first = next(iter(matrices.items()))
    for name, matrix in matrices.items():
        if not isinstance(matrix, Container):
            raise TypeError(
                f"{call}: {name} is a {type(matrix).__name__}, not a BlockMatrix.\n"
                "Make one with BlockMatrix.from_dense, from_scipy or from_blocks."
            )
        if matrix.device != first.device:
            raise DeviceError(
                f"{call}: {first_name} is on {first.device} but {name} is on {matrix.device}.\n"
                f'Move one with {name}.to_device("{first.device}").'
            )
        if max(matrix._grid.size, first._grid.size) > 1 and matrix._grid.channel != first._grid.channel:
            raise ValueError(f"{call}: {first_name} and {name} are not on the same ranks.\nGive both the same comm=.")
