"""Cleaning up in spite of Ctrl-C.

Python raises it on entering a function, after calling C, and at the end of a loop's turn. So an `__exit__` that is
written in Python may never start, and a `__del__` would swallow it. Under a lock, a loop that ends in a test
goes in a function of its own: tests/soak/test_bytecode.py says why.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Generator
from typing import Any, Generic, ParamSpec, TypeVar, cast

Params = ParamSpec("Params")
Value = TypeVar("Value")
Result = TypeVar("Result")
Exit = TypeVar("Exit", bound=Callable[..., Any])

Rescue = Callable[[], object]


class Finalizer:
    """Makes a call when it is dropped. The function must be written in C, as a deque's `append` is."""

    __slots__ = ("__del__",)

    def __init__(self, function: Callable[[Value], object], argument: Value) -> None:
        self.__del__ = functools.partial(function, argument)


def rescued_by(prepare: Callable[[Any], Rescue]) -> Callable[[Exit], Exit]:
    """Decorates an `__exit__`. `prepare(self)` precedes `__enter__`, and gives what to call if either is cut short.

    That is also called after a mere look at `__exit__`, by `hasattr` or a debugger, and must then do nothing.
    """
    return lambda method: cast(Any, _RescuedExit(method, prepare))


class _RescuedExit:
    """A `with` statement looks `__exit__` up first, and drops it as the block is left, whichever way that is."""

    def __init__(self, method: Callable[..., Any], prepare: Callable[[Any], Rescue]) -> None:
        self._method, self._prepare = method, prepare

    def __get__(self, manager: object, owner: type | None = None) -> Callable[..., Any]:
        if manager is None:
            return self._method
        rescue, watch = self._prepare(manager), cast(list[object], [None])
        bound = functools.partial(self._exit, manager, watch)
        watch[0] = weakref.ref(bound, lambda _: rescue())
        return bound

    def _exit(self, manager: object, watch: list[object], *exception: object) -> Any:
        suppress = self._method(manager, *exception)
        watch.clear()
        return suppress


_managed = contextlib.contextmanager(lambda steps: steps)


class SureBlock(Generic[Value]):
    def __init__(self, new_steps: Callable[[], Generator[Value]]) -> None:
        self._new_steps, self._steps = new_steps, new_steps()
        self._manager = _managed(self._steps)

    def __enter__(self) -> Value:
        return cast(Value, self._manager.__enter__())

    def _rescue(self) -> Rescue:
        steps: Any = self._steps
        was_open = steps.gi_suspended
        return lambda: steps.gi_suspended and not was_open and steps.close()

    @rescued_by(_rescue)
    def __exit__(self, *exception: Any) -> None:
        self._manager.__exit__(*exception)

    def __call__(self, function: Callable[Params, Result]) -> Callable[Params, Result]:
        """As a decorator, it makes each call a block."""

        @functools.wraps(function)
        def in_block(*args: Params.args, **kwargs: Params.kwargs) -> Result:
            with SureBlock(self._new_steps):
                return function(*args, **kwargs)

        return in_block


def sure_block(function: Callable[Params, Generator[Value]]) -> Callable[Params, SureBlock[Value]]:
    """As `contextmanager`, which after Ctrl-C can leave the generator waiting for as long as the traceback lives."""

    @functools.wraps(function)
    def block(*args: Params.args, **kwargs: Params.kwargs) -> SureBlock[Value]:
        return SureBlock(lambda: function(*args, **kwargs))

    return block
