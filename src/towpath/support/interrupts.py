"""Cleaning up in spite of Ctrl-C.

Python raises it on entering a function, after calling C, and at the end of a loop's turn. So a `__del__` that is
written in Python would swallow it. Under a lock, a loop that ends in a test goes in a function of its own:
tests/soak/test_bytecode.py says why.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator
from typing import Any, Generic, ParamSpec, TypeVar, cast

from .exits import SureExit

Params = ParamSpec("Params")
Value = TypeVar("Value")
Result = TypeVar("Result")


class Finalizer:
    """Makes a call when it is dropped. The function must be written in C, as a deque's `append` is."""

    __slots__ = ("__del__",)

    def __init__(self, function: Callable[[Value], object], argument: Value) -> None:
        self.__del__ = functools.partial(function, argument)


_managed = contextlib.contextmanager(lambda steps: steps)


class SureBlock(SureExit, Generic[Value]):
    def __init__(self, new_steps: Callable[[], Generator[Value]]) -> None:
        self._new_steps, self._steps = new_steps, cast(Any, new_steps())
        self._manager = _managed(self._steps)

    def __enter__(self) -> Value:
        was_open = self._steps.gi_suspended
        try:
            return cast(Value, self._manager.__enter__())
        except BaseException:
            if not was_open:
                self._abandon()
            raise

    def _end(self, *exception: Any) -> None:
        self._manager.__exit__(*exception)

    def _abandon(self) -> None:
        self._steps.close()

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
