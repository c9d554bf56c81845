"""The error for a name that NumPy has and Towpath lacks."""

from __future__ import annotations

from typing import Any


def missing(owner: str, name: str, peer: Any, advice: str) -> AttributeError:
    """`peer` is NumPy's counterpart of `owner`."""
    if name.startswith("_") or name not in dir(peer):
        return AttributeError(f"{owner} has no attribute {name!r}")
    return AttributeError(f"{owner} has no attribute {name!r}, though NumPy has.\n{advice}")
