"""Turns the numbers in which a kernel reports a fault back into an exception."""

from __future__ import annotations

from towpath.compiler import ir

from .state import lock

_sites: list[ir.Site] = []
_first_of: dict[tuple[ir.Site, ...], int] = {}


def register(sites: tuple[ir.Site, ...]) -> int:
    """The number of the first of these sites. The others follow it."""
    with lock:
        if sites not in _first_of:
            _first_of[sites] = len(_sites)
            _sites.extend(sites)
        return _first_of[sites]


def exception(site: int, index: int, extent: int) -> Exception:
    return _sites[site].exception(index, extent)
