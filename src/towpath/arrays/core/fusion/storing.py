"""Kernels that write an expression into an existing array."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from towpath.arrays.core import assignment
from towpath.compiler.fused.recipe import Scatter
from towpath.runtime.core.deferred import submit_readers
from towpath.runtime.core.views import View

from .graph import Node
from .plan import Plan, Stale, evaluate, is_same, repeat

_ATOMICS: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}


def store(destination: View, value: Node) -> None:
    """The value has the destination's dtype and device, and broadcasts to its shape."""
    destination.engine.check_open()
    while destination.size:
        with contextlib.suppress(Stale):
            submit_readers((destination,))
            if value.view is not None:
                return assignment.assign(destination, value.view)
            if repeat(value, destination):
                return None
            plan = Plan(destination.engine, destination.shape, destination.size)
            slot = plan.add(value)
            if any(each.overlaps(destination) and not is_same(each, destination) for each in plan.reads):
                evaluate([value])  # One element's store would change what another has yet to read.
            elif value.view is None:
                plan.keep_what_is_revisited()
                plan.store(slot, destination)
                return plan.run(value)
    return None


def scatter(
    flat: View, shape: tuple[int, ...], offsets: Node, values: Node, condition: Node | None, atomic: str | None = None
) -> None:
    """`flat[offsets] = values` where the condition holds, in no order. All three broadcast to the shape."""
    size = int(np.prod(shape))
    nodes = [offsets, values, *([condition] if condition else [])]
    while size:
        with contextlib.suppress(Stale):
            submit_readers((flat,))
            plan = Plan(flat.engine, shape, size)
            slots = [plan.add(each) for each in nodes]
            if any(map(flat.overlaps, plan.reads)):
                nodes = [_detached(each, flat) for each in nodes]
                continue
            plan.keep_what_is_revisited()
            plan.writes.append(flat)
            if plan.is_small:
                return plan.run_in_numpy(_NumpyScatter(flat.as_numpy(), shape, slots, atomic))
            plan.flats.append(flat)
            sink = Scatter(slots[0], slots[1], slots[2] if condition else None, atomic, flat.dtype)
            return plan.launch(plan.arrangement(ordered=True), sink)
    return None


def _detached(node: Node, view: View) -> Node:
    """The node's present value, in memory apart from the view."""
    evaluate([node])
    assert node.view is not None
    if not node.view.overlaps(view):
        return node
    return Node.of_view(assignment.copy_of(node.view))


class _NumpyScatter:
    def __init__(self, target: Any, shape: tuple[int, ...], slots: list[int], atomic: str | None) -> None:
        self._target, self._shape, self._slots, self._atomic = target, shape, slots, atomic

    def __call__(self, values: list[Any]) -> None:
        offsets, given, *condition = (np.broadcast_to(values[each], self._shape).ravel() for each in self._slots)
        if condition:
            offsets, given = offsets[condition[0]], given[condition[0]]
        if self._atomic:
            _ATOMICS[self._atomic].at(self._target, offsets, given)
        else:
            self._target[offsets] = given
