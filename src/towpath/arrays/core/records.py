"""Arrays of a structured dtype.

Each field is an array of its own. So it is aligned whatever the dtype's offsets are, and work on one field moves no
other. The offsets matter only to the copies that NumPy gets.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from towpath.compiler.ir.types import DType
from towpath.runtime.core.devices import Device
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine, current_recording
from towpath.runtime.submission.transfers import Host

from . import creation, pickling, statements
from .array import Array, as_shape
from .masked import host_array
from .resolving import RECORDS_ADVICE, holds_records, is_structured
from .upper_layers import namespace, towpath

_FUNCTIONS = (
    "append concatenate copy delete hstack ravel repeat reshape roll shares_memory stack take tile vstack".split()
)
_FUNCTIONS += "empty_like full_like ones_like zeros_like".split()
_ON_THE_HOST = (np.save, np.savez, np.savez_compressed, np.savetxt, np.array2string)


class RecordArray:
    """An array of a structured dtype. Create one with `tp.zeros`, `tp.asarray` and their kin.

    `x["name"]` and `x.name` are a view of a field. As in NumPy, `x[i]` is a view of one record.
    """

    __module__ = "towpath"
    __slots__ = ("__weakref__", "_fields", "_is_scalar", "dtype")
    __array_ufunc__ = None
    _fields: dict[str, Any]  # An Array, or a RecordArray for a nested dtype. A field's own axes come last.
    _is_scalar: bool  # where NumPy would give an `np.void`
    dtype: DType

    def __init__(self, dtype: DType, fields: Sequence[Any], is_scalar: bool = False) -> None:
        object.__setattr__(self, "dtype", dtype)
        self._fields, self._is_scalar = dict(zip(dtype.names or (), fields, strict=True)), is_scalar

    @property
    def _first(self) -> Any:
        return next(iter(self._fields.values()))

    @property
    def _engine(self) -> Engine:
        return self._first._engine  # type: ignore[no-any-return]

    @property
    def device(self) -> Device:
        return self._engine.device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._first.shape[: self._first.ndim - self.dtype[0].ndim]  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def _each(self, change: Callable[[Any, tuple[int, ...]], Any], is_scalar: bool = False) -> RecordArray:
        """Applies a function of each field and its own shape."""
        fields = [change(field, self.dtype[name].shape) for name, field in self._fields.items()]
        return RecordArray(self.dtype, fields, is_scalar)

    def __len__(self) -> int:
        if not self.shape and not self._is_scalar:
            raise TypeError("A 0-d array has no length.")
        return self.shape[0] if self.shape else len(self._fields)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("Records are neither true nor false. Test one of their fields, or their size.")

    def __getitem__(self, key: Any) -> Any:
        key = self._as_name(key)
        if isinstance(key, str):
            field = self._field(key)
            return field[()] if self._is_scalar and not field.ndim else field
        if _are_names(key):
            fields = [self._field(name) for name in key]
            return RecordArray(self.dtype[key], fields, self._is_scalar)
        if isinstance(key, Array) and key.dtype == bool and key.ndim and key.shape == self.shape[: key.ndim]:
            key = namespace.nonzero(key)  # so that the host waits for one count, and not for one in each field
        chosen = self._each(lambda field, own: field[_widened(key, own)])
        chosen._is_scalar = not chosen.shape and not any(part is ... for part in _as_tuple(key))
        return chosen

    def __setitem__(self, key: Any, value: Any) -> None:
        key = self._as_name(key)
        if isinstance(key, str):
            self._field(key)[...] = value
        elif _are_names(key):
            self[key][...] = value
        else:
            key = tuple(map(_detached, _as_tuple(key)))
            for (name, field), part in zip(self._fields.items(), self._parts_of(value), strict=True):
                field[_widened(key, self.dtype[name].shape)] = part

    def _as_name(self, key: Any) -> Any:
        """One record takes the number of a field too."""
        return list(self._fields)[key] if self._is_scalar and isinstance(key, int | np.integer) else key

    def _field(self, name: str) -> Any:
        if name not in self._fields:
            raise ValueError(f"There is no field of name {name!r}. The fields are {', '.join(self._fields)}.")
        return self._fields[name]

    def _parts_of(self, value: Any) -> Sequence[Any]:
        """What each field gets in an assignment. As in NumPy, fields match by position."""
        if isinstance(value, list):
            value = as_records(value, self.dtype, self.device, None)
        if holds_records(value):
            names, is_alike = value.dtype.names, value.dtype == self.dtype
            parts = [value[name] if is_alike else _detached(value[name]) for name in names]
            ranks = [value.dtype[name].ndim for name in names]
        elif isinstance(value, tuple):
            parts, ranks = [_detached(part) for part in value], [math.inf] * len(value)
        else:
            parts, ranks = [_detached(value)] * len(self._fields), [0] * len(self._fields)
        if len(parts) != len(self._fields):
            raise ValueError(f"{len(parts)} values cannot be assigned to records of {len(self._fields)} fields.")
        for at, rank in enumerate(ranks):
            if rank < self.dtype[at].ndim and np.ndim(parts[at]):
                parts[at] = parts[at][(..., *(None,) * (self.dtype[at].ndim - rank), *(slice(None),) * rank)]
        return parts

    def __getattr__(self, name: str) -> Any:
        if name not in RecordArray.__slots__ and name in self._fields:
            return self[name]
        if name.startswith("_"):  # Functions that expect an `Array` ask for its private attributes.
            raise AttributeError(f"This takes arrays of numbers, not records.\n{RECORDS_ADVICE}")
        raise AttributeError(f"Records have no such attribute or field ({name!r}).\n{RECORDS_ADVICE}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_fields", "_is_scalar"):
            object.__setattr__(self, name, value)
        elif name in self._fields and not hasattr(RecordArray, name):
            self[name] = value
        else:
            raise AttributeError(f"The attribute {name!r} of records cannot be set. For a field, write x[{name!r}].")

    def __eq__(self, other: Any) -> Any:
        if getattr(getattr(other, "dtype", None), "names", None) != self.dtype.names:
            raise TypeError("Records compare only with records that have the same fields.")
        alike = (
            namespace.all(field == other[name], axis=tuple(range(-self.dtype[name].ndim, 0)))
            for name, field in self._fields.items()
        )
        return functools.reduce(operator.and_, alike)

    def __ne__(self, other: Any) -> Any:
        return ~self.__eq__(other)

    def copy(self) -> RecordArray:
        return self._each(lambda field, _: field.copy(), self._is_scalar)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        """Converts to another structured dtype, whose fields match these by position."""
        return as_records(self, dtype, None, copy or None)

    def reshape(self, *shape: Any) -> RecordArray:
        """A view where the layout allows one, else a copy."""
        extents = np.broadcast_to(0, self.shape).reshape(*shape).shape
        return self._each(lambda field, own: field.reshape(extents + own))

    def ravel(self) -> RecordArray:
        """As in NumPy, a view only of contiguous records."""
        is_contiguous = all(field.flags.c_contiguous for field in self._arrays())
        return (self if is_contiguous else self.copy()).reshape(-1)

    def _arrays(self) -> Iterator[Array]:
        for field in self._fields.values():
            yield from field._arrays() if isinstance(field, RecordArray) else [field]

    def to_device(self, device: str | Device, /, *, stream: Any = None) -> RecordArray:
        """A copy on that device, or the array itself if it is already there."""
        moved = self._each(lambda field, _: field.to_device(device, stream=stream), self._is_scalar)
        return self if moved._engine is self._engine else moved

    def item(self) -> tuple[Any, ...]:
        """Waits, and gives the only record as a tuple."""
        return self.__array__().item()  # type: ignore[no-any-return]

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        """Read-only unless a copy was asked for, as by `np.array`, since a write would not reach this array."""
        out = np.zeros(self.shape, self.dtype)
        for name, field in self._fields.items():
            out[name] = field.__array__(None, copy)
        out.setflags(write=bool(copy))
        return out if dtype is None else out.astype(dtype, copy=False)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in (np.shape, np.ndim, np.size, *_ON_THE_HOST):
            return function._implementation(*args, **kwargs)
        if function.__name__ not in _FUNCTIONS:
            raise TypeError(f"np.{function.__name__} does not take Towpath's records.\n{RECORDS_ADVICE}")
        return getattr(towpath, function.__name__)(*args, **kwargs)

    def __repr__(self) -> str:
        is_readable = not (self._engine.closed or current_recording())
        values = np.array2string(self.__array__(), separator=", ", prefix="RecordArray(") if is_readable else "..."
        return f"RecordArray({values}, shape={self.shape}, dtype={self.dtype}, device='{self.device}')"

    def __str__(self) -> str:
        return str(self.__array__())

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced(self)  # type: ignore[arg-type]

    def __copy__(self) -> RecordArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> RecordArray:
        return self.copy()


def _are_names(key: Any) -> bool:
    return isinstance(key, list) and bool(key) and all(isinstance(name, str) for name in key)


def _as_tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _widened(key: Any, own: tuple[int, ...]) -> tuple[Any, ...]:
    """The key for a field that has axes of its own. With `...` in it, one element is a view too."""
    parts = _as_tuple(key)
    return *parts, *([] if any(part is ... for part in parts) else [...]), *(slice(None),) * len(own)


def _detached(value: Any) -> Any:
    """Fields are assigned in turn, and an index or a value may be one of them, as in `x[x["is_lost"]] = 0`."""
    return value.copy() if isinstance(value, Array | RecordArray) else value


def _checked_fields(dtype: DType) -> list[DType]:
    """The dtype of each field. Raises unless arrays can hold them all."""
    fields = dict(dtype.fields or {})
    places = sorted((fields[name][1], dtype[name].itemsize) for name in dtype.names or ())
    if not places or any(start + size > following for (start, size), (following, _) in itertools.pairwise(places)):
        raise TypeError(f"Records need a structured dtype of one or more fields that do not overlap, not {dtype}.")
    return [dtype[at] for at in range(len(places))]


def filled(engine: Any, shape: Any, dtype: Any, order: Any, value: Any) -> Any:
    """`statements.filled`, for a structured dtype."""
    dtype, extents = np.dtype(dtype).newbyteorder("="), as_shape(shape)
    fields = [
        statements.filled(engine, extents + field.shape, field.base, order, statements.UNSPECIFIED)
        for field in _checked_fields(dtype)
    ]
    records = RecordArray(dtype, fields)
    if value is not statements.UNSPECIFIED:
        records[...] = value
    return records


def as_records(obj: Any, dtype: Any, device: creation.Place, copy: bool | None) -> Any:
    """`asarray`, where the object or the dtype is structured."""
    if isinstance(obj, list | tuple) and obj and isinstance(obj[0], RecordArray):
        obj = namespace.stack(obj)
    if isinstance(obj, RecordArray):
        is_as_asked = dtype is None or np.dtype(dtype) == obj.dtype
        device = obj.device if device is None else device
        if is_as_asked and not copy and current_engine(device) is obj._engine:
            return obj._each(lambda field, _: field) if obj._is_scalar else obj
    else:
        obj = host_array(obj, dtype)
    if copy is False:
        raise ValueError("asarray: another device, another dtype or NumPy's records take a copy. Leave copy=False out.")
    if dtype is not None and not is_structured(dtype):
        raise TypeError(f"Records cannot become {np.dtype(dtype)}.\n{RECORDS_ADVICE}")
    return filled(current_engine(device), obj.shape, obj.dtype if dtype is None else dtype, "C", obj)


def on_one_device(parts: Sequence[Any]) -> list[RecordArray]:
    """The parts as records of their common dtype. NumPy's are uploaded."""
    if not all(map(holds_records, parts)):
        raise TypeError("Records can be joined only with other records. Convert the rest with tp.asarray(x, dtype).")
    dtype = np.result_type(*(part.dtype for part in parts))
    device = next((part.device for part in parts if isinstance(part, RecordArray)), None)
    return [as_records(part, dtype, None if isinstance(part, RecordArray) else device, None) for part in parts]


def joined(arrays: Sequence[Any], axis: int | None) -> Any:
    """`concatenate`."""
    parts = on_one_device(arrays)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    axis = normalize_axis_index(axis, parts[0].ndim)
    fields = [namespace.concatenate([part._fields[name] for part in parts], axis) for name in parts[0]._fields]
    return RecordArray(parts[0].dtype, fields)
