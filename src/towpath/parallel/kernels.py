"""The `kernel` decorator."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple, overload

from towpath.compiler.frontend.source import source_of
from towpath.errors import CompileError

from .launchers import Launcher


class Options(NamedTuple):
    """The keywords of `kernel`."""

    check: bool = True
    fma: bool = False
    independent: bool = False


_DEFAULTS = Options()


def interpreting() -> bool:
    return os.environ.get("TOWPATH_INTERPRET", "").strip() not in ("", "0")


@functools.lru_cache(maxsize=1024)
def _launchers(code: CodeType, *settings: object) -> tuple[list[Launcher], dict[object, list[Launcher]]]:
    """The caches of launchers for `parallel_for` and for reductions. Closures of one function share them."""
    return [], {}


# Launchers hold the program's functions, and so its globals. Kept past exit, those would never close their files.
atexit.register(_launchers.cache_clear)


class Kernel:
    """A Python function that `parallel_for` and `parallel_reduce` can run. Calling it runs plain Python."""

    # Out of the dictionary, which functools.wraps would copy to a wrapper, making it pass for this kernel.
    __slots__ = ("__dict__", "__weakref__", "_for", "_options", "_reduce", "kernel_function")

    def __init__(self, function: Callable[..., Any], options: Options = _DEFAULTS) -> None:
        function = getattr(function, "kernel_function", function)
        if not isinstance(function, FunctionType):
            raise TypeError(
                f"A kernel is a plain Python function, not a {type(function).__name__}.\n"
                "The call is parallel_for(policy, kernel, *args)."
            )
        functools.update_wrapper(self, function)
        self.kernel_function = function
        self._options = options
        code = function.__code__
        self._for, self._reduce = _launchers(code, code.co_filename, options, interpreting())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.kernel_function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<towpath kernel {self.kernel_function.__qualname__}>"


@overload
def kernel(
    function: Callable[..., Any], /, *, check: bool = True, fma: bool = False, independent: bool = False
) -> Kernel: ...
@overload
def kernel(
    *, check: bool = True, fma: bool = False, independent: bool = False
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None, /, *, check: bool = True, fma: bool = False, independent: bool = False
) -> Any:
    """Marks a function as a kernel. It is compiled at its first launch.

    `check=False` drops bounds checks. `fma=True` lets `a * b + c` round once, which is quicker and may differ from
    Python in the last bit. `independent=True` promises that no iteration uses an element that another writes.
    """
    if function is None:
        return functools.partial(kernel, check=check, fma=fma, independent=independent)
    marked = Kernel(function, Options(check, fma, independent))
    # The source is read now, before anyone edits the file. If there is none, the launch says so.
    with contextlib.suppress(CompileError):
        source_of(marked.kernel_function)
    return marked
