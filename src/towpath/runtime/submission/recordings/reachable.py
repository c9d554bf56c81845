"""What a Python object leads to: items, attributes, and a function's or generator's variables. No property is run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType, FunctionType, GeneratorType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .live_names import Names, names_after, outer_names

MOST_OBJECTS = 20_000
_MOST_NUMBERS = 64  # A longer container of plain values is data, and is not searched.

# How to write a step from one object to the next, given the path so far and a key.
VARIABLE, ATTRIBUTE, ITEM, SAME = "{1}", "{0}.{1}", "{0}[{1!r}]", "{0}"
CLASS = SAME, "class"  # the step from an instance to its class
Parts = dict[tuple[str, Any], Any]

_SEQUENCES = (list, tuple, deque)
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_INERT = frozenset({str, bytes, range, slice, type(None)})
_PLAIN = _INERT | {bool, int, float, complex}
# Their own objects lead far, and to none of the program's variables.
_LIBRARIES = sys.stdlib_module_names | {"towpath", "numpy", "scipy", "cupy", "torch", "jax", "mpi4py", "matplotlib"}
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def variables(frame: FrameType, names: frozenset[str]) -> Parts:
    code, local = frame.f_code, frame.f_locals
    own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    spaces = {name: local if name in own or name in local else frame.f_globals for name in sorted(names)}
    found = {(VARIABLE, name): space[name] for name, space in spaces.items() if name in space}
    del spaces
    # Before Python 3.13 this is a copy that the frame keeps, with every array in it. The program may hold it too.
    if code.co_flags & inspect.CO_OPTIMIZED and type(local) is dict and sys.getrefcount(local) <= 3:
        for name in own:
            local.pop(name, None)
    return _without_inert(found)


def parts(holder: Any) -> Parts:
    return _without_inert(_parts(holder))


def names(holder: Any) -> Names | None:
    """What one of the program's own functions, or the rest of one of its generators, does with names."""
    if type(holder) is FunctionType and not _is_library(holder.__module__):
        return outer_names(holder.__code__)
    frame = holder.gi_frame if type(holder) is GeneratorType and not holder.gi_running else None
    if frame and not _is_library(frame.f_globals.get("__name__")):
        return names_after(frame.f_code, frame.f_lasti, False)
    return None


def _without_inert(found: Parts) -> Parts:
    return {step: part for step, part in found.items() if type(part) not in _INERT}


def _parts(holder: Any) -> Parts:
    kind = type(holder)
    if kind is FunctionType:
        return _attributes(holder) | ({} if _is_library(holder.__module__) else _outer_variables(holder))
    if kind is GeneratorType:
        used = names(holder)
        return variables(holder.gi_frame, used.read_first) | {(SAME, None): holder.gi_yieldfrom} if used else {}
    if kind in _WRAPPERS:
        return {(ATTRIBUTE, name): getattr(holder, name) for name in _WRAPPERS[kind]}
    if issubclass(kind, ModuleType):
        found = _attributes(holder)
        return {} if _is_library(found.get((ATTRIBUTE, "__name__"))) else found
    if issubclass(kind, type):
        bases = [base for base in reversed(holder.__mro__) if not _is_library(base.__module__)]
        return {(ATTRIBUTE, name): part for base in bases for name, part in vars(base).copy().items()}
    found = _items(holder)
    if kind is SimpleNamespace or not _is_library(kind.__module__):
        return found | _attributes(holder) | {CLASS: kind}
    if found or kind.__module__.startswith(("builtins", __package__)):
        return found
    found = _attributes(holder)
    if (wrapped := (ATTRIBUTE, "__wrapped__")) in found:  # a kernel, for one
        return {wrapped: found[wrapped]}
    return {step: part for step, part in found.items() if not callable(part)}


def _is_library(module: object) -> bool:
    return isinstance(module, str) and _is_library_package(module.partition(".")[0])


@functools.lru_cache(maxsize=1024)
def _is_library_package(package: str) -> bool:
    """Whether to leave a package unsearched: it is installed, and does not use Towpath as the program's own would."""
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    if package in _LIBRARIES or not {"site-packages", "dist-packages"}.intersection(Path(path).parts):
        return package in _LIBRARIES
    modules = [module for name, module in sys.modules.copy().items() if name.partition(".")[0] == package]
    values = [value for module in modules for value in list(getattr(module, "__dict__", {}).values())]
    return not any(map(_is_towpaths, values))


def _is_towpaths(value: Any) -> bool:
    kind = type(value)
    name = (
        value.__name__ if kind is ModuleType else value.__module__ if kind in (FunctionType, type) else kind.__module__
    )
    return isinstance(name, str) and name.partition(".")[0] == "towpath"


def _items(holder: Any) -> Parts:
    if issubclass(type(holder), dict):
        # Making pairs on the way could start the garbage collector, whose finalisers let other threads in.
        items = {key: dict.get(holder, key) for key in _first_of(dict.keys, holder)}
        return _unless_data(items, list(items.values()))
    if type(holder) is np.ndarray and holder.dtype == object:
        holder = holder.tolist()
    for sequence in _SEQUENCES:
        if issubclass(type(holder), sequence):
            values = _first_of(sequence.__iter__, holder)
            return _unless_data(range(len(values)), values)
    return {}


def _first_of(iterate: Callable[[Any], Iterable[Any]], holder: Any) -> list[Any]:
    """The iterator is made and used up within one call of C, so no other thread can change the container between."""
    return list(itertools.islice(itertools.chain.from_iterable(map(iterate, [holder])), MOST_OBJECTS))


def _unless_data(keys: Iterable[Any], values: list[Any]) -> Parts:
    if len(values) > _MOST_NUMBERS and _PLAIN.issuperset(map(type, values)):
        return {}
    return {(ITEM, key): value for key, value in zip(keys, values, strict=True)}


def _attributes(holder: Any) -> Parts:
    found: Parts = {}
    with contextlib.suppress(AttributeError):
        found = {
            (ATTRIBUTE, name): part for name, part in dict.copy(object.__getattribute__(holder, "__dict__")).items()
        }
    for base in type(holder).__mro__:
        for name, slot in vars(base).copy().items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[ATTRIBUTE, name] = slot.__get__(holder)
    return found


def _outer_variables(function: FunctionType) -> Parts:
    code, found = function.__code__, {(ATTRIBUTE, name): getattr(function, name) for name in _DEFAULTS}
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in sorted(outer_names(code).read_first):
        with contextlib.suppress(KeyError, ValueError):  # a builtin, or not assigned yet
            found[VARIABLE, name] = cells[name].cell_contents if name in cells else function.__globals__[name]
    return found
