"""The block-sparse tensor type."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, zeros
from towpath.arrays.interop.host import to_numpy
from towpath.blocks._container import check_together
from towpath.blocks._distributed import files
from towpath.blocks._distributed.building import distributed
from towpath.blocks._distributed.grid import Grid
from towpath.blocks._matrix import BlockMatrix
from towpath.blocks._storage import checks
from towpath.blocks._storage.listed import Listed, Sizes
from towpath.blocks._storage.pattern import edges
from towpath.blocks._storage.read_only import read_only
from towpath.compiler.ir.types import DType
from towpath.runtime.core.devices import Device
from towpath.runtime.submission.transfers import Host

from . import building
from .folding import Axes, Folded, Folding, Side, merged, sides_for


class BlockTensor:
    """A sparse tensor of dense blocks, with 2 to 4 axes. It never changes.

    With `comm`, the blocks are spread over its ranks by their indexes along the `split` axes, and every rank makes the
    same calls.
    """

    __array_ufunc__ = None  # so that NumPy leaves `np.float64(2) * T` to us
    _folded: Folded

    def __init__(self, *args: Any, **options: Any) -> None:
        raise TypeError("Make a BlockTensor with BlockTensor.from_dense, from_blocks or from_matrix.")

    @classmethod
    def from_dense(
        cls, t: Any, sizes: Any, eps: float = 0, device: Place = None, comm: Any = None, *, split: Any = None
    ) -> BlockTensor:
        """Cuts a dense array into blocks, given a list of sizes for each axis.

        It leaves out blocks of zeros, and those with a Frobenius norm below eps.
        """
        grid, device = Grid(comm), t.device if device is None and isinstance(t, Array) else device
        return cls._of(building.from_dense(t, *building.layout(sizes, split, grid), eps, device, grid))

    @classmethod
    def from_blocks(
        cls,
        blocks: Iterable[Any],
        sizes: Any,
        dtype: DTypeLike | None = None,
        device: Place = None,
        comm: Any = None,
        *,
        split: Any = None,
        local: bool = False,
    ) -> BlockTensor:
        """From `(i, j, ..., values)` tuples, or a dictionary keyed by indexes. With `local`, ranks give any share."""
        grid = Grid(comm)
        return cls._of(building.from_blocks(blocks, *building.layout(sizes, split, grid), dtype, device, grid, local))

    @classmethod
    def from_matrix(cls, matrix: BlockMatrix) -> BlockTensor:
        check_together("from_matrix", matrix=matrix)
        sizes, grid = (matrix.row_sizes, matrix.column_sizes), matrix._grid
        rows, columns = (Side((axis,), np.arange(len(along))) for axis, along in enumerate(sizes))
        folding = Folding(sizes, rows, columns, (1,) if grid.height == 1 < grid.width else (0,))
        return cls._of(Folded(folding, matrix.with_symmetry(None)._on(folding.grid(grid))))

    @classmethod
    def _of(cls, folded: Folded) -> BlockTensor:
        tensor = cls.__new__(cls)
        tensor._folded = folded
        return tensor

    def _with(self, matrix: BlockMatrix) -> BlockTensor:
        return self._of(Folded(self._folded.folding, matrix))

    @property
    def _matrix(self) -> BlockMatrix:
        return self._folded.matrix

    @property
    def sizes(self) -> Sizes:
        """The block sizes along each axis."""
        return self._folded.folding.sizes

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(along.sum()) for along in self.sizes)

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def split(self) -> Axes:
        """The axes whose block indexes decide which rank has a block."""
        return self._folded.folding.split

    @property
    def block_count(self) -> int:
        """The blocks that are stored, on all ranks."""
        return self._matrix.block_count

    @property
    def dtype(self) -> DType:
        return self._matrix.dtype

    @property
    def device(self) -> Device:
        return self._matrix.device

    @property
    def comm(self) -> Any:
        return self._matrix.comm

    def __repr__(self) -> str:
        shape, others = " x ".join(map(str, self.shape)), self._matrix._grid.size - 1
        return (
            f"<BlockTensor {shape}, {self.dtype}, {self.block_count:,} of "
            f"{' x '.join(f'{len(along):,}' for along in self.sizes)} blocks, "
            f"on {self.device}{f' and {others} more ranks' if others else ''}>"
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError("A BlockTensor does not become a dense array unasked.\nUse to_dense().")

    def __reduce__(self) -> tuple[Any, ...]:
        if self._matrix._grid.size > 1:
            raise TypeError("A BlockTensor that is spread over ranks cannot be pickled.\nUse T.save(path).")
        listed = self._folded.listed()
        return restore_tensor_v1, (self.sizes, listed.places, listed.gathered())

    def __copy__(self, memo: Any = None) -> BlockTensor:
        return self

    __deepcopy__ = __copy__

    # Other forms

    def to_dense(self) -> Array:
        """The whole tensor, on every rank."""

        def own_part() -> Array:
            listed, dense = self._folded.listed(), zeros(self.shape, self.dtype, device=self.device)
            Listed.within(dense, listed.places, self.sizes).fill_from(listed.gathered())
            return dense

        return self._matrix._grid.summed(own_part)

    def to_matrix(self) -> BlockMatrix:
        """A tensor with two axes as a BlockMatrix, with the default distribution."""
        if self.ndim != 2:
            raise ValueError(f"to_matrix takes a tensor with 2 axes, not {self.ndim}.")
        matrix = (
            self._folded.refolded((0,), (1,), self.split[:1])
            .with_keys(*(np.arange(len(along)) for along in self.sizes))
            .matrix
        )
        return matrix._on(distributed(matrix._grid, matrix._rows, matrix._columns, None))

    def to_device(self, device: Place) -> BlockTensor:
        return self._with(self._matrix.to_device(device))

    def astype(self, dtype: DTypeLike) -> BlockTensor:
        return self._with(self._matrix.astype(dtype))

    def save(self, path: Any) -> None:
        """Writes one file, which `blocks.load` opens on any number of ranks. It replaces an old one only when whole."""
        grid = self._matrix._grid
        files.save(path, files.Header("tensor", self.sizes, self.dtype, None), grid.locally(self._folded.listed), grid)

    def transpose(self, *axes: Any) -> BlockTensor:
        """As NumPy's. No element moves."""
        given = axes[0] if len(axes) == 1 else axes or range(self.ndim)[::-1]
        order, (sizes, rows, columns, split) = building.checked_axes("axes", given, self.ndim), self._folded.folding
        if len(order) != self.ndim:
            raise ValueError(f"transpose takes all {self.ndim} axes in their new order, not {given!r}.")
        rows, columns = (Side(tuple(map(order.index, side.axes)), side.keys) for side in (rows, columns))
        folding = Folding(tuple(sizes[axis] for axis in order), rows, columns, tuple(map(order.index, split)))
        return self._of(Folded(folding, self._matrix))

    def redistributed(self, split: Any) -> BlockTensor:
        """The same tensor, spread over the ranks by other axes."""
        _, axes = building.layout(self.sizes, split, self._matrix._grid)
        return self._of(self._folded.refolded(*sides_for(self.ndim, axes), axes))

    # Single blocks

    def owner(self, *index: int) -> int:
        """The rank that stores this block, or would. It sends no message."""
        place = building.checked_place(index, self.sizes)
        return int(self._folded.folding.owners(np.array([place]), self._matrix._grid.size)[0])

    def blocks(self) -> Iterator[tuple[Any, ...]]:
        """Read-only copies of the blocks that this rank stores, as `(i, j, ..., values)`, in row-major order."""
        listed = self._folded.listed()
        listed = listed.chosen(np.lexsort(listed.places.T[::-1]))
        values, offsets = read_only(to_numpy(listed.gathered())), edges(listed.shapes.prod(1))
        for block, (place, shape) in enumerate(zip(listed.places.tolist(), listed.shapes.tolist(), strict=True)):
            yield *place, values[offsets[block] : offsets[block + 1]].reshape(shape)

    __iter__ = blocks

    def __contains__(self, key: Any) -> bool:
        _, found = self._find(key)
        return found is not None and found in self._matrix

    def __getitem__(self, key: Any) -> Host:
        """A read-only copy of that block, or zeros."""
        (place, found), (sizes, rows, columns, _) = self._find(key), self._folded.folding
        order = rows.axes + columns.axes
        shape = [sizes[axis][place[axis]] for axis in order]
        stored = np.zeros(shape, self.dtype) if found is None else self._matrix[found].reshape(shape)
        return read_only(stored.transpose(np.argsort(order)))

    def _find(self, key: Any) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
        """The block's indexes, and its row and column in the matrix if that has them."""
        folding, grid, found = self._folded.folding, self._matrix._grid, []
        place = grid.locally(building.checked_place, key, self.sizes)
        grid.check_agreement(place, "blocks to read", "Every rank asks for the same block. blocks() gives its own.")
        for axes, keys in folding.rows, folding.columns:
            (wanted,) = folding.keys_of(np.array([place]), axes)
            if (at := int(np.searchsorted(keys, wanted))) == len(keys) or keys[at] != wanted:
                return place, None
            found.append(at)
        return place, tuple(found)

    # Arithmetic

    def conj(self) -> BlockTensor:
        return self._with(self._matrix.conj())

    def filtered(self, eps: float) -> BlockTensor:
        """A copy without the blocks whose Frobenius norm is below eps."""
        return self._with(self._matrix.filtered(eps))

    def map(self, function: Callable[[Array], Any]) -> BlockTensor:
        """Applies an element-wise function of an array, such as `tp.tanh`, to the blocks that the tensor has."""
        return self._with(self._matrix.map(function))

    def norm(self) -> float:
        """The Frobenius norm."""
        return self._matrix.norm()

    def dot(self, other: BlockTensor) -> Any:
        """The sum of conj(T) * U over all elements."""
        first, second = self._beside(other, "T.dot(U)")
        return first.matrix.dot(second.matrix)

    def __add__(self, other: BlockTensor) -> BlockTensor:
        return self._elementwise(other, "T + U", operator.add)

    def __sub__(self, other: BlockTensor) -> BlockTensor:
        return self._elementwise(other, "T - U", operator.sub)

    def __mul__(self, other: BlockTensor | complex) -> BlockTensor:
        if isinstance(other, BlockTensor) or not checks.is_number(other):
            return self._elementwise(other, "T * U", operator.mul)
        return self._with(self._matrix * other)

    __rmul__ = __mul__

    def __truediv__(self, other: complex) -> BlockTensor:
        return self._with(self._matrix / other)

    def __neg__(self) -> BlockTensor:
        return self * -1

    def _elementwise(self, other: Any, call: str, operation: Callable[[Any, Any], BlockMatrix]) -> BlockTensor:
        first, second = self._beside(other, call)
        return self._of(Folded(first.folding, operation(first.matrix, second.matrix)))

    def _beside(self, other: Any, call: str) -> tuple[Folded, Folded]:
        """Both tensors with this one's folding, and the same keys."""
        if not isinstance(other, BlockTensor):
            raise TypeError(f"{call} takes two BlockTensor, but one is of type {type(other).__name__}.")
        check_together(call, T=self._matrix, U=other._matrix)
        if self.ndim != other.ndim:
            raise ValueError(f"{call}: T has {self.ndim} axes, but U has {other.ndim}.")
        for axis, (own, theirs) in enumerate(zip(self.sizes, other.sizes, strict=True)):
            checks.same_sizes(call, f"T's blocks along axis {axis}", own, "U's", theirs)
        _, rows, columns, split = self._folded.folding
        second = other._folded.refolded(rows.axes, columns.axes, split)
        keys = merged(rows.keys, second.folding.rows.keys), merged(columns.keys, second.folding.columns.keys)
        return self._folded.with_keys(*keys), second.with_keys(*keys)


def restore_tensor_v1(sizes: Any, places: Host, values: Array) -> BlockTensor:
    """Pickles name this function, so its arguments never change: the blocks follow each other, in row-major order."""
    sizes, split = building.layout(sizes, None, grid := Grid(None))
    return BlockTensor._of(building.from_listed(Listed.packed(places, sizes, values), sizes, split, grid, False))


restore_tensor_v1.__module__, restore_tensor_v1.__qualname__ = "towpath.blocks", "_restore_tensor_v1"
BlockTensor.__module__ = "towpath.blocks"
