"""The error for a name that NumPy has and Towpath lacks."""

from __future__ import annotations

from typing import Any


def missing(owner: str, name: str, peer: Any, advice: str) -> AttributeError:
    """The error for a missing attribute. It adds `advice` if `peer`, NumPy's counterpart of `owner`, has that name."""
    if name.startswith("_") or name not in dir(peer):
        return AttributeError(f"{owner} has no attribute {name!r}")
    return AttributeError(f"{owner} has no attribute {name!r}, though NumPy has.\n{advice}")
