"""Places in the running program. They let kernels end where its loops do, and name its lines."""

from __future__ import annotations

from opcode import opmap
from typing import Any

import cython
from cython.cimports.towpath.support.capi import tp_caller_of, tp_code_of, tp_line_of, tp_offset_of, tp_running_frame

from towpath.runtime.core import faults

_MOST_CODES = 4096
_CACHE, _PRECALL = opmap["CACHE"], opmap.get("PRECALL")  # Only Python 3.11 has the second.
_codes = cython.declare(dict, {})


@cython.cclass
class Site:
    """One instruction of a Python function, and what the scheduler has learnt of the work that it writes."""

    if not cython.compiled:
        latest: int  # the number of its latest node
        ends_turns: bool  # whether no kernel is to hold two of its nodes, if one depends on the other
        is_read_again: bool  # whether a node of it was needed after a kernel had worked it out and not kept it
        unrollings: int  # a bit for each number of times that a compiled kernel has held it
        kernels: int  # that have been compiled for it in a loop whose number of turns keeps changing
        inner: dict[Site, Site] | None  # for each site in the Towpath functions that it calls

    def __init__(self, code: Any, offset: cython.int) -> None:
        self.code, self.offset = code, offset
        self.line = 0 if code is None else tp_line_of(code, offset)

    def __str__(self) -> str:
        return "an unknown line" if self.code is None else f"{self.code.co_filename}:{self.line}"


@cython.cclass
class Code:
    def __init__(self, code: Any) -> None:
        self.code, self.is_ours = code, code.co_filename.startswith(faults.PACKAGE)
        self.sites: list[Site | None] = [None] * (len(code.co_code) // 2)  # for each instruction


_latest = cython.declare(Code)
_NOWHERE = cython.declare(Site, Site(None, 0))  # for a thread that is running no Python function


@cython.cfunc
def _code_in(frame: Any) -> Code:
    global _latest
    code = tp_code_of(frame)
    known: Code | None = _latest
    if known is None or known.code is not code:
        known = _codes.get(id(code))
        if known is None:
            if len(_codes) >= _MOST_CODES:
                del _codes[next(iter(_codes))]
            known = _codes[id(code)] = Code(code)
        _latest = known
    return known


@cython.cfunc
def _site_in(frame: Any, code: Code) -> Site:
    at: cython.int = max(tp_offset_of(frame), 0) // 2
    site: Site | None = code.sites[at]
    if site is None:
        start: cython.int = _start_of(code.code.co_code, at)
        site = code.sites[at] = code.sites[start] = code.sites[start] or Site(code.code, 2 * start)
    return site


@cython.cfunc
def _start_of(instructions: bytes, at: cython.int) -> cython.int:
    """Once Python has specialised a call, a frame that is making it may point before the instruction, or after it."""
    if instructions[2 * at] == _PRECALL:
        return at + 2
    while at and instructions[2 * at] == _CACHE:
        at -= 1
    return at


def user_site() -> Site:
    """The innermost outside Towpath."""
    frame = tp_running_frame()
    while frame is not None:
        code: Code = _code_in(frame)
        if not code.is_ours:
            return _site_in(frame, code)
        frame = tp_caller_of(frame)
    return _NOWHERE


def step_site() -> Site:
    """As `user_site`, but it tells apart the steps of one of Towpath's own functions."""
    frame = tp_running_frame()
    site: Site | None = None
    while frame is not None:
        code: Code = _code_in(frame)
        site = _site_in(frame, code) if site is None else _called_from(site, _site_in(frame, code))
        if not code.is_ours:
            return site
        frame = tp_caller_of(frame)
    return _NOWHERE


@cython.cfunc
def _called_from(callee: Site, caller: Site) -> Site:
    if caller.inner is None:
        caller.inner = {}
    site: Site | None = caller.inner.get(callee)
    return caller.inner.setdefault(callee, Site(caller.code, caller.offset)) if site is None else site
