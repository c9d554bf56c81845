"""Finds the program's loops in the graph, so that kernels end where their turns do.

A loop shows as a site whose node depends on an earlier node of the same site. A short loop is unrolled into one kernel.
A long one has its work submitted on each turn, or it would give ever new kernels. That is judged anew whenever the
loop starts, so that a function's second call needs the same kernels as its first.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_FOLD, TP_VIEW
from cython.cimports.towpath.support.capacities import MOST_DEPTH, MOST_OPERANDS, MOST_STEPS

if not cython.compiled:
    from towpath.runtime.core.deferred import pending
    from towpath.runtime.core.views import Value

    from .graph import Node, below, folds_below, resolved
    from .sites import Site, step_site

_MOST_UNROLLED = cython.declare(cython.int, 8)
_MOST_UNROLLINGS = cython.declare(cython.int, 2)  # different numbers of turns, that kernels are compiled for
_MOST_KERNELS = cython.declare(cython.uint, 6)  # for one step of a loop, whose branches give ever new combinations
# Why a kernel ends.
_UNSETTLED = "its loop keeps needing new kernels"
NEXT_TURN = "its loop has come round"
_FIRST_TURNS = "its loop has turned out to be long"


def work_of_last_turn(node: Node) -> Any:
    """Notes where a new node is written. If it starts a turn of a long loop, gives what to submit first, and why."""
    site: Site = step_site()
    may_repeat: bool = site.latest >= node.oldest
    if node.opcode.native.kind == TP_FOLD and node.most_turns and may_repeat:
        _end_turns_below(node)  # Each turn's total would otherwise take a kernel of its own depth.
    node.site, site.latest = site, node.number
    if site.kernels > _MOST_KERNELS:
        return _from_other_statements(node), _UNSETTLED
    found: list[Any] | None = below(node) if may_repeat else None
    earlier: Node | None = None if found is None else _latest_twin(node, found)
    if found is None or earlier is None:
        site.ends_turns = _is_irregular(site)
        return None
    node.turn = earlier.turn + 1
    reason = NEXT_TURN if site.ends_turns else _FIRST_TURNS
    has_inner_loop: bool = node.most_turns > earlier.most_turns + 1
    is_large: bool = len(found) > MOST_STEPS // 3 or node.depth > MOST_DEPTH // 2 or node.leaves > MOST_OPERANDS // 2
    site.ends_turns |= has_inner_loop or node.turn >= _MOST_UNROLLED or (is_large and _is_large(node, found))
    # A fold between the two needs a kernel, which would work out all the earlier turns again.
    site.ends_turns |= node.has_folds and True in [fold.number >= earlier.number for fold in folds_below([node])]
    node.most_turns = max(node.most_turns, node.turn)
    return (_state_since(earlier, node), reason) if site.ends_turns else None


@cython.cfunc
def _end_turns_below(node: Node) -> cython.void:
    for value in below(node):
        if type(value) is Node and cython.cast(Node, value).turn:
            cython.cast(Node, value).site.ends_turns = True


@cython.cfunc
def _from_other_statements(node: Node) -> list[Any]:
    """The node's inputs that other lines wrote, or its own line in an earlier turn."""
    inputs: list[Any] = []
    for value in (node.first, node.second, node.third):
        site: Site | None = cython.cast(Node, value).site if type(value) is Node else None
        if site is not None and not (
            site.code is node.site.code and site.line == node.site.line and site.offset < node.site.offset
        ):
            inputs.append(value)
    return inputs


@cython.cfunc
def _latest_twin(node: Node, found: list[Any]) -> Node | None:
    """The latest other node from the same site."""
    earlier: Node | None = None
    other: Node
    for value in found:
        if type(value) is Node and value is not node:
            other = value
            if other.site is node.site and (earlier is None or other.number > earlier.number):
                earlier = other
    return earlier


@cython.cfunc
@cython.exceptval(check=False)
def _is_irregular(site: Site) -> bool:
    counts: cython.uint = site.unrollings
    for _ in range(_MOST_UNROLLINGS):
        counts &= counts - 1
    return counts != 0


@cython.cfunc
def _is_large(node: Node, found: list[Any]) -> bool:
    """Whether a few more turns could outgrow a kernel. The node's own count of its leaves may be too high."""
    views: set[int] = {id(value) for value in found if type(value) is not Node}
    return len(found) > MOST_STEPS // 3 or node.depth > MOST_DEPTH // 2 or len(views) > MOST_OPERANDS // 2


@cython.cfunc
def _state_since(earlier: Node, node: Node) -> list[Any]:
    """The new node's inputs, and the results of the last turn that nothing has used yet."""
    state: list[Any] = []
    at: cython.int
    for at in range(node.opcode.native.inputs):
        value: Value = node.input(at)
        if value is not None and type(resolved(value)) is Node and cython.cast(Node, value).oldest <= earlier.number:
            state.append(value)
    other: Node
    for other in pending:
        is_alike: bool = other.engine is node.engine and other.scope is node.scope and other.has_shape_of(earlier)
        is_result: bool = other.oldest <= earlier.number < other.number and not other.last_user
        if is_alike and is_result and other.opcode.native.kind < TP_VIEW:
            state.append(other)
    return sorted(state, key=_number_of, reverse=True)


def _number_of(node: Node) -> i64:
    return node.number


def note_unrolling(nodes: list[Any]) -> None:
    """A kernel is being compiled for these nodes. A loop whose number of turns keeps changing is long after all."""
    counts: dict[Site, int] = {}
    node: Node
    for node in nodes:
        if node.site is not None:
            counts[node.site] = counts.get(node.site, 0) + 1
    is_unsettled: bool = False
    for node in nodes:
        if node.turn and counts[node.site] > 1:
            node.site.unrollings |= 1 << min(counts[node.site], 31)
            node.site.ends_turns |= _is_irregular(node.site)
        is_unsettled |= node.site is not None and _is_irregular(node.site)
    site: Site
    for site in counts if is_unsettled else ():
        site.kernels += 1
