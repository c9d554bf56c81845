"""Indexing with masks and arrays of integers, by NumPy's rules. An index becomes an expression for offsets."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core import assignment, elementwise, indexing, layouts
from towpath.arrays.core.array import Array
from towpath.arrays.core.fusion import folding, storing
from towpath.arrays.core.fusion.graph import node_of
from towpath.arrays.core.masked import host_array, refuse_masked
from towpath.compiler.fused.recipe import INT64
from towpath.compiler.ir import nodes as ir
from towpath.runtime.core.faults import caller
from towpath.runtime.core.views import View, row_major

_OUT_OF_BOUNDS = "index {{index}} is out of bounds for axis {axis} with size {{extent}}"


class _Index(NamedTuple):
    positions: Array
    axis: int
    extent: int
    stride: int
    on_host: Any = None  # the same positions, if NumPy gave them


def _check_on_host(index: _Index) -> None:
    """As far as the host can, without waiting."""
    positions, extent = index.on_host, index.extent
    if positions is not None and (wrong := (positions < -extent) | (positions >= extent)).any():
        raise IndexError(_OUT_OF_BOUNDS.format(axis=index.axis).format(index=positions[wrong][0], extent=extent))
    if not extent:
        raise IndexError(f"axis {index.axis} has size 0, so every index is out of bounds")


def gather(x: Array, key: Any, row_major_result: bool = False) -> Array:
    keys = _keys(x, key)
    if len(keys) == 1 and _is_mask(keys[0]) and keys[0].shape == x.shape and x.ndim:
        return _compressed(elementwise.as_arrays(keys[0], x)[0], x)
    selection = _Selection(x, keys)
    if not math.prod(selection.shape):
        selection.check()
        return Array(assignment.new_view(x._engine, selection.shape, x.dtype))
    loaded = elementwise.special("load", (INT64,), x.dtype, selection.offsets(), detail=selection.flat)
    elementwise.in_order(loaded, None if row_major_result else selection.order())
    loaded._view  # noqa: B018, so that a bad index is raised at the next wait even if the result is dropped
    return loaded


def scatter(x: Array, key: Any, value: Any) -> None:
    keys = _keys(x, key)
    if not isinstance(value, Array):
        value = elementwise.as_arrays(value if hasattr(value, "__cuda_array_interface__") else _as(value, x), x)[0]
    value = value.to_device(x.device)
    value = value if value.dtype == x.dtype else elementwise.cast(value, x.dtype)
    is_one_mask = len(keys) == 1 and _is_mask(keys[0]) and keys[0].shape == x.shape[: keys[0].ndim]
    if is_one_mask and keys[0].ndim == x.ndim and value.ndim > 1:
        raise TypeError(f"A mask of a whole array takes a number or a 1-d array, not values of shape {value.shape}.")
    if is_one_mask and value.size == 1:
        mask = elementwise.as_arrays(keys[0], x)[0]  # The host need not know how many there are.
        mask = mask if mask.ndim == x.ndim else mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        x._assign(x._view, elementwise.choice(mask, value if not value.ndim else value.reshape(()), x))
        return
    selection = _Selection(x, keys)
    indexing.check_broadcast(value.shape, selection.shape)
    if value.ndim > len(selection.shape):
        value = value.reshape(value.shape[value.ndim - len(selection.shape) :])
    if math.prod(selection.shape):
        wins = None if value.size == 1 else selection.comes_last()
        storing.scatter(
            selection.flat,
            selection.shape,
            node_of(selection.offsets()),
            node_of(value),
            None if wins is None else node_of(wins),
        )
    else:
        selection.check()


def _as(value: Any, x: Array) -> Any:
    refuse_masked(value)
    holder = np.empty(np.shape(value), x.dtype)
    holder[...] = value  # NumPy says what fits
    return holder[()]


def nonzero(x: Array) -> tuple[Array, ...]:
    if not x.ndim:
        raise ValueError("nonzero takes an array of at least one dimension. Reshape this one first.")
    flat = _compressed(x, elementwise.ramp(x.shape, row_major(x.shape), x._engine))
    if x.ndim == 1:
        return (flat,)
    return tuple(
        flat // (stride or 1) % (extent or 1) for extent, stride in zip(x.shape, row_major(x.shape), strict=True)
    )


def _compressed(mask: Array, values: Array) -> Array:
    """The values where the mask, of their shape, is true. The host waits for their number."""
    mask = mask if mask.dtype == bool else mask != 0
    counts = Array(assignment.new_view(mask._engine, mask.shape, np.dtype(np.int32 if mask.size < 2**31 else np.int64)))
    if mask.size:
        folding.scan(node_of(mask), "sum", None, counts._view)
    result = assignment.new_view(mask._engine, (int(counts[(-1,) * mask.ndim]) if mask.size else 0,), values.dtype)
    if result.size:
        places = elementwise.build(np.subtract, (counts, np.int64(1)))
        storing.scatter(result, mask.shape, node_of(places), node_of(values), node_of(mask))
    return Array(result)


def _is_mask(key: Any) -> bool:
    return isinstance(key, Array | np.ndarray) and key.dtype == bool


def _keys(x: Array, key: Any) -> list[Any]:
    """With each array of indexes as a Towpath array on the device of `x`, or as NumPy."""
    keys = []
    for each in key if isinstance(key, tuple) else (key,):
        if indexing.is_advanced(each):
            if not isinstance(each, Array) and not hasattr(each, "__cuda_array_interface__"):
                each = host_array(each, None if isinstance(each, np.ndarray) or np.size(each) else np.int64)
            else:
                each = elementwise.as_arrays(each, x)[0]
            if each.dtype.kind not in "biu":
                raise IndexError(f"arrays used as indices must be of integer or boolean type, not {each.dtype}")
        keys.append(each)
    return keys


class _Selection:
    def __init__(self, x: Array, keys: list[Any]) -> None:
        self._x, view = x, x._view
        taken = sum(each.ndim if _is_mask(each) else each is not None and each is not Ellipsis for each in keys)
        self._indexes: list[_Index] = []
        self._is_one_mask = [_is_mask(each) for each in keys if indexing.is_advanced(each)] == [True]
        basic: list[Any] = []
        axis = 0
        for each in keys:
            if not indexing.is_advanced(each):
                basic.append(each)
                axis += max(len(view.shape) - taken, 0) if each is Ellipsis else each is not None
                continue
            count = each.ndim if _is_mask(each) else 1
            if axis + count > len(view.shape):
                raise IndexError(
                    f"too many indexes: the array has {len(view.shape)} dimensions, and {taken} were given"
                )
            self._add(each, axis, view)
            basic += [0] * count
            axis += count
        # The array axes are given one element each here, so that index 0 is there to take.
        indexed = {each.axis for each in self._indexes}
        shape = tuple(1 if axis in indexed else extent for axis, extent in enumerate(view.shape))
        rest, skip = indexing.layout_of(shape, view.strides, tuple(basic))
        self._place = self._place_among(keys, len(view.shape) - taken)
        try:
            self._together = elementwise.broadcast_shapes(*(each.positions.shape for each in self._indexes))
        except ValueError:
            shapes = " ".join(str(each.positions.shape) for each in self._indexes)
            raise IndexError(f"indexing arrays could not be broadcast together with shapes {shapes}") from None
        (sizes, strides), at = rest, self._place
        self.shape = (*sizes[:at], *self._together, *sizes[at:])
        self._after = len(sizes) - at
        self._basic = (
            (*sizes[:at], *(1,) * len(self._together), *sizes[at:]),
            (*strides[:at], *(0,) * len(self._together), *strides[at:]),
        )
        itemsize = view.dtype.itemsize
        self._first = (view.offset - view.start) // itemsize + skip
        self.flat = View(
            view.engine, view.buffer, view.dtype, ((view.stop - view.start) // itemsize,), (1,), view.start
        )
        for each in self._indexes if all(self._together) else ():
            _check_on_host(each)

    def _add(self, key: Any, axis: int, view: View) -> None:
        if not _is_mask(key):
            host = key if isinstance(key, np.ndarray) else None
            uploaded = self._on_device(key if host is None else host.astype(np.int64, copy=False))
            self._indexes.append(_Index(uploaded, axis, view.shape[axis], view.strides[axis], host))
            return
        if key.shape != view.shape[axis : axis + key.ndim] and key.size:
            raise IndexError(
                f"a mask of shape {key.shape} does not match the indexed array's {view.shape[axis : axis + key.ndim]}"
            )
        if not key.ndim:
            self._indexes.append(_Index(self._on_device(np.zeros(int(bool(key)), np.int64)), -1, 1, 0))
            return
        for at, positions in enumerate(np.nonzero(key) if isinstance(key, np.ndarray) else nonzero(key), axis):
            self._indexes.append(_Index(self._on_device(positions), at, view.shape[at], view.strides[at]))

    def _on_device(self, positions: Any) -> Array:
        return elementwise.as_arrays(positions, self._x)[0]

    @staticmethod
    def _place_among(keys: list[Any], in_ellipsis: int) -> int:
        """Where the arrays' axes go in the result: in their own place if nothing separates them, else first."""
        places = [at for at, each in enumerate(keys) if not (each is None or each is Ellipsis or type(each) is slice)]
        if places[-1] - places[0] >= len(places):
            return 0
        return sum(in_ellipsis if each is Ellipsis else 1 for each in keys[: places[0]])

    def _combined(self, strides: list[int]) -> Array:
        """The sum of the checked indexes times these strides, shaped to broadcast against the result."""
        total: Array | None = None
        where = caller()
        for each, stride in zip(self._indexes, strides, strict=True):
            positions = (
                each.positions.reshape(each.positions.shape + (1,) * self._after) if self._after else each.positions
            )
            site = ir.Site(IndexError, _OUT_OF_BOUNDS.format(axis=each.axis), where)
            term = elementwise.special("checked", (INT64, INT64), INT64, positions, each.extent, detail=site) * stride
            total = term if total is None else total + term
        assert total is not None
        return total

    def order(self) -> layouts.Order:
        """In NumPy's result the axes of the index arrays are the slowest, wherever they stand."""
        if len(self.shape) < 2:
            return None
        count = len(self._together)
        is_alone = math.prod(self._basic[0]) == 1  # Only then do the index arrays' own layouts count.
        indexed = layouts.loop_order(count, [index.positions._strided for index in self._indexes if is_alone])
        others = [axis for axis in range(len(self.shape)) if not 0 <= axis - self._place < count]
        others.sort(key=lambda axis: -abs(self._basic[1][axis]))
        return layouts.as_order(self.shape, [*(self._place + axis for axis in indexed), *others])

    def check(self) -> None:
        """Submits the check of the indexes alone, for when they select nothing."""
        if all(self._together) and any(each.on_host is None for each in self._indexes):
            self._combined([0] * len(self._indexes))._view  # noqa: B018

    def offsets(self) -> Array:
        basic = elementwise.ramp(*self._basic, self._x._engine) + self._first
        return elementwise.build(np.add, (self._combined([each.stride for each in self._indexes]), basic))

    def comes_last(self) -> Array | None:
        """Of the entries that name one element, NumPy's assignment keeps the last. None if that happens by itself."""
        engine, extents = self._x._engine, tuple(each.extent for each in self._indexes)
        if math.prod(self.shape) <= engine.small or self._is_distinct():
            return None
        shape = self._together + (1,) * self._after
        dtype = np.dtype(np.int32 if math.prod(shape) < 2**31 else np.int64)
        latest = assignment.new_view(engine, (math.prod(extents),), dtype)

        def elements() -> Array:
            return self._combined(list(row_major(extents)))

        def turns() -> Array:
            return elementwise.ramp(shape, row_major(shape), engine)

        for atomic in (None, "max"):  # The first pass leaves any entry's turn, so nothing needs clearing.
            storing.scatter(latest, shape, node_of(elements()), node_of(turns()), None, atomic)
        return elementwise.build(
            np.equal, (elementwise.special("load", (INT64,), dtype, elements(), detail=latest), turns())
        )

    def _is_distinct(self) -> bool:
        if self._is_one_mask:
            return True
        first, extent = self._indexes[0].on_host, self._indexes[0].extent
        if first is None or first.shape != self._together:
            return False
        return bool(np.unique(first.astype(np.int64) % extent).size == first.size)
