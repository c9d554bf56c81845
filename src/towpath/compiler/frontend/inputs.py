"""Everything that a kernel takes from outside: arguments, globals, closures and their attributes.

Each input has a path that finds the value again at a later launch, and the condition under which the compiled code
still fits it.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.native import Native
from towpath.compiler.ir.types import C_NAMES, INT, SUPPORTED, ArrayType, fits, type_of
from towpath.compiler.ir.values import LIST, OUTSIDE, Compound, Form, Row, Static, Unsupported, Value

LARGEST_TABLE = 4096  # elements, which each launch compares
_MOST_LISTED = 384  # items of all the lists. Each is an argument of the launch, and a GPU may take only 4 KiB.
_MOST_FIELDS = 16  # of a record whose fields all become arguments
# Nobody rebinds these modules' attributes, so they are not looked up again at each launch.
_FIXED_MODULES = {"math", "cmath", "numpy", "builtins", "towpath", "numpy.linalg", "towpath.linalg", "itertools"}
_READING = [f"__{name}__" for name in "getitem iter reversed len contains bool getattribute setattr array".split()]
_COMPARED_BY_IDENTITY = (
    ModuleType,
    FunctionType,
    BuiltinFunctionType,
    np.ufunc,
    np.dtype,
    type,
    type(None),
    type(np.clip),
    Native,
)


# For the interpreter: what was read from each input, by its name and "global", "default", "attribute" or "item".
Members = dict[tuple[str, str], dict[Any, Value]]


class Path(NamedTuple):
    owner: str  # "function", "args", "ops" or an earlier input's name
    # Each is a function of the value so far and a key, with that key. None stands for taking an item.
    steps: tuple[tuple[Callable[[Any, Any], Any] | None, Any], ...] = ()

    def attribute(self, name: str) -> Path:
        return Path(self.owner, (*self.steps, (getattr, sys.intern(name))))

    def item(self, key: object) -> Path:
        return Path(self.owner, (*self.steps, (None, key)))

    def follow(self, owners: Mapping[str, Any]) -> Any:
        value = owners[self.owner]
        for function, key in self.steps:
            value = function(value, key) if function else value[key]
        return value


def _global_or_builtin(function: FunctionType, name: str) -> Any:
    return function.__globals__.get(name, getattr(builtins, name))


def _keys(dictionary: Mapping[Any, Any], _: None) -> tuple[tuple[Any, ...], str]:
    """The text tells apart keys that are equal but compute differently, such as 1 and 1.0."""
    return (keys := tuple(dictionary)), repr(keys)


def _class_attribute(cls: type, name: str) -> Any:
    """As the class defines it, so a static method is not unwrapped. A method is the usual case, and quick."""
    return vars(cls)[name] if name in vars(cls) else inspect.getattr_static(cls, name)


class Input(NamedTuple):
    name: str
    path: Path
    label: str  # as the user wrote it
    # What must stay the same: the array type, the type, the value, the length, the code object, the object,
    # or a NumPy array's contents.
    guard: Literal["array", "type", "value", "length", "code", "identity", "table"]
    expected: Any
    parameter: ir.Array | ir.Var | None


class Inputs:
    def __init__(
        self, function: FunctionType, args: tuple[Any, ...], array_type: Callable[[Any], ArrayType | None]
    ) -> None:
        self.found: list[Input] = []
        self.objects: dict[str, Any] = {"function": function, "args": args}
        self.frozen: dict[ir.Var, int] = {}  # the integers that the code is compiled for
        self.frozen_extents: list[tuple[Input, int, int]] = []  # an array, an axis and its size
        self.tables: dict[str, ir.Array] = {}  # by their inputs' names
        self._array_type = array_type
        self._room_for_lists = _MOST_LISTED
        self._values: dict[Path, Value] = {}
        self._classes: dict[type, Static] = {}
        self.members: Members = {}

    def bind(self, path: Path, label: str) -> Value:
        if path not in self._values:
            self._values[path] = self._classify(path, label, path.follow(self.objects))
        return self._values[path]

    def _member(self, owner: Static, role: str, key: Any, path: Path, label: str) -> Value:
        found = self.members.setdefault((str(owner.input), role), {})[key] = self.bind(path, label)
        return found

    def names_of_objects(self) -> list[str]:
        """The inputs that are neither data nor containers of it."""
        return [value.input for value in self._values.values() if isinstance(value, Static) and value.input]

    def forget_objects(self) -> None:
        # The lowering leaves cycles, which would hold these objects and their arrays until the next collection.
        for value in self._values.values():
            if isinstance(value, Static) and value.input:
                object.__setattr__(value, "value", None)
        self.objects.clear()
        self._values.clear()
        self._classes.clear()
        self.members = {}

    def _sources(self, variable: ir.Expr) -> Iterator[tuple[int, int | None]]:
        """The place of the input that is this integer, or of the array whose size it is, with that axis."""
        for at, entry in enumerate(self.found):
            if isinstance(array := entry.parameter, ir.Array):
                yield from ((at, axis) for axis in range(array.type.ndim) if array.extent(axis) == variable)
            elif entry.parameter == variable:
                yield at, None

    def current(self, variable: ir.Expr) -> int | None:
        """The value in this launch of an integer input or an array's size. None for other variables."""
        for at, axis in self._sources(variable):
            value = self.objects[self.found[at].name]
            return int(value if axis is None else value.shape[axis])
        return None

    def freeze(self, parameter: ir.Var) -> int:
        """Specialises the kernel on an integer input or array size, and returns its value."""
        for at, axis in self._sources(parameter) if parameter not in self.frozen else ():
            entry, value = self.found[at], self.objects[self.found[at].name]
            self.frozen[parameter] = int(value if axis is None else value.shape[axis])
            if axis is None:
                self.found[at] = entry._replace(guard="value", expected=value)
            else:
                self.frozen_extents.append((entry, axis, self.frozen[parameter]))
        return self.frozen[parameter]

    def note_inlined(self, function: Static) -> None:
        if function.input:
            self.members.setdefault((function.input, "global"), {})

    def constant(self, value: Static) -> Any:
        """The value of a string or another constant, on which the kernel is then specialised."""
        for at, entry in enumerate(self.found):
            if entry.name == value.input and entry.guard == "type":
                self.found[at] = entry._replace(guard="value", expected=value.value)
        return value.value

    def keys(self, dictionary: Static) -> tuple[Any, ...]:
        """The keys of a dictionary, on which the kernel is then specialised."""
        self._require(Path(str(dictionary.input), ((_keys, None),)), found := _keys(dictionary.value, None))
        return found[0]

    def _require(self, path: Path, value: object) -> None:
        if path not in self._values:
            self._values[path], name = (), f"in{len(self.found)}"
            self.objects[name] = value
            self.found.append(Input(name, path, "", "value", value, None))

    def _records(self, name: str, label: str, whole: ArrayType) -> Row:
        """A `RecordArray`, which keeps an array for each field."""
        self._require(Path(name).attribute("dtype"), whole.dtype)
        held = Path(name).attribute("_fields")
        rows = [self.bind(held.item(field), f"{label}[{field!r}]") for field in whole.dtype.names or ()]
        fields = tuple(row.array for row in rows if isinstance(row, Row))
        whole = whole._replace(writable=all(field.type.writable for field in fields))
        return Row.whole(ir.Records(name, whole, label=label, fields=fields))

    def item(self, owner: Static, key: Any, label: str) -> Value:
        return self._member(owner, "item", key, Path(str(owner.input)).item(key), f"{label}[{key!r}]")

    def default(self, function: Static, name: str) -> Value:
        """The default value of a parameter."""
        code = function.value.__code__
        at = code.co_varnames.index(name) - code.co_argcount
        path = Path(str(function.input)).attribute("__defaults__" if at < 0 else "__kwdefaults__")
        path = path.item(at if at < 0 else name)
        if function.input is None:
            return fixed(path.follow({path.owner: function.value}))
        return self._member(function, "default", name, path, name)

    def class_of(self, owner: Static | Compound) -> Static:
        if isinstance(owner, Compound):
            return self._classes.get(owner.form.cls) or Static(owner.form.cls)
        found = self.bind(Path(str(owner.input)).attribute("__class__"), type(owner.value).__name__)
        assert isinstance(found, Static)
        return found

    def defined_by(self, cls: Static, name: str) -> Value:
        """A class's attribute, as the class defines it."""
        if cls.input is None:
            return fixed(_class_attribute(cls.value, name))
        return self.bind(Path(cls.input, ((_class_attribute, name),)), f"{cls.value.__name__}.{name}")

    def as_numbers(self, owner: Static) -> Value:
        """An immutable record of numbers as its fields, so that it can share a variable with one made in the kernel.

        Until then only the fields that are read are inputs. Any other object is unchanged.
        """
        if not (owner.input and (form := form_of(type(owner.value))) and _only_numbers(owner.value)):
            return owner
        self.class_of(owner)
        fields = (self.attribute(owner, name, name) for name in form.names)
        return Compound((self.as_numbers(item) if isinstance(item, Static) else item for item in fields), form)

    def packed_rows(self) -> list[tuple[Input, int]]:
        """The arrays whose rows have a frozen length and no gaps between them, with that length."""
        found = ((entry, self.objects[entry.name], axis, size) for entry, axis, size in self.frozen_extents)
        return [
            (entry, size)
            for entry, array, axis, size in found
            if 0 < axis == array.ndim - 1 and array.strides[-2] == size * array.dtype.itemsize
        ]

    def outer_name(self, function: Static, name: str) -> Value:
        """Looks up a closure variable, global or built-in, and records it as an input."""
        if function.input is None:  # one of our own routines
            return fixed(function.value.__globals__.get(name, getattr(builtins, name, None)))
        free, start = function.value.__code__.co_freevars, Path(str(function.input))
        if name in free:
            path = start.attribute("__closure__").item(free.index(name)).attribute("cell_contents")
        elif name in function.value.__globals__ or not hasattr(builtins, name):
            path = start.attribute("__globals__").item(name)
        else:
            path = Path(start.owner, ((_global_or_builtin, name),))
        try:
            return self._member(function, "global", name, path, name)
        except (KeyError, ValueError):
            raise Unsupported(f"the name '{name}' is not defined.") from None

    def attribute(self, owner: Static, name: str, label: str) -> Value:
        try:
            is_fixed = isinstance(owner.value, ModuleType) and owner.value.__name__ in _FIXED_MODULES
            # A function of ours that is written in the kernel language is inlined, so it must be an input.
            inlined = isinstance(getattr(owner.value, name, None) if is_fixed else None, FunctionType)
            if owner.input is not None and (not is_fixed or (inlined and owner.value.__name__ == "towpath")):
                return self._member(owner, "attribute", name, Path(owner.input).attribute(name), label)
            value = getattr(owner.value, name)
        except AttributeError as error:
            raise Unsupported(f"{error}.") from None
        return fixed(value)

    def _classify(self, path: Path, label: str, value: Any) -> Value:
        name = f"in{len(self.found)}"
        self.objects[name] = value

        def note(guard: Any, expected: Any, parameter: ir.Array | ir.Var | None = None) -> None:
            self.found.append(Input(name, path, label, guard, expected, parameter))

        c_name = f"{name}_{identifier(label)}"
        if (array_type := self._array_type(value)) and array_type.dtype.names:
            note("type", type(value))
            return self._records(name, label, array_type)
        if array_type:
            array = ir.Array(c_name, array_type, label=label)
            note("array", array_type, array)
            return Row.whole(array)
        if type(value) is int and 2**63 <= value <= 2**64 and path.owner != "args":
            note("value", value)  # A hash's mask or multiplier, which no argument slot holds.
            return ir.Const(value, INT)
        if scalar := type_of(value):
            number = ir.Var(c_name, scalar)
            note("type", type(value), number)
            return number
        if type(value) is np.ndarray and value.dtype in C_NAMES and 0 < value.size <= LARGEST_TABLE and value.ndim:
            note("table", (value.dtype, value.shape, value.tobytes()))
            table = ArrayType(value.dtype, value.ndim, True, writable=False)
            self.tables[name] = ir.Array(c_name, table, "table", value.shape, value.tobytes(), label)
            return Row.whole(self.tables[name])
        is_table = type(value) is list and len(value) <= self._room_for_lists and path.owner != "args"
        self._room_for_lists -= len(value) if is_table else 0
        if is_table or (isinstance(value, tuple) and not hasattr(value, "_fields")):
            note("length", (list if is_table else tuple, len(value)))
            items = tuple(self.bind(Path(name).item(at), f"{label}[{at}]") for at in range(len(value)))
            return Compound(items, LIST, OUTSIDE) if is_table else items
        _refuse_other_data(label, value)
        if isinstance(value, FunctionType) and numpy_equivalent(value) is None:
            note("code", value.__code__)
        elif isinstance(value, _COMPARED_BY_IDENTITY) or numpy_equivalent(value) is not None:
            note("identity", value)
        else:
            note("type", type(value))
        if isinstance(value, type):
            self._classes.setdefault(value, Static(value, name))
        return Static(value, name)


def fixed(value: Any) -> Value:
    """A value that is the same at every launch."""
    if type(value) is tuple:
        return tuple(map(fixed, value))
    scalar = type_of(value)
    return ir.Const(value, scalar) if scalar else Static(sys.intern(value) if type(value) is str else value)


def form_of(cls: object) -> Form | None:
    """The form of a named tuple's or a dataclass's instances. None for anything else."""
    if isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return Form(cls, tuple(cls._fields))
    if isinstance(cls, type) and dataclasses.is_dataclass(cls):
        return Form(cls, tuple(field.name for field in dataclasses.fields(cls)))
    return None


def overridden(cls: type, *names: str) -> str | None:
    """The first of these methods that the class's author has written. By default, those that change how it is read."""
    for name in names or _READING:
        method = getattr(cls, name, None)
        if isinstance(method, FunctionType) and method.__code__.co_filename not in ("<string>", dataclasses.__file__):
            return name
    return None


def _only_numbers(value: Any) -> bool:
    """Whether it is a number or a small immutable record of them, with no property, which would run on the host."""
    if not (form := form_of(type(value))):
        return fits(value, INT.dtype) if type(value) is int else type_of(value) is not None
    defined = [item for cls in form.cls.__mro__ for name, item in vars(cls).items() if not name.startswith("__")]
    has_more = any(isinstance(item, property | functools.cached_property) for item in defined)
    if form.is_mutable or has_more or overridden(form.cls) or set(getattr(value, "__dict__", ())) - set(form.names):
        return False
    return len(form.names) <= _MOST_FIELDS and all(_only_numbers(getattr(value, field, None)) for field in form.names)


def numpy_equivalent(function: object) -> Any:
    """What a kernel calls in place of a Towpath array function, or of Numba's `prange` and types. Else None."""
    name = getattr(function, "__name__", None)
    if is_numbas(function):
        is_scalar_type = str(function) in {"bool", *(dtype.name for dtype in C_NAMES)}
        return range if name == "prange" else np.dtype(str(function)).type if is_scalar_type else None
    # functools.wraps copies the attribute to a user's wrapper, but leaves the wrapper its own globals.
    is_ours = isinstance(function, FunctionType) and function.__globals__.get("__name__", "").startswith("towpath.")
    if is_ours and hasattr(function, "numpy_function"):
        return function.numpy_function
    for ours, numpys in (("towpath", np), ("towpath.linalg", np.linalg)):
        if isinstance(name, str) and vars(sys.modules.get(ours, builtins)).get(name) is function:
            return found if (found := vars(numpys).get(name)) is not function else None
    return None


def is_numbas(value: object) -> bool:
    return (value if isinstance(value, type) else type(value)).__module__.startswith("numba.")


def wrapped_name(function: object) -> str | None:
    """The attribute in which a kernel, or a function that Numba has decorated, keeps its Python function."""
    names = ("py_func", "_dispatcher") if is_numbas(function) else ("kernel_function",)
    return next((name for name in names if hasattr(function, name)), None)


def _refuse_other_data(label: str, value: object) -> None:
    if isinstance(value, np.generic):
        raise Unsupported(f"'{label}' is a {value.dtype}. Kernels work with {SUPPORTED}.")
    if isinstance(value, list) or (hasattr(value, "__dlpack__") and not isinstance(value, type)):
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        raise Unsupported(
            f"'{label}' is a {kind}, which a kernel cannot read here.\nConvert it with tp.asarray({label}). "
            f"A global can also be a NumPy table of 1 to {LARGEST_TABLE:,} numbers, "
            f"and a kernel's lists can have {_MOST_LISTED} items in all."
        )


def identifier(text: str) -> str:
    """Reduces a user's name to a valid part of a C identifier. Callers add a number to keep it unique."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:24] or "x"
