"""A pattern as text."""

from __future__ import annotations

import numpy as np

from towpath.blocks._storage.pattern import Pattern

from .grid import Grid

_SHADES = np.array(list("·░▒▓█"))


def picture(pattern: Pattern, grid: Grid, width: int) -> str:
    """Draws a pattern, with two characters for a cell. A cell is dotted with no blocks, and solid with all."""
    rows, columns, places = len(pattern.rows), len(pattern.columns), grid.locally(lambda: pattern.on_host)
    side = max(1, -(-max(rows, columns) // (width // 2)))
    heights, widths = (np.bincount(np.arange(count) // side) for count in (rows, columns))
    present = np.zeros((len(heights), len(widths)), np.int64)
    np.add.at(present, (places.row // side, places.column // side), 1)
    present = grid.total(present)
    shade = np.where(present, 1 + 3 * present // np.outer(heights, widths), 0)
    return "\n".join("".join(np.repeat(line, 2)) for line in _SHADES[shade])
