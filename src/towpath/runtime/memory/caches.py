"""The libraries' caches of arrays that can be computed again. They give way when memory is short, and to `trim`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine

Dropper = TypeVar("Dropper", bound=Callable[["Engine"], None])

_droppers: list[Callable[[Engine], None]] = []


def register(dropper: Dropper) -> Dropper:
    """`dropper(engine)` lets go of a cache's arrays on that device. Any allocation may call it, so it takes no lock."""
    _droppers.append(dropper)
    return dropper


def drop(engine: Engine) -> None:
    for dropper in _droppers:
        dropper(engine)
