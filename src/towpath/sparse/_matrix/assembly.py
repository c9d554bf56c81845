"""Builds sorted rows from COO or CSR arrays on a device. Repeated entries are added in the order given."""

from __future__ import annotations

import operator
from itertools import islice
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty, zeros
from towpath.compressed.rows import element_twice, group_in_any_order, index_dtype, row_of_entries, sorted_rows, starts
from towpath.errors import DeviceError
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for, parallel_reduce
from towpath.runtime.core.devices import Device

from .host import value_dtype

# Where every row starts, and every entry's column and value. The columns of a row ascend.
Rows = tuple[Array, Array, Array]
Shape = tuple[int, int]


def from_arrays(given: tuple[Any, ...], shape: Any, device: str | Device | None) -> tuple[Shape, Rows]:
    """Checks and assembles `(data, (row, column))` or `(data, indices, indptr)`."""
    match given:
        case (data, indices, indptr):
            parts = {"data": data, "indices": indices, "indptr": indptr}
        case (data, pair) if np.ndim(data) and np.iterable(pair) and len(indexes := list(islice(pair, 3))) == 2:
            parts = {"data": data, "row": indexes[0], "column": indexes[1]}
        case _:
            raise TypeError("A tuple for csr is (data, (row, column)) or (data, indices, indptr).")
    value, *indexes = _on_one_device(parts, device)
    rows, columns = (None, None) if shape is None else checked_shape(shape)
    if len(given) == 2:
        row, column = indexes
        _check_lengths(value, row=row, column=column)
        rows, columns = _extent("row", row, rows), _extent("column", column, columns)
    else:
        column, start = indexes
        _check_lengths(value, indices=column)
        _check_starts(start, rows, len(value))
        rows, columns = len(start) - 1, _extent("column", column, columns)
        row = row_of_entries(start, len(value))
    return (rows, columns), assemble((rows, columns), row, column, value)


def assemble(shape: Shape, row: Array, column: Array, value: Array) -> Rows:
    """From coordinates that are known to lie within the shape."""
    count, device = len(value), value.device
    # A key holds a column above a position, so sorting a row's keys orders its repeats too.
    shift = count.bit_length()
    if shape[1].bit_length() + shift > 63:
        raise ValueError(f"{count:,} entries in {shape[1]:,} columns are too many to sort. Drop the empty columns.")
    start, order = group_in_any_order(row, shape[0])
    keys = empty(count, np.int64, device=device)
    parallel_for(count, _make_key, order, column, shift, keys)
    keys = sorted_rows(start, keys)

    is_first = zeros(count + 1, np.int8, device=device)
    parallel_for(count, _mark_new_column, keys, shift, is_first)
    parallel_for(shape[0], _mark_new_row, start, is_first)
    place = starts(is_first, start.dtype)
    distinct = int(place[count])
    index = index_dtype(distinct, *shape)
    new_column, new_value = empty(distinct, index, device=device), empty(distinct, value.dtype, device=device)
    parallel_for(count, _add_repeats, keys, shift, is_first, place, value, new_column, new_value)
    return place[start].astype(index, copy=False), new_column, new_value


def checked_shape(shape: Any) -> Shape:
    try:
        rows, columns = map(operator.index, shape)
    except (TypeError, ValueError):
        raise TypeError(f"A matrix's shape is two integers, not {shape!r:.60}.") from None
    if min(rows, columns) < 0:
        raise ValueError(f"A matrix's shape cannot be negative, and this is {shape}.")
    return rows, columns


def _on_one_device(parts: dict[str, Any], device: str | Device | None) -> list[Array]:
    if device is None:
        devices = {part.device: name for name, part in parts.items() if isinstance(part, Array)}
        if len(devices) > 1:
            places = " but ".join(f"{name} is on {place}" for place, name in devices.items())
            raise DeviceError(f"csr: {places}. Choose one with device=.")
        device = next(iter(devices), None)
    arrays = []
    for name, part in parts.items():
        array = asarray(part, device=device)
        if array.ndim != 1:
            raise ValueError(f"csr: {name} has shape {array.shape}, but it must be 1-d. Use {name}.reshape(-1).")
        if name == "data":
            array = array.astype(value_dtype(array.dtype), copy=False)
        elif array.dtype.kind not in "iu" and array.size:
            raise TypeError(f"csr: {name} holds {array.dtype}, but indexes are integers. Use {name}.astype(int).")
        elif array.dtype not in (np.int32, np.int64):
            array = array.astype(np.int64)
        arrays.append(array)
    return arrays


def _check_lengths(value: Array, **indexes: Array) -> None:
    for name, index in indexes.items():
        if len(index) != len(value):
            raise ValueError(f"csr: data has {len(value)} elements but {name} has {len(index)}. Give one per entry.")


def _extent(name: str, index: Array, size: int | None) -> int:
    """The size of an axis, which must hold these indexes. If it is not given, it is the least that does."""
    if not len(index):
        return size or 0
    low, high = map(int, parallel_reduce(len(index), element_twice, index, op=("min", "max")))
    if low < 0 or (size is not None and high >= size):
        allowed = "negative" if low < 0 else f"beyond the matrix's {size} {name}s"
        raise ValueError(f"csr: the {name} index {low if low < 0 else high} is {allowed}. Indexes count from 0.")
    return high + 1 if size is None else size


def _check_starts(start: Array, rows: int | None, entries: int) -> None:
    if rows is not None and len(start) != rows + 1:
        raise ValueError(f"csr: indptr has {len(start)} elements, but {rows} rows need {rows + 1}.")
    if not len(start) or parallel_reduce(len(start), _is_bad_start, start, entries, op="any"):
        raise ValueError(
            f"csr: indptr must start at 0, never fall, and end at the number of entries, {entries}. "
            "The order is (data, indices, indptr)."
        )


@kernel
def _is_bad_start(i: int, start: Any, entries: int) -> Any:
    return (start[i] < start[i - 1] if i else start[0] != 0) or (i == len(start) - 1 and int(start[i]) != entries)


@kernel(check=False)
def _make_key(k: int, order: Any, column: Any, shift: int, keys: Any) -> None:
    keys[k] = int(column[order[k]]) << shift | int(order[k])


@kernel
def _mark_new_column(k: int, keys: Any, shift: int, is_first: Any) -> None:
    is_first[k] = k > 0 and keys[k] >> shift != keys[k - 1] >> shift


@kernel
def _mark_new_row(i: int, start: Any, is_first: Any) -> None:
    if start[i] < start[i + 1]:
        is_first[start[i]] = 1


@kernel(check=False)
def _add_repeats(k: int, keys: Any, shift: int, is_first: Any, place: Any, value: Any, column: Any, total: Any) -> None:
    if is_first[k]:
        mask = (1 << shift) - 1
        found, repeat = value[keys[k] & mask], k + 1
        while repeat < len(keys) and not is_first[repeat]:
            found += value[keys[repeat] & mask]
            repeat += 1
        column[place[k]], total[place[k]] = keys[k] >> shift, found
