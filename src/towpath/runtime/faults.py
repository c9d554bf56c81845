"""Turns the numbers in which a kernel reports a fault back into an exception."""

from __future__ import annotations

import linecache
import os
import sys
from typing import TYPE_CHECKING

from towpath.errors import DeviceError

from .state import lock

if TYPE_CHECKING:
    from towpath.compiler import ir

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_sites: list[ir.Site | ir.Use] = []
_first_of: dict[tuple[ir.Site | ir.Use, ...], int] = {}


def register(sites: tuple[ir.Site | ir.Use, ...]) -> int:
    """The number of the first of these sites. The others follow it."""
    with lock:
        if sites not in _first_of:
            _sites.extend(sites)
            _first_of[sites] = len(_sites) - len(sites)
        return _first_of[sites]


def caller() -> str:
    """The line of the user's program that is running, laid out as in a traceback."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f'  File "{file}", line {line}, in {frame.f_code.co_name}\n    {linecache.getline(file, line).strip()}'


def exception(site: int, index: int, extent: int) -> Exception:
    """A race, which only the simulator finds, has the other use's site in place of an extent."""
    from towpath.compiler import ir

    found = _sites[site]
    if isinstance(found, ir.Site):
        return found.exception(index, extent)
    other = _sites[extent]
    assert isinstance(other, ir.Use)
    return DeviceError(
        f"A race: one iteration {found.verb} element {index} (in row-major order) of '{found.array}'\n{found.where}\n"
        f"and another {other.verb} it{f' as part of {other.array!r}' * (other.array != found.array)}\n{other.where}\n"
        "Iterations run in any order. Write to another array, use atomics throughout, or split the loop in two."
    )
