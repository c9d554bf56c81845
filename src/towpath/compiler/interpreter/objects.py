"""The objects that an interpreted kernel reads from outside: as they were at the launch, and with NumPy's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from towpath.compiler.frontend.lowering import Lowered
from towpath.compiler.frontend.values.containers import DICTIONARIES
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.values import Compound, Row, Static, Value, mapped

from .records import Records


def without_objects(lowered: Lowered) -> Lowered:
    """Drops the objects and closures of the call that was lowered, as they may hold arrays. Each launch has its own."""

    def strip(value: Value) -> Value:
        if isinstance(value, tuple):
            return mapped(strip, value)
        return Static(None, value.input) if isinstance(value, Static) and value.input else value

    members = {owner: {key: strip(value) for key, value in found.items()} for owner, found in lowered.members.items()}
    return lowered._replace(arguments=tuple(map(strip, lowered.arguments)), members=members)


class Objects:
    def __init__(self, lowered: Lowered, values: Mapping[object, Any]) -> None:
        """`values` has a NumPy array for each of the kernel's arrays, a number for each scalar, and objects by name."""
        self._values = values
        self._members: dict[tuple[int, str], dict[Any, Value]] = {}
        self._copies: dict[int, Any] = {}
        for (name, role), found in lowered.members.items():
            self._members.setdefault((id(values[name]), role), {}).update(found)

    def is_inlined(self, function: object) -> bool:
        return (id(function), "global") in self._members

    def members(self, owner: object, role: str) -> dict[Any, Any]:
        return {key: self.resolve(value) for key, value in self._members.get((id(owner), role), {}).items()}

    def attribute(self, owner: object, name: str) -> Any:
        for holder in (owner, type(owner)):
            if name in self._members.get((id(holder), "attribute"), ()) and (
                holder is owner or name not in getattr(owner, "__dict__", ())
            ):
                return self.resolve(self._members[id(holder), "attribute"][name])
        return getattr(owner, name)

    def resolve(self, value: Value) -> Any:
        if isinstance(value, Compound):
            return _made(value.form.cls, value.form.names, list(map(self.resolve, value)))
        if isinstance(value, tuple):
            return tuple(map(self.resolve, value))
        if isinstance(value, Static) and value.input:
            return self._with_its_items(self._values[value.input])
        if isinstance(value, Static | ir.Const):
            return value.value
        if isinstance(value, Row) and isinstance(value.array, ir.Records):
            return Records(value.array.type.dtype, [self.resolve(Row.whole(field)) for field in value.array.fields])
        if isinstance(value, Row) and value.array.space == "table":
            return np.frombuffer(value.array.values, value.array.type.dtype).reshape(value.array.shape)
        return self._values[value.array if isinstance(value, Row) else value]

    def _with_its_items(self, given: Any) -> Any:
        """A copy of a dictionary or a named tuple, whose items Python reads for itself. Anything else as it is."""
        if id(given) not in self._copies:
            copy = given
            if type(given) in DICTIONARIES:
                copy = {**given, **self.members(given, "item")}
            elif isinstance(given, tuple) and (names := getattr(given, "_fields", ())):
                copy = _made(type(given), names, [self.attribute(given, name) for name in names])
                self._members[id(copy), "attribute"] = self._members.get((id(given), "attribute"), {})
            self._copies[id(given)] = copy
        return self._copies[id(given)]


def _made(cls: type, names: tuple[str, ...], items: list[Any]) -> Any:
    """A list, a named tuple or a dataclass, without its constructor."""
    if cls is list or issubclass(cls, tuple):
        return items if cls is list else tuple.__new__(cls, items)  # type: ignore[type-var]
    made: Any = object.__new__(cls)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(made, name, item)
    return made
