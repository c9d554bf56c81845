"""Refuses a recorded block that leaves a name on another array than it began with, as `x = x + 1` does.

Running such a block again would use the new array, whereas a replay uses the old one. The same goes for a number
that the block turns into an array, as `total += x.sum()` does.
"""

from __future__ import annotations

import contextlib
import inspect
from collections import deque
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from towpath.runtime.core import neighbours
from towpath.runtime.core.buffers import Buffer
from towpath.runtime.core.faults import PACKAGE

from . import reachable
from .live_names import names_after

_FOREIGN = 0  # in place of a buffer's number. The range is then of addresses.


class _Memory(NamedTuple):
    """An array, which this does not keep alive."""

    buffer: int
    start: int
    stop: int
    shape: tuple[int, ...]
    layout: object  # with the address


_PENDING = _Memory(-1, 0, 0, (), None)
_NUMBER = _Memory(-1, 0, 0, (), "number")
_NUMBERS = (int, float, complex, np.number, np.bool_)
_Tree = dict[tuple[str, Any], "_Tree | _Memory"]  # as `reachable.Parts`. Objects that are met twice share theirs.


class Bindings:
    """The arrays that a `with` block can reach as it begins, through variables that it may read before assigning."""

    def __init__(self, caller: FrameType) -> None:
        self._frames = [(frame, names_after(frame.f_code, frame.f_lasti, True)) for frame in _with_statements(caller)]
        self._updated = {name for _, names in self._frames for name in names.updated}  # by any code within reach
        self._trees = [
            _snapshot(reachable.variables(frame, names.read_first), self._updated) for frame, names in self._frames
        ]

    def check(self, used: Iterable[tuple[Buffer, int, int]]) -> None:
        """`used` gives the bytes of every operand in the block."""
        ranges: dict[int, set[tuple[int, int]]] = {}
        for buffer, start, stop in used if self._frames else ():
            ranges.setdefault(buffer.number, set()).add((start, stop))
            if buffer.origin:
                ranges.setdefault(_FOREIGN, set()).add((buffer.block.address + start, buffer.block.address + stop))
                if isinstance(owner := buffer.origin.owner, tuple) and (in_pyopencl := _memory(owner[0])):
                    ranges[_FOREIGN].add((in_pyopencl.start, in_pyopencl.stop))
        for (frame, names), tree in zip(self._frames, self._trees, strict=True):
            for path, old in _rebound(tree, reachable.variables(frame, names.read_first), self._updated):
                if old is _NUMBER:
                    raise RuntimeError(
                        f"The recorded block reads the number that '{path}' names, and leaves an array under that "
                        "name.\nEvery replay would start from that number again. To carry the value on, start from an "
                        "array, such as tp.zeros(()), and update it in place. To start afresh, set it inside the block."
                    )
                if any(start < old.stop and old.start < stop for start, stop in ranges.get(old.buffer, ())):
                    raise RuntimeError(
                        f"The recorded block uses the array that '{path}' names, and leaves another under that name.\n"
                        "Every replay would use the first again. Update it in place, as in x[...] = f(x), or record an "
                        "even number of swaps. If the block never reads that name's first value, set it to None "
                        f"beforehand.{scalar_hint(old.shape)}"
                    )


def scalar_hint(shape: tuple[int, ...]) -> str:
    return "" if shape else " A scalar such as x.sum() is replaced even by +=, so start from tp.array(s)."


def _with_statements(caller: FrameType) -> list[FrameType]:
    """The user's frames that are entering the recording: several, if it is wrapped in another context manager."""
    frames = []
    frame: FrameType | None = caller
    while frame and not frame.f_code.co_filename.startswith(PACKAGE):
        outer = frame.f_back
        if frame.f_globals is not vars(contextlib):
            frames.append(frame)
            is_generator = frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
            is_managed = is_generator and outer and outer.f_globals is vars(contextlib)
            if not (is_managed or frame.f_code.co_name in ("__enter__", "__aenter__")):
                break
        frame = outer
    return frames


def _memory(value: Any) -> _Memory | None:
    """An array's place in memory, or None for any other object. It submits no pending work."""
    if hasattr(type(value), "_view_unless_pending"):
        view = value._view_unless_pending
        return _PENDING if view is None else _Memory(view.buffer.number, view.start, view.stop, view.shape, view.packed)
    if neighbours.owns(value):
        with contextlib.suppress(AttributeError, RuntimeError, TypeError):  # It cannot be an operand.
            found = value.__cuda_array_interface__
            address, shape = found["data"][0], tuple(found["shape"])
            return _Memory(_FOREIGN, address, address + value.nbytes, shape, (address, shape, found.get("strides")))
    if neighbours.is_pyopencl_array(value) and hasattr(value.base_data, "int_ptr"):
        start = (value.base_data.int_ptr << 64) + value.offset  # It has no address, but its buffer has a handle.
        return _Memory(_FOREIGN, start, start + value.nbytes, value.shape, (start, value.shape, value.strides))
    return None


def _snapshot(roots: reachable.Parts, updated: set[str]) -> _Tree:
    """The nearest objects come first, in case there are too many. It adds the names that their code updates."""
    whole: _Tree = {}
    trees: dict[int, _Tree | _Memory] = {}
    objects: list[tuple[_Tree, Any]] = []  # It keeps them alive, so that no `id` is reused.

    def fill(tree: _Tree, parts: reachable.Parts) -> None:
        for step, part in parts.items():
            if issubclass(type(part), _NUMBERS):
                tree[step] = _NUMBER
                continue
            if id(part) not in trees:
                found = trees[id(part)] = _memory(part) or {}
                if isinstance(found, dict):
                    objects.append((found, part))
            tree[step] = trees[id(part)]

    fill(whole, roots)
    for tree, holder in objects:
        if len(trees) > reachable.MOST_OBJECTS:
            break
        fill(tree, reachable.parts(holder))
        if names := reachable.names(holder):
            updated |= names.updated
    return whole


def _rebound(whole: _Tree, roots: reachable.Parts, updated: set[str]) -> list[tuple[str, _Memory]]:
    """Each path that leads to another array than it did, with the earlier one, or with a number that was updated."""
    rebound = []
    seen: dict[tuple[int, int], object] = {}
    unvisited = deque([("", "", whole, roots)])
    while unvisited:
        path, container, tree, parts = unvisited.popleft()
        if isinstance(defaults := tree.get(reachable.CLASS), dict):  # Assigning to `self.x` hides the class's `x`.
            tree = tree | {step: defaults[step] for step in parts if step in defaults and step not in tree}
        for step, old in tree.items():
            part = parts.get(step)
            name = step[1] if type(step[1]) is str else container
            if old is _NUMBER:
                # Merely replacing one is right, as when a residual starts as 1.0.
                if (name in updated or (step[0] == reachable.ITEM and container in updated)) and _memory(part):
                    rebound.append((step[0].format(path, step[1]), _NUMBER))
            elif isinstance(old, _Memory):
                if (new := _memory(part)) and new.layout != old.layout:
                    rebound.append((step[0].format(path, step[1]), old))
            elif old and part is not None and (id(old), id(part)) not in seen:
                seen[id(old), id(part)] = part
                unvisited.append((step[0].format(path, step[1]), name, old, reachable.parts(part)))
    return rebound
