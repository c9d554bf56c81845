"""Everything that a kernel takes from outside: arguments, globals, closures and their attributes.

Each input is a Python expression that finds the value again at a later launch, starting from the names
`function` and `args`, with the condition under which the compiled code still fits it.
"""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Callable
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


class Input(NamedTuple):
    name: str
    expression: str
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
        self.objects: dict[str, Any] = {"function": function, "args": args, "builtins": builtins}
        self.frozen: dict[ir.Var, int] = {}  # the integers that the code is compiled for
        self.frozen_extents: list[tuple[Input, int, int]] = []  # an array, an axis and its size
        self.tables: dict[str, ir.Array] = {}  # by their inputs' names
        self._array_type = array_type
        self._room_for_lists = _MOST_LISTED
        self._values: dict[str, Value] = {}

    def bind(self, expression: str, label: str) -> Value:
        if expression not in self._values:
            self._values[expression] = self._classify(expression, label, eval(expression, {}, self.objects))
        return self._values[expression]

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
        free = function.value.__code__.co_freevars
        if name in free:
            expression = f"{function.input}.__closure__[{free.index(name)}].cell_contents"
        elif name in function.value.__globals__ or not hasattr(builtins, name):
            expression = f"{function.input}.__globals__[{name!r}]"
        else:
            expression = f"{function.input}.__globals__.get({name!r}, builtins.{name})"
        try:
            return self.bind(expression, name)
        except (KeyError, ValueError):
            raise Unsupported(f"the name '{name}' is not defined.") from None

    def attribute(self, owner: Static, name: str, label: str) -> Value:
        try:
            fixed = isinstance(owner.value, ModuleType) and owner.value.__name__ in _FIXED_MODULES
            # A function of ours that is written in the kernel language is inlined, so it must be an input.
            inlined = isinstance(getattr(owner.value, name, None) if fixed else None, FunctionType)
            if owner.input is not None and (not fixed or (inlined and owner.value.__name__ == "towpath")):
                return self.bind(_attribute_of(owner.input, name), label)
            value = getattr(owner.value, name)
        except AttributeError as error:
            raise Unsupported(f"{error}.") from None
        scalar = type_of(value)
        return ir.Const(value, scalar) if scalar else Static(value)

    def _classify(self, expression: str, label: str, value: Any) -> Value:
        name = f"in{len(self.found)}"
        self.objects[name] = value

        def note(guard: Any, expected: Any, parameter: ir.Array | ir.Var | None = None) -> None:
            self.found.append(Input(name, expression, label, guard, expected, parameter))

        c_name = f"{name}_{identifier(label)}"
        if array_type := self._array_type(value):
            array = ir.Array(c_name, array_type, label=label)
            note("array", array_type, array)
            return Row.whole(array)
        if type(value) is int and 2**63 <= value <= 2**64 and not expression.startswith("args["):
            note("value", value)  # A hash's mask or multiplier, which no argument slot holds.
            return ir.Const(value, INT)
        if scalar := type_of(value):
            number = ir.Var(c_name, scalar)
            note("type", type(value), number)
            return number
        if type(value) is np.ndarray and value.dtype in C_NAMES and 0 < value.size <= LARGEST_TABLE and value.ndim:
            note("table", table_contents(value))
            table = ArrayType(value.dtype, value.ndim, True, writable=False)
            self.tables[name] = ir.Array(c_name, table, "table", value.shape, value.tobytes(), label)
            return Row.whole(self.tables[name])
        is_table = type(value) is list and len(value) <= self._room_for_lists and not expression.startswith("args[")
        self._room_for_lists -= len(value) if is_table else 0
        if is_table or (isinstance(value, tuple) and not hasattr(value, "_fields")):
            note("length", (list if is_table else tuple, len(value)))
            return tuple(self.bind(f"{name}[{at}]", f"{label}[{at}]") for at in range(len(value)))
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


def _attribute_of(owner: str, name: str) -> str:
    # Python turns letters such as bold ones into plain ones, and so a name can be a keyword.
    return f"getattr({owner}, {name!r})" if keyword.iskeyword(name) else f"{owner}.{name}"


def table_contents(array: Any) -> object:
    return type(array) is np.ndarray and array.size <= LARGEST_TABLE and (array.dtype, array.shape, array.tobytes())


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
