"""Towpath imports much of itself at first use, so `fork` can find another thread in the middle of an import."""

from __future__ import annotations

import importlib
import sys
import threading


def forget_unfinished_imports() -> None:
    """Drops other threads' import locks in a child, which would wait for ever. Python has no public way to do this."""
    locks = getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) not in (None, threading.get_ident()):
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]
