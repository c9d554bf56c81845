"""Finds the program's loops in the graph, so that kernels end where their turns do.

A loop shows as a site whose node depends on an earlier node of the same site. A short loop is unrolled into one kernel.
A long one has its work submitted on each turn, or it would give ever new kernels.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_VIEW
from cython.cimports.towpath.support.capacities import MOST_DEPTH, MOST_OPERANDS, MOST_STEPS

if not cython.compiled:
    from towpath.runtime.core.deferred import pending
    from towpath.runtime.core.views import Value

    from .graph import Node, below, folds_below, resolved
    from .sites import Site, step_site

_MOST_UNROLLED = cython.declare(cython.int, 8)
_MOST_UNROLLINGS = cython.declare(cython.int, 2)  # different numbers of turns, that kernels are compiled for


def work_of_last_turn(node: Node) -> Any:
    """Notes where a new node is written. If it starts another turn of a long loop, gives the nodes to submit first."""
    site: Site = step_site()
    may_repeat: bool = site.latest >= node.oldest
    node.site, site.latest = site, node.number
    if not may_repeat:
        return None
    earlier: Node | None = None
    other: Node
    found: list[Any] = below(node)
    for value in found:
        if type(value) is Node and value is not node:
            other = value
            if other.site is site and (earlier is None or other.number > earlier.number):
                earlier = other
    if earlier is None:
        return None
    node.turn = earlier.turn + 1
    has_inner_loop: bool = node.most_turns > earlier.most_turns + 1
    is_large: bool = len(found) > MOST_STEPS // 3 or node.depth > MOST_DEPTH // 2 or node.leaves > MOST_OPERANDS // 2
    site.ends_turns |= has_inner_loop or node.turn >= _MOST_UNROLLED or (is_large and _is_large(node, found))
    # A fold between the two needs a kernel, which would work out all the earlier turns again.
    site.ends_turns |= node.has_folds and True in [fold.number >= earlier.number for fold in folds_below([node])]
    node.most_turns = max(node.most_turns, node.turn)
    return _state_since(earlier, node) if site.ends_turns else None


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
    turns: dict[Site, int] = {}
    node: Node
    for node in nodes:
        if node.turn:
            turns[node.site] = max(turns.get(node.site, 0), node.turn)
    site: Site
    for site, count in turns.items():
        site.unrollings |= 1 << min(count, 31)
        site.ends_turns |= int(site.unrollings).bit_count() > _MOST_UNROLLINGS
