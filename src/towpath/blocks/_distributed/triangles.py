"""Converts between a whole matrix and its upper triangle of blocks. Every call is collective."""

from __future__ import annotations

import math

from towpath.arrays.interop.host import to_numpy
from towpath.blocks._storage.checks import REFLECTIONS, Symmetry
from towpath.blocks._storage.store import Store, block_norms, combined, kept, transposed

from .exchange import redistributed
from .grid import Grid


def transpose(store: Store, grid: Grid, conjugate: bool) -> Store:
    return redistributed(grid.locally(transposed, store, conjugate), grid)


def both_triangles(store: Store, grid: Grid, symmetry: Symmetry) -> Store:
    if not symmetry:
        return store
    above = grid.locally(lambda: kept(store, store.pattern.column > store.pattern.row))
    conjugate, sign = REFLECTIONS[symmetry]
    return grid.locally(combined, store, transpose(above, grid, conjugate), 1, sign)


def upper_triangle(store: Store, grid: Grid, symmetry: Symmetry, tolerance: float, name: str = "The matrix") -> Store:
    """The upper triangle of the part with this symmetry. Raises if the rest is over `tolerance` times the norm."""
    conjugate, sign = REFLECTIONS[symmetry]
    other = transpose(store, grid, conjugate)
    rest, norm = (frobenius_norm(part, grid) for part in (grid.locally(combined, store, other, 0.5, -sign / 2), store))
    if not math.isfinite(norm):
        raise ValueError(f"{name} holds NaN or infinity, so it cannot be shown to be {symmetry}.")
    if rest > tolerance * norm:
        raise ValueError(
            f"{name} is not {symmetry}: the part that is not has {rest / norm:.1e} of its norm.\n"
            f"If that is only noise, use (A {'+' if sign > 0 else '-'} A.{'H' if conjugate else 'T'}) / 2."
        )
    with grid.group.together():
        mean = combined(store, other, 0.5, sign / 2)
        return kept(mean, mean.pattern.column >= mean.pattern.row)


def frobenius_norm(store: Store, grid: Grid, of_triangle: bool = False) -> float:
    return math.hypot(*grid.gathered(_own_norm, store, of_triangle))


def _own_norm(store: Store, of_triangle: bool) -> float:
    norms, own = block_norms(store), 0.0
    if len(norms) and (own := float(to_numpy(norms.max()))) > 0 and math.isfinite(own):
        weights = 1 + (store.pattern.column > store.pattern.row) if of_triangle else 1
        own *= math.sqrt(float((weights * (norms / own) ** 2).sum()))  # scaled, as squares can overflow
    return own
