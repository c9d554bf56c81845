"""Arrays of structured dtypes. A view of one is a `Row` like any other, but only its fields have elements."""

from __future__ import annotations

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import integer
from towpath.compiler.ir.values import NONE, Axis, Compound, Form, Row, Unsupported, Value, is_sequence

from .containers import Containers
from .local_arrays import LocalArrays, is_array

# Python would find these before a field of the same name.
_ATTRIBUTES = "astype copy device dtype item itemsize nbytes ndim ravel reshape shape size to_device tolist".split()


def names_of(value: Value) -> tuple[str, ...]:
    """The fields of records, or of a copy of one. Empty for any other value."""
    if isinstance(value, Row):
        return value.array.type.dtype.names or ()
    return value.form.names if isinstance(value, Compound) and value.form.cls is np.void else ()


def is_field(owner: Value, attribute: str) -> bool:
    if attribute in _ATTRIBUTES and attribute in names_of(owner):
        raise Unsupported(f"'{attribute}' is both a field and an attribute of arrays. Write [{attribute!r}].")
    return attribute in names_of(owner)


class Records:
    def __init__(self, arrays: LocalArrays, containers: Containers) -> None:
        self._arrays, self._containers, self._builder = arrays, containers, arrays.builder

    def field(self, owner: Value, name: str) -> Value:
        """A view of a field of records, or that part of a copy of one."""
        at = _position(owner, name)
        if isinstance(owner, Compound):
            return self._containers.item(owner, integer(at))
        assert isinstance(owner, Row) and isinstance(owner.array, ir.Records)
        array = owner.array.fields[at]
        return Row(array, (*owner.axes, *map(Axis, range(owner.array.type.ndim, array.type.ndim))), owner.indexes)

    def copy(self, record: Value) -> Value:
        def copied(part: Value) -> Value:
            if names_of(part):
                return self.copy(part)
            return self._arrays.converted(part) if is_array(part) else self._builder.hold_number(part)

        return self._builder.compound(list(map(copied, self._fields(record))), Form(np.void, names_of(record)))

    def _fields(self, record: Value) -> list[Value]:
        if isinstance(record, Row) and record.ndim:
            raise Unsupported("a kernel works on one record at a time, and this is an array of them. Index it.")
        return [self.field(record, name) for name in names_of(record)]

    def store(self, place: Value, value: Value) -> Value:
        """Assigns to a view of any dtype. As in NumPy, a record's fields are matched by position."""
        if not (names := names_of(place)):
            assert isinstance(place, Row)
            self._arrays.store(place, value)
            return NONE
        count = len(self._fields(place))
        parts = self._fields(value) if names_of(value) else value if is_sequence(value) else (value,) * count
        if len(parts) != count:
            raise Unsupported(f"{len(parts)} values cannot be assigned to a record of {count} fields.")
        for name, part in zip(names, parts, strict=True):
            self.store_field(place, name, part)
        return NONE

    def store_field(self, owner: Value, name: str, value: Value) -> None:
        old = self.field(owner, name)
        if isinstance(owner, Compound) and isinstance(old, ir.Expr):
            self._containers.store(owner, integer(_position(owner, name)), self._arrays.element(value, old.type.dtype))
        elif isinstance(old, Row | Compound):
            self.store(old, value)
        else:
            raise Unsupported("a copy of a record can be changed only through a variable.")


def _position(owner: Value, name: str) -> int:
    if name not in (names := names_of(owner)):
        raise Unsupported(f"there is no field '{name}'. The fields are {', '.join(names)}.")
    return names.index(name)
