"""Makes a tensor from what users give."""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from towpath.arrays.core.creation import Place, asarray, empty
from towpath.blocks._distributed.building import SMALLEST_NORM, dense_array
from towpath.blocks._distributed.grid import Grid
from towpath.blocks._storage import checks
from towpath.blocks._storage.listed import MOST_AXES, Listed, Sizes
from towpath.runtime.submission.transfers import Host

from .folding import Axes, Folded, default_split, folded, sides_for, unused


def checked_sizes(given: Any) -> Sizes:
    if not isinstance(given, Iterable):
        raise TypeError(f"sizes has a list of block sizes for each axis, and cannot be {given!r:.60}.")
    sizes = tuple(checks.block_sizes(f"sizes[{axis}]", along).astype(np.int64) for axis, along in enumerate(given))
    if not 2 <= len(sizes) <= MOST_AXES:
        raise ValueError(f"A BlockTensor has 2 to {MOST_AXES} axes, not {len(sizes)}.")
    if (largest := math.prod(int(along.max(initial=1)) for along in sizes)) > checks.LARGEST_BLOCK**2:
        raise ValueError(f"A block may have {checks.LARGEST_BLOCK**2:,} elements, not {largest:,}.\nCut it smaller.")
    if math.prod(map(len, sizes)) >= 2**63:
        raise ValueError("The numbers of blocks along the axes must have a product below 2**63.\nUse larger blocks.")
    for along in sizes:
        along.flags.writeable = False
    return sizes


def checked_axes(name: str, given: Any, ndim: int) -> Axes:
    try:
        axes = tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise TypeError(f"{name} is an axis or a tuple of axes, not {given!r:.60}.") from None
    if not axes or not all(-ndim <= axis < ndim for axis in axes) or len({axis % ndim for axis in axes}) < len(axes):
        raise ValueError(f"{name} is {given!r}, and must be one or more different axes, from 0 to {ndim - 1}.")
    return tuple(axis % ndim for axis in axes)


def checked_place(key: Any, sizes: Sizes) -> tuple[int, ...]:
    try:
        place = [(operator.index(index), len(along)) for index, along in zip(key, sizes, strict=True)]
    except (TypeError, ValueError):
        raise TypeError(f"A block is named by {len(sizes)} integers, one for each axis, not by {key!r:.60}.") from None
    if not all(-count <= index < count for index, count in place):
        raise IndexError(f"There is no block {tuple(key)} among {' x '.join(str(count) for _, count in place)}.")
    return tuple(index % count for index, count in place)


def layout(given_sizes: Any, given_split: Any, grid: Grid) -> tuple[Sizes, Axes]:
    """A new tensor's block sizes and split axes, on which the ranks agree."""
    with grid.group.together():
        sizes = checked_sizes(given_sizes)
        split = default_split(sizes, tuple(range(len(sizes) - 1)), grid.size)
        split = split if given_split is None else checked_axes("split", given_split, len(sizes))
    told = [(len(along), zlib.crc32(along.tobytes())) for along in sizes], split
    grid.check_agreement(told, "block sizes or splits for one tensor", "Every rank gives the whole lists of sizes.")
    return sizes, split


def from_listed(listed: Listed, sizes: Sizes, split: Axes, grid: Grid, move: bool) -> Folded:
    grid.check_agreement(listed.values.dtype, "dtypes for one tensor", "Convert the values to one dtype.")
    return folded(listed, sizes, *sides_for(len(sizes), split), split, grid, move)


def from_dense(dense: Any, sizes: Sizes, split: Axes, eps: float, device: Place, grid: Grid) -> Folded:
    with grid.group.together():
        eps, dense = checks.threshold("eps", eps), dense_array(dense, empty(0, device=device).device)
        if dense.shape != (shape := tuple(int(along.sum()) for along in sizes)):
            raise ValueError(
                f"The tensor has shape {dense.shape}, but the block sizes add up to {shape}.\n"
                "Give a list of sizes for each axis, which adds up to its length."
            )
        places = np.indices([len(along) for along in sizes]).reshape(len(sizes), -1).T
        listed = Listed.within(dense, places[_is_own(places, sizes, split, grid)], sizes)
    folding, matrix = from_listed(listed, sizes, split, grid, False)
    return Folded(folding, matrix.filtered(max(eps, SMALLEST_NORM)))


def from_blocks(blocks: Any, sizes: Sizes, split: Axes, dtype: Any, device: Place, grid: Grid, local: bool) -> Folded:
    with grid.group.together():
        entries = ((*key, values) for key, values in blocks.items()) if isinstance(blocks, Mapping) else blocks
        given = [_checked_block(entry, sizes) for entry in entries]
    dtypes = set().union(*grid.group.gather({values.dtype for _, values in given}))
    with grid.group.together():
        chosen = checks.common_type(dtypes, dtype)
        places = np.array([place for place, _ in given], np.int64).reshape(-1, len(sizes))
        own = np.flatnonzero(_is_own(places, sizes, split, grid) | bool(local))
        values = np.concatenate([np.empty(0, chosen), *(given[block][1] for block in own)], dtype=chosen)
        listed = Listed.packed(places[own], sizes, asarray(values, device=device))
    return from_listed(listed, sizes, split, grid, local)


def _checked_block(entry: Any, sizes: Sizes) -> tuple[tuple[int, ...], Host]:
    if not isinstance(entry, tuple | list) or len(entry) != len(sizes) + 1:
        raise TypeError(f"Each block is given as its {len(sizes)} indexes and then its values, not as {entry!r:.60}.")
    place = checked_place(entry[:-1], sizes)
    shape = tuple(int(along[index]) for along, index in zip(sizes, place, strict=True))
    return place, checks.block_values(place, entry[-1], shape).flatten()  # A generator may reuse its array.


def _is_own(places: Host, sizes: Sizes, split: Axes, grid: Grid) -> Host:
    found: Host = unused(sizes, (), (), split).owners(places, grid.size) == grid.rank
    return found
