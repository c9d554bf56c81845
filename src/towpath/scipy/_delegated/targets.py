"""A delegated function, and how to call it in either library."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .differences import Arguments
from .table import Entry

# These only allow a library to be quicker. It must not overwrite an array that it is said only to read.
HINTS = frozenset({"overwrite_a", "overwrite_b", "overwrite_x", "overwrite_data", "plan"})
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
# Stand-ins for the functions that have no signature.
_UNSIGNED: dict[str, Any] = {
    "sepfir2d": lambda input, hrow, hcol: None,
    "sph_harm_y": lambda n, m, theta, phi, *, diff_n=0: None,
}


@functools.cache
def module_of(library: Any, name: str) -> Any:
    """That module of SciPy if the library is NumPy, and of `cupyx.scipy` if it is CuPy."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # CuPy warns of its own use of its JIT.
        return importlib.import_module(f"{'scipy' if library is np else 'cupyx.scipy'}.{name}")


class Target:
    """A function of one of SciPy's modules or, if it has a `path` of several names, of one of its classes."""

    def __init__(self, module: str, path: str, entry: Entry, function: Callable[..., Any] | None = None) -> None:
        """If a `function` is given, it is called in place of either library's."""
        self.module, self.path, self.entry, self.name = module, path, entry, f"{module}.{path}"
        self._found: dict[Any, Any] = {}
        self._function = function
        self.is_function = function is None and path[0].islower() and "." not in path  # and no class or method
        self.in_scipy = self._find(np)
        self.signature = inspect.signature(_UNSIGNED.get(path, self.in_scipy))
        parameters = self.signature.parameters.values()
        self.positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self.rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self.required = [p.name for p in parameters if p.kind in _POSITIONAL and p.default is p.empty]
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._names = frozenset(self.signature.parameters)
        # What follows each array's name in the table.
        self.arrays = {word.rstrip("?*"): word[-1] for word in entry.arrays.split()}
        self.outputs = entry.outputs.split()

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        given = dict(zip(self.positional, args, strict=False))
        if len(given) < len(args) or (kwargs and not (given.keys().isdisjoint(kwargs) and self._names >= set(kwargs))):
            given = self._bind_slowly(args, kwargs)
        elif kwargs:
            given |= kwargs
        if len(args) < len(self.required):
            self._bind_slowly(args, kwargs)
        return given

    def _bind_slowly(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        return {name: value for name, value in given.items() if name in self.positional or name == self.rest} | kwargs

    def _find(self, library: Any) -> Any:
        if library not in self._found:
            names = self.path.split(".")
            found = self._function or functools.reduce(
                lambda o, n: getattr(o, n, None), names, module_of(library, self.module)
            )
            if found is None:
                raise NotImplementedError("it has no such routine")
            self._found[library] = found
        return self._found[library]

    def call(self, library: Any, given: Arguments) -> Any:
        """Calls it on the library's arrays, and empties `given`. Raises NotImplementedError if CuPy cannot do it."""
        args = [given.pop(name) for name in self.required]
        if self.rest:
            args += given.pop(self.rest, ())
        if library is np:
            return self.in_scipy(*args, **given)
        function = self._find(library)
        given.pop("workers", None)
        if (taken := _keywords(function)) is not None:
            for name in given.keys() - taken:
                value, default = given.pop(name), self.defaults.get(name)
                if not (value is default or (np.isscalar(value) and value == default)):
                    raise NotImplementedError(f"it takes no {name}")
        if self.entry.in_cupy:
            return self.entry.in_cupy(function, library, *args, **given)
        return function(*args, **given)


@functools.cache
def _keywords(function: Any) -> frozenset[str] | None:
    """The names of its parameters, or None if it takes any or does not say."""
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return frozenset(parameters)
    return None
