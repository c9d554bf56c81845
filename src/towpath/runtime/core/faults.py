"""Turns the numbers in which a kernel reports a fault back into an exception."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import warnings
import weakref
from typing import TYPE_CHECKING

from towpath.errors import DeviceError

from .state import lock

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_MOST_RECENT = 1024  # as many as a driver's queue holds


class Sites:
    """The places where one kernel can fault. Their numbers are known while this lives, and never reused."""

    __slots__ = ("__weakref__", "first", "sites")

    def __init__(self, first: int, sites: tuple[ir.Site | ir.Use, ...]) -> None:
        self.first, self.sites = first, sites


_known: dict[tuple[ir.Site | ir.Use, ...], weakref.ref[Sites]] = {}
_recent: dict[Sites, None] = {}  # for launches whose kernel has been dropped. The latest is last.
_next_number = 0
_sweep_at = 2 * _MOST_RECENT


def numbered(sites: tuple[ir.Site | ir.Use, ...]) -> Sites:
    """Gives a kernel's fault sites their numbers. Hold the result for as long as the kernel may be launched."""
    global _known, _next_number, _sweep_at
    with lock:
        reference = _known.get(sites)
        found = reference() if reference else None
        if found is None:
            _next_number += len(sites)
            found = Sites(_next_number - len(sites), sites)
            _known[sites] = weakref.ref(found)
        _recent[found] = _recent.pop(found, None)
        if len(_recent) > _MOST_RECENT:
            del _recent[next(iter(_recent))]
        if len(_known) > _sweep_at:
            _known = {kept.sites: weakref.ref(kept) for kept in _alive()}
            _sweep_at = 2 * len(_known)
        return found


@functools.lru_cache(maxsize=_MOST_RECENT)
def joined(*parts: Sites) -> Sites:
    """Numbers the fault sites of a kernel that is made of these parts, in this order."""
    return numbered(tuple(site for part in parts for site in part.sites))


def _alive() -> list[Sites]:
    return [found for reference in list(_known.values()) if (found := reference())]


def _site(number: int) -> ir.Site | ir.Use | None:
    holders = (found for found in _alive() if 0 <= number - found.first < len(found.sites))
    return next((found.sites[number - found.first] for found in holders), None)


def caller() -> str:
    """The line of the user's program that is running, laid out as in a traceback."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f'  File "{file}", line {line}, in {frame.f_code.co_name}\n    {linecache.getline(file, line).strip()}'


def warn(message: str, category: type[Warning]) -> None:
    """A warning that names the line of the user's program."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level)


def exception(site: int, index: int, extent: int) -> Exception:
    """A race, which only the simulator finds, has the other use's site in place of an extent."""
    from towpath.compiler.ir import nodes as ir

    found = _site(site)
    if isinstance(found, ir.Site):
        return found.exception(index, extent)
    other = _site(extent)
    if found is None or not isinstance(other, ir.Use):
        return DeviceError(
            f"A kernel faulted, with the numbers {index} and {extent}. Its line is not known, as over "
            f"{_MOST_RECENT:,} other kernels were used before the next wait.\nCall tp.wait() sooner to find it."
        )
    return DeviceError(
        f"A race: one iteration {found.verb} element {index} (in row-major order) of '{found.array}'\n{found.where}\n"
        f"and another {other.verb} it{f' as part of {other.array!r}' * (other.array != found.array)}\n{other.where}\n"
        "Iterations run in any order. Write to another array, use atomics throughout, or split the loop in two."
    )
