"""Chooses how the threads of a reduction or scan along some axes share its work. `recipe.Along` describes the forms."""

from __future__ import annotations

import functools
import math

from towpath.compiler.fused.recipe import Along
from towpath.compiler.ir.types import DType, running_dtype

Ints = tuple[int, ...]

_GPU_THREADS = 1 << 18  # about what a large GPU runs at once
_TEAM_SIZES = ((16384, 512), (4096, 128), (256, 32), (128, 16), (0, 4))  # for rows from each length
_CPU_PIECES = 64
_WORTH_TUNING = 1 << 16  # terms, which repay another launch, or compiling another form


@functools.lru_cache(maxsize=1024)
def result_among_terms(terms: Ints, axes: Ints, shape: Ints, strides: Ints) -> tuple[Ints, Ints]:
    """A reduction's result, with an axis of one element for each that is reduced."""
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(terms))
    moving = (stride for extent, stride in zip(shape, strides, strict=True) if extent > 1)
    return kept, tuple(next(moving) if extent > 1 else 0 for extent in kept)


@functools.lru_cache(maxsize=1024)
def reduction(
    slot: int, op: str, dtype: DType, lengths: Ints, count: int, moves: Ints, on_gpu: bool
) -> tuple[Along, int]:
    """The form in which neighbours read neighbouring memory, and how many segments keep the device busy.

    The first `count` loops are kept. `moves` are the strides of the largest operand.
    """
    kept, reduced = lengths[:count], list(lengths[count:])
    strides = [abs(move) or math.inf for move in moves]
    along_memory, workers = strides[-1] < strides[count - 1], math.prod(kept)
    sink = Along(slot, op, dtype, False, "serial", 1, on_gpu=on_gpu)
    is_large = math.prod(lengths) >= _WORTH_TUNING
    if along_memory and ((reduced[-1] >= 8 or not is_large) if on_gpu else reduced[-1] >= 128):
        width = next(size for length, size in _TEAM_SIZES if reduced[-1] >= length) if on_gpu and is_large else 32
        sink = sink._replace(form="team" if on_gpu else "lanes", width=width)
        reduced[-1], workers = -(-reduced[-1] // width), workers * (width if on_gpu else 1)
    elif not (on_gpu or along_memory):
        sink = sink._replace(form="columns", width=1024)
        workers = workers // kept[-1] * -(-kept[-1] // sink.width)
    split = reduced.index(max(reduced))
    segments = min((_GPU_THREADS if on_gpu else _CPU_PIECES) // workers, reduced[split] // 16)
    if segments < 4 or not is_large:
        return sink, 1
    # Only the last total of a sum is rounded.
    return sink._replace(split=split, dtype=running_dtype(dtype) if op == "sum" else dtype), segments


def scan(serial: Along, length: int, others: int, is_fastest: bool, on_gpu: bool) -> Along:
    """For `others` scans of `length` terms. `is_fastest` says whether their results are neighbours in memory."""
    if not on_gpu:
        return serial if is_fastest else serial._replace(form="columns", width=512)
    if length >= 16 and (is_fastest or others < 4096):
        return serial._replace(form="team", width=32 if length < 256 else 256)
    return serial
