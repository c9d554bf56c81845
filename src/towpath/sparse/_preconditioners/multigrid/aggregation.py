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
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.runtime.core.devices import target_of

from .strength import Connections, Nodes, rows_of

# A node's state is 0 once it is out, or else its priority with its number in the low bits, and _ROOT if it is one.
_ROOT = 1 << 62
_NUMBER_BITS = 40
_GPU_ROUNDS_PER_WAIT = 4  # Rounds that find nothing left to do cost less than a wait for the device.


class Aggregates(NamedTuple):
    size: int
    of_row: Array  # each row's aggregate, or `size` if it is in none
    start: Array  # for each row, how many before it are in aggregates


def _first_state(node: int, is_connected: Any) -> int:
    mixed = node * 0x9E3779B1 & 0xFFFFFFFF
    mixed = (mixed ^ mixed >> 15) * 0x2C1B3C6D & 0xFFFFFFFF
    mixed = (mixed ^ mixed >> 13) * 0x297A2D39 & 0xFFFFFFFF
    return (mixed >> 11) + 1 << _NUMBER_BITS | node if is_connected[node] else 0


@kernel(check=False)
def _spread(node: int, start: Any, neighbour: Any, is_connected: Any, state: Any, nearby: Any, is_first: bool) -> None:
    """Finds the highest state among each node and its neighbours. A root or 0 is final."""
    if is_first:
        highest = _first_state(node, is_connected)
        for k in range(start[node], start[node + 1]):
            highest = max(highest, _first_state(int(neighbour[k]), is_connected))
        nearby[node] = highest
    elif 0 < nearby[node] < _ROOT:
        highest = int(state[node])
        for k in range(start[node], start[node + 1]):
            highest = max(highest, int(state[neighbour[k]]))
        nearby[node] = highest


@kernel(check=False)
def _decide(
    node: int, start: Any, neighbour: Any, is_connected: Any, state: Any, nearby: Any, is_first: bool, is_root: Any
) -> bool:
    """Returns whether the node was still undecided."""
    own = _first_state(node, is_connected) if is_first else int(state[node])
    is_undecided = 0 < own < _ROOT
    if is_undecided:
        highest = int(nearby[node])
        for k in range(start[node], start[node + 1]):
            highest = max(highest, int(nearby[neighbour[k]]))
        own = own | _ROOT if highest == own else 0 if highest >= _ROOT else own
    if is_undecided or is_first:
        state[node], is_root[node] = own, own >= _ROOT
    return is_undecided


@kernel(check=False, independent=True)
def _join(node: int, nodes: Any, graph: Any, value: Any, nearby: Any, number: Any, of_row: Any, is_member: Any) -> None:
    """A root's neighbours join it. Other nodes follow the one of those to which they are most strongly connected."""
    _, start, neighbour, _, is_coarsened = graph
    root, strongest = int(nearby[node]), -1.0
    if root < _ROOT:
        for k in range(start[node], start[node + 1]):
            if nearby[neighbour[k]] >= _ROOT and abs(value[k]) > strongest:
                root, strongest = int(nearby[neighbour[k]]), float(abs(value[k]))
    first, stop = rows_of(node, nodes)
    for i in range(first, stop):
        joins = root >= _ROOT and is_coarsened[i]
        is_member[i], of_row[i] = joins, number[root & (1 << _NUMBER_BITS) - 1 if joins else len(number) - 1]


def aggregate(nodes: Nodes, graph: Connections, value: Array) -> Aggregates:
    index, device = graph.start.dtype, graph.start.device
    state, nearby = (empty(nodes.size, np.int64, device=device) for _ in range(2))
    is_root, of_row, is_member = (
        empty(size, index, device=device) for size in (nodes.size + 1, nodes.rows, nodes.rows + 1)
    )
    operands = (graph.start, graph.neighbour, graph.is_connected, state, nearby)
    rounds_per_wait = _GPU_ROUNDS_PER_WAIT if target_of(device).is_gpu else 1
    for rounds in count(1):
        parallel_for(nodes.size, _spread, *operands, rounds == 1)
        undecided = parallel_reduce(nodes.size, _decide, *operands, rounds == 1, is_root)
        if rounds % rounds_per_wait == 0 and not int(undecided):
            break
    number = starts(is_root)
    parallel_for(nodes.size, _join, tuple(nodes), tuple(graph), value, nearby, number, of_row, is_member)
    return Aggregates(int(number[-1]), of_row, starts(is_member))
