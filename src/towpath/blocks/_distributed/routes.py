"""Chooses which of a product's three matrices stays where it is, so that the least is sent."""

from __future__ import annotations

from typing import Literal

from towpath.blocks._storage.store import Store

from .distribution import Shares, shares_for
from .exchange import exchanged, moved, split_by
from .grid import Grid

Stationary = Literal["A", "B", "C"]


def result_grid(a: Grid, b: Grid, rows: int, columns: int) -> Grid:
    """Where a new product with so many block rows and columns goes: with A's rows and B's columns, if it can."""
    if a.width == 1 and rows >= columns:
        return a
    if b.height == 1 and columns >= rows:
        return a.arranged(b.rows, b.columns)
    return a.arranged(a.rows, b.columns) if a.height == b.height else a.arranged(*shares_for(rows, columns, a.size))


def stationary(a: Store, a_grid: Grid, b: Store, b_grid: Grid, grid: Grid) -> Stationary:
    """Estimates the elements that each choice would send. The result's are unknown, so it is taken to be full."""
    if grid.size == 1:
        return "C"
    in_a, in_b = map(sum, zip(*grid.group.gather((a.pattern.elements, b.pattern.elements)), strict=True))
    in_c, (for_a, for_b) = a.pattern.rows.length * b.pattern.columns.length, _panel_grids(grid)
    apart = not _are_aligned(a_grid, b_grid)
    sent: dict[Stationary, int] = {
        "C": in_a * (grid.width - a_grid.is_like(for_a)) + in_b * (grid.height - b_grid.is_like(for_b)),
        "A": in_b * a_grid.height * apart + in_c * a_grid.width,
        "B": in_a * b_grid.width * apart + in_c * b_grid.height,
    }
    return min(sent, key=sent.__getitem__)


def placed(a: Store, a_grid: Grid, b: Store, b_grid: Grid, grid: Grid, stays: Stationary) -> tuple[Store, Store]:
    """For "C", the operands as SUMMA needs them. Otherwise, a pair whose products on all the ranks sum to a·b."""
    if grid.size == 1:
        return a, b
    if stays == "C":
        for_a, for_b = _panel_grids(grid)
        return moved(a, a_grid, for_a), moved(b, b_grid, for_b)
    if stays == "A":
        parts = grid.locally(lambda: split_by(b, a_grid.columns.of(b.pattern.row)))
        return a, exchanged([parts.get(rank % a_grid.width) for rank in range(grid.size)], b, grid)
    parts = grid.locally(lambda: split_by(a, b_grid.rows.of(a.pattern.column)))
    return exchanged([parts.get(rank // b_grid.width) for rank in range(grid.size)], a, grid), b


def _panel_grids(grid: Grid) -> tuple[Grid, Grid]:
    return grid.arranged(grid.rows, Shares(grid.width)), grid.arranged(Shares(grid.height), grid.columns)


def _are_aligned(a: Grid, b: Grid) -> bool:
    """Whether each rank has whole block columns of A, and the block rows of B that they meet."""
    return a.height == b.width == 1 and a.columns == b.rows
