"""An index with masks or arrays of integers, as an expression for offsets, by NumPy's rules."""

from __future__ import annotations

import math
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import TP_BOOL, TP_F16
from cython.cimports.towpath.support.capacities import MOST_AXES

from towpath.arrays.core import assignment, elementwise, layouts
from towpath.arrays.core.fusion import folding
from towpath.arrays.core.masked import host_array
from towpath.runtime.core.submitters import is_alone
from towpath.runtime.core.views import row_major

from . import masks

if not cython.compiled:
    from towpath.arrays.core.array import Array
    from towpath.arrays.core.elementwise import in_one_place, site_of_caller
    from towpath.arrays.core.fusion.graph import Node, new_node, new_ramp, resolved, strided
    from towpath.arrays.core.fusion.opcodes import Opcode, opcode_of
    from towpath.arrays.core.fusion.schedule import defer, evaluate_one
    from towpath.arrays.core.handle import Handle, wrap
    from towpath.arrays.core.indexing import is_advanced, select
    from towpath.runtime.core.views import DTYPE_CODES, Value, View

_INT64 = np.dtype(np.int64)
_ADD = cython.declare(Opcode, opcode_of(np.add, (_INT64, _INT64), _INT64))
_MULTIPLY = cython.declare(Opcode, opcode_of(np.multiply, (_INT64, _INT64), _INT64))
_EQUAL = cython.declare(Opcode, opcode_of(np.equal, (_INT64, _INT64), np.dtype(bool)))
_CHECKED = cython.declare(Opcode, opcode_of("checked", (_INT64, _INT64), _INT64))
_LOADS = [opcode_of("load", (_INT64,), dtype) for dtype in DTYPE_CODES]
_OUT_OF_BOUNDS = [f"index {{index}} is out of bounds for axis {axis} with size {{extent}}" for axis in range(MOST_AXES)]


def normal_keys(x: Handle, key: Any) -> list[Any]:
    """With each array of indexes as a Towpath array on the device of `x`, or as NumPy."""
    keys = []
    for part in key if isinstance(key, tuple) else (key,):
        if is_advanced(part):
            if isinstance(part, Handle) or hasattr(part, "__cuda_array_interface__"):
                part = in_one_place((part, x))[0]
            else:
                part = host_array(part, None if isinstance(part, np.ndarray) or np.size(part) else np.int64)
            is_ours: bool = isinstance(part, Handle)
            if cython.cast(Handle, part).operand().code >= TP_F16 if is_ours else part.dtype.kind not in "biu":
                raise IndexError(f"arrays used as indices must be of integer or boolean type, not {part.dtype}")
        keys.append(part)
    return keys


@cython.ccall
def is_mask(key: Any) -> bool:
    if isinstance(key, Handle):
        return cython.cast(Handle, key).operand().code == TP_BOOL
    return isinstance(key, np.ndarray) and key.dtype.kind == "b"


def gather(x: Handle, key: Any, row_major_result: bool = False) -> Array:
    keys = normal_keys(x, key)
    if len(keys) == 1 and is_mask(keys[0]) and keys[0].shape == x.shape and x.ndim:
        return masks.compressed(in_one_place((keys[0], x))[0], x)
    loaded: Node | None = _from_vector(x.submitted(), keys[0]) if len(keys) == 1 else None
    if loaded is None:
        selection: Selection = Selection(x, keys)
        if not selection.size:
            selection.check()
            return wrap(assignment.new_view(x._engine, selection.shape, x.dtype))
        loaded = _loaded(selection.flat, selection.offsets())
        loaded.order = None if row_major_result or loaded.ndim < 2 else selection.order()
    result: Any = wrap(loaded)
    if loaded.engine.default_lane is None or loaded.scope is not None or not is_alone():
        evaluate_one(loaded, "its indexes must be checked")
    else:  # A bad index is raised at the next wait, even if the result is dropped.
        loaded.await_check()
        defer(loaded)
    return result


@cython.cfunc
def _from_vector(vector: View, key: Any) -> Node | None:
    """A vector with no gaps needs no `Selection`, as the indexes are the offsets."""
    if vector.ndim != 1 or vector.steps[0] != 1 or not vector.size or not isinstance(key, Handle):
        return None
    positions: Value = cython.cast(Handle, key).operand()
    if positions.ndim != 1 or not positions.size or positions.code == TP_BOOL:
        return None
    return _loaded(vector, _checked(positions, 0, vector.size))


@cython.cfunc
def _checked(positions: Value, axis: i64, extent: i64) -> Node:
    node: Node = new_node(_CHECKED, positions.engine, positions, extent, None)
    node.detail = site_of_caller(IndexError, _OUT_OF_BOUNDS[axis])
    return node


@cython.cfunc
def _loaded(flat: View, offsets: Node) -> Node:
    node: Node = new_node(_LOADS[flat.code], flat.engine, offsets, None, None)
    node.second = flat
    node.summarise()
    return node


@cython.no_gc
@cython.cclass
class Index:
    """The positions along one axis."""

    def __init__(self, positions: Handle, axis: i64, extent: i64, stride: i64, on_host: Any = None) -> None:
        self.positions, self.axis, self.extent, self.stride = positions.operand(), axis, extent, stride
        self.on_host = on_host  # the same positions, if NumPy gave them

    def check_on_host(self) -> None:
        """As far as the host can, without waiting."""
        positions, extent = self.on_host, self.extent
        if positions is not None and (wrong := (positions < -extent) | (positions >= extent)).any():
            raise IndexError(_OUT_OF_BOUNDS[self.axis].format(index=positions[wrong][0], extent=extent))
        if not extent:
            raise IndexError(f"axis {self.axis} has size 0, so every index is out of bounds")


@cython.no_gc
@cython.cclass
class Selection:
    def __init__(self, x: Handle, keys: list[Any]) -> None:
        view: View = x.submitted()
        self._x, self._masks, self._arrays = x, 0, 0
        self._indexes: list[Index] = []
        taken: i64 = 0
        for key in keys:
            taken += key.ndim if is_mask(key) else key is not None and key is not Ellipsis
        basic: list[Any] = []
        axis: i64 = 0
        for key in keys:
            if not is_advanced(key):
                basic.append(key)
                axis += max(view.ndim - taken, 0) if key is Ellipsis else key is not None
                continue
            count: i64 = key.ndim if is_mask(key) else 1
            if axis + count > view.ndim:
                raise IndexError(f"too many indexes: the array has {view.ndim} dimensions, and {taken} were given")
            self._add(key, axis, view)
            basic += [0] * count
            axis += count
        # The array axes are given one element each here, so that index 0 is there to take.
        shrunk: View = view.blank(view.ndim)
        for axis in range(view.ndim):
            shrunk.extents[axis], shrunk.steps[axis] = view.extents[axis], view.steps[axis]
        index: Index
        for index in self._indexes:
            if index.axis >= 0:
                shrunk.extents[index.axis] = 1
        self._rest = select(shrunk.finished(0), tuple(basic))  # what each entry of the arrays selects
        self._place = _place_among(keys, view.ndim - taken)
        self._together = _broadcast([index.positions.shape for index in self._indexes])
        self.shape = self._spread(self._rest.shape, self._together)
        self.size = self._rest.size
        for extent in self._together:
            self.size *= extent
        self.flat = view.blank(1)
        self.flat.offset, self.flat.extents[0], self.flat.steps[0] = (
            view.start,
            (view.stop - view.start) // view.itemsize,
            1,
        )
        self.flat.finished(0)
        for index in self._indexes:
            if (index.on_host is not None or not index.extent) and 0 not in self._together:
                index.check_on_host()

    def _spread(self, rest: Any, together: Any) -> Any:
        """Something for each of the result's axes, from those of the basic indexes and those of the arrays."""
        return rest[: self._place] + together + rest[self._place :] if rest else together

    def _add(self, key: Any, axis: i64, view: View) -> None:
        self._arrays += 1
        if not is_mask(key):
            host = None if isinstance(key, Handle) else key
            positions = key if host is None else self._on_device(host.astype(np.int64, copy=False))
            self._indexes.append(Index(positions, axis, view.extents[axis], view.steps[axis], host))
            return
        self._masks += 1
        if key.shape != view.shape[axis : axis + key.ndim] and key.size:
            raise IndexError(
                f"a mask of shape {key.shape} does not match the indexed array's {view.shape[axis : axis + key.ndim]}"
            )
        if not key.ndim:
            self._indexes.append(Index(self._on_device(np.zeros(int(bool(key)), np.int64)), -1, 1, 0))
            return
        for at, positions in enumerate(np.nonzero(key) if isinstance(key, np.ndarray) else masks.nonzero(key), axis):
            self._indexes.append(Index(self._on_device(positions), at, view.shape[at], view.strides[at]))

    def _on_device(self, positions: Any) -> Any:
        return in_one_place((positions, self._x))[0]

    def _combined(self, strides: Any) -> Node:
        """The sum of the checked indexes times these strides, or their own, shaped to broadcast against the result."""
        engine, after = self.flat.engine, self._rest.ndim - self._place
        total: Any = None
        at: i64
        for at in range(len(self._indexes)):
            index: Index = self._indexes[at]
            positions: Value = index.positions
            if after:
                if type(positions) is Node:
                    evaluate_one(positions)
                positions = select(cython.cast(View, resolved(positions)), (..., *(None,) * after))
            term: Node = _checked(positions, index.axis, index.extent)
            stride: i64 = index.stride if strides is None else strides[at]
            term = term if stride == 1 else new_node(_MULTIPLY, engine, term, stride, None)
            total = term if total is None else new_node(_ADD, engine, total, term, None)
        return total

    def offsets(self) -> Node:
        """Of the selected elements in `flat`."""
        total: Node = self._combined(None)
        rest: View = self._rest
        if rest.ndim:
            shape, strides = self._spread(rest.shape, (1,) * len(self._together)), self._rest_strides()
            total = new_node(_ADD, rest.engine, total, new_ramp(rest.engine, shape, strides), None)
        first: i64 = (rest.offset - self.flat.offset) // rest.itemsize
        return new_node(_ADD, rest.engine, total, first, None) if first or rest.ndim else total

    def _rest_strides(self) -> Any:
        return self._spread(self._rest.strides, (0,) * len(self._together))

    def order(self) -> Any:
        """In NumPy's result the axes of the index arrays are the slowest, wherever they stand."""
        count, strides = len(self._together), self._rest_strides()
        # Only if they stand alone do the index arrays' own layouts count.
        indexed = layouts.loop_order(
            count, [strided(index.positions) for index in self._indexes if self._rest.size == 1]
        )
        others = sorted(
            [(-abs(strides[axis]), axis) for axis in range(len(strides)) if not 0 <= axis - self._place < count]
        )
        return layouts.as_order(self.shape, [self._place + axis for axis in indexed] + [axis for _, axis in others])

    def check(self) -> None:
        """Submits the check of the indexes alone, for when they select nothing."""
        if 0 not in self._together and True in [index.on_host is None for index in self._indexes]:
            evaluate_one(self._combined([0] * len(self._indexes)))

    def comes_last(self) -> Node | None:
        """Of the entries that name one element, NumPy's assignment keeps the last. None if that happens by itself."""
        engine, extents = self.flat.engine, [index.extent for index in self._indexes]
        if self.size <= engine.small or self._is_distinct():
            return None
        shape = self._together + (1,) * (self._rest.ndim - self._place)
        latest = assignment.new_view(
            engine, (math.prod(extents),), np.dtype("i4" if math.prod(shape) < 2**31 else "i8")
        )
        for atomic in (None, "max"):  # The first pass leaves any entry's turn, so nothing needs clearing.
            turns = new_ramp(engine, shape, row_major(shape))
            folding.scatter(latest, shape, self._combined(row_major(extents)), turns, None, atomic)
        winners: Node = _loaded(latest, self._combined(row_major(extents)))
        return new_node(_EQUAL, engine, winners, new_ramp(engine, shape, row_major(shape)), None)

    def _is_distinct(self) -> bool:
        if self._masks == self._arrays == 1:
            return True
        first: Index = self._indexes[0]
        if first.on_host is None or first.on_host.shape != self._together:
            return False
        return bool(np.unique(first.on_host.astype(np.int64) % first.extent).size == first.on_host.size)


@cython.cfunc
def _broadcast(shapes: list[Any]) -> Any:
    try:
        return shapes[0] if len(shapes) == 1 else elementwise.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise IndexError(f"indexing arrays could not be broadcast together with shapes {listed}") from None


@cython.cfunc
def _place_among(keys: list[Any], in_ellipsis: i64) -> i64:
    """Where the arrays' axes go in the result: in their own place if nothing separates them, else first."""
    first: i64 = -1
    count: i64 = 0
    at: i64
    for at in range(len(keys)):
        if not (keys[at] is None or keys[at] is Ellipsis or type(keys[at]) is slice):
            first, count = at if first < 0 else first, count + 1
            if at - first >= count:
                return 0
    if not first:
        return 0
    return sum([in_ellipsis if key is Ellipsis else 1 for key in keys[:first]])
