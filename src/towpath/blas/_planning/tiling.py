"""Chooses the tiles, and shares them among the devices."""

from __future__ import annotations

import bisect
import itertools
from typing import NamedTuple

from .problems import Product

SMALLEST_EDGE = 16
# Below the first a GPU is not filled. Above the second, the first and the last copy are too long to wait for.
_USUAL_EDGES = 1024, 4096
_TILES_A_SIDE = 4
_FEWEST_SLOTS = 16  # Large tiles are copied faster, but with fewer than this the panels leave no room for the result.


class Grid(NamedTuple):
    rows: list[range]
    columns: list[range]
    inner: list[range]

    @property
    def largest(self) -> tuple[int, ...]:
        return tuple(max(map(len, axis)) for axis in self)


def one_tile(problem: Product) -> Grid:
    return Grid(*([range(extent)] for extent in problem.shape))


def tiles(problem: Product, elements: float, devices: int) -> Grid:
    """Cuts the problem into tiles, for devices with room for this many elements. Equal dimensions are cut alike."""
    usual = _rounded_up(-(-max(problem.shape) // max(_TILES_A_SIDE, devices)))
    edge = min(max(usual, _USUAL_EDGES[0]), _USUAL_EDGES[1])
    while elements < _FEWEST_SLOTS * edge**2 and edge > SMALLEST_EDGE:
        edge = _rounded_up(edge // 2)
    # Where the other dimensions are short, a tile is longer, and so no smaller.
    square = [min(extent, edge) for extent in problem.shape]
    longest = [edge**2 // max(square[:axis] + square[axis + 1 :]) for axis in range(3)]
    grid = Grid(*map(_cut, problem.shape, longest))
    return Grid(grid.rows[::-1], grid.columns, grid.inner[::-1]) if problem.backwards else grid


def shares(problem: Product, grid: Grid, devices: int) -> list[Grid]:
    """Strips of the result with about equal work, at most one a device. None needs anything from a later one."""
    if devices == 1:
        return [grid]
    # Strips along the result's memory have byte ranges of their own, so the devices never wait for each other.
    more_by_rows = min(len(grid.rows), devices) - min(len(grid.columns), devices)
    by_rows = problem.rows_are_independent and (more_by_rows > 0 if more_by_rows else problem.out.transposed)
    if by_rows:
        lines, work = grid.rows, [sum(problem.writes(row, column) for column in grid.columns) for row in grid.rows]
    else:
        lines, work = grid.columns, [sum(problem.writes(row, column) for row in grid.rows) for column in grid.columns]
    middles = [done - own / 2 for done, own in zip(itertools.accumulate(work), work, strict=True)]
    ends = [bisect.bisect_right(middles, sum(work) * at / devices) for at in range(devices + 1)]
    strips = [lines[start:stop] for start, stop in itertools.pairwise(ends) if start < stop]
    return [grid._replace(rows=strip) if by_rows else grid._replace(columns=strip) for strip in strips]


def _cut(extent: int, longest: int) -> list[range]:
    length = min(_rounded_up(-(-extent // -(-extent // longest))), longest)
    return [range(start, min(start + length, extent)) for start in range(0, extent, length)]


def _granule(length: int) -> int:
    return 128 if length >= 512 else SMALLEST_EDGE


def _rounded_up(length: int) -> int:
    return length + -length % _granule(length)
