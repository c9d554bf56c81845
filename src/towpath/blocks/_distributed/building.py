"""Makes each rank's store from what users give."""

from __future__ import annotations

import functools
import itertools
import weakref
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, asarray, empty
from towpath.arrays.core.masked import host_array
from towpath.blocks._storage import checks, dense, host
from towpath.blocks._storage.checks import Symmetry
from towpath.blocks._storage.pattern import Axis, Pattern
from towpath.blocks._storage.store import Store, filtered

from .exchange import redistributed
from .grid import Grid, share_of
from .triangles import upper_triangle

_SMALLEST_NORM = 5e-324  # so that only blocks of zeros are below it
# A cached Pattern would keep its own key alive, so this holds its other fields.
_diagonals: weakref.WeakKeyDictionary[Axis, dict[tuple[int, int], Any]] = weakref.WeakKeyDictionary()


def axes(row_sizes: Any, column_sizes: Any, device: Place) -> tuple[Axis, Axis]:
    where = empty(0, device=device).device
    rows = Axis.of(checks.block_sizes("row_sizes", row_sizes), where)
    return rows, rows if column_sizes is None else Axis.of(checks.block_sizes("column_sizes", column_sizes), where)


def from_dense(a: Any, rows: Axis, columns: Axis, grid: Grid) -> Store:
    if hasattr(a, "tocoo"):
        raise TypeError("from_dense was given a sparse matrix. Use BlockMatrix.from_scipy.")
    a = a if isinstance(a, Array) or hasattr(a, "__dlpack__") else host_array(a)
    if isinstance(a, np.ndarray):
        checks.element_type(a.dtype, integers_too=True)
    checks.same_shape(a.shape, rows, columns)
    on_device = asarray(a, device=rows.sizes.device)
    own_rows = np.flatnonzero(share_of(np.arange(len(rows)), grid.height) == grid.row)
    own_columns = np.flatnonzero(share_of(np.arange(len(columns)), grid.width) == grid.column)
    pattern = Pattern.from_host(rows, columns, own_rows.repeat(len(own_columns)), np.tile(own_columns, len(own_rows)))
    dtype = checks.element_type(on_device.dtype, integers_too=True)
    return filtered(dense.cut_from(on_device.astype(dtype, copy=False), pattern), _SMALLEST_NORM)


def from_scipy(matrix: Any, rows: Axis, columns: Axis, grid: Grid) -> Store:
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"from_scipy takes a SciPy sparse matrix, not a {type(matrix).__name__}. Try from_dense.")
    checks.same_shape(matrix.shape, rows, columns)
    dtype = checks.element_type(matrix.dtype, integers_too=True)
    store = host.from_entries(matrix.tocoo(), rows, columns, dtype, lambda i, j: grid.owner(i, j) == grid.rank)
    return filtered(store, _SMALLEST_NORM)


def finished(store: Store, grid: Grid, symmetry: Symmetry, eps: float) -> Store:
    """Checks a newly built matrix on all ranks, and applies its symmetry and filter."""
    with grid.group.together():
        eps = checks.threshold("eps", eps)
        checks.known_symmetry(symmetry, store.pattern.rows, store.pattern.columns)
    check_agreement(store, symmetry, grid)
    if symmetry:
        store = upper_triangle(store, grid, symmetry, host.symmetry_tolerance(store.dtype))
    return grid.locally(lambda: filtered(store, eps) if eps else store)


def from_blocks(
    blocks: Iterable[Any], rows: Axis, columns: Axis, dtype: Any, grid: Grid, symmetry: Symmetry, local: bool
) -> Store:
    with grid.group.together():
        given = host.by_place(blocks, rows, columns, checks.known_symmetry(symmetry, rows, columns))
    dtypes = set().union(*grid.group.gather({values.dtype for values in given.values()}))
    with grid.group.together():
        widest = functools.reduce(np.promote_types, dtypes, np.dtype(bool))
        chosen = checks.element_type(widest if dtype is None else dtype, integers_too=dtype is None)
        checks.holds("The dtype", chosen, widest)
        if grid.size > 1 and not local:
            owners = grid.owner(*np.array(list(given), np.int64).reshape(-1, 2).T)
            given = dict(itertools.compress(given.items(), owners == grid.rank))
        store = host.from_places(given, rows, columns, chosen)
    check_agreement(store, symmetry, grid)
    return redistributed(store, grid) if local else store


def assembled(row_sizes: Any, column_sizes: Any, *arrays: Array) -> Store:
    start, column, values = arrays
    return Store(Pattern.of(*axes(row_sizes, column_sizes, values.device), start, column), values)


def diagonal_pattern(axis: Axis, grid: Grid) -> Pattern:
    """This rank's blocks on the diagonal. Iterations ask at every step, so the arrays are cached on the device."""
    cached, key = _diagonals.setdefault(axis, {}), (grid.rank, grid.size)
    if key not in cached:
        every = np.arange(len(axis))
        own = every[grid.owner(every, every) == grid.rank]
        pattern = Pattern.from_host(axis, axis, own, own)
        cached[key] = pattern.start, pattern.row, pattern.column, pattern.offset, pattern.elements
    return Pattern(axis, axis, *cached[key])


def check_agreement(store: Store, symmetry: Symmetry, grid: Grid) -> None:
    sizes = [(len(axis), zlib.crc32(axis.host.data)) for axis in (store.pattern.rows, store.pattern.columns)]
    grid.check_agreement(
        (sizes, store.dtype, symmetry),
        "block sizes, dtypes or symmetries for one matrix",
        "Every rank gives the whole lists of sizes, and the same options.",
    )
