"""Decides when waiting work runs, and which of it shares a kernel."""

from __future__ import annotations

from functools import partial
from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_RAMP
from cython.cimports.towpath.support.capacities import MOST_DEPTH, MOST_OPERANDS, MOST_RESULTS, MOST_STEPS
from cython.cimports.towpath.support.capi import memcpy

from towpath.runtime.core import deferred, scopes

if not cython.compiled:
    from towpath.runtime.core.claims import claims, is_any_lent
    from towpath.runtime.core.deferred import is_exposed, new_visit, pending, submit_readers
    from towpath.runtime.core.views import EngineState, Value, View
    from towpath.runtime.submission.submit import is_at_hand, lane_for

    from .graph import Node, below, resolved
    from .plan import Plan, new_plan
    from .scalars import becomes_constant, constant_of, element_on_host, note_store

_MOST_PENDING = cython.declare(i64, 128)
_MOST_ORPHANS = cython.declare(i64, 3)  # arrays that the program has dropped, and that one expression keeps
_SMALL_ORPHANS = cython.declare(i64, 1 << 20)  # bytes, which an expression may always keep
_current_scope = cython.declare(object, scopes.current_scope)
_bytes_since_survey = cython.declare(i64, 0)  # that expressions have come to refer to


def defer(node: Node) -> None:
    """Lets the node wait, unless that could show, or would take too much."""
    global _bytes_since_survey
    engine: EngineState = node.engine
    if not node.ndim and (engine.small or engine.default_lane is not None) and becomes_constant(node):
        return
    must_run: bool = (
        not node.size or node.depth >= MOST_DEPTH or len(engine.closed) > 0 or (len(claims) > 0 and is_any_lent())
    )
    if must_run or ((node.leaves > _MOST_ORPHANS + 1 or node.step_count > MOST_STEPS) and _is_full(node)):
        evaluate_one(node)
        return
    node.join_pending()
    if (_flag_operands(node, new_visit()) and _is_any_exposed(node)) or (engine.has_adopted and _meets_adopted(node)):
        node.leave_pending()  # Another library may write an operand at any moment.
        evaluate_one(node)
    elif len(pending) > _MOST_PENDING:
        deferred.submit_pending(partial(_is_before, sorted([work.number for work in pending])[len(pending) // 2]))
    elif _bytes_since_survey > _SMALL_ORPHANS:
        _bytes_since_survey = 0
        deferred.submit_pending(_keeps_too_much)


def _is_before(number: i64, node: Node) -> bool:
    return node.number < number


@cython.cfunc
def _flag_operands(node: Node, visit: i64) -> bool:
    """Notes that their blocks have readers, unless a waiting node has done so. Returns whether any may be shared."""
    global _bytes_since_survey
    may_be_shared: bool = False
    at: cython.int
    for at in range(node.opcode.native.inputs):
        value: Value = node.input(at)
        if value is None:
            continue
        value = resolved(value)
        if type(value) is View:
            view: View = value
            if len(pending) > 1 and view.block.size > _SMALL_ORPHANS // MOST_OPERANDS:
                _bytes_since_survey += view.block.size
            view.block.has_readers = True
            may_be_shared |= view.block.shared or view.buffer.origin is not None
        elif not cython.cast(Node, value).is_pending and cython.cast(Node, value).visit != visit:
            cython.cast(Node, value).visit = visit
            may_be_shared |= _flag_operands(cython.cast(Node, value), visit)
    return may_be_shared


@cython.cfunc
def _views_below(node: Node) -> list[View]:
    return [value for value in below(node) if type(value) is View]


@cython.cfunc
def _is_any_exposed(node: Node) -> bool:
    return True in [is_exposed(view) for view in _views_below(node)]


@cython.cfunc
def _meets_adopted(node: Node) -> bool:
    lanes = [stamp.lane for view in _views_below(node) for stamp in view.block.stamps]
    return True in [lane is not None and lane.adopted for lane in (lane_for(node.engine, node.scope), *lanes)]


@cython.cfunc
def _is_full(node: Node) -> bool:
    is_within_bounds: bool = node.step_count <= MOST_STEPS and node.leaves <= MOST_OPERANDS
    if is_within_bounds and not (type(node.first) is View or type(node.second) is View or type(node.third) is View):
        return False  # It brings in no array.
    views: list[View] = []
    node.step_count = node.leaves = 0
    for value in below(node):
        if type(value) is Node:
            node.step_count += 1
            node.leaves += cython.cast(Node, value).opcode.native.kind == TP_RAMP
        elif not _is_among(value, views):
            views.append(value)
    node.leaves += len(views)
    return node.step_count >= MOST_STEPS or node.leaves >= MOST_OPERANDS or len(_orphans(views)) > _MOST_ORPHANS


@cython.cfunc
def _is_among(view: View, others: list[View]) -> bool:
    for other in others:  # noqa: SIM110
        if view.is_same(other):
            return True
    return False


@cython.cfunc
def _orphans(views: list[View]) -> dict[int, int]:
    """The size of each buffer that only expressions keep."""
    view: View
    sizes: dict[int, int] = {}
    for view in views:
        if not view.buffer.holders:
            sizes[view.buffer.number] = view.buffer.size
    return sizes


def _keeps_too_much(node: Node) -> bool:
    kept: i64 = sum(_orphans(_views_below(node)).values())
    if kept <= max(node.size * node.itemsize, _SMALL_ORPHANS):
        return False
    return kept > 2 * node.size * max(node.itemsize, 8) or bool(node.engine.is_half_full())


def evaluate_nodes(nodes: list[Any]) -> None:
    """Gives each node its memory. Those of one shape that were written on one queue share a kernel."""
    at: i64
    for at in range(len(nodes)):
        _evaluate_in_its_scope(nodes[at], nodes[at + 1 :] if at + 1 < len(nodes) else None)


def evaluate_one(node: Node) -> None:
    _evaluate_in_its_scope(node, None)


@cython.cfunc
def _evaluate_in_its_scope(node: Node, others: list[Any] | None) -> cython.void:
    while node.view is None:
        if node.scope is _current_scope():
            _try_to_evaluate(node, others)
        else:
            scopes.within(node.scope, _try_to_evaluate, node, others)


@cython.ccall
def _try_to_evaluate(first: Node, others: list[Any] | None) -> cython.void:
    engine: EngineState = first.engine
    engine.require_open()
    if not first.size:
        first.publish(engine.view_like(first, None))
        return
    plan: Plan = new_plan(engine, first)
    slot: cython.int = plan.add(first)
    node: Node
    for node in others or ():
        if len(plan.reads) >= MOST_OPERANDS or plan.length >= MOST_STEPS or len(plan.held) >= MOST_RESULTS:
            break
        fits: bool = node.view is None and node.engine is engine and node.has_shape_of(first)
        if fits and (node.scope is plan.scope or _is_alike(node.scope, plan.scope)):
            plan.add(node)
    if is_blocked(plan) or first.view is not None:
        return
    plan.keep_held()
    if first not in plan.results:
        plan.keep(first, slot)
    plan.run()
    plan.end()


@cython.cfunc
def _is_alike(first: Any, second: Any) -> bool:
    return bool((first and (first.queue, first.recording)) == (second and (second.queue, second.recording)))


def is_blocked(plan: Plan) -> bool:
    """If one of its nodes must run first, that is done, and the plan ends."""
    blocker: Node | None = plan.blocker
    if blocker is not None:
        plan.end()
        evaluate_one(blocker)
    return blocker is not None


def store(destination: View, value: Value, engine: EngineState | None = None) -> None:
    """Converts the value, and broadcasts it. The kernel runs on `engine`, for which either may be pinned memory."""
    store_on(destination.engine if engine is None else engine, destination, value)


def store_on(engine: EngineState, destination: View, value: Value) -> None:
    engine.require_open()
    constant: Node | None = None
    if destination.size == 1 and value.code == destination.code and element_on_host(destination):
        constant = constant_of(value)
    if constant is None:
        _submit_store(engine, destination, value)
    elif is_at_hand(destination, True):
        memcpy(element_on_host(destination), constant.numbers, destination.itemsize)
    else:
        _submit_store(engine, destination, constant)
        note_store(destination, constant)


@cython.cfunc
def _submit_store(engine: EngineState, destination: View, value: Value) -> cython.void:
    while destination.size:
        if pending and destination.block.has_readers:
            submit_readers((destination,))
        value = resolved(value)
        if type(value) is View and destination.is_same(value):  # as it is at the end of `x[1:] += y`
            return
        plan: Plan = new_plan(engine, destination)
        slot: cython.int = plan.add(value)
        if is_blocked(plan):
            continue
        if plan.reads_other_elements_of(destination):
            plan.end()
            value = detached(value, destination)
            continue
        slot = plan.converted(slot, destination.code)
        if plan.revisits:  # The holder of an expression may be only the call. A second use shows otherwise.
            plan.keep_held()
        plan.store(slot, destination)
        has_run: bool = plan.run()
        plan.end()
        if has_run:
            return


def detached(value: Value, destination: View) -> Value:
    """The present value, in memory apart from the destination."""
    if type(value) is Node:
        evaluate_one(value)
    view: View = cython.cast(View, resolved(value))
    if not view.overlaps(destination):
        return view
    copy: View = view.engine.view_like(view, lane_for(view.engine, _current_scope()))
    store_on(view.engine, copy, view)
    return copy


deferred.set_scheduler(evaluate_nodes)
