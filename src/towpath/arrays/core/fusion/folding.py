"""Reductions, scans and scatters, which absorb the expressions that they are given."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64

from towpath.arrays.core import layouts
from towpath.compiler.fused.recipe import Along, Scatter, Whole
from towpath.compiler.ir.types import running_dtype
from towpath.runtime.core import scopes

from . import in_numpy

if not cython.compiled:
    from towpath.runtime.core.deferred import submit_readers
    from towpath.runtime.core.views import EngineState, Value, View, as_tuple
    from towpath.runtime.submission.submit import lane_for

    from .forms import Form, form_of_reduction, form_of_scan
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
    out: View = _new_view(terms.engine, shape, dtype, order)
    if out.size == 1 or out.ndim == terms.ndim:
        reduce_into(terms, op, out)
        return out
    among_terms: View = out.blank(terms.ndim)
    axis: i64
    at: i64 = 0
    for axis in range(terms.ndim):
        is_kept: bool = axis not in axes
        among_terms.extents[axis] = out.extents[at] if is_kept else 1
        among_terms.steps[axis] = out.steps[at] if is_kept else 0
        at += is_kept
    reduce_into(terms, op, among_terms.finished(0))
    return out


def reduce_into(terms: Value, op: Any, out: View) -> None:
    """Along the axes that `out` would be broadcast along. It has no gaps, and the terms do not read it."""
    if out.size > 1:
        while not _reduce_along(terms, op, out):
            pass
    elif terms.size <= terms.engine.small and op not in in_numpy.UFUNCS:
        in_numpy.find_position(_in_memory(terms), op, out)
    else:
        while not _fold_all(terms, op, out, False):
            pass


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
    fold: Opcode | None = _interpreted_fold(plan, op, out)
    if fold is not None:
        return _ended(plan, plan.interpret(fold, plan.last_slot, out))
    argument: View = out if scans or not out.ndim else out.reshaped((), ())
    # A scan's last argument says which pass it is.
    has_run: bool = plan.launch((Whole, plan.last_slot, op, out.dtype, scans), None, (argument,), (0,) if scans else ())
    if has_run and not scans and plan.recording is None:
        out.note_mirror(0)
    return _ended(plan, has_run)


@cython.cfunc
def _interpreted_fold(plan: Plan, op: Any, out: View) -> Opcode | None:
    """What combines two terms, if the plan is for the CPU's interpreter."""
    if not plan.is_small():
        return None
    fold: Opcode | None = _folds.get((op, out.code))
    if fold is None:
        held = running_dtype(out.dtype) if op == "sum" else out.dtype
        fold = _folds[op, out.code] = opcode_of(in_numpy.UFUNCS[op], (held, held), held)
    return fold if fold.is_interpreted else None


@cython.cfunc
def _reduce_along(terms: Value, op: Any, out: View) -> bool:
    plan: Plan = _planned(terms)
    engine: EngineState = plan.engine
    leader: i64 = plan.largest_operand()
    fold: Opcode | None = _interpreted_fold(plan, op, out)
    totals: View = out
    if fold is not None:
        if fold.dtype is not out.dtype:
            totals = _new_view(engine, (out.size,), fold.dtype, None).reshaped(out.shape, out.strides)
        plan.operands.append(totals)
        plan.writes.append(totals)
        plan.arrange(0, False, leader)
        if not _ended(plan, plan.interpret(fold, plan.last_slot, None)):
            return False
        store_on(engine, out, totals)
        return True
    reduced: cython.size_t = 0
    axis: i64
    for axis in range(terms.ndim):
        own: i64 = axis + out.ndim - terms.ndim
        reduced |= cython.cast(cython.size_t, own < 0 or out.extents[own] == 1) << axis
    # An operand that only keeps the loops apart where the result's axes are.
    plan.operands.append(new_ramp(engine, out.shape, out.strides))
    plan.arrange(reduced, False, leader)
    form: Form = form_of_reduction(plan, leader)
    if form.segments > 1:  # Only the last total of a sum is rounded.
        totals = _new_view(
            engine, (form.segments, out.size), running_dtype(out.dtype) if op == "sum" else out.dtype, None
        )
    argument: View = totals.blank(1 + plan.kept)
    argument.extents[0], argument.steps[0] = form.segments, out.size
    for axis in range(plan.kept):
        argument.extents[1 + axis], argument.steps[1 + axis] = plan.lengths[axis], plan.move(axis, plan.width - 1)
    plan.writes.append(totals)
    if not _ended(plan, _launch_along(plan, op, totals.dtype, form, (argument.finished(0),))):
        return False
    if totals is not out:
        reduce_into(totals, op, out.reshaped((out.size,), (1,)))
    return True


@cython.cfunc
def _scan_along(terms: Value, op: Any, axis: i64, out: View) -> bool:
    plan: Plan = _planned(terms)
    plan.operands.append(out)
    plan.writes.append(out)
    plan.arrange(cython.cast(cython.size_t, 1) << axis, False, len(plan.operands) - 1)
    return _ended(plan, _launch_along(plan, op, out.dtype, form_of_scan(plan), ()))


@cython.cfunc
def _launch_along(plan: Plan, op: Any, dtype: Any, form: Form, totals: tuple[Any, ...]) -> bool:
    """A scan has no totals."""
    columns: i64 = plan.lengths[plan.kept - 1]
    ranges = as_tuple(plan.lengths, plan.kept)
    if form.name == "columns":
        ranges = (*ranges[: plan.kept - 1], (columns - 1) // form.width + 1)
    split = form.split if form.segments > 1 else None
    on_gpu = plan.engine.default_lane is not None
    sink = Along, plan.last_slot, op, dtype, not totals, form.name, form.width, split, on_gpu
    lengths = (*as_tuple(plan.lengths + plan.kept, plan.loops - plan.kept), columns)
    return plan.launch(sink, ranges if split is None else (form.segments, *ranges), totals, lengths)
