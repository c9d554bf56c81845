"""Makes each rank's store from what users give."""

from __future__ import annotations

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
from towpath.runtime.core.devices import Device

from .distribution import Shares, shares_for
from .exchange import redistributed
from .grid import Grid
from .triangles import upper_triangle

SMALLEST_NORM = 5e-324  # so that only blocks of zeros are below it
# A cached Pattern would keep its own key alive, so this holds its other fields.
_diagonals: weakref.WeakKeyDictionary[Axis, dict[tuple[int, Shares, Shares], Any]] = weakref.WeakKeyDictionary()


def layout(row_sizes: Any, column_sizes: Any, device: Place, comm: Any, distribution: Any) -> tuple[Axis, Axis, Grid]:
    """A new matrix's block rows, block columns and grid."""
    grid = Grid(comm)
    with grid.group.together():
        where = empty(0, device=device).device
        rows = Axis.of(checks.block_sizes("row_sizes", row_sizes), where)
        columns = rows if column_sizes is None else Axis.of(checks.block_sizes("column_sizes", column_sizes), where)
    return rows, columns, distributed(grid, rows, columns, distribution)


def distributed(grid: Grid, rows: Axis, columns: Axis, distribution: Any) -> Grid:
    """The same ranks, with the user's distribution, or else the default one."""
    shares = grid.locally(shares_for, len(rows), len(columns), grid.size, distribution)
    if grid.size > 1:
        # Defaults differ only if the block sizes do, which is reported later.
        chosen = distribution and [(parts, zlib.crc32(table or b"")) for parts, table in shares]
        grid.check_agreement(chosen, "distributions for one matrix", "Every rank gives the whole distribution.")
    return grid.arranged(*shares)


def dense_array(a: Any, device: Device) -> Array:
    """What a user gave, on the device, with a dtype that blocks can have."""
    a = a if isinstance(a, Array) or hasattr(a, "__dlpack__") else host_array(a)
    if isinstance(a, np.ndarray):
        checks.element_type(a.dtype, integers_too=True)
    on_device = asarray(a, device=device)
    return on_device.astype(checks.element_type(on_device.dtype, integers_too=True), copy=False)


def from_dense(a: Any, rows: Axis, columns: Axis, grid: Grid) -> Store:
    if hasattr(a, "tocoo"):
        raise TypeError("from_dense was given a sparse matrix. Use BlockMatrix.from_scipy.")
    a = dense_array(a, rows.sizes.device)
    checks.same_shape(a.shape, rows, columns)
    own_rows = np.flatnonzero(grid.rows.of(np.arange(len(rows))) == grid.row)
    own_columns = np.flatnonzero(grid.columns.of(np.arange(len(columns))) == grid.column)
    pattern = Pattern.from_host(rows, columns, own_rows.repeat(len(own_columns)), np.tile(own_columns, len(own_rows)))
    return filtered(dense.cut_from(a, pattern), SMALLEST_NORM)


def from_scipy(matrix: Any, rows: Axis, columns: Axis, grid: Grid) -> Store:
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"from_scipy takes a SciPy sparse matrix, not a {type(matrix).__name__}. Try from_dense.")
    checks.same_shape(matrix.shape, rows, columns)
    dtype = checks.element_type(matrix.dtype, integers_too=True)
    store = host.from_entries(matrix.tocoo(), rows, columns, dtype, lambda i, j: grid.owner(i, j) == grid.rank)
    return filtered(store, SMALLEST_NORM)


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
        chosen = checks.common_type(dtypes, dtype)
        if grid.size > 1 and not local:
            owners = grid.owner(*np.array(list(given), np.int64).reshape(-1, 2).T)
            given = dict(itertools.compress(given.items(), owners == grid.rank))
        store = host.from_places(given, rows, columns, chosen)
    check_agreement(store, symmetry, grid)
    return redistributed(store, grid) if local else store


def assembled(row_sizes: Any, column_sizes: Any, *arrays: Array) -> Store:
    start, column, values = arrays
    rows, columns = (Axis.of(sizes, values.device) for sizes in (row_sizes, column_sizes))
    return Store(Pattern.of(rows, columns, start, column), values)


def diagonal_pattern(axis: Axis, grid: Grid) -> Pattern:
    """This rank's blocks on the diagonal. Iterations ask at every step, so the arrays are cached on the device."""
    cached, key = _diagonals.setdefault(axis, {}), (grid.rank, grid.rows, grid.columns)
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
