"""What a Python object leads to: items, attributes, and a function's variables. No property is run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
from collections import deque
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from .live_names import outer_names

MOST_OBJECTS = 20_000

# How to write a step from one object to the next, given the path so far and a key.
VARIABLE, ATTRIBUTE, ITEM, SAME = "{1}", "{0}.{1}", "{0}[{1!r}]", "{0}"
Parts = dict[tuple[str, Any], Any]

_SEQUENCES = (list, tuple, deque)
_ATOMS = frozenset({bool, int, float, complex, str, bytes, range, slice, type(None)})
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
    return _without_atoms(found)


def parts(holder: Any) -> Parts:
    return _without_atoms(_parts(holder))


def _without_atoms(found: Parts) -> Parts:
    return {step: part for step, part in found.items() if type(part) not in _ATOMS}


def _parts(holder: Any) -> Parts:
    kind = type(holder)
    if kind is FunctionType:
        return _attributes(holder) | ({} if _is_library(holder.__module__) else _outer_variables(holder))
    if kind in _WRAPPERS:
        return {(ATTRIBUTE, name): getattr(holder, name) for name in _WRAPPERS[kind]}
    if issubclass(kind, ModuleType):
        found = _attributes(holder)
        return {} if _is_library(found.get((ATTRIBUTE, "__name__"))) else found
    if issubclass(kind, type):
        bases = [base for base in reversed(holder.__mro__) if not _is_library(base.__module__)]
        return {(ATTRIBUTE, name): part for base in bases for name, part in list(vars(base).items())}
    found = _items(holder)
    if kind is SimpleNamespace or not _is_library(kind.__module__):
        return found | _attributes(holder) | {(SAME, None): kind}
    if found or kind.__module__.startswith(("builtins", __package__)):
        return found
    found = _attributes(holder)
    if (wrapped := (ATTRIBUTE, "__wrapped__")) in found:  # a kernel, for one
        return {wrapped: found[wrapped]}
    return {step: part for step, part in found.items() if not callable(part)}


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _items(holder: Any) -> Parts:
    if issubclass(type(holder), dict):
        return {(ITEM, key): item for key, item in list(itertools.islice(dict.items(holder), MOST_OBJECTS))}
    for sequence in _SEQUENCES:
        if issubclass(type(holder), sequence):
            items: list[Any] = list(itertools.islice(sequence.__iter__(holder), MOST_OBJECTS))
            return {} if _ATOMS.issuperset(map(type, items)) else {(ITEM, at): item for at, item in enumerate(items)}
    return {}


def _attributes(holder: Any) -> Parts:
    found: Parts = {}
    with contextlib.suppress(AttributeError):
        found = {(ATTRIBUTE, name): part for name, part in list(object.__getattribute__(holder, "__dict__").items())}
    for base in type(holder).__mro__:
        for name, slot in list(vars(base).items()) if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[ATTRIBUTE, name] = slot.__get__(holder)
    return found


def _outer_variables(function: FunctionType) -> Parts:
    code, found = function.__code__, {(ATTRIBUTE, "__defaults__"): function.__defaults__}
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in sorted(outer_names(code)):
        with contextlib.suppress(KeyError, ValueError):  # a builtin, or not assigned yet
            found[VARIABLE, name] = cells[name].cell_contents if name in cells else function.__globals__[name]
    return found
