"""Tuples, lists, dictionaries and strings. Their lengths, keys and text are fixed when a kernel is compiled."""

from __future__ import annotations

import enum
import functools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from towpath.compiler.frontend.frame import Frame, Place
from towpath.compiler.frontend.inputs import fixed, form_of, overridden
from towpath.compiler.ir import arithmetic, mixed
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.builder import Joined
from towpath.compiler.ir.types import BOOL
from towpath.compiler.ir.values import (
    LIST,
    NONE,
    Compound,
    Conflict,
    Form,
    Kind,
    Mixed,
    Static,
    TupleKind,
    Unsupported,
    Value,
    describe,
    is_list,
    is_sequence,
    join,
    kind_of,
)

from .local_arrays import LARGEST, LocalArrays, is_array

DICTIONARIES = (dict, OrderedDict, MappingProxyType)
_CONSTANTS = (str, enum.Enum, type, np.dtype, type(None))


def is_constant(value: Value) -> bool:
    """Whether it is a string, or another object that can be compared as the kernel is compiled."""
    return isinstance(value, Static) and isinstance(value.value, _CONSTANTS)


def is_dictionary(value: Value) -> bool:
    if isinstance(value, Compound):
        return value.form.cls is dict
    return isinstance(value, Static) and type(value.value) in DICTIONARIES


class Containers:
    def __init__(self, frame: Frame, arrays: LocalArrays) -> None:
        self._frame, self._arrays, self._builder, self._inputs = frame, arrays, arrays.builder, frame.state.inputs

    def new_list(self, items: Sequence[Value]) -> Compound:
        if len(items) > LARGEST:
            raise Unsupported(f"a list has at most {LARGEST:,} items in kernels, and this has {len(items):,}.")
        return self._builder.compound([self._builder.read_scalars(item) for item in items], LIST)

    def new_dictionary(self, keys: Sequence[Value], items: Sequence[Value]) -> Compound:
        entries = dict(zip(map(self._literal, keys), items, strict=True))
        return Compound(entries.values(), Form(dict, tuple(entries)))

    def _literal(self, key: Value) -> Any:
        if isinstance(key, tuple) and not isinstance(key, Compound):
            return tuple(map(self._literal, key))
        if isinstance(key, Static) and is_constant(key):
            return self._inputs.constant(key)
        if isinstance(key, ir.Const) and key.type.weak:
            return key.value
        raise Unsupported("the keys of a dictionary that a kernel makes must be strings or literal numbers.")

    def opened(self, value: Value) -> Value:
        """A named tuple from outside the kernel, as its items. Anything else as it is."""
        form = form_of(type(value.value)) if isinstance(value, Static) else None
        if not (isinstance(value, Static) and form and form.is_sequence) or overridden(form.cls):
            return value
        self._inputs.class_of(value)
        return Compound((self._inputs.attribute(value, name, name) for name in form.names), form)

    def iterated(self, value: Value) -> Value:
        """What a loop over the value runs over."""
        return tuple(map(fixed, self._keys(value))) if is_dictionary(value) else self.opened(value)

    def _keys(self, dictionary: Value) -> tuple[Any, ...]:
        if isinstance(dictionary, Compound):
            return dictionary.form.names
        assert isinstance(dictionary, Static)
        return self._inputs.keys(dictionary)

    def _entry(self, dictionary: Value, key: Any) -> Value:
        if isinstance(dictionary, Compound):
            return dictionary[dictionary.form.names.index(key)]
        assert isinstance(dictionary, Static)
        return self._inputs.item(dictionary, key, "a dictionary")

    def look_up(self, dictionary: Value, wanted: Value, default: Value | None = None) -> Value:
        builder, wanted = self._builder, self._builder.hold(self._builder.read_scalars(wanted))
        choices = []
        for key in self._keys(dictionary):
            found = mixed.truth(builder, self.equal(fixed(key), wanted))
            if not isinstance(found, ir.Const):
                choices.append((builder.hold_number(found), self._entry(dictionary, key)))
            elif found.value:
                return self._entry(dictionary, key)
        if default is None:
            if not choices:
                raise Unsupported(f"the dictionary has no such key: {describe(kind_of(wanted))}.")
            is_missing = arithmetic.negate(_either([found for found, _ in choices]))
            number = wanted if isinstance(wanted, ir.Expr) and wanted.type.is_integer else None
            builder.fault_if(
                is_missing, KeyError, f"the dictionary has no key {'{index}' if number else 'like this'}", number
            )
        return self.chosen(choices, choices.pop()[1] if default is None else default)

    def chosen(self, choices: Sequence[tuple[ir.Expr, Value]], otherwise: Value) -> Value:
        """The value whose test holds. At most one does."""
        if not choices:
            return otherwise
        joined = Joined(self._builder)
        joined.give(otherwise)
        for test, value in choices:
            with self._builder.nested() as body:
                joined.give(value)
            self._builder.emit(ir.If(test, tuple(body)))
        return joined.value

    def item(self, owner: tuple[Value, ...], position: ir.Expr) -> Value:
        """The item at a position that is known to be in range."""
        if isinstance(position, ir.Const):
            item: Value = owner[position.value]
            # A later part of the expression may change the container.
            is_exposed = isinstance(owner, Compound) and isinstance(item, ir.Expr | Mixed) and not is_array(item)
            item = self._builder.hold(item) if is_exposed else item
        else:
            item = self.chosen([(_is_at(position, at), item) for at, item in enumerate(owner) if at], owner[0])
        if isinstance(owner, Compound) and owner.place and isinstance(item, Compound):
            item = Compound(item, item.form, item.identity)
            item.place = owner.place._replace(positions=(*owner.place.positions, position))
        return item

    def equal(self, left: Value, right: Value) -> Value:
        """Python's `==`."""
        left, right = self.opened(left), self.opened(right)
        constants = [
            self._inputs.constant(side) for side in (left, right) if isinstance(side, Static) and is_constant(side)
        ]
        if len(constants) == 2:
            return ir.Const(bool(constants[0] == constants[1]), BOOL)
        for side in (left, right):
            if isinstance(side, Compound) and (
                not side.form.is_sequence or overridden(side.form.cls, "__eq__", "__ne__")
            ):
                raise Unsupported(f"{describe(kind_of(side))} cannot be compared in kernels. Compare its parts.")
        if is_array(left) or is_array(right) or not (constants or is_sequence(left) or is_sequence(right)):
            return self._arrays.operate(np.equal, left, right)
        if not (is_sequence(left) and is_sequence(right)):
            if not constants:  # NumPy's numbers would be compared with each item.
                self._builder.any_number(left if is_sequence(left) else right)
            return ir.Const(False, BOOL)
        if len(left) != len(right) or is_list(left) != is_list(right):
            return ir.Const(False, BOOL)
        return arithmetic.negate(
            _either([arithmetic.negate(self._same(*pair)) for pair in zip(left, right, strict=True)])
        )

    def _same(self, left: Value, right: Value) -> ir.Expr:
        return mixed.truth(self._builder, self._builder.any_number(self.equal(left, right)))

    def contains(self, container: Value, wanted: Value) -> ir.Expr:
        if isinstance(container, Static) and isinstance(wanted, Static) and isinstance(container.value, str):
            return ir.Const(self._arrays.text(wanted) in self._arrays.text(container), BOOL)
        if not is_sequence(items := self.iterated(container)):
            raise Unsupported("'in' looks only in tuples, lists, dictionaries, strings and ranges in kernels.")
        wanted = self._builder.hold(self._builder.read_scalars(wanted))
        return _either([self._same(wanted, item) for item in items])

    def joined(self, left: tuple[Value, ...], right: tuple[Value, ...]) -> Value:
        """`left + right`."""
        if is_list(left) != is_list(right):
            raise Unsupported("a list and a tuple cannot be added. Apply list() or tuple() to one.")
        items = self._builder.hold((*left, *right))
        assert isinstance(items, tuple)
        return self.new_list(items) if is_list(left) else items

    def repeated(self, sequence: tuple[Value, ...], times: Value) -> Value:
        """`sequence * times`."""
        count = max(0, self._arrays.known(times, "the length of a list or tuple"))
        if count * len(sequence) > LARGEST:
            raise Unsupported(f"a list or tuple has at most {LARGEST:,} items in kernels. Use an array.")
        items = self._builder.sharing(self._builder.hold(tuple(sequence)))
        assert isinstance(items, tuple)
        return self.new_list(items * count) if is_list(sequence) else items * count

    def method(self, owner: Value, name: str) -> Callable[..., Value] | None:
        """A method of a dictionary or a list, as a function of its arguments' values."""
        methods: dict[str, Callable[..., Value]] = {}
        if is_dictionary(owner):
            methods = {
                "get": lambda key, default=NONE: self.look_up(owner, key, default),
                "keys": lambda: self.iterated(owner),
                "values": lambda: tuple(self._entry(owner, key) for key in self._keys(owner)),
                "items": lambda: tuple((fixed(key), self._entry(owner, key)) for key in self._keys(owner)),
            }
        elif isinstance(owner, Compound) and is_list(owner):
            methods = {
                "copy": lambda: self.joined(owner, self.new_list(())),
                "append": lambda item: self.extend(owner, (item,)),
            }
        return methods.get(name)

    def extend(self, owner: Compound, items: Sequence[Value]) -> Value:
        added = self._kept(tuple(items))
        assert isinstance(added, tuple)

        def grow(stem: str, old: TupleKind) -> Kind:
            for at, item in enumerate(added, len(old.items)):
                self._builder.bind(f"{stem}_{at}", item)
            return TupleKind((*old.items, *map(kind_of, added)), old.form)

        self._change(owner, grow)
        return NONE

    def store(self, owner: Compound, position: ir.Expr, value: Value) -> None:
        """Changes an item of a list, or a field of a dataclass."""
        replace = self._replacing(value)
        self._change(owner, lambda stem, old: self._within(stem, old, [position], replace))

    def copy_back(self, place: Place, value: Value) -> None:
        """Gives the caller's container what a function has made of its own copy."""
        if place.frame is self._frame and place.name not in self._frame.team_variables:
            self._edit(place, self._replacing(value))

    def _kept(self, value: Value) -> Value:
        return self._builder.hold(self._builder.detached(self._builder.read_scalars(value)))

    def _replacing(self, value: Value) -> Callable[[str, Any], Kind]:
        kept = self._kept(value)

        def replace(stem: str, _: Kind) -> Kind:
            self._builder.bind(stem, kept)
            return kind_of(kept)

        return replace

    def _change(self, owner: Compound, edit: Callable[[str, TupleKind], Kind]) -> None:
        what = describe(kind_of(owner))
        if not owner.form.is_mutable:
            raise Unsupported(f"{what} cannot be changed in a kernel. Make a new one.")
        if not owner.place or owner.place.frame is not self._frame:
            raise Unsupported(
                f"{what} can be changed only through a variable of the function that changes it.\n"
                "One from outside the kernel is read-only: change a copy."
            )

        def noted(stem: str, old: TupleKind) -> Kind:
            self._builder.emit(ir.Note("read", stem), ir.Note("changed", stem, where=self._builder.where()))
            return edit(stem, old)

        self._edit(owner.place, noted)

    def _edit(self, place: Place, edit: Callable[[str, Any], Kind]) -> None:
        frame = self._frame
        old = frame.kind(place.name)
        frame.retype(place.name, self._within(frame.stem(place.name), old, place.positions, edit))

    def _within(self, stem: str, old: Kind, positions: Sequence[ir.Expr], edit: Callable[[str, Any], Kind]) -> Kind:
        """Applies `edit` to the variables of the item at these positions, and gives the container's new kind."""
        if not positions:
            return edit(stem, old)
        assert isinstance(old, TupleKind)
        kinds, (position, *rest) = list(old.items), positions
        for at in [position.value] if isinstance(position, ir.Const) else range(len(kinds)):
            with self._builder.nested() as body:
                new = self._within(f"{stem}_{at}", kinds[at], rest, edit)
            if isinstance(position, ir.Const):
                self._builder.emit(*body)
            else:
                self._builder.emit(ir.If(_is_at(position, at), tuple(body)))
                if isinstance(new := join(kinds[at], new), Conflict):
                    raise new.error("this item")
            kinds[at] = new
        return TupleKind(tuple(kinds), old.form)


def _is_at(position: ir.Expr, at: int) -> ir.Expr:
    return arithmetic.operator(np.equal, position, arithmetic.integer(at))


def _either(tests: Sequence[ir.Expr]) -> ir.Expr:
    if any(isinstance(test, ir.Const) and test.value for test in tests):
        return ir.Const(True, BOOL)
    open_tests: list[ir.Expr] = [test for test in tests if not isinstance(test, ir.Const)]
    return functools.reduce(
        functools.partial(arithmetic.operator, np.bitwise_or), open_tests or [ir.Const(False, BOOL)]
    )
