"""How a matrix's block rows and block columns are dealt out to the rows and columns of a grid of ranks."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray
from towpath.arrays.core.masked import host_array

_SKINNY = 4  # A matrix with this many times more block rows than columns is spread by rows alone, and vice versa.


def share_of(index: Any, shares: int) -> Any:
    """Assigns indexes to shares by multiples of √2, so that repeating sizes, such as 9, 2, 2, are shared evenly.

    Where one number of shares divides another, each of its shares is a run of the other's. The product's hash tables
    use the golden ratio, and with that here too, a rank's columns would all crowd into one part of each table.
    """
    return (index.astype("int64") * 1779033703 & 0xFFFFFFFF) * shares >> 32


class Shares(NamedTuple):
    """The grid row of each block row, or the grid column of each block column. Equal assignments compare equal."""

    parts: int
    table: bytes | None = None  # int64 for each index, or None where `share_of` gives the same

    @staticmethod
    def listed(parts: int, owners: Any) -> Shares:
        is_default = np.array_equal(owners, share_of(np.arange(len(owners)), parts))
        return Shares(parts, None if is_default else np.asarray(owners, np.int64).tobytes())

    def of(self, index: Any) -> Any:
        """The share of each index, in a NumPy or Towpath array."""
        if self.table is None:
            return share_of(index, self.parts)
        table = np.frombuffer(self.table, np.int64)
        return asarray(table.copy(), device=index.device)[index] if isinstance(index, Array) else table[index]


@dataclass(frozen=True)
class Distribution:
    """Ranks form a grid of this shape. Block (i, j) is on rank `rows[i] * shape[1] + columns[j]`."""

    rows: Any
    columns: Any
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        try:
            height, width = map(operator.index, self.shape)
        except (TypeError, ValueError):
            raise TypeError(f"shape is the grid's height and width in ranks, not {self.shape!r:.60}.") from None
        if min(height, width) < 1:
            raise ValueError(f"shape is {self.shape}, but a grid of ranks has at least one row and one column.")
        object.__setattr__(self, "shape", (height, width))
        object.__setattr__(self, "rows", _owners("rows", self.rows, height))
        object.__setattr__(self, "columns", _owners("columns", self.columns, width))

    def __repr__(self) -> str:
        return f"<Distribution of {len(self.rows)} x {len(self.columns)} blocks on a {self.shape} grid of ranks>"


Distribution.__module__ = "towpath.blocks"


def _owners(name: str, given: Any, parts: int) -> tuple[int, ...]:
    owners = host_array(given)
    if owners.ndim != 1 or (owners.size and owners.dtype.kind not in "iu"):
        raise TypeError(f"{name} is a list of integers, one for each block {name[:-1]}, not {given!r:.60}.")
    if (wrong := np.flatnonzero((owners < 0) | (owners >= parts))).size:
        raise ValueError(f"{name}[{wrong[0]}] is {owners[wrong[0]]}, but the grid's {name} are 0 to {parts - 1}.")
    return tuple(owners.tolist())


def shares_for(rows: int, columns: int, ranks: int, chosen: Any = None) -> tuple[Shares, Shares]:
    """For a matrix with so many block rows and columns: the user's distribution, or else the default."""
    if chosen is None:
        height = next(height for height in range(math.isqrt(ranks), 0, -1) if ranks % height == 0)
        height = ranks if rows >= _SKINNY * columns else 1 if columns >= _SKINNY * rows else height
        return Shares(height), Shares(ranks // height)
    if not isinstance(chosen, Distribution):
        raise TypeError(f"distribution is a blocks.Distribution or None, not a {type(chosen).__name__}.")
    height, width = chosen.shape
    if height * width != ranks:
        raise ValueError(
            f"The distribution is for {height} x {width} ranks, but the matrix is on {ranks}.\n"
            "Give comm=, and a shape whose product is its size."
        )
    if (len(chosen.rows), len(chosen.columns)) != (rows, columns):
        raise ValueError(
            f"The distribution is for {len(chosen.rows)} x {len(chosen.columns)} blocks, but the matrix has "
            f"{rows} x {columns}.\nList a grid row for each block row, and a grid column for each block column."
        )
    return Shares.listed(height, chosen.rows), Shares.listed(width, chosen.columns)
