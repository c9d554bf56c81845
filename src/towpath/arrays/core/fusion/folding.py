"""Reductions, scans and scatters, which absorb the expressions that they are given."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.support.capacities import MOST_OPERANDS, MOST_STEPS

from towpath.arrays.core import layouts
from towpath.compiler.fused.recipe import Along, Scatter, Whole
from towpath.compiler.ir.types import held_dtype

from . import in_numpy, schedule

if not cython.compiled:
    from towpath.runtime.core.deferred import pending, submit_readers
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import EngineState, Value, View, as_tuple
    from towpath.runtime.submission.submit import lane_for

    from .forms import Form, form_of_reduction, form_of_scan
    from .graph import Node, folds_below, new_fold, new_ramp, order_of, resolved
    from .mapping import suits_rows
    from .opcodes import Opcode, opcode_of
    from .plan import Plan, among_terms, new_plan
    from .schedule import is_blocked
    from .stores import detached, store_on

_MOST_SIBLINGS = 4
_folds: dict[object, Opcode] = {}
_fold_opcodes: dict[object, Opcode] = {}
_number = attrgetter("number")


def fold_node(terms: Value, op: Any, axes: Any, dtype: Any, shape: Any, order: Any) -> Node:
    """There is at least one term. The result has `shape`, with or without ones for the axes, and that `order`."""
    opcode: Opcode | None = _fold_opcodes.get((op, dtype))
    if opcode is None:
        held = held_dtype(op, dtype)
        opcode = _fold_opcodes[op, dtype] = opcode_of(f"{op}_of_row", (held,), dtype)
    reduced: cython.size_t = 0
    axis: i64
    for axis in axes:
        reduced |= cython.cast(cython.size_t, 1) << axis
    node: Node = new_fold(opcode, terms, reduced, shape)
    node.detail, node.order = op, order
    return node


def _try_to_fold(first: Node, reason: Any) -> None:
    """The waiting reductions over the same axes share its kernel, where that suits them."""
    terms: Value = resolved(first.first)
    is_whole: bool = first.size == 1 and terms.size > first.engine.small
    folds: list[Any] = _siblings(first) if is_whole or suits_rows(first) else [first]
    has_inner: bool = type(terms) is Node and cython.cast(Node, terms).has_folds and suits_rows(first)
    if len(folds) == 1 and not has_inner:
        op, out = first.detail, _new_view(first.engine, first.shape, first.dtype, first.order)
        if first.view is None:  # Allocating may have submitted it.
            reduce_into(terms, op, out if out.size == 1 else among_terms(out, first))
            first.publish(out)
        return
    plan: Plan = new_plan(first.engine, terms, reason)
    plan.may_fold = not is_whole
    slots: list[Any] = []
    fold: Node
    for fold in folds:
        slots.append(plan.add(fold.first) if is_whole else plan.fold(fold))
    if is_blocked(plan):
        return
    if plan.revisits:
        plan.keep_held()
    if is_whole:
        _fold_together(plan, folds, slots)
    else:
        plan.run()
    plan.end()


@cython.cfunc
def _siblings(first: Node) -> list[Any]:
    """They were written next to each other, each at a site of its own, so that a loop does not give ever new groups."""
    folds: list[Any] = [first]
    alike: list[Any] = [first]
    other: Node
    for other in folds_below(pending):
        is_alike: bool = other.scope is first.scope and other.engine is first.engine and other.reduced == first.reduced
        if is_alike and other is not first and other.first.has_shape_of(first.first) and not folds_below([other.first]):
            alike.append(other)
    if len(alike) == 1:
        return folds
    alike.sort(key=_number)
    at: i64 = alike.index(first)
    steps, leaves = first.step_count, first.leaves
    for side in (alike[at + 1 :], alike[:at][::-1]):
        for other in side:
            if len(folds) == _MOST_SIBLINGS or True in [cython.cast(Node, one).site is other.site for one in folds]:
                break
            if steps + other.step_count <= MOST_STEPS and leaves + other.leaves <= MOST_OPERANDS:
                folds.append(other)
                steps, leaves = steps + other.step_count, leaves + other.leaves
    return sorted(folds, key=_number) if len(folds) > 1 else folds


@cython.cfunc
def _fold_together(plan: Plan, folds: list[Any], slots: list[Any]) -> cython.void:
    terms: list[Any] = []
    outs: list[View] = []
    fold: Node
    for fold in folds:
        terms.append((slots[len(terms)], fold.detail, fold.dtype))
        outs.append(_new_view(plan.engine, fold.shape, fold.dtype, None))
        plan.nodes.append(fold)
        plan.results += fold, outs[-1]
    plan.writes += outs
    plan.arrange(0, False, plan.largest_operand())
    has_run: bool = plan.launch((Whole, tuple(terms), False), None, [out.reshaped((), ()) for out in outs], ())
    at: i64
    for at in range(len(outs) if has_run and plan.recording is None else 0):
        outs[at].note_mirror(at)


def reduce_into(terms: Value, op: Any, out: View) -> None:
    """Along the axes that `out` would be broadcast along. It has no gaps, and the terms do not read it.

    "argmin" and "argmax" are only for a result of one element.
    """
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


def choose_in_numpy(mask: Value, values: Value) -> View:
    """`values[mask]`, for small arrays of one shape on the CPU."""
    return in_numpy.chosen(_in_memory(mask), _in_memory(values))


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
    view: View = engine.view_of_shape(shape, dtype, lane_for(engine, scope_now()), False)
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
    has_run: bool = plan.launch(
        (Whole, ((plan.last_slot, op, out.dtype),), scans), None, (argument,), (0,) if scans else ()
    )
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
        held = held_dtype(op, out.dtype)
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
        totals = _new_view(engine, (form.segments, out.size), held_dtype(op, out.dtype), None)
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


schedule.set_folder(_try_to_fold)
