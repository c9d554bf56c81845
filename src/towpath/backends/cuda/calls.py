"""Calls the driver's functions by name. That takes a fifth of the time that it does through ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.towpath.backends.cuda.chain import TP_MOST_ARGUMENTS, tp_call, tp_call_with


@cython.cclass
class Calls:
    def __init__(self, library: Any, failure: Any) -> None:
        """`failure` makes an exception of a function's name and its status."""
        self._library, self._failure = library, failure
        self._addresses: dict[str, Any] = {}

    def address(self, name: Any) -> Any:
        address = self._addresses.get(name)
        if address is None:
            address = self._addresses[name] = ctypes.cast(self._library[name], ctypes.c_void_p).value
        return address

    def _call(self, name: str, *args: int, allowed: cython.int = 0) -> int:
        """Each argument travels as a 64-bit integer, on x86-64 and on Arm. Any status but 0 or `allowed` raises."""
        words = cython.declare(cython.size_t[TP_MOST_ARGUMENTS])  # type: ignore[misc]
        if len(args) > TP_MOST_ARGUMENTS:
            raise TypeError(f"{name} is given too many arguments.")
        at: cython.int
        for at in range(TP_MOST_ARGUMENTS):
            words[at] = args[at] if at < len(args) else 0
        function: cython.size_t = self.address(name)
        with cython.nogil:
            status: cython.int = tp_call(function, words)
        if status and status != allowed:
            raise self._failure(name, status)
        return status

    def call_in(self, context: Any, function: Callable[..., Any], *args: Any) -> Any:
        pop: cython.size_t = self.address("cuCtxPopCurrent_v2")
        if status := tp_call_with(self.address("cuCtxPushCurrent_v2"), context):
            raise self._failure("cuCtxPushCurrent_v2", status)
        try:
            return function(*args)
        finally:
            tp_call_with(pop, 0)
