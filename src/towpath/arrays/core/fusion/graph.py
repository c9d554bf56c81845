"""The graph of element-wise work that is waiting, and the limits on how long it waits."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from towpath.arrays.core import layouts
from towpath.compiler.fused.recipe import Step
from towpath.compiler.ir.types import DType
from towpath.runtime.core.deferred import Deferred, is_exposed, pending, submit_pending
from towpath.runtime.core.state import claims, lock
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_lane, current_scope

if TYPE_CHECKING:
    from towpath.arrays.core.array import Array

MOST_DEPTH = 64
MOST_STEPS = 256
MOST_OPERANDS = 24
_MOST_PENDING = 128
_MOST_ORPHANS = 3  # arrays that the program has dropped, and that one expression keeps
_BYTES_BETWEEN_SURVEYS = 32 << 20

_forget = pending.discard
_numbers = itertools.count()


class Node(Deferred):
    """A step on other nodes and numbers or, once it has a view, that memory. A view's node refers to its base."""

    __slots__ = (
        "args",
        "computed",
        "costly",
        "depth",
        "detail",
        "dtype",
        "leaves",
        "order",
        "shape",
        "size",
        "step",
        "steps",
        "view",
    )

    args: tuple[Any, ...]
    computed: bool  # whether a kernel has worked it out without keeping it
    costly: bool  # whether it, or a step below it, is more than an instruction
    detail: Any  # a ramp's strides, a check's site, or the view that is loaded from
    dtype: DType
    order: layouts.Order  # of its axes in memory, or of those of work on it alone if it has a view
    shape: tuple[int, ...]
    size: int
    step: Step
    view: View | None
    # Upper bounds, in which a shared node may count several times.
    depth: int
    leaves: int
    steps: int

    @staticmethod
    def of_view(view: View, base: Array | None = None) -> Node:
        node = Node(Node if base is None else base)
        node.engine, node.shape, node.size, node.dtype = view.engine, view.shape, view.size, view.dtype
        node.order = layouts.of_view(view.shape, view.strides) if len(view.shape) > 1 else None
        node.become(view)
        return node

    def strided(self) -> layouts.Strided:
        """Its shape, and the strides that it has or will have."""
        view = self.view
        return self.shape, layouts.dense_strides(self.shape, self.order) if view is None else view.strides

    def below(self) -> list[Node]:
        """Itself and the nodes that it still needs, each once."""
        found, seen = [self], {self}
        for node in found:
            for each in node.args:
                if type(each) is Node and each not in seen:
                    seen.add(each)
                    found.append(each)
        return found

    def has_history(self) -> bool:
        """Whether a kernel has already worked out part of it, and not kept that."""
        return any(each.args and each.computed for each in self.below())

    def operands(self) -> list[View]:
        return [view for each in self.below() if (view := each.view) is not None and each is not self]

    @staticmethod
    def submit_all(work: Sequence[Node]) -> None:
        _planner()(work)

    def become(self, view: View) -> None:
        """The view comes before the operands go, so that another thread always finds one or the other."""
        view.block.has_readers = True
        self.view, self.leaves, self.costly = view, 1, False
        self.depth = self.steps = 0
        self.args, self.detail, self.scope = (), None, None


@functools.cache
def _planner() -> Any:
    from .plan import evaluate  # with the code generator, which importing Towpath can do without

    return evaluate


class _Survey:
    bytes_since = 0  # that expressions have come to refer to


def node_of(array: Array) -> Node:
    node = array._node
    if node is None:
        node = array._node = Node.of_view(array._view, array if array._base is None else array._base)
        _Survey.bytes_since += array._view.block.size
    return node


def attach(
    array: Array, step: Step, args: tuple[Any, ...], shape: tuple[int, ...], size: int, engine: Engine, detail: Any
) -> None:
    """Makes a blank array stand for a step. It must be deferred or consumed before the caller returns."""
    array._node = node = Node(array, _forget)
    array._base = node.view = node.order = None
    node.step, node.args, node.detail = step, args, detail
    # At most three to a line, as Python builds a tuple for more, and every operator comes here.
    node.engine, node.shape, node.size = engine, shape, size
    node.number, node.scope, node.computed = next(_numbers), current_scope(), False
    node.dtype, costly = step.dtype, step.costly
    depth, steps, leaves = 0, 1, 0 if args else 1
    for each in args:
        if type(each) is Node:
            leaves += each.leaves
            if below := each.depth:  # It is 0 for memory, which adds no steps.
                depth = below if below > depth else depth
                steps, costly = steps + each.steps, costly or each.costly
            if each.order:
                node.order = layouts.of_elementwise(shape, tuple(arg.strided() for arg in args if type(arg) is Node))
    node.depth, node.steps, node.leaves = depth + 1, steps, leaves
    node.costly = costly


def publish(node: Node, view: View) -> None:
    """Gives a node the memory that a kernel has been submitted to write."""
    array = node()
    if not view.shape and array is not None and array._is_read_only:
        view = View(view.engine, view.buffer, view.dtype, (), (), writable=False)
    with lock:
        if node.view is None:  # Otherwise another thread was quicker.
            node.become(view)  # first, as the array can find its view from this after Ctrl-C
            if array is not None:
                array._view = view
        pending.discard(node)


def defer(node: Node) -> None:
    """Lets the node wait, unless that could show, or would take too much."""
    engine = node.engine
    must_run = not node.size or node.depth >= MOST_DEPTH or (claims and any(each.lent for each in list(claims)))
    if engine.closed or must_run or ((node.leaves > _MOST_ORPHANS + 1 or node.steps > MOST_STEPS) and _is_full(node)):
        _planner()([node])
        return
    pending.add(node)
    exposed = False
    for each in node.args:
        if type(each) is Node and (view := each.view) is not None:
            view.block.has_readers = True
            if (view.block.shared or view.buffer.origin) and is_exposed(view):
                exposed = True
    if exposed or (engine.has_adopted and _meets_adopted_stream(node)):
        pending.discard(node)  # Another library may write an operand at any moment.
        _planner()([node])
    elif len(pending) > _MOST_PENDING:
        middle = sorted(each.number for each in list(pending))[len(pending) // 2]
        submit_pending(lambda each: each.number < middle)
    elif _Survey.bytes_since > _BYTES_BETWEEN_SURVEYS:
        _Survey.bytes_since = 0
        submit_pending(_keeps_too_much)


def _meets_adopted_stream(node: Node) -> bool:
    lanes = [current_lane(node.engine), *(stamp.lane for view in node.operands() for stamp in view.block.stamps)]
    return any(lane and lane.adopted for lane in lanes)


def _is_full(node: Node) -> bool:
    is_within_bounds = node.steps <= MOST_STEPS and node.leaves <= MOST_OPERANDS
    if is_within_bounds and all(each.view is None for each in node.args if type(each) is Node):
        return False  # It brings in no array.
    nodes = node.below()
    leaves = [each for each in nodes if not each.args]
    node.steps, node.leaves = len(nodes) - len(leaves), len(leaves)
    return node.steps >= MOST_STEPS or node.leaves >= MOST_OPERANDS or len(_orphans(leaves)) > _MOST_ORPHANS


def _orphans(nodes: Sequence[Node]) -> dict[int, int]:
    """The size of each buffer that only expressions keep."""
    return {view.buffer.number: view.buffer.size for each in nodes if (view := each.view) and each() is None}


def _keeps_too_much(node: Deferred) -> bool:
    assert isinstance(node, Node)
    kept = sum(_orphans(node.below()).values())
    if kept <= max(node.size * node.dtype.itemsize, 1 << 20):
        return False
    return kept > 2 * node.size * max(node.dtype.itemsize, 8) or node.engine.is_half_full()
