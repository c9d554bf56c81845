"""Reductions, scans and scatters, which absorb the expressions that they are given."""

from __future__ import annotations

import math
from typing import Any

import cython
from cython import Py_ssize_t as i64

from towpath.arrays.core import layouts
from towpath.compiler.fused.recipe import Along, Scatter, Whole
from towpath.compiler.ir.types import running_dtype
from towpath.runtime.core import scopes

from . import forms, in_numpy

if not cython.compiled:
    from towpath.runtime.core.deferred import submit_readers
    from towpath.runtime.core.views import EngineState, Value, View, as_tuple
    from towpath.runtime.submission.submit import lane_for

    from .graph import new_ramp, order_of, resolved
    from .opcodes import Opcode, opcode_of
    from .plan import Plan, new_plan
    from .schedule import detached, is_blocked, store_on

_folds: dict[object, Opcode] = {}
_current_scope = cython.declare(object, scopes.current_scope)


def reduce(terms: Value, op: Any, axes: Any, dtype: Any, shape: Any, order: Any = None) -> View:
    """There is at least one term. The result has `shape`, with or without ones for the axes, and that `order`.

    "argmin" and "argmax" are only for a result of one element.
    """
    engine: EngineState = terms.engine
    count: i64 = 1
    for extent in shape:
        count *= extent
    if terms.size <= engine.small and (count > 1 or op not in in_numpy.UFUNCS):
        out: View = _new_view(engine, shape, dtype, order)
        in_numpy.reduce(_in_memory(terms), op, axes, out)
        return out
    if count == 1:
        out = _new_view(engine, shape, dtype, None)
        while not _fold_all(terms, op, out, False):
            pass
        return out
    strides = layouts.dense_strides(shape, order)
    totals: View | None = None
    while totals is None:
        totals = _reduce_along(terms, op, axes, dtype, shape, strides)
    if totals.extents[0] > 1:
        totals = reduce(totals, op, (0,), dtype, (count,))
    return totals.reshaped(shape, strides)


def scan(terms: Value, op: Any, axis: Any, out: View) -> None:
    """Along an axis, or through all the terms in row-major order. `out` is new, and has their shape."""
    if terms.size <= terms.engine.small:
        in_numpy.scan(_in_memory(terms), op, axis, out)
    elif axis is None or out.shape[axis] == out.size:
        while not _fold_all(terms, op, out.reshaped((out.size,), (1,)), True):
            pass
    else:
        while not _scan_along(terms, op, axis, out):
            pass


def scatter(flat: View, shape: Any, offsets: Value, values: Value, condition: Value | None, atomic: Any = None) -> None:
    """`flat[offsets] = values` where the condition holds, in no order. All three broadcast to the shape."""
    given: list[Value] = [offsets, values] if condition is None else [offsets, values, condition]
    like: Value = new_ramp(flat.engine, shape, shape)
    if 0 < like.size <= flat.engine.small:
        return in_numpy.scatter(flat, shape, [_in_memory(value) for value in given], atomic)
    while like.size:
        submit_readers((flat,))
        plan: Plan = new_plan(flat.engine, like)
        slots = [plan.add(value) for value in given]
        if is_blocked(plan):
            continue
        if True in [flat.overlaps(view) for view in plan.reads]:
            plan.end()
            given = [detached(value, flat) for value in given]
            continue
        if plan.revisits:
            plan.keep_held()
        plan.writes.append(flat)
        plan.arrange(0, True, 0)
        sink = Scatter, slots[0], slots[1], None if condition is None else slots[2], atomic, flat.dtype
        if _ended(plan, plan.launch(sink, None, (flat,), ())):
            return


@cython.cfunc
def _new_view(engine: EngineState, shape: Any, dtype: Any, order: Any) -> View:
    view: View = engine.view_of_shape(shape, dtype, lane_for(engine, _current_scope()), False)
    return view if order is None else view.reshaped(shape, layouts.dense_strides(shape, order))


@cython.cfunc
def _in_memory(value: Value) -> View:
    value = resolved(value)
    if type(value) is View:
        return value
    view: View = _new_view(value.engine, value.shape, value.dtype, order_of(value))
    store_on(value.engine, view, value)
    return view


@cython.cfunc
def _planned(terms: Value) -> Plan:
    """The terms are in the plan's slot `last_slot`."""
    while True:
        plan: Plan = new_plan(terms.engine, terms)
        plan.last_slot = plan.add(terms)
        if not is_blocked(plan):
            if plan.revisits:
                plan.keep_held()
            return plan


@cython.cfunc
def _ended(plan: Plan, has_run: bool) -> bool:
    plan.end()
    return has_run


@cython.cfunc
def _fold_all(terms: Value, op: Any, out: View, scans: bool) -> bool:
    plan: Plan = _planned(terms)
    plan.writes.append(out)
    plan.arrange(0, scans or op not in in_numpy.UFUNCS, plan.largest_operand())
    if plan.is_small():
        fold: Opcode | None = _folds.get((op, out.dtype))
        if fold is None:
            held = running_dtype(out.dtype) if op == "sum" else out.dtype
            fold = _folds[op, out.dtype] = opcode_of(in_numpy.UFUNCS[op], (held, held), held)
        if fold.is_interpreted:
            return _ended(plan, plan.interpret(fold, plan.last_slot, out))
    argument: View = out if scans or not out.ndim else out.reshaped((), ())
    # A scan's last argument says which pass it is.
    has_run: bool = plan.launch((Whole, plan.last_slot, op, out.dtype, scans), None, (argument,), (0,) if scans else ())
    if has_run and not scans and plan.recording is None:
        out.note_mirror(0)
    return _ended(plan, has_run)


@cython.cfunc
def _bits(axes: Any) -> cython.size_t:
    return sum([1 << axis for axis in axes])


@cython.cfunc
def _reduce_along(terms: Value, op: Any, axes: Any, dtype: Any, shape: Any, strides: Any) -> View | None:
    """The totals of each segment of the terms, one segment after another."""
    plan: Plan = _planned(terms)
    leader: i64 = plan.largest_operand()
    kept_shape, kept_strides = forms.result_among_terms(terms.shape, axes, shape, strides)
    # An operand that only keeps the loops apart where the result's axes are.
    plan.operands.append(new_ramp(plan.engine, kept_shape, kept_strides))
    plan.arrange(_bits(axes), False, leader)
    lengths, on_gpu = as_tuple(plan.lengths, plan.loops), plan.engine.default_lane is not None
    sink, segments = forms.reduction(plan.last_slot, op, dtype, lengths, plan.kept, plan.moves_of(leader), on_gpu)
    count = math.prod(shape)
    totals: View = _new_view(plan.engine, (segments, count), sink.dtype, None)
    moves = plan.moves_of(plan.width - 1)[: plan.kept]
    plan.writes.append(totals)
    argument: View = totals.reshaped((segments, *lengths[: plan.kept]), (count, *moves))
    return totals if _ended(plan, _launch_along(plan, sink, segments, (argument,))) else None


@cython.cfunc
def _scan_along(terms: Value, op: Any, axis: i64, out: View) -> bool:
    plan: Plan = _planned(terms)
    plan.operands.append(out)
    plan.writes.append(out)
    plan.arrange(_bits((axis,)), False, len(plan.operands) - 1)
    length, is_fastest = out.extents[axis], plan.move(plan.loops - 1, plan.width - 1) == 1
    serial = Along(plan.last_slot, op, out.dtype, True, "serial", 1)
    sink = forms.scan(serial, length, out.size // length, is_fastest, plan.engine.default_lane is not None)
    return _ended(plan, _launch_along(plan, sink, 1, ()))


@cython.cfunc
def _launch_along(plan: Plan, sink: Any, segments: Any, arrays: Any) -> bool:
    lengths = as_tuple(plan.lengths, plan.loops)
    outer, columns = lengths[: plan.kept - 1], lengths[plan.kept - 1]
    last = -(-columns // sink.width) if sink.form == "columns" else columns
    ranges = (*outer, last) if sink.split is None else (segments, *outer, last)
    return plan.launch((Along, *sink), ranges, arrays, (*lengths[plan.kept :], columns))
