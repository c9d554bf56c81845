"""Assignment to memory. A store waits for the next few statements, whose stores may share its kernel.

They can if they have its shape, and each element depends only on itself. Whatever else is submitted, from any thread,
submits the waiting stores first, so nothing can see that they waited.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_SELECT
from cython.cimports.towpath.support.capacities import MOST_OPERANDS, MOST_RESULTS, MOST_STEPS, MOST_STORES
from cython.cimports.towpath.support.capi import PyThread_get_thread_ident, memcpy

from towpath.runtime.core import deferred, scopes

if not cython.compiled:
    from towpath.runtime.core.claims import claims
    from towpath.runtime.core.deferred import Deferred, lock, new_number, pending, readers_of, stores, submit_work
    from towpath.runtime.core.scopes import scope_now
    from towpath.runtime.core.views import EngineState, Value, View
    from towpath.runtime.submission.submit import is_at_hand, lane_for

    from .flattening import reads_other_elements
    from .graph import Node, resolved
    from .plan import Plan, new_plan
    from .scalars import constant_of, element_on_host, note_store
    from .schedule import evaluate_one, is_blocked
    from .sites import Site, user_site


_LARGE = cython.declare(i64, 1 << 20)  # elements, which take longer to copy than a few launches take


@cython.no_gc
@cython.cclass
class Store(Deferred):
    """Its value is `first`, and its destination `second`."""

    if not cython.compiled:
        site: Site
        plan: Plan | None  # that would run it alone, until someone takes that
        # What that plan reads, and how large it is.
        reads: list[View]
        gathered: list[View]
        length: int
        overwritten: int


def store(destination: View, value: Value, engine: EngineState | None = None) -> None:
    """Converts the value, and broadcasts it. The kernel runs on `engine`, for which either may be pinned memory."""
    store_on(destination.engine if engine is None else engine, destination, value)


def store_parts(destinations: list[Any], values: list[Any]) -> None:
    """The stores of one statement, such as `stack`, which are not taken for the turns of a loop."""
    at: i64
    for at in range(len(values)):
        _store(cython.cast(View, destinations[at]).engine, destinations[at], values[at], True, at > 0)


def store_on(engine: EngineState, destination: View, value: Value) -> None:
    engine.require_open()
    constant: Node | None = None
    if destination.size == 1 and value.code == destination.code and element_on_host(destination):
        constant = constant_of(value)
    if constant is None:
        _store(engine, destination, value, True, False)
    elif is_at_hand(destination, True):
        memcpy(element_on_host(destination), constant.numbers, destination.itemsize)
    else:
        _store(engine, destination, constant, False, False)
        note_store(destination, constant)


@cython.cfunc
def _store(engine: EngineState, destination: View, value: Value, may_wait: bool, continues: bool) -> cython.void:
    while destination.size:
        value = resolved(value)
        if type(value) is View and destination.is_same(value):  # as it is at the end of `x[1:] += y`
            return
        plan: Plan = new_plan(engine, destination, "it ends in an assignment")
        plan.may_fold = True
        slot: cython.int = plan.add(value)
        if is_blocked(plan):
            continue
        overwritten: i64 = _settle_readers(plan, destination)
        if overwritten < 0:
            continue
        is_crossed: bool = plan.reads_other_elements_of(destination)
        if is_crossed and not _read_copies(plan, destination):
            plan.end()
            value = detached(value, destination)
            continue
        plan.last_slot = plan.converted(slot, destination.code)
        if may_wait and not is_crossed and _waits(plan, destination, value, overwritten, continues):
            return
        plan.keep_for_store()
        plan.store(plan.last_slot, destination)
        has_run: bool = plan.run()
        plan.end()
        if has_run:
            return


def detached(value: Value, destination: View) -> Value:
    """The present value, in memory apart from the destination."""
    if type(value) is Node:
        evaluate_one(value, "it reads other elements of the array that it is assigned to")
    view: View = cython.cast(View, resolved(value))
    if not view.shares_elements(destination):
        return view
    copy: View = view.engine.view_like(view, lane_for(view.engine, scope_now()))
    store_on(view.engine, copy, view)
    return copy


@cython.cfunc
def _read_copies(plan: Plan, destination: View) -> bool:
    """Has the plan read copies of the destination's other elements, as in `a -= a[0]`, if they are few enough."""
    places: list[Any] = []
    at: i64
    view: View | None
    for at in range(len(plan.operands)):
        view = plan.operands[at] if type(plan.operands[at]) is View else None
        if view is not None and view.shares_elements(destination) and not view.is_same(destination):
            if 2 * view.size > destination.size or plan.gathered or plan.engine is not view.engine:
                return False
            places.append(at)
    if not places or (len(places) > 1 and destination.size < _LARGE):
        return False
    for at in places:
        plan.operands[at] = detached(plan.operands[at], destination)
        plan.reads.append(plan.operands[at])
    return True


@cython.cfunc
def _settle_readers(plan: Plan, destination: View) -> i64:
    """Deals with the waiting work that reads the destination. The store's own kernel can keep what it works out anyway.

    Returns how many nodes that is or, if other work had to be submitted and the plan has ended, -1.
    """
    plan.has_no_readers = not plan.engine.has_adopted
    plan.written, plan.last_reader = destination.block, destination.block.last_reader
    if not (pending and destination.block.has_readers):
        return 0
    others: list[Any] = []
    count: i64 = 0
    node: Node
    for node in readers_of(destination):
        is_selection: bool = node.opcode.native.kind == TP_SELECT
        if not plan.has_no_readers or count + 2 > MOST_RESULTS:
            others.append(node)
        elif not is_selection and node.held_by == plan.number:
            node.is_overwritten = True
            count += 1
        elif is_selection and _is_safe(node.first, plan, destination) and _is_safe(node.second, plan, destination):
            count += 2
        else:
            others.append(node)
    if not others:
        return count
    plan.end()
    # What the store does not work out goes first, since the rest may then no longer read the destination.
    submit_work(others, "an array that it reads is about to be written")
    return -1


@cython.cfunc
def _is_safe(value: Value, plan: Plan, destination: View) -> bool:
    value = resolved(value)
    if type(value) is View:
        return not destination.shares_elements(value)
    node: Node = value
    node.is_overwritten |= node.held_by == plan.number
    return node.held_by == plan.number


@cython.cfunc
def _waits(plan: Plan, destination: View, value: Value, overwritten: i64, continues: bool) -> bool:
    """If it may, the store joins those that wait, or takes their place. The plan is then no longer the caller's."""
    if plan.scope is not None or not plan.has_no_readers or plan.sites or plan.folds or plan.size <= plan.engine.tiny:
        return False
    if not _is_private(destination, plan.engine):
        return False
    for view in plan.reads:
        if not _is_private(view, plan.engine):
            return False
    new: Store = Store.__new__(Store)
    new.engine, new.first, new.second, new.site = destination.engine, value, destination, user_site()
    new.thread = PyThread_get_thread_ident()
    new.reads, new.gathered, new.length, new.overwritten = plan.reads[:], plan.gathered[:], plan.length, overwritten
    if stores and (reason := _why_apart(new, continues)) is not None:
        _submit_waiting(reason)
        if stores:  # another thread's
            return False
    lane = plan.engine.default_lane
    if claims or lock.depth or plan.is_stale() or (not (stores or plan.computes) if lane is None else lane.handed_out):
        return False
    new.number = new_number()
    if stores:
        plan.end()
    else:
        new.plan = plan
    stores.append(new)
    return True


@cython.cfunc
def _is_private(view: View, engine: EngineState) -> bool:
    """Whether only this engine's operations can reach it, and they may."""
    return view.engine is engine and not (view.block.shared or view.block.is_unreplayed) and view.buffer.origin is None


@cython.cfunc
def _why_apart(new: Store, continues: bool) -> Any:
    """Why the store cannot share a kernel with those that wait, or None if it can."""
    destination: View = cython.cast(View, new.second)
    length, reads, overwritten = new.length, len(new.reads), new.overwritten
    old: Store
    for old in stores:
        written: View = cython.cast(View, old.second)
        if old.thread != new.thread:
            return "another thread's work follows it"
        if old.engine is not new.engine or not written.has_shape_of(destination):
            return "the next assignment has another shape"
        if old.site.code is new.site.code and old.site.offset >= new.site.offset + continues:
            return "its loop has come round"
        if _crosses(written, new) or _crosses(destination, old):
            return "the next assignment depends on other elements than its own"
        length, reads, overwritten = length + old.length, reads + len(old.reads) + 1, overwritten + old.overwritten
    is_full: bool = len(stores) == MOST_STORES or length > MOST_STEPS or reads > MOST_OPERANDS
    return "it is as large as a kernel may be" if is_full or overwritten > MOST_RESULTS else None


@cython.cfunc
def _crosses(written: View, other: Store) -> bool:
    """Whether an element of `written` is used by another iteration of the other store."""
    view: View = cython.cast(View, other.second)
    if view.shares_elements(written) and not view.is_same(written):
        return True
    return reads_other_elements(other.reads, other.gathered, written)


@cython.ccall
def _submit_waiting(reason: Any) -> cython.void:
    """Any thread may call it. If it raises, the stores have either started or still wait."""
    if stores and scope_now() is not None:
        scopes.within(None, _submit_waiting, reason)
        return
    first = stores[0] if stores else None
    while stores and stores[0] is first:
        plan: Plan = _plan_of_stores(stores[:])
        plan.reason = reason
        plan.run()
        plan.end()


@cython.cfunc
def _plan_of_stores(group: list[Any]) -> Plan:
    item: Store = group[0]
    plan: Plan | None = item.plan
    item.plan = None
    if plan is not None and len(group) == 1:
        plan.assigned_slots[0], plan.stored_at = plan.last_slot, item.number
    else:
        if plan is not None:
            plan.end()
        plan = new_plan(item.engine, item.second, None)
        plan.takes_all = plan.has_no_readers = plan.computes = True
        for item in group:
            plan.stored_at = item.number
            slot: cython.int = plan.converted(plan.slot_of(item.first, item.number), item.second.code)
            plan.assigned_slots[len(plan.assignments)] = plan.copied(slot)
            plan.assignments.append(item)
        plan.stored_at = cython.cast(Store, group[0]).number
    plan.waiting, plan.site = group, item.site
    plan.keep_for_store()
    at: i64
    for at in range(len(group)):
        plan.store(plan.assigned_slots[at], cython.cast(View, cython.cast(Store, group[at]).second))
    return plan


deferred.set_store_scheduler(_submit_waiting)
