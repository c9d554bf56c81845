"""Reductions and scans, which absorb the expression that they are given."""

from __future__ import annotations

import contextlib
import math
import struct
from typing import Any

import numpy as np

from towpath.arrays.core.assignment import new_view
from towpath.arrays.core.layouts import Order, dense_strides
from towpath.compiler.frontend.reducers import UFUNCS
from towpath.compiler.fused.recipe import Along, Whole
from towpath.compiler.ir.types import DType, running_dtype
from towpath.runtime.core.views import View
from towpath.runtime.submission.queues import current_recording

from .arrangement import Arrangement
from .graph import Node
from .plan import Plan, Stale
from .small import Ramp

Ints = tuple[int, ...]

_GPU_THREADS = 1 << 18  # about what a large GPU runs at once
_TEAM_SIZES = ((16384, 512), (4096, 128), (256, 32), (128, 16), (0, 4))  # for rows from each length
_CPU_PIECES = 64
_WORTH_TUNING = 1 << 16  # terms, which repay another launch, or compiling another form


def reduce(terms: Node, op: str, axes: Ints, dtype: DType, shape: Ints, order: Order = None) -> View:
    """There is at least one term. The result has `shape`, with or without ones for the axes, and that `order`.

    "argmin" and "argmax" are only for a result of one element.
    """
    while True:
        with contextlib.suppress(Stale):
            plan, slot = _planned(terms)
            if plan.is_small:
                return _in_numpy(plan, slot, op, axes, new_view(plan.engine, shape, dtype, order), scans=False)
            if math.prod(shape) == 1:
                return _whole(plan, Whole(slot, op, dtype, False), new_view(plan.engine, shape, dtype))
            strides = dense_strides(shape, order)
            totals = _along(plan, slot, op, axes, dtype, shape, strides)
            if totals.shape[0] > 1:
                totals = reduce(Node.of_view(totals), op, (0,), dtype, totals.shape[1:])
            return totals.reshaped(shape, strides)


def scan(terms: Node, op: str, axis: int | None, out: View) -> None:
    """Along an axis, or through all the terms in row-major order. `out` is new, and has their shape."""
    while True:
        with contextlib.suppress(Stale):
            plan, slot = _planned(terms)
            if plan.is_small:
                _in_numpy(plan, slot, op, axis, out, scans=True)
            elif axis is None or out.shape[axis] == out.size:
                _whole(plan, Whole(slot, op, out.dtype, True), out.reshaped((out.size,), (1,)))
            else:
                _scan_along(plan, slot, op, axis, out)
            return


def _planned(terms: Node) -> tuple[Plan, int]:
    plan = Plan(terms.engine, terms.shape, terms.size)
    slot = plan.add(terms)
    plan.keep_what_is_revisited()
    return plan, slot


def _in_numpy(plan: Plan, slot: int, op: str, axes: Any, out: View, scans: bool) -> View:
    shape, target = plan.shape, out.as_numpy()
    held = running_dtype(out.dtype) if op == "sum" else out.dtype

    def finish(values: list[Any]) -> None:
        terms = values[slot] if np.shape(values[slot]) == shape else np.broadcast_to(values[slot], shape)
        if op not in UFUNCS:
            target[...] = getattr(np, op)(terms)
        elif scans:
            totals = UFUNCS[op].accumulate(np.ravel(terms) if axes is None else terms, axes or 0, target.dtype)
            target[...] = totals.reshape(shape)
        else:
            target[...] = np.reshape(UFUNCS[op].reduce(terms, axes, held), target.shape)

    plan.writes.append(out)
    plan.run_in_numpy(finish)
    return out


def _leader(plan: Plan) -> int:
    """The operand that most of the time goes into reading."""
    sizes = [each.size * each.dtype.itemsize if type(each) is View else 0 for each in plan.operands]
    return sizes.index(max(sizes)) if sizes else -1


def _whole(plan: Plan, sink: Whole, out: View) -> View:
    plan.writes.append(out)
    arranged = plan.arrangement(ordered=sink.scans or sink.op not in UFUNCS, leader=_leader(plan))
    plan.launch(arranged, sink, arranged.lengths, [out.packed if sink.scans else out.packed[:8]])
    if plan.engine.target.is_gpu and not sink.scans and not current_recording():
        out.mirror = out.write_stamp, out.write_stamp.number, 0
    return out


def _along(plan: Plan, slot: int, op: str, axes: Ints, dtype: DType, shape: Ints, strides: Ints) -> View:
    """The totals of each segment of the terms, one segment after another."""
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(plan.shape))
    leader = _leader(plan)
    moving = (stride for extent, stride in zip(shape, strides, strict=True) if extent > 1)
    plan.operands.append(Ramp(kept, tuple(next(moving) if extent > 1 else 0 for extent in kept), is_ramp=False))
    arranged = plan.arrangement(axes, leader=leader)
    sink, segments = _form(Along(slot, op, dtype, False, "serial", 1), arranged, leader, plan.engine.target.is_gpu)
    if segments > 1 and op == "sum":
        sink = sink._replace(dtype=running_dtype(dtype))  # so that only the last total is rounded
    totals = new_view(plan.engine, (segments, math.prod(shape)), sink.dtype)
    count = arranged.loops.kept
    sizes = segments, *arranged.lengths[:count], math.prod(shape), *arranged.strides[-1][:count]
    plan.writes.append(totals)
    _launch(plan, arranged, sink, segments, [struct.pack(f"={1 + len(sizes)}q", totals.address, *sizes)])
    return totals


def _scan_along(plan: Plan, slot: int, op: str, axis: int, out: View) -> None:
    plan.operands.append(out)
    plan.writes.append(out)
    arranged = plan.arrangement((axis,))
    length, others = out.shape[axis], out.size // out.shape[axis]
    is_fastest = arranged.strides[-1][-1] == 1
    sink = Along(slot, op, out.dtype, True, "serial", 1)
    if not plan.engine.target.is_gpu:
        sink = sink if is_fastest else sink._replace(form="columns", width=512)
    elif length >= 16 and (is_fastest or others < 4096):
        sink = sink._replace(form="team", width=32 if length < 256 else 256)
    _launch(plan, arranged, sink, 1, [])


def _launch(plan: Plan, arranged: Arrangement, sink: Along, segments: int, arrays: list[bytes]) -> None:
    *outer, columns = arranged.lengths[: arranged.loops.kept]
    last = -(-columns // sink.width) if sink.form == "columns" else columns
    plan.launch(
        arranged,
        sink,
        (*outer, last) if sink.split is None else (segments, *outer, last),
        arrays,
        (*arranged.lengths[arranged.loops.kept :], columns),
    )


def _form(serial: Along, arranged: Arrangement, leader: int, on_gpu: bool) -> tuple[Along, int]:
    """The form in which neighbours read neighbouring memory, and how many segments keep the device busy."""
    count = arranged.loops.kept
    kept, reduced = arranged.lengths[:count], list(arranged.lengths[count:])
    strides = [abs(each) or math.inf for each in arranged.strides[leader]]
    along_memory, workers = strides[-1] < strides[count - 1], math.prod(kept)
    sink = serial
    is_large = math.prod(arranged.lengths) >= _WORTH_TUNING
    if along_memory and ((reduced[-1] >= 8 or not is_large) if on_gpu else reduced[-1] >= 128):
        width = next(each for length, each in _TEAM_SIZES if reduced[-1] >= length) if on_gpu and is_large else 32
        sink = serial._replace(form="team" if on_gpu else "lanes", width=width)
        reduced[-1], workers = -(-reduced[-1] // width), workers * (width if on_gpu else 1)
    elif not (on_gpu or along_memory):
        sink = serial._replace(form="columns", width=1024)
        workers = workers // kept[-1] * -(-kept[-1] // sink.width)
    split = reduced.index(max(reduced))
    segments = min((_GPU_THREADS if on_gpu else _CPU_PIECES) // workers, reduced[split] // 16)
    sink = sink._replace(on_gpu=on_gpu)
    return (sink._replace(split=split), segments) if segments >= 4 and is_large else (sink, 1)
