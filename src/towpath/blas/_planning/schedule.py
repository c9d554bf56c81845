"""The order of one device's steps.

A block of the result stays on the device while panels of the operands stream past, one inner tile deep. The last few
panels are taken together, so that the block's tiles finish one after another and leave while the rest are computed.
A block is gone through in lines, which follow the result's memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from towpath.blas._operands.matrix import Matrix

from .problems import Product, Step
from .tiling import Grid

# How much of the inner dimension it takes for a tile's arithmetic to outlast its download.
_DEPTH_OF_TAIL = 6144
_LINES_UNDER_WAY = 3  # arriving, being computed, and leaving
SLOTS_FOR_A_STEP = 3


class Task(NamedTuple):
    rows: range
    columns: range
    step: Step | None  # None writes the finished tile back


class Blocking(NamedTuple):
    """The shape of the result's blocks that stay on the device, counted in tiles."""

    length: int  # of a line
    lines: int
    tail: int
    slots: int  # that it can make use of


def blocking(problem: Product, grid: Grid, capacity: float, is_copied: Callable[[Matrix], bool]) -> Blocking:
    """The blocks that need the fewest uploads, of those that fit in `capacity` slots."""
    along, across = len(grid.rows), len(grid.columns)
    for_each_tile, for_each_line = (sum(map(is_copied, panel)) for panel in problem.panels)
    if problem.out.transposed:
        along, across, for_each_tile, for_each_line = across, along, for_each_line, for_each_tile
    depth, results = len(grid.inner), is_copied(problem.out)
    deepest = min(depth, -(-_DEPTH_OF_TAIL // grid.largest[2]))

    def slots(length: int, lines: int, tail: int) -> tuple[int, int]:
        """The number of slots that a blocking needs, and the number with which uploads can run well ahead."""
        panel = length * for_each_tile + lines * for_each_line
        for_tail = tail * (length * for_each_tile + 2 * for_each_line)
        if tail == depth:
            needed = min(lines, _LINES_UNDER_WAY) * length * results + for_tail + SLOTS_FOR_A_STEP
            return needed, needed + for_tail
        block = length * lines * results
        return block + max(panel + 2, for_tail), block + (tail + 1) * panel + 2

    def cost(choice: tuple[int, int, int]) -> tuple[int, int, int]:
        length, lines, tail = choice
        uploads = along * -(-across // lines) * for_each_tile + across * -(-along // length) * for_each_line
        return uploads, -tail, slots(*choice)[0]

    choices = itertools.product(_even_parts(along), _even_parts(across), _even_parts(deepest))
    best = min((choice for choice in choices if slots(*choice)[0] <= capacity), key=cost, default=(1, 1, 1))
    return Blocking(*best, int(min(capacity, max(*slots(*best), SLOTS_FOR_A_STEP))))


def tasks(problem: Product, grid: Grid, blocks: Blocking) -> Iterator[Task]:
    by_rows = problem.out.transposed
    along, across = (grid.columns, grid.rows) if by_rows else (grid.rows, grid.columns)
    stages = [*([inner] for inner in grid.inner[: -blocks.tail]), grid.inner[-blocks.tail :]]
    for places, lines in itertools.product(_batches(along, blocks.length), _batches(across, blocks.lines)):
        for stage, line in itertools.product(stages, lines):
            yield from _line(problem, [(line, place) if by_rows else (place, line) for place in places], stage, grid)


def _line(problem: Product, tiles: list[tuple[range, range]], stage: list[range], grid: Grid) -> Iterator[Task]:
    finished = []
    for (rows, columns), inner in itertools.product(tiles, stage):
        if problem.writes(rows, columns) and (steps := problem.steps(rows, columns, inner)):
            yield from (Task(rows, columns, step) for step in steps)
            if inner == grid.inner[-1] or problem.finishes_early(rows, inner):
                finished.append(Task(rows, columns, None))
    # The byte ranges of a line's tiles overlap, so an upload of one would wait for any download submitted before it.
    yield from finished


def _even_parts(count: int) -> list[int]:
    return sorted({-(-count // parts) for parts in range(1, count + 1)})


def _batches(items: list[range], size: int) -> list[list[range]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
