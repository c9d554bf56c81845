"""Gives a public module its delegated names. Each is made at its first use, as SciPy's modules are slow to import."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import ufuncs
from .calls import call
from .table import TABLE, UFUNCS
from .targets import Target, module_of


def complete(module: str, own: Iterable[str] = ()) -> None:
    """Sets the public module's `__all__`, `__getattr__` and `__dir__`."""
    names, subject = vars(sys.modules[module]), module.removeprefix("towpath.scipy.")
    listed = {*TABLE[subject], *(UFUNCS if subject == "special" else ())}

    def __getattr__(name: str) -> Any:
        if name == "__all__":  # An older SciPy lacks a few.
            return sorted({*own, *listed & set(dir(module_of(np, subject)))})
        theirs = None if name.startswith("_") else getattr(module_of(np, subject), name, None)
        if theirs is None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if name in listed:
            return names.setdefault(name, delegated(subject, name))
        if isinstance(inspect.unwrap(theirs), np.ufunc):  # On our arrays it runs on the host, and warns.
            return inspect.unwrap(theirs)
        raise AttributeError(
            f"module {module!r} has no attribute {name!r}, though SciPy has.\n"
            f"Use scipy.{subject}.{name}, with tp.to_numpy(x) for an array. tp.asarray brings a result back."
        )

    names.update(__getattr__=__getattr__, __dir__=lambda: __getattr__("__all__"))


@functools.cache
def delegated(subject: str, name: str) -> Callable[..., Any]:
    """The table's function or class of that name."""
    caller: Callable[..., Any] = call
    if subject == "interpolate":
        from .objects import call_with_objects, interpolator

        if name[0].isupper() or name == "interp1d":
            return interpolator(name)
        caller = call_with_objects
    theirs = getattr(module_of(np, subject), name)
    if name in TABLE[subject]:
        target = Target(subject, name, TABLE[subject][name])

        def function(*args: Any, **kwargs: Any) -> Any:
            return caller(target, target.bind(args, kwargs))

        function.__signature__ = target.signature  # type: ignore[attr-defined]
    else:
        ufunc = inspect.unwrap(theirs)

        def function(*args: Any, **kwargs: Any) -> Any:
            return ufuncs.call(name, ufunc, *args, **kwargs)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = f"towpath.scipy.{subject}", f"`scipy.{subject}.{name}`, for Towpath arrays."
    return function
