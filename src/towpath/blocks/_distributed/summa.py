"""A product over a grid of ranks, by SUMMA. The next panels travel while the present ones are multiplied."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from towpath.blocks._storage.pieces import Pieces
from towpath.blocks._storage.store import Store, kept

from .distribution import share_of
from .exchange import StoreMessage, finish, progress_in_background, start
from .grid import Grid

# Small panels travel together. One stage's would leave most ranks waiting for the few that send.
_BYTES_IN_A_ROUND = 128 << 20


class _Operand:
    """One side's panels, which pass along a line of the grid: a row for A, and a column for B."""

    def __init__(self, store: Store, inner: Any, line: range, stages: int, grid: Grid) -> None:
        self._like, self._line, self._grid = store, line, grid
        self._holders = [line[stage * len(line) // stages] for stage in range(stages)]
        with grid.group.together():
            stage_of = share_of(inner, stages)
            own = (stage for stage, holder in enumerate(self._holders) if holder == grid.rank)
            self._panels = {stage: StoreMessage.of(kept(store, stage_of == stage)) for stage in own}
        self._sizes = grid.group.gather({stage: panel.sizes for stage, panel in self._panels.items()})

    def largest_bytes(self) -> int:
        """Of the values in any rank's panel."""
        elements = max(size for panels in self._sizes for _, size in panels.values())
        return int(elements * self._like.dtype.itemsize)

    def allocate(self, stage: int) -> None:
        if stage not in self._panels:
            self._panels[stage] = StoreMessage.unset(self._sizes[self._holders[stage]][stage], self._like)

    def outgoing(self, stages: range) -> list[tuple[int, StoreMessage]]:
        own = self._grid.rank
        held = (self._panels[stage] for stage in stages if self._holders[stage] == own)
        return [(rank, panel) for panel in held for rank in self._line if rank != own]

    def incoming(self, stages: range) -> list[tuple[int, StoreMessage]]:
        lacking = (stage for stage in stages if self._holders[stage] != self._grid.rank)
        return [(self._holders[stage], self._panels[stage]) for stage in lacking]

    def take(self, stages: range) -> Pieces:
        """These stages' panels as one, so that a single product sums over them all."""
        return Pieces.of(*(self._panels.pop(stage).as_store(self._like) for stage in stages))


def for_each_panel(a: Store, b: Store, grid: Grid, add_product: Callable[[Pieces, Pieces], None]) -> None:
    """The products of the pairs of panels that `add_product` is given sum to this rank's part of a·b."""
    if grid.size == 1:
        return add_product(Pieces.of(a), Pieces.of(b))
    stages = math.lcm(grid.height, grid.width)
    left = _Operand(a, a.pattern.column, range(grid.row * grid.width, (grid.row + 1) * grid.width), stages, grid)
    right = _Operand(b, b.pattern.row, range(grid.column, grid.size, grid.width), stages, grid)

    step = max(1, _BYTES_IN_A_ROUND // (left.largest_bytes() + right.largest_bytes() + 1))

    def post(first: int) -> list[Any]:
        if not (posted := range(stages)[first : first + step]):
            return []
        with grid.group.together():
            for stage in posted:
                left.allocate(stage)
                right.allocate(stage)
        outgoing = left.outgoing(posted) + right.outgoing(posted)
        return start(outgoing, left.incoming(posted) + right.incoming(posted), grid)

    travelling = post(0)
    with grid.group.together():
        finish(travelling)
    for first in range(0, stages, step):
        arrived, travelling = range(stages)[first : first + step], post(first + step)
        with grid.group.together(), progress_in_background(travelling, a.pattern.device):
            add_product(left.take(arrived), right.take(arrived))
    return None
