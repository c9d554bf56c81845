"""Runs lists of products, with code that is specialised for the block sizes at hand."""

from __future__ import annotations

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any

from towpath.blocks._storage.store import Store, as_real
from towpath.compiler.ir.native import Native
from towpath.compiler.ir.types import C_NAMES
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.core.devices import target_of

from .lists import TASK_WORDS, Lists, Operands
from .packing import FOR_TENSOR_CORES, UNIT, position
from .patches import add_by_patches

_TILE = 32  # the most rows, and columns, of a result that a warp holds at once
_WARPS = 4  # in a block
_WARPS_THAT_FILL_A_GPU = 4096
_MOST_PARTS_OTHERWISE = 16


def add_products(lists: Lists, operands: Operands, result: Store, accumulate: bool) -> None:
    """Sets the listed blocks of the result to the sums of their products, or adds those to them."""
    pattern, out, width = result.pattern, as_real(result.values), operands.width
    heights, widths = pattern.rows.distinct, tuple(width * size for size in pattern.columns.distinct)
    tasks, parts = len(lists.tasks) // TASK_WORDS, 1
    if operands.layout is FOR_TENSOR_CORES:
        tiles = -(-heights[-1] // _TILE) * -(-widths[-1] // _TILE)
        parts = min(tiles, max(_MOST_PARTS_OTHERWISE, _WARPS_THAT_FILL_A_GPU // tasks))
    elif target_of(pattern.device).is_gpu:
        add_by_patches(lists, operands, result, accumulate)
        return
    sizes = uniform_size(heights), uniform_size(widths), operands.depth
    native = _native(C_NAMES[out.dtype], *sizes, _tile_size_mask(heights), _tile_size_mask(widths))
    arrays = lists.tasks, lists.pairs, lists.depths, operands.left.numbers, operands.right.numbers, out
    parallel_for(Teams(tasks * parts, 32), block_products, *arrays, parts, accumulate, operands, native)


@kernel(check=False, fma=True, independent=True)
def block_products(
    team: Any,
    tasks: Any,
    pairs: Any,
    depths: Any,
    left: Any,
    right: Any,
    out: Any,
    parts: int,
    accumulate: bool,
    operands: Any,
    native: Native,
) -> None:
    """What tensor_cores.cu and vectors.c do. A task's tiles are divided among its parts."""
    layout = operands.layout
    task, part = team.index // parts * TASK_WORDS, team.index % parts
    m, n = tasks[task + 3] & 0xFFFFFFFF, tasks[task + 3] >> 32
    for i, j in team.range((m, n)):
        if parts == 1 or (i // _TILE * -(-n // _TILE) + j // _TILE) % parts == part:
            total = out[tasks[task + 2] + i * n + j] if accumulate else 0.0
            for listed in range(tasks[task], tasks[task + 1]):
                a, b = UNIT * (pairs[listed] & 0xFFFFFFFF), UNIT * (pairs[listed] >> 32)
                depth = operands.depth or depths[listed]
                for k in range(depth):
                    at_a, at_b = position(layout, m, depth, i, k), position(layout, n, depth, j, k)
                    total += left[a + at_a] * right[b + at_b]
            out[tasks[task + 2] + i * n + j] = total


def uniform_size(sizes: Collection[int]) -> int:
    """The one size that all blocks have, or 0."""
    return min(sizes) if len(sizes) == 1 else 0


def _tile_size_mask(sizes: tuple[int, ...]) -> int:
    """Bit t is set if some tile has from 8t - 7 to 8t lines. So any sizes need at most 16 shapes of tile."""
    return sum({1 << -(-tile // 8) for size in sizes for tile in (min(size, _TILE), size % _TILE or _TILE)})


@functools.cache
def _native(real: str, height: int, width: int, depth: int, tile_heights: int, tile_widths: int) -> Native:
    fragments = (tile_heights.bit_length() - 1) * (tile_widths.bit_length() - 1)
    resident = 16 if fragments == 1 else 8 if fragments <= 4 else 4  # what leaves a tile enough registers
    sizes = f"{UNIT = }, {TASK_WORDS = }, HEIGHT = {height}, WIDTH = {width}, DEPTH = {depth}"
    both = f"typedef {real} real;\nenum {{ {sizes} }};"
    for_gpu = (
        f"enum {{ TILE = {_TILE}, TILE_HEIGHTS = {tile_heights}, TILE_WIDTHS = {tile_widths}, "
        f"WARPS = {_WARPS}, RESIDENT = {resident} }};"
    )
    types = "typedef int i32;\ntypedef long long i64;\ntypedef float f32;\ntypedef double f64;"
    cpu, gpu = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("vectors.c", "tensor_cores.cu"))
    return Native("\n".join([types, both, cpu]), "\n".join([types, both, for_gpu, gpu]), 32 * _WARPS)
