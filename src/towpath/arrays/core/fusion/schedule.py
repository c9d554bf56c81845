"""Decides when waiting work runs, and which of it shares a kernel."""

from __future__ import annotations

from functools import partial
from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_FOLD, TP_RAMP, TP_SELECT, TP_VIEW
from cython.cimports.towpath.support.capacities import MOST_DEPTH, MOST_OPERANDS, MOST_RESULTS, MOST_STEPS

from towpath.arrays.core.upper_layers import selecting
from towpath.runtime.core import deferred, scopes
from towpath.runtime.core.views import set_survey

from . import loops

if not cython.compiled:
    from towpath.runtime.core.claims import claims, is_any_lent
    from towpath.runtime.core.deferred import (
        Deferred,
        is_exposed,
        lock,
        new_visit,
        pending,
        stores,
        submit_stores,
        submit_work,
    )
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import EngineState, Value, View
    from towpath.runtime.submission.submit import lane_for

    from .graph import Node, below, resolved
    from .loops import work_of_last_turn
    from .plan import Plan, new_plan
    from .scalars import becomes_constant

_MOST_PENDING = cython.declare(i64, 128)
_MOST_ORPHANS = cython.declare(i64, 3)  # arrays that the program has dropped, and that one expression keeps
_SMALL_ORPHANS = cython.declare(i64, 1 << 20)  # bytes, which an expression may always keep
_NEXT_TURN = cython.declare(object, loops.NEXT_TURN)
_try_to_fold = cython.declare(object)
_is_surveying = cython.declare(cython.bint, False)
_has_excess = cython.declare(cython.bint, False)  # whether the last survey spared work that keeps too much
_bytes_since_survey = cython.declare(i64, 0)  # that expressions have come to refer to


def set_folder(try_to_fold: Any) -> None:
    """`folding` gives the function that submits a reduction's node, or something that must come before that."""
    global _try_to_fold
    _try_to_fold = try_to_fold


def defer(node: Node) -> None:
    """Lets the node wait, unless that could show, or would take too much."""
    engine: EngineState = node.engine
    if not node.ndim and (engine.small or engine.default_lane is not None) and becomes_constant(node):
        return
    if not node.size or len(engine.closed) or (len(claims) and is_any_lent()):
        evaluate_one(node, "another library has the use of an array")
        return
    if (node.size > engine.tiny or node.has_folds) and (last_turn := work_of_last_turn(node)) is not None:
        evaluate_nodes(last_turn[0], last_turn[1])
        _summarise_again(node, new_visit())
    is_near_limit: bool = node.leaves > _MOST_ORPHANS + 1 or node.step_count > MOST_STEPS
    if node.depth >= MOST_DEPTH or (is_near_limit and _is_full(node)):
        evaluate_one(node, "it is as large as a kernel may be, or keeps too many arrays alive")
        return
    while stores and cython.cast(Deferred, stores[-1]).number > node.number:  # Another thread has come between.
        submit_stores()
    node.join_pending()
    if (_flag_operands(node, new_visit()) and _is_any_exposed(node)) or (engine.has_adopted and _meets_adopted(node)):
        node.leave_pending()
        evaluate_one(node, "another library may write an operand at any moment")
    elif len(pending) > _MOST_PENDING:
        middle = sorted([work.number for work in pending])[len(pending) // 2]
        deferred.submit_pending(partial(_is_before, middle), "too much work is waiting")
    elif _bytes_since_survey > _SMALL_ORPHANS:
        _survey(False)


def note_orphan(view: View) -> None:
    """The program has dropped its last array of this buffer."""
    global _bytes_since_survey
    if view.block.has_readers and view.buffer.size > _SMALL_ORPHANS // MOST_OPERANDS:
        _bytes_since_survey += view.buffer.size


@cython.cfunc
def _survey(is_allocating: bool) -> cython.void:
    """Submits the waiting work that keeps much memory alive."""
    global _bytes_since_survey, _is_surveying
    if _is_surveying or lock.depth or claims:
        return
    _bytes_since_survey, _is_surveying = 0, True
    try:
        submit_work(_keeping_too_much(is_allocating), "it keeps too much memory alive")
    finally:
        _is_surveying = False


def before_allocating() -> None:
    """Lets go of the large arrays that only waiting work keeps, so that their memory can be used again."""
    waiting: Deferred
    for waiting in stores if not (lock.depth or claims) else ():
        views = [waiting.second, *(_views_below(waiting.first) if type(waiting.first) is Node else [waiting.first])]
        if sum(_orphans(views).values()) > _SMALL_ORPHANS:
            submit_stores("it keeps too much memory alive")
            break
    if _has_excess or _bytes_since_survey > _SMALL_ORPHANS:
        _survey(True)


@cython.cfunc
def _summarise_again(value: Value | None, visit: i64) -> cython.void:
    if type(value) is Node and cython.cast(Node, value).view is None and cython.cast(Node, value).visit != visit:
        node: Node = cython.cast(Node, value)
        node.visit = visit
        _summarise_again(node.first, visit)
        _summarise_again(node.second, visit)
        _summarise_again(node.third, visit)
        node.summarise()


def _is_before(number: i64, node: Node) -> bool:
    return node.number < number


@cython.cfunc
def _flag_operands(node: Node, visit: i64) -> bool:
    """Notes that their blocks have readers, unless a waiting node has done so. Returns whether any may be shared."""
    global _bytes_since_survey
    may_be_shared: bool = False
    at: cython.int
    for at in range(3):
        value: Value = node.input(at)
        if value is None:
            continue
        value = resolved(value)
        if type(value) is View:
            view: View = value
            if len(pending) > 1 and view.block.size > _SMALL_ORPHANS // MOST_OPERANDS:
                _bytes_since_survey += view.block.size
            view.block.has_readers, view.block.last_reader = True, node.number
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
    steps: i64 = 0
    leaves: i64 = 0
    for value in below(node):
        if type(value) is Node:
            other: Node = value
            is_map: bool = TP_VIEW <= other.opcode.native.kind < TP_SELECT  # What is below is worked out anew for it.
            steps += other.step_count if is_map else 1
            leaves += other.leaves if is_map else other.opcode.native.kind == TP_RAMP
        elif not _is_among(value, views):
            views.append(value)
    node.step_count, node.leaves = min(steps, node.step_count), min(leaves + len(views), node.leaves)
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


@cython.cfunc
def _keeping_too_much(is_allocating: bool) -> list[Any]:
    """An expression may keep two arrays like itself. Together they may keep a fifth more memory than waiting saves."""
    global _has_excess
    due: list[Any] = []
    wasteful: list[Any] = []
    orphans: dict[int, int] = {}
    saved: i64 = 0
    node: Node
    for node in list(pending):
        own: dict[int, int] = _orphans(_views_below(node))
        kept: i64 = sum(own.values())
        is_large: bool = kept > max(node.size * node.itemsize, _SMALL_ORPHANS)
        if is_large and (kept > 2 * node.size * max(node.itemsize, 8) or node.engine.is_half_full()):
            due.append(node)
            continue
        # A selection may come to nothing, and a fill or a copy has its memory already.
        saving: i64 = 0 if node.opcode.native.kind == TP_SELECT or node.room is not None else node.size * node.itemsize
        saved += saving
        orphans.update(own)
        if kept > saving:
            wasteful.append(node)
    excess: i64 = sum(orphans.values()) - saved if wasteful else 0
    _has_excess = excess > _SMALL_ORPHANS and excess > wasteful[0].engine.pools[0].usage()[0] // 6
    # Until more memory is needed, the next statement may yet use up the latest temporary.
    if _has_excess and (is_allocating or excess > max(orphans.values())):
        _has_excess = False
        return due + wasteful
    return due


def evaluate_nodes(nodes: list[Any], reason: Any) -> None:
    """Gives each node its memory. Those of one shape that were written on one queue share a kernel."""
    at: i64
    for at in range(len(nodes)):
        _evaluate(nodes[at], nodes[at + 1 :] if at + 1 < len(nodes) else None, reason)


def evaluate_one(node: Node, reason: Any = "its memory is needed") -> None:
    _evaluate(node, None, reason)


@cython.cfunc
def _evaluate(node: Node, others: list[Any] | None, reason: Any) -> cython.void:
    while resolved(node) is node:
        if node.opcode.native.kind == TP_VIEW:
            _evaluate(cython.cast(Node, node.first), others, reason)
        elif node.scope is scope_now():
            _try_to_evaluate(node, others, reason)
        else:
            scopes.within(node.scope, _try_to_evaluate, node, others, reason)


@cython.ccall
def _try_to_evaluate(first: Node, others: list[Any] | None, reason: Any) -> cython.void:
    engine: EngineState = first.engine
    engine.require_open()
    if not first.size:
        first.publish(engine.view_like(first, None))
        return
    submit_stores("other work follows it")
    if first.view is not None:
        return
    if first.opcode.native.kind == TP_SELECT:
        first.publish(selecting.chosen_values(resolved(first.second), resolved(first.first)))
        return
    if first.opcode.native.kind == TP_FOLD:
        _try_to_fold(first, reason)
        return
    plan: Plan = new_plan(engine, first, reason)
    plan.may_fold = True
    slot: cython.int = plan.add(first)
    node: Node
    for node in others or ():
        if len(plan.reads) >= MOST_OPERANDS or plan.length >= MOST_STEPS or len(plan.held) >= MOST_RESULTS:
            break
        fits: bool = node.view is None and node.engine is engine and node.has_shape_of(first)
        fits &= node.opcode.native.kind not in (TP_FOLD, TP_VIEW, TP_SELECT)
        if fits and (node.scope is plan.scope or _is_alike(node.scope, plan.scope)):
            plan.add(node)
    if is_blocked(plan) or first.view is not None:
        return
    # Most of the names that a loop's last turn has left are about to be bound anew.
    plan.keep_held([first, *(others or ())] if reason is _NEXT_TURN else None)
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
        reason = plan.obstacle
        plan.end()
        evaluate_one(blocker, reason)
    return blocker is not None


deferred.set_scheduler(evaluate_nodes)
set_survey(before_allocating)
