"""Groups strongly connected nodes into aggregates, which become the next level's nodes.

The aggregates' roots are a maximal set of nodes more than two strong connections apart. In each round, an undecided
node becomes a root if it has the highest priority within that distance, and drops out if a root is that near.
Priorities are a hash of the node's number, so the result does not depend on the order in which threads run.
"""

from __future__ import annotations

from itertools import count
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.compressed.rows import starts
from towpath.groups.group import Group
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.runtime.core.devices import target_of

from .layout import Ghosts
from .strength import Connections, Nodes, rows_of

# A node's state is 0 once it is out. Otherwise it has its priority above its number, and _ROOT if it is one.
_ROOT = 1 << 62
_NUMBER_BITS = 40
_GPU_ROUNDS_PER_WAIT = 4  # Rounds that find nothing left to do cost less than a wait for the device.


class Aggregates(NamedTuple):
    size: int  # how many have their root on this rank
    of_row: Array  # each row's aggregate, counting from this rank's first, or `size` if it is in none
    start: Array  # for each row, how many before it are in aggregates


def _first_state(number: int) -> int:
    mixed = number * 0x9E3779B1 & 0xFFFFFFFF
    mixed = (mixed ^ mixed >> 15) * 0x2C1B3C6D & 0xFFFFFFFF
    mixed = (mixed ^ mixed >> 13) * 0x297A2D39 & 0xFFFFFFFF
    return ((mixed >> 11) + 1) << _NUMBER_BITS | number


def _highest_nearby(node: int, graph: Any, states: Any) -> int:
    highest = int(states[node])
    for k in range(graph.start[node], graph.start[node + 1]):
        highest = max(highest, int(states[graph.neighbour[k]]))
    return highest


@kernel(check=False)
def _begin(node: int, first: int, is_connected: Any, state: Any, nearby: Any, is_root: Any) -> None:
    state[node], nearby[node], is_root[node] = _first_state(first + node) if is_connected[node] else 0, 1, 0


@kernel(check=False)
def _spread(node: int, graph: Any, state: Any, nearby: Any) -> None:
    if 0 < nearby[node] < _ROOT:  # A root or 0 is final.
        nearby[node] = _highest_nearby(node, graph, state)


@kernel(check=False)
def _decide(node: int, graph: Any, nearby: Any, state: Any, is_root: Any) -> bool:
    """Returns whether the node is still undecided."""
    own = int(state[node])
    if not 0 < own < _ROOT:
        return False
    highest = _highest_nearby(node, graph, nearby)
    if highest == own:
        state[node], is_root[node] = own | _ROOT, 1
    elif highest >= _ROOT:
        state[node] = 0
    return own < highest < _ROOT


@kernel(check=False)
def _label_roots(node: int, first: int, roots_before: Any, label: Any) -> None:
    label[node] = first + roots_before[node] if roots_before[node + 1] > roots_before[node] else -1


@kernel(check=False, independent=True)
def _join(node: int, nodes: Any, graph: Any, value: Any, label: Any, own: Any, out: Any) -> None:
    """A node with no aggregate takes that of the neighbour to which it is most strongly connected."""
    (first_own, own_count), (new_label, of_row, is_member) = own, out
    chosen, strongest = label[node], -1.0
    if chosen < 0:
        for k in range(graph.start[node], graph.start[node + 1]):
            if label[graph.neighbour[k]] >= 0 and abs(value[k]) > strongest:
                chosen, strongest = label[graph.neighbour[k]], float(abs(value[k]))
    new_label[node] = chosen
    first, stop = rows_of(node, nodes)
    for i in range(first, stop):
        joins = chosen >= 0 and graph.is_coarsened[i]
        is_member[i], of_row[i] = joins, int(chosen) - first_own if joins else own_count


def aggregate(nodes: Nodes, graph: Connections, value: Array, ghosts: Ghosts, group: Group) -> Aggregates:
    """`ghosts` gives the states of the graph's nodes on other ranks. An aggregate belongs to its root's rank."""
    index, device = graph.start.dtype, graph.start.device
    with group.together():
        state, nearby = (empty(nodes.size, np.int64, device=device) for _ in range(2))
        sizes = (nodes.size + 1, nodes.size, nodes.size, nodes.rows, nodes.rows + 1)
        is_root, label, new_label, of_row, is_member = (empty(size, index, device=device) for size in sizes)
    parallel_for(nodes.size, _begin, nodes.first, graph.is_connected, state, nearby, is_root)
    rounds_per_wait = max(group.gather(_GPU_ROUNDS_PER_WAIT if target_of(device).is_gpu else 1))
    for rounds in count(1):
        parallel_for(nodes.size, _spread, graph, ghosts.extend(state), nearby)
        undecided = parallel_reduce(nodes.size, _decide, graph, ghosts.extend(nearby), state, is_root)
        if rounds % rounds_per_wait == 0 and group.sum(undecided) == [0]:
            break
    roots_before = starts(is_root)
    counts = group.gather(int(roots_before[-1]))
    own = sum(counts[: group.rank]), counts[group.rank]
    parallel_for(nodes.size, _label_roots, own[0], roots_before, label)
    for _ in range(2):  # the roots' neighbours, and then theirs
        parallel_for(nodes.size, _join, nodes, graph, value, ghosts.extend(label), own, (new_label, of_row, is_member))
        label, new_label = new_label, label
    return Aggregates(own[1], of_row, starts(is_member))
