"""Calls a compiled kernel on the CPU."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.towpath.support.capi import KernelStart, PyBytes_AS_STRING


@cython.cclass
class Entry:
    def __init__(self, address: Any, owner: object, fault: Any) -> None:
        """`owner` keeps the code at that address loaded. `fault` makes an exception of a fault's three numbers."""
        self._start = cython.cast(KernelStart, cython.cast(cython.size_t, address))
        self._owner, self._fault = owner, fault

    def __call__(self, payload: tuple[Any, ...]) -> None:
        arguments: cython.p_char = PyBytes_AS_STRING(payload[1])
        with cython.nogil:
            fault = self._start(arguments)
        if fault:
            raise self._fault(fault[0], fault[1], fault[2])
