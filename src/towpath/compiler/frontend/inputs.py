"""Everything that a kernel takes from outside: arguments, globals, closures and their attributes.

Each input has a path that finds the value again at a later launch, and the condition under which the compiled code
still fits it.
"""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.native import Native
from towpath.compiler.ir.types import C_NAMES, INT, SUPPORTED, ArrayType, type_of
from towpath.compiler.ir.values import Row, Static, Unsupported, Value

LARGEST_TABLE = 4096  # elements, which each launch compares
_MOST_LISTED = 384  # items of all the lists. Each is an argument of the launch, and a GPU may take only 4 KiB.
# Nobody rebinds these modules' attributes, so they are not looked up again at each launch.
_FIXED_MODULES = {"math", "cmath", "numpy", "builtins", "towpath"}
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

    def bind(self, path: Path, label: str) -> Value:
        if path not in self._values:
            self._values[path] = self._classify(path, label, path.follow(self.objects))
        return self._values[path]

    def names_of_objects(self) -> list[str]:
        """The inputs that are neither data nor containers of it."""
        return [value.input for value in self._values.values() if isinstance(value, Static) and value.input]

    def forget_objects(self) -> None:
        self.objects.clear()
        self._values.clear()

    def freeze(self, parameter: ir.Var) -> int | None:
        """Specialises the kernel on an integer input or array size, and returns its value. None for other variables."""
        for at, entry in enumerate(self.found if parameter not in self.frozen else ()):
            value = self.objects[entry.name]
            if entry.parameter == parameter:
                self.found[at] = entry._replace(guard="value", expected=value)
                self.frozen[parameter] = int(value)
            elif isinstance(entry.parameter, ir.Array):
                for axis, size in enumerate(value.shape):
                    if entry.parameter.extent(axis) == parameter:
                        self.frozen_extents.append((entry, axis, size))
                        self.frozen[parameter] = size
        return self.frozen.get(parameter)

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
        free, start = function.value.__code__.co_freevars, Path(str(function.input))
        if name in free:
            path = start.attribute("__closure__").item(free.index(name)).attribute("cell_contents")
        elif name in function.value.__globals__ or not hasattr(builtins, name):
            path = start.attribute("__globals__").item(name)
        else:
            path = Path(start.owner, ((_global_or_builtin, name),))
        try:
            return self.bind(path, name)
        except (KeyError, ValueError):
            raise Unsupported(f"the name '{name}' is not defined.") from None

    def attribute(self, owner: Static, name: str, label: str) -> Value:
        try:
            fixed = isinstance(owner.value, ModuleType) and owner.value.__name__ in _FIXED_MODULES
            # A function of ours that is written in the kernel language is inlined, so it must be an input.
            inlined = isinstance(getattr(owner.value, name, None) if fixed else None, FunctionType)
            if owner.input is not None and (not fixed or (inlined and owner.value.__name__ == "towpath")):
                return self.bind(Path(owner.input).attribute(name), label)
            value = getattr(owner.value, name)
        except AttributeError as error:
            raise Unsupported(f"{error}.") from None
        scalar = type_of(value)
        return ir.Const(value, scalar) if scalar else Static(value)

    def _classify(self, path: Path, label: str, value: Any) -> Value:
        name = f"in{len(self.found)}"
        self.objects[name] = value

        def note(guard: Any, expected: Any, parameter: ir.Array | ir.Var | None = None) -> None:
            self.found.append(Input(name, path, label, guard, expected, parameter))

        c_name = f"{name}_{identifier(label)}"
        if array_type := self._array_type(value):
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
            return tuple(self.bind(Path(name).item(at), f"{label}[{at}]") for at in range(len(value)))
        _refuse_other_data(label, value)
        if isinstance(value, FunctionType) and numpy_equivalent(value) is None:
            note("code", value.__code__)
        elif isinstance(value, _COMPARED_BY_IDENTITY):
            note("identity", value)
        else:
            note("type", type(value))
        return Static(value, name)


def numpy_equivalent(function: object) -> Any:
    """The NumPy function that a kernel calls in place of a Towpath array function. None for anything else."""
    # functools.wraps copies the attribute to a user's wrapper, but leaves the wrapper its own globals.
    is_ours = isinstance(function, FunctionType) and function.__globals__.get("__name__", "").startswith("towpath.")
    return getattr(function, "numpy_function", None) if is_ours else None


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
