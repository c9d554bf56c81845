"""Writes a small Python function for an expression that keeps coming back, which then skips the planning.

It checks that a graph has the same steps and layouts as the one that was planned, and submits the same kernel.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from towpath.compiler.fused.recipe import Step
from towpath.runtime.core.deferred import pending
from towpath.runtime.core.views import View
from towpath.runtime.submission.programs import Program
from towpath.runtime.submission.queues import current_lane
from towpath.runtime.submission.submit import Operation, submit

from .arrangement import Arrangement
from .graph import Node, publish

if TYPE_CHECKING:
    from .plan import Plan

# Takes the root and where to store it, or None for new memory. Returns whether the graph was its own.
Launcher = Callable[[Node, View | None], bool]

_SIGHTINGS = 4  # Writing one costs as much as planning about ten times.
_MOST_STEPS = 64
_MOST_LAUNCHERS = 12  # for one root step

by_step: dict[Step, list[Launcher]] = defaultdict(list)
_sightings: dict[object, int] = {}


def consider(plan: Plan, root: Node, program: Program, operation: Operation, arranged: Arrangement) -> None:
    """Before the plan, which has one store, is submitted. `operation` takes the nodes with its payload."""
    is_plain = len(plan.code) == len(plan.reads) + len(plan.nodes) and not (plan.flats or plan.sites or plan.revisits)
    is_plain &= all(each.args and each.size == plan.size for each in plan.nodes)
    if is_plain and len(plan.nodes) <= _MOST_STEPS:
        if len(_sightings) > 4096:
            _sightings.clear()
        key = program, arranged.lengths, arranged.packed
        _sightings[key] = count = _sightings.get(key, 0) + 1
        if count & count - 1 == 0 and count >= _SIGHTINGS:  # and ever more rarely, should it never fit
            launchers = by_step[root.step]
            if launcher := _Writer(plan, arranged).launcher(root, program, operation):
                launchers[:] = [launcher, *launchers[: _MOST_LAUNCHERS - 1]]


class _Writer:
    def __init__(self, plan: Plan, arranged: Arrangement) -> None:
        self._plan, self._arranged = plan, arranged
        self._lines: list[str] = []
        self._names: dict[Node, str] = {}
        self._operands: dict[int, str] = {}
        self._numbers: list[str] = []
        self._steps: list[str] = []
        self._scope: dict[str, Any] = {each.__name__: each for each in (Node, current_lane, publish, submit)}
        self._scope |= {"pending": pending, "engine": plan.engine, "address": struct.Struct("=q").pack}

    def launcher(self, root: Node, program: Program, operation: Operation) -> Launcher | None:
        plan, (_, written) = self._plan, self._plan.stores[0]
        self._guard(f"root.engine is not engine or destination is {'not ' * bool(plan.results)}None")
        if plan.results:
            self._guard(f"root.order != {root.order}" if root.order else "root.order")
        else:
            self._guard(self._differs("destination", plan.operands[written]))
        try:
            self._match(root, "root")
        except LookupError:
            return None  # Another thread has evaluated part of it.
        if (len(self._operands), len(self._steps)) != (len(plan.reads), len(plan.nodes)):
            return None  # The kernel also has work that is no part of this expression.
        reads = "".join(f"{name}, " for name in self._operands.values())
        if plan.results:
            shape, dtype = self._constant(root.shape), self._constant(root.dtype)
            self._lines.append("lane = current_lane(engine) if root.scope else engine.default_lane")
            self._lines.append(f"destination = engine.new_view({shape}, {dtype}, lane)")
            if root.order:
                self._lines.append(f"destination = destination.reshaped({shape}, {plan.operands[written].strides})")
        for at, name in self._operands.items() if not plan.results else ():
            self._guard(f"{name}.packed != destination.packed" if at == written else f"{name}.overlaps(destination)")
        operands = [self._packed(name, at) for at, name in sorted((self._operands | {written: "destination"}).items())]
        ranges = [str(each) for each in plan.ranges(self._arranged.lengths)]
        arguments = f"{self._constant(program.pack)}(0, {', '.join([*ranges, *operands, *self._numbers])})"
        payload = f"(({', '.join(self._steps)},), ({plan.size}, {arguments}))"
        self._lines.append(f"submit({self._constant(operation)}, ({reads}), (destination,), {payload})")
        self._lines += [f"{each}.computed = True" for each in self._steps]
        self._lines += ["publish(root, destination)"] * bool(plan.results)
        text = "\n    ".join(["def launch(root, destination):", *self._lines, "return True"])
        exec(compile(text, "<launcher of an expression>", "exec"), self._scope)
        launcher: Launcher = self._scope["launch"]
        return launcher

    def _constant(self, value: object) -> str:
        self._scope[name := f"constant{len(self._scope)}"] = value
        return name

    def _guard(self, differs: str) -> None:
        self._lines.append(f"if {differs}: return False")

    def _differs(self, name: str, view: View) -> str:
        like = self._constant((view.signature, view.shape, view.strides))
        return f"({name}.signature, {name}.shape, {name}.strides) != {like}"

    def _packed(self, name: str, at: int) -> str:
        if self._plan.operands[at].packed[8:] == self._arranged.packed[at]:
            return f"{name}.packed"
        return f"address({name}.address) + {self._constant(self._arranged.packed[at])}"

    def _match(self, node: Node, name: str) -> None:
        """In the order of `Plan.add`, which is that of the numbers."""
        if self._names.setdefault(node, name) != name:
            self._guard(f"{name} is not {self._names[node]}")
        elif node not in self._plan.nodes:
            self._match_leaf(node, name)
        else:
            args, is_root = node.args, name == "root"
            if not args:
                raise LookupError
            self._lines.append(f"args = {name}.args")
            self._guard(f"not args or {name}.step is not {self._constant(node.step)} or {name}.computed")
            if not is_root:
                is_held = f" or {name} in pending" * bool(self._plan.results)
                self._guard(f"{name}.scope is not root.scope{is_held}")
            names = [f"n{len(self._lines)}_{at}" for at in range(len(args))]
            self._lines.append(f"{', '.join(names)}, = args")
            pairs = list(zip(args, names, strict=True))
            self._guard(" or ".join(f"type({b}) is {'not ' * (type(a) is Node)}Node" for a, b in pairs))
            for each, own in pairs:
                if type(each) is Node:
                    self._match(each, own)
            self._numbers += [
                f"{b}.real, {b}.imag" if type(a) is complex else b for a, b in pairs if type(a) is not Node
            ]
            self._steps.append(name)

    def _match_leaf(self, node: Node, name: str) -> None:
        view, own = node.view, f"{name}_view"
        assert view is not None
        keys = [(each.packed, each.dtype) for each in self._plan.reads]
        self._guard(f"({own} := {name}.view) is None or {self._differs(own, view)}")
        first = self._operands.setdefault(keys.index((view.packed, view.dtype)), own)
        if first != own:
            self._guard(f"{own}.packed != {first}.packed")
