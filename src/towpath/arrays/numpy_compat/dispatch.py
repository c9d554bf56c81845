"""`np.f(x)` on a Towpath array runs Towpath's `f` if it can. Otherwise it warns, and runs NumPy's on a copy."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

import towpath
from towpath import fft, linalg
from towpath.arrays import namespace
from towpath.arrays.core.array import Array
from towpath.arrays.core.nesting import nested_instances
from towpath.arrays.core.records import RecordArray
from towpath.arrays.interop import host_ufuncs
from towpath.arrays.namespace.mathematics.ufuncs import call, call_method
from towpath.arrays.namespace.shapes import windows
from towpath.runtime.interop.libraries import warn_of_fallback

Function = Callable[..., Any]

_MODULES = {"numpy": towpath, "numpy.linalg": linalg, "numpy.fft": fft, "numpy.lib.stride_tricks": windows}
_READ_NO_VALUES: set[Function] = {
    np.shape,
    np.ndim,
    np.size,
    np.result_type,
    np.iscomplexobj,
    np.isrealobj,
    np.common_type,
}
_ASK_ABOUT_MEMORY: set[Function] = {np.shares_memory, np.may_share_memory}  # which copies never share
# A second try on the host would repeat whatever the user's function has done.
_CALL_THE_USER: set[Function] = {np.apply_along_axis, np.apply_over_axes, np.piecewise}
_SAVE_OR_PRINT: set[Function] = {
    *(np.save, np.savez, np.savez_compressed, np.savetxt),
    *(np.array2string, np.array_repr, np.array_str),
}
# NumPy's ufuncs that are not element-wise, or have two results.
_COMPOSED = ("matmul", "vecdot", "matvec", "vecmat", "divmod", "frexp", "modf")
_COMPOSED_UFUNCS = {getattr(np, name): getattr(namespace, name) for name in _COMPOSED if hasattr(np, name)}


def array_ufunc(ufunc: np.ufunc, method: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    if method != "__call__":
        return call_method(ufunc, method, *operands, **options)
    if "out" in options and len(options["out"]) == 1:
        options["out"] = options["out"][0]
    if ufunc in _COMPOSED_UFUNCS and (ufunc.nout == 1 or not options):
        return _COMPOSED_UFUNCS[ufunc](*operands, **options)
    try:
        return call(ufunc, operands, **options)
    except TypeError:
        if ufunc.signature or getattr(np, ufunc.__name__, None) is ufunc:
            raise
    return host_ufuncs.call(ufunc, operands, options, "Towpath has no such function of these arguments.")


def array_function(x: Array, function: Function, types: Collection[type], args: Any, kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if function in _READ_NO_VALUES:
        return _undispatched(function)(*args, **kwargs)
    if function is np.may_share_memory and any(type(a) is np.ndarray and not a.flags.writeable for a in args[:2]):
        return True  # It may be `np.asarray(x)`. NumPy's `permutation` asks this, to learn whether it may write that.
    if function in _ASK_ABOUT_MEMORY:
        return getattr(namespace, function.__name__)(*args[:2])
    if function in _SAVE_OR_PRINT:
        return _undispatched(function)(*_replaced(args, Array.__array__), **_replaced(kwargs, Array.__array__))
    own, reason = _towpath_function(function), _reason_to_fall_back(function, types, args, kwargs)
    if own is None or reason:
        _warn(function, reason or "Towpath has no such function.")
        return _written_back(function, args, kwargs, *_on_host(function, args, kwargs))
    has_like_argument = _undispatched(function) is function  # as in np.zeros(3, like=x)
    try:
        return own(*args, **({"device": x.device} | kwargs if has_like_argument else kwargs))
    except (TypeError, ValueError, NotImplementedError) as error:
        if _is_fault(error) or function in _CALL_THE_USER:
            raise
        try:
            outcome = _on_host(function, args, kwargs)
        except Exception:
            raise error from None  # NumPy refuses the call too, so it is simply wrong.
        _warn(function, f"Towpath's does not take these arguments: {error}")
        return _written_back(function, args, kwargs, *outcome)


@functools.cache
def _towpath_function(function: Function) -> Function | None:
    module = _MODULES.get(function.__module__)
    return getattr(module, function.__name__) if module and function.__name__ in module.__all__ else None


def _undispatched(function: Function) -> Function:
    return getattr(function, "_implementation", function)


def _reason_to_fall_back(function: Function, types: Collection[type], args: Any, kwargs: dict[str, Any]) -> str:
    for kind in types:
        if kind is not np.ndarray and not issubclass(kind, Array):
            return f"Towpath would treat the {kind.__name__} as a plain array."
    if len({array._engine for array in _arrays_in([*args, *kwargs.values()])}) > 1:
        return "The arrays are on different devices."
    return ""


def _is_fault(error: Exception) -> bool:
    """Whether the error comes from the runtime, as those of earlier device work do, and not from a bad argument."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("towpath.runtime.")


def _arrays_in(items: Any) -> Iterator[Array]:
    for item in items:
        if isinstance(item, Array):
            yield item
        elif type(item) in (list, tuple):
            yield from _arrays_in(item)
        elif type(item) is dict:
            yield from _arrays_in(item.values())


def _warn(function: Function, reason: str) -> None:
    warn_of_fallback(f"{function.__module__}.{function.__name__}", reason)


def _on_host(function: Function, args: Any, kwargs: dict[str, Any]) -> tuple[Any, list[_HostCopy]]:
    """Runs NumPy's function on host copies of the arrays. Gives its result and those copies."""
    copies = {id(array): _HostCopy(array) for array in _arrays_in([*args, *kwargs.values()])}
    args, kwargs = _replaced((args, kwargs), lambda array: copies[id(array)].values)
    return _undispatched(function)(*args, **kwargs), list(copies.values())


def _replaced(value: Any, replacement: Callable[[Any], Any], kind: Any = Array) -> Any:
    """The arguments, with something else in place of each Towpath array."""
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, replacement, kind) for item in value)
    if type(value) is dict:
        return {name: _replaced(item, replacement, kind) for name, item in value.items()}
    return replacement(value) if isinstance(value, kind) else value


def on_the_host(value: Any) -> Any:
    """The value, with a NumPy array or scalar in place of each Towpath array in it."""
    return _replaced(
        value, lambda x: np.asarray(x)[()] if namespace.isscalar(x) else np.asarray(x), Array | RecordArray
    )


class _HostCopy:
    """A host copy of an array, which is writable if the array is."""

    def __init__(self, original: Array) -> None:
        self.original, self._before = original, original.__array__()
        self.values: Any = self._before.copy("K") if original._view.writable else self._before
        if original._is_scalar:
            self.values = self.values[()]

    def write_back(self) -> None:
        if self.values.tobytes() != self._before.tobytes():
            self.original[...] = self.values


def _written_back(function: Function, args: Any, kwargs: dict[str, Any], result: Any, copies: list[_HostCopy]) -> Any:
    """Copies NumPy's writes back to the originals. Later writes would be lost, so views of a copy become read-only."""
    try:
        out = inspect.signature(function).bind(*args, **kwargs).arguments.get("out")
    except (TypeError, ValueError):  # Some of NumPy's functions have no signature.
        out = kwargs.get("out")
    for copy in copies:
        copy.write_back()
        if result is copy.values and copy.original is out:
            result = out
        for array in nested_instances((result,), np.ndarray):
            if np.may_share_memory(array, copy.values):
                array.setflags(write=False)
    return result
