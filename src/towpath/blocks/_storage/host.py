"""Stores to and from the host's forms: single blocks, and SciPy's sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from towpath.arrays.core.creation import asarray
from towpath.arrays.interop.host import to_numpy
from towpath.compiler.ir.types import DType
from towpath.runtime.submission.transfers import Host

from . import checks
from .checks import Symmetry
from .pattern import Axis, Pattern, edges
from .store import Store

Place = tuple[int, int]


def reflected(values: Host, symmetry: Symmetry) -> Host:
    conjugate, sign = checks.REFLECTIONS[symmetry]
    other = values.conj().T if conjugate else values.T
    return other if sign > 0 else -other.astype(checks.element_type(other.dtype, integers_too=True))


def symmetry_tolerance(dtype: DType) -> float:
    """The asymmetry that rounding can explain, relative to the norm."""
    return 256 * float(np.finfo(dtype if dtype.kind in "fc" else np.float64).eps)


def as_stored(key: Any, given: Any, rows: Axis, columns: Axis, symmetry: Symmetry) -> tuple[Place, Host]:
    """Checks a block, and returns its place and values. With a symmetry, one below the diagonal is mirrored."""
    i, j = checks.block_place(key, rows, columns)
    values = checks.block_values((i, j), given, (int(rows.host[i]), int(columns.host[j])))
    if symmetry and i == j and not np.array_equal(values, other := reflected(values, symmetry), equal_nan=True):
        if abs(1.0 * values - other).max() > symmetry_tolerance(values.dtype) * abs(values).max():
            raise ValueError(f"Block ({i}, {i}) is not {symmetry}, so it cannot be on this matrix's diagonal.")
        values = (values + other) / 2
    return ((j, i), reflected(values, symmetry)) if symmetry and i > j else ((i, j), values)


def by_place(blocks: Iterable[Any], rows: Axis, columns: Axis, symmetry: Symmetry) -> dict[Place, Host]:
    found: dict[Place, Host] = {}
    for entry in blocks.items() if isinstance(blocks, Mapping) else blocks:
        if not isinstance(entry, tuple | list) or len(entry) != (2 if isinstance(blocks, Mapping) else 3):
            raise TypeError(f"Each block is given as (block row, block column, values), not as {entry!r:.60}.")
        place, values = as_stored(entry[0] if len(entry) == 2 else entry[:2], entry[-1], rows, columns, symmetry)
        if place in found:
            twins = f" With {symmetry} storage, (i, j) and (j, i) are one block." if symmetry else ""
            raise ValueError(
                f"Block {place} is given twice.{twins}\nGive it once, as the sum if that is what you mean."
            )
        found[place] = values.copy()  # A generator may reuse its array.
    return found


def from_places(blocks: Mapping[Place, Host], rows: Axis, columns: Axis, dtype: DType) -> Store:
    places = sorted(blocks)
    values = np.concatenate([np.empty(0, dtype), *(blocks[place].ravel() for place in places)], dtype=dtype)
    pattern = Pattern.from_host(rows, columns, *np.array(places, np.int64).reshape(-1, 2).T)
    return Store(pattern, asarray(values, device=pattern.device))


def each_block(store: Store) -> Iterator[tuple[int, int, Host]]:
    places, values = store.pattern.on_host, to_numpy(store.values)
    heights, offset = store.pattern.rows.host.tolist(), places.offset.tolist()
    for block, (i, j) in enumerate(zip(places.row.tolist(), places.column.tolist(), strict=True)):
        yield i, j, values[offset[block] : offset[block + 1]].reshape(heights[i], -1)


def from_entries(matrix: Any, rows: Axis, columns: Axis, dtype: DType, is_own: Callable[[Any, Any], Any]) -> Store:
    """A store from SciPy's COO form, where repeated entries add up. `is_own` picks blocks by their places."""
    tops, lefts = edges(rows.host), edges(columns.host)
    i, j = np.searchsorted(tops, matrix.row, "right") - 1, np.searchsorted(lefts, matrix.col, "right") - 1
    own = is_own(i, j)
    i, j, row, column, data = (array[own] for array in (i, j, matrix.row, matrix.col, matrix.data))
    keys, block = np.unique(i * len(columns) + j, return_inverse=True)
    pattern = Pattern.from_host(rows, columns, *np.divmod(keys, max(len(columns), 1)))
    values = np.zeros(pattern.elements, dtype)
    at = to_numpy(pattern.offset)[block] + (row - tops[i]) * columns.host[j] + column - lefts[j]
    np.add.at(values, at, data.astype(dtype, copy=False))
    return Store(pattern, asarray(values, device=pattern.device))


def entries(store: Store) -> tuple[Host, Host, Host]:
    """Each number's value, row and column."""
    pattern, places = store.pattern, store.pattern.on_host
    block = np.repeat(np.arange(pattern.count), np.diff(places.offset))
    i, j = np.divmod(np.arange(pattern.elements) - places.offset[block], pattern.columns.host[places.column][block])
    top, left = edges(pattern.rows.host)[places.row], edges(pattern.columns.host)[places.column]
    return to_numpy(store.values), top[block] + i, left[block] + j
