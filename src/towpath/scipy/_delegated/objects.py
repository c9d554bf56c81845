"""The interpolators. Each holds an object of SciPy or CuPy, and delegates its methods and attributes to that."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.creation import zeros
from towpath.runtime.devices.engines import Engine
from towpath.runtime.interop import libraries
from towpath.runtime.submission.queues import current_lane

from .calls import Finish, call
from .differences import Arguments
from .table import EVALUATION, METHOD, TABLE
from .targets import Target, module_of

_MODULE = "interpolate"


class Interpolator:
    def _hold(self, held: Any, engine: Engine, on_host: bool) -> None:
        # Later calls read `made`, so on any queue they follow the work that filled the library's own arrays.
        made = zeros(1, bool, device=engine.device)
        finish = Finish(made, on_host, _wrapped)
        vars(self).update(_held=held, _finish=finish, _home=(view_of(made).engine, current_lane(engine)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in dir(self._held):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return call_with_objects(_ATTRIBUTE, {"held": self, "name": name})

    def __setattr__(self, name: str, value: Any) -> None:
        if not (value is None or np.isscalar(value)):
            raise AttributeError(f"{name} can be set only to a number, a string or None. Make a new interpolator.")
        setattr(self._held, name, value)

    def __reduce__(self) -> Any:
        raise TypeError(f"A {type(self).__name__} of towpath.scipy cannot be pickled. Pickle its data instead.")


def call_with_objects(target: Target, given: Arguments) -> Any:
    """Calls a function that may take or give an interpolator."""
    for name, value in given.items():
        if isinstance(value, Interpolator):
            result = call(target, given | {name: value._held}, value._finish)
            engine, lane = value._home
            if current_lane(engine) is not lane:  # CuPy may reuse the object's memory on its first queue at any time.
                libraries.wait_for_queue(engine, target.name)
            return result
    return call(target, given, Finish(wrap=_wrapped))


def _wrapped(value: Any, engine: Engine, on_host: bool) -> Any:
    if (name := type(value).__name__) not in TABLE[_MODULE]:
        return value
    wrapper = object.__new__(interpolator(name))
    wrapper._hold(value, engine, on_host)
    return wrapper


def _method(path: str) -> Callable[..., Any]:
    @functools.cache
    def target() -> Target:
        return Target(_MODULE, path, EVALUATION if path.endswith("__call__") else METHOD)

    def method(*args: Any, **kwargs: Any) -> Any:
        return call_with_objects(target(), target().bind(args, kwargs))

    return method


@functools.cache
def interpolator(name: str) -> type[Interpolator]:
    """Our class of that name."""
    target = Target(_MODULE, name, TABLE[_MODULE][name])
    peer = getattr(module_of(np, _MODULE), name)

    def __init__(self: Interpolator, *args: Any, **kwargs: Any) -> None:
        vars(self).update(vars(call_with_objects(target, target.bind(args, kwargs))))

    members: dict[str, Any] = {"__init__": __init__, "__module__": f"towpath.scipy.{_MODULE}"}
    members["__doc__"] = f"`scipy.{_MODULE}.{name}`, for Towpath arrays."
    for member, value in inspect.getmembers(peer, inspect.isroutine):
        if member == "__call__" or not member.startswith("_"):
            method = _method(f"{name}.{member}")
            members[member] = staticmethod(method) if inspect.ismethod(value) else method
    base = next((base.__name__ for base in peer.__mro__[1:] if base.__name__ in TABLE[_MODULE]), None)
    return type(name, (interpolator(base) if base else Interpolator,), members)


_ATTRIBUTE = Target(_MODULE, "attribute", EVALUATION, lambda held, name: getattr(held, name))
